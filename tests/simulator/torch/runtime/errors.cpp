#include "runtime.hpp"

#include <cstdio>
#include <stdexcept>
#include <utility>

namespace simulated_runtime {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

const char* described(CUresult (*describe)(CUresult, const char**), cudaError_t error) {
  const char* text = nullptr;
  describe(static_cast<CUresult>(error), &text);
  return text != nullptr ? text : "unknown error";
}

} // namespace

// The two enumerations agree on every number that the simulated driver returns.
cudaError_t reported(CUresult result) {
  const auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess && error != cudaErrorNotReady)
    last_error = error;
  return error;
}

void refuse(const std::string& what) {
  const std::string message = "simulated GPU: " + what + " is not simulated";
  std::fprintf(stderr, "%s\n", message.c_str());
  throw std::runtime_error(message);
}

/// The body of each import that nothing here defines.
SIM_API void sim_refuse(const char* function) {
  refuse(function);
}

SIM_API cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

SIM_API cudaError_t cudaPeekAtLastError() {
  return last_error;
}

SIM_API const char* cudaGetErrorString(cudaError_t error) {
  return described(cuGetErrorString, error);
}

SIM_API const char* cudaGetErrorName(cudaError_t error) {
  return described(cuGetErrorName, error);
}

} // namespace simulated_runtime
