#pragma once

#include "base/mutex.hpp"
#include "runtime/program.hpp"

#include <map>

namespace elbowroom {

/// A program in C or C++. It says where it is with each call, and may have a collector.
class NativeProgram final : public Program {
public:
  using Collector = std::function<void(bool is_full)>;

  /// While this lives, its thread is at that line. `file` may be null.
  class At {
  public:
    At(const char* file, std::uint32_t line);
    At(const At&) = delete;
    At& operator=(const At&) = delete;
    ~At();

  private:
    friend NativeProgram;
    const char* file_;
    std::uint32_t line_;
    const At* outer_;
  };

  explicit NativeProgram(Collector collector = {}) : collector_(std::move(collector)) {}

  bool collect(Collection kind) override;
  Origin origin() override;
  trace::StackId stack(trace::Recorder& recorder, bool is_in_allocation) override;

private:
  Collector collector_;
  Mutex mutex_;
  std::map<std::pair<std::string, std::uint32_t>, SourceLine> lines_;
};

} // namespace elbowroom
