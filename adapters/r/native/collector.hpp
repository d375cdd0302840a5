#pragma once

#include "runtime/program.hpp"
#include "values.hpp"

#include <thread>

namespace elbowroom::r_adapter {

/// R's garbage collector. R's torch frees no tensor without it, not even a temporary.
///
/// It runs on R's thread only. R's torch can queue a collection there from a backward pass, but a
/// finalizer then swallows any error that the pass has meanwhile, and gradients go missing.
class Collector final : public Program {
public:
  /// On R's thread. `function` is R's, and takes whether to collect in full.
  explicit Collector(SEXP function) : function_(function) { R_PreserveObject(function_); }

  /// A finalizer may run operators. No error of R's unwinds past `R_tryEvalSilent`.
  bool collect(Collection kind) override {
    if (std::this_thread::get_id() != r_thread_ || std::exchange(is_collecting_, true))
      return false;
    int failed = 0;
    SEXP call = Rf_protect(Rf_lang2(function_, Rf_ScalarLogical(kind != Collection::kYoung)));
    R_tryEvalSilent(call, R_BaseEnv, &failed);
    Rf_unprotect(1);
    is_collecting_ = false;
    return failed == 0;
  }

private:
  SEXP function_;
  std::thread::id r_thread_ = std::this_thread::get_id();
  bool is_collecting_ = false;
};

} // namespace elbowroom::r_adapter
