#pragma once

#include "elbowroom/detail/address.hpp"

namespace elbowroom {

/// While this lives, a thread that faults in `range` waits, and then tries again.
///
/// Create it before taking any access away, and give the access back before it dies. Every other
/// segmentation fault goes to the handler that the program installed, whenever it did so.
class FaultGate {
public:
  explicit FaultGate(AddressRange range);
  FaultGate(const FaultGate&) = delete;
  FaultGate& operator=(const FaultGate&) = delete;
  ~FaultGate();

private:
  std::size_t index_ = 0;
};

} // namespace elbowroom
