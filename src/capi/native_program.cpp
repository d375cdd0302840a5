#include "capi/native_program.hpp"

#include "trace/recorder.hpp"

#include <algorithm>

namespace elbowroom {
namespace {

thread_local const NativeProgram::At* place = nullptr;

/// A collector may allocate, and is not called again for that.
thread_local std::vector<const NativeProgram*> collecting;

} // namespace

NativeProgram::At::At(const char* file, std::uint32_t line)
    : file_(file), line_(line), outer_(std::exchange(place, this)) {}

NativeProgram::At::~At() {
  place = outer_;
}

bool NativeProgram::collect(Collection kind) {
  if (!collector_ || std::ranges::find(collecting, this) != collecting.end())
    return false;
  collecting.push_back(this);
  collector_(kind != Collection::kYoung);
  collecting.pop_back();
  return true;
}

Origin NativeProgram::origin() {
  if (place == nullptr || place->file_ == nullptr)
    return {};
  const std::lock_guard lock(mutex_);
  const SourceLine& line =
      lines_.try_emplace({place->file_, place->line_}, SourceLine{place->file_, place->line_})
          .first->second;
  return {.site = mixed(0, address_of(&line)), .line = &line};
}

trace::StackId NativeProgram::stack(trace::Recorder& recorder, bool /*is_in_allocation*/) {
  if (place == nullptr || place->file_ == nullptr)
    return 0;
  return recorder.frame(
      0, {.file = place->file_, .function = "", .line = place->line_, .is_users = true});
}

} // namespace elbowroom
