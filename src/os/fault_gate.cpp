#include "os/fault_gate.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <mutex>
#include <thread>

namespace elbowroom {
namespace {

struct Gate {
  std::atomic<Address> begin;
  std::atomic<Address> end;
};

/// What the handler remembers of a thread. Thread-local storage may allocate, so it cannot be used
/// there. Threads that share an entry cost each other one more retry.
struct ThreadRecord {
  std::atomic<std::uint64_t> retried_at;
  std::atomic<long> chaining;
};

std::array<Gate, 64> gates;
std::array<ThreadRecord, 256> threads;
std::atomic<std::uint32_t> gates_opened;
std::array<std::atomic<FaultMender*>, 64> menders;

std::mutex install_mutex;
/// Two copies, so that the handler never reads one that is being written.
std::array<struct sigaction, 2> displaced;
std::atomic<std::size_t> displaced_index;

bool is_gated(Address address) {
  for (const Gate& gate : gates)
    if (address < gate.end.load() && address >= gate.begin.load())
      return true;
  return false;
}

bool is_mended(Address address) {
  for (const auto& place : menders)
    if (FaultMender* const mender = place.load(); mender != nullptr && mender->mend(address))
      return true;
  return false;
}

/// A fault can be older than the state that the handler sees, so it is real only if no gate has
/// opened since this thread last tried.
bool wait_if_ours(Address address, long thread, ThreadRecord& record) {
  while (is_gated(address)) {
    const timespec pause{0, 50'000};
    ::nanosleep(&pause, nullptr);
  }
  const std::uint64_t attempt = (static_cast<std::uint64_t>(thread) << 32U) | gates_opened.load();
  return record.retried_at.exchange(attempt) != attempt;
}

void die_by_default() {
  (void)std::signal(SIGSEGV, SIG_DFL);
  (void)std::raise(SIGSEGV);
}

void chain(siginfo_t* info, void* context, long thread, ThreadRecord& record) {
  const struct sigaction next = displaced[displaced_index.load()];
  if (next.sa_handler == SIG_IGN && info->si_code <= 0)
    return;
  // The next handler may have displaced this one earlier, and then passes the fault back: by a
  // call, or as `faulthandler` does, by raising the signal again.
  const bool passed_back = record.chaining.load() == thread;
  if (next.sa_handler == SIG_DFL || next.sa_handler == SIG_IGN || passed_back)
    return die_by_default();

  record.chaining.store(thread);
  if ((next.sa_flags & SA_SIGINFO) != 0)
    next.sa_sigaction(SIGSEGV, info, context);
  else
    next.sa_handler(SIGSEGV);
  record.chaining.store(0);

  // A handler that was disabled since it was displaced does nothing, and the fault would repeat
  // for ever. Only one that is told the address can have mended anything.
  if (info->si_code > 0 && (next.sa_flags & SA_SIGINFO) == 0)
    die_by_default();
}

void on_fault(int /*signal*/, siginfo_t* info, void* context) {
  const int saved_errno = errno;
  const long thread = ::syscall(SYS_gettid);
  ThreadRecord& record = threads[static_cast<std::size_t>(thread) % threads.size()];
  const Address address = address_of(info->si_addr);
  if (info->si_code <= 0 || !(is_mended(address) || wait_if_ours(address, thread, record)))
    chain(info, context, thread, record);
  errno = saved_errno;
}

} // namespace

void FaultGate::install_handler() {
  const std::lock_guard lock(install_mutex);
  struct sigaction current {};
  ::sigaction(SIGSEGV, nullptr, &current);
  if ((current.sa_flags & SA_SIGINFO) != 0 && current.sa_sigaction == on_fault)
    return;
  const std::size_t spare = 1 - displaced_index.load();
  displaced[spare] = current;
  displaced_index.store(spare);

  struct sigaction ours {};
  ours.sa_sigaction = on_fault;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  ::sigaction(SIGSEGV, &ours, nullptr);
}

void FaultGate::renew_handler() {
  if (gates_opened.load() != 0)
    install_handler();
}

FaultGate::FaultGate(AddressRange range) {
  install_handler();
  for (Address vacant = 0; !gates[index_].begin.compare_exchange_strong(vacant, range.begin);
       vacant = 0) {
    index_ = (index_ + 1) % gates.size();
    if (index_ == 0)
      std::this_thread::yield();
  }
  gates[index_].end.store(range.end);
}

FaultGate::~FaultGate() {
  ++gates_opened;
  gates[index_].end.store(0);
  gates[index_].begin.store(0);
}

FaultMender::Enrolment::Enrolment(FaultMender& mender) {
  for (auto& place : menders)
    if (FaultMender* vacant = nullptr;
        place_ == nullptr && place.compare_exchange_strong(vacant, &mender))
      place_ = &place;
}

FaultMender::Enrolment::~Enrolment() {
  if (place_ != nullptr)
    place_->store(nullptr);
}

} // namespace elbowroom
