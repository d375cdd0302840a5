#include "os/fault_gate.hpp"
#include "os/posix.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <csignal>
#include <thread>

namespace elbowroom {
namespace {

struct sigaction before_reporter;

/// Behaves as Python's `faulthandler` does.
void install_reporter() {
  struct sigaction reporter {};
  reporter.sa_flags = SA_NODEFER;
  reporter.sa_handler = [](int) {
    [[maybe_unused]] const auto ignored = ::write(STDERR_FILENO, "reported\n", 9);
    ::sigaction(SIGSEGV, &before_reporter, nullptr);
    (void)std::raise(SIGSEGV);
  };
  ::sigaction(SIGSEGV, &reporter, &before_reporter);
}

/// Returns what a store to a gated page left there.
char store_through_a_gate() {
  const ScratchMapping page(system_page_size());
  std::thread writer;
  {
    const FaultGate gate(page.range());
    EXPECT_TRUE(protect(page.range(), Protection::kRead));
    writer = std::thread([&] { *static_cast<volatile char*>(page.data()) = 7; });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_TRUE(protect(page.range(), Protection::kReadWrite));
  }
  writer.join();
  return *static_cast<char*>(page.data());
}

void fault() {
  const ScratchMapping page(system_page_size());
  if (protect(page.range(), Protection::kNone))
    *static_cast<volatile char*>(page.data()) = 1;
}

TEST(FaultGate, HoldsAStoreEvenAfterItsHandlerWasReplaced) {
  EXPECT_EQ(store_through_a_gate(), 7);
  install_reporter();
  EXPECT_EQ(store_through_a_gate(), 7);
}

TEST(FaultGate, LeavesARealFaultFatal) {
  EXPECT_EXIT((store_through_a_gate(), fault()), ::testing::KilledBySignal(SIGSEGV), "");
}

TEST(FaultGate, PassesARealFaultToTheProgramsHandlerOnce) {
  EXPECT_EXIT((store_through_a_gate(), install_reporter(), store_through_a_gate(), fault()),
              ::testing::KilledBySignal(SIGSEGV), "^reported\n$");
}

TEST(FaultGate, DoesNotSpinOnAHandlerThatDoesNothing) {
  EXPECT_EXIT(((void)std::signal(SIGSEGV, [](int) {}), store_through_a_gate(), fault()),
              ::testing::KilledBySignal(SIGSEGV), "");
}

} // namespace
} // namespace elbowroom
