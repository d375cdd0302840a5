#include "system_faults.hpp"

#include "os/posix.hpp"

#include <sys/mman.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <atomic>
#include <cerrno>

namespace elbowroom {
namespace {

/// No lock, since a signal handler and a forked child make these calls too.
struct {
  std::atomic<std::size_t> name_hash, first, count, calls;
  std::atomic<int> error;
} plan;

bool fails(std::string_view call) {
  if (std::hash<std::string_view>{}(call) != plan.name_hash ||
      plan.calls++ - plan.first >= plan.count)
    return false;
  errno = plan.error;
  return true;
}

using Copy = ssize_t(int, const iovec*, int, off_t);

ssize_t copy(std::string_view call, Copy* real, int file, const iovec* parts, int count, off_t at) {
  if (!fails(call))
    return real(file, parts, count, at);
  const iovec part{parts->iov_base, system_page_size()};
  return errno == SystemFault::kShort ? real(file, &part, 1, at) : -1;
}

} // namespace

SystemFault::SystemFault(std::string_view call, int error, std::size_t first, std::size_t count) {
  plan.error = error;
  plan.first = first;
  plan.count = count;
  plan.calls = 0;
  plan.name_hash = std::hash<std::string_view>{}(call);
}

SystemFault::~SystemFault() {
  plan.name_hash = 0;
}

std::size_t SystemFault::calls() {
  return plan.calls;
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define ROUTED(Result, call, ...)                                                                  \
  Result real_##call(__VA_ARGS__) asm("__real_" #call);                                            \
  Result routed_##call(__VA_ARGS__) asm("__wrap_" #call);                                          \
  Result routed_##call(__VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)

ROUTED(void*, mmap, void* address, size_t size, int protection, int flags, int file, off_t at) {
  return fails("mmap") ? MAP_FAILED : real_mmap(address, size, protection, flags, file, at);
}
ROUTED(int, mprotect, void* address, size_t size, int protection) {
  return fails("mprotect") ? -1 : real_mprotect(address, size, protection);
}
ROUTED(int, madvise, void* address, size_t size, int advice) {
  return fails("madvise") ? -1 : real_madvise(address, size, advice);
}
// No call that is made here has a sixth argument, so all are passed in registers.
ROUTED(long, syscall, long number, long a, long b, long c, long d, long e) {
  return number == SYS_mremap && fails("mremap") ? -1 : real_syscall(number, a, b, c, d, e);
}
ROUTED(ssize_t, preadv, int file, const iovec* parts, int count, off_t at) {
  return copy("preadv", real_preadv, file, parts, count, at);
}
ROUTED(ssize_t, pwritev, int file, const iovec* parts, int count, off_t at) {
  return copy("pwritev", real_pwritev, file, parts, count, at);
}
ROUTED(int, ftruncate, int file, off_t size) {
  return fails("ftruncate") ? -1 : real_ftruncate(file, size);
}
ROUTED(int, fallocate, int file, int mode, off_t at, off_t size) {
  return fails("fallocate") ? -1 : real_fallocate(file, mode, at, size);
}
ROUTED(int, fdatasync, int file) {
  return fails("fdatasync") ? -1 : real_fdatasync(file);
}
ROUTED(int, fstatvfs, int file, struct statvfs* status) {
  return fails("fstatvfs") ? -1 : real_fstatvfs(file, status);
}

} // namespace elbowroom
