#pragma once

#include "elbowroom/detail/address.hpp"

#include <atomic>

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

  /// pytest, `faulthandler` and others replace the handler at any time. Looking costs 0.5 µs.
  static void install_handler();

  /// The same, if it was ever installed.
  static void renew_handler();

private:
  std::size_t index_ = 0;
};

/// Something that leaves addresses inaccessible for longer, and can put that right on a fault.
class FaultMender {
public:
  /// While this lives, the mender is asked about every fault.
  class Enrolment {
  public:
    explicit Enrolment(FaultMender& mender);
    Enrolment(const Enrolment&) = delete;
    Enrolment& operator=(const Enrolment&) = delete;
    ~Enrolment();

    /// False if there were too many already.
    explicit operator bool() const { return place_ != nullptr; }

  private:
    std::atomic<FaultMender*>* place_ = nullptr;
  };

  /// Runs in the signal handler. True if the access is to be tried again.
  [[nodiscard]] virtual bool mend(Address address) = 0;

protected:
  ~FaultMender() = default;
};

} // namespace elbowroom
