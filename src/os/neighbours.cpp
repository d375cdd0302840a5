#include "os/neighbours.hpp"

#include "os/machine_memory.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace elbowroom {
namespace {

/// A lock's length is one more than its claim in MiB.
constexpr off_t kPlace = off_t{1} << 32U;
constexpr off_t kMostProcesses = off_t{1} << 23U;

/// The folder is open to all, so a file of another user's is not trusted.
Descriptor open_own(const std::string& path) {
  Descriptor file(
      ::open(path.c_str(), O_RDONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600));
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0 || status.st_uid != ::geteuid())
    return {};
  return std::move(file).guarded();
}

} // namespace

Neighbours::Neighbours(const std::string& path) : file_(open_own(path)) {
  const auto installed = static_cast<Bytes>(::sysconf(_SC_PHYS_PAGES)) * system_page_size();
  if (MachineMemory::read().total < installed / 100 * 99)
    cgroup_ = read_text("/proc/self/cgroup");
}

void Neighbours::claim(std::optional<Bytes> size) {
  const off_t begin = ::getpid() * kPlace;
  const off_t end =
      begin + (size ? static_cast<off_t>(std::min<Bytes>(*size / kMiB, kPlace - 3)) + 1 : 0);
  const int file = file_.get();
  struct flock held = byte_lock(F_RDLCK, begin, end);
  struct flock rest = byte_lock(F_UNLCK, end, begin + kPlace);
  if (size)
    ::fcntl(file, F_SETLK, &held);
  ::fcntl(file, F_SETLK, &rest);
}

/// The kernel names any one lock in a range, so the search goes on to either side of that.
Neighbours::Reading Neighbours::read() const {
  Reading reading;
  const int file = file_.get();
  for (std::vector<std::pair<off_t, off_t>> places{{0, kMostProcesses}}; !places.empty();) {
    const auto [first, last] = places.back();
    places.pop_back();
    struct flock lock = byte_lock(F_WRLCK, first * kPlace, last * kPlace);
    if (first == last || ::fcntl(file, F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
      continue;
    const off_t place = lock.l_start / kPlace;
    if (place < first || lock.l_len <= 0 || lock.l_len >= kPlace)
      continue;
    places.insert(places.end(), {{first, place}, {place + 1, last}});
    const std::string process = std::to_string(lock.l_pid);
    if (cgroup_ && read_text("/proc/" + process + "/cgroup") != cgroup_)
      continue;
    ++reading.count;
    const Bytes claim = static_cast<Bytes>(lock.l_len - 1) * kMiB;
    reading.untouched += beyond(claim, anonymous_memory(process).value_or(claim));
  }
  return reading;
}

} // namespace elbowroom
