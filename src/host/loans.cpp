#include "host/loans.hpp"

namespace elbowroom {

void Loans::run(std::span<const AddressRange> buffers, const std::function<void()>& code) {
  const std::size_t outer = moorings_.size();
  const auto end = [&] {
    --depth_;
    if (moorings_.size() > outer)
      arena_.cast_off(std::span(moorings_).subspan(outer));
    moorings_.resize(outer);
  };
  take_back_newest();
  ++depth_;
  try {
    for (const AddressRange buffer : buffers) {
      arena_.escape(buffer.begin, false);
      add(buffer);
    }
    code();
  } catch (...) {
    end();
    throw;
  }
  end();
}

void Loans::add(AddressRange buffer) {
  if (const Arena::Mooring mooring = arena_.secure_for_now(buffer); mooring.serial != 0)
    moorings_.push_back(mooring);
}

void Loans::lend_newest(AddressRange block) {
  newest_ = arena_.moor(block, "an allocation");
}

} // namespace elbowroom
