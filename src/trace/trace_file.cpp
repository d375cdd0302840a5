#include "trace/trace_file.hpp"

#include "trace/crc.hpp"
#include "os/mapping_guard.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

namespace elbowroom::trace {
namespace {

/// Only this much of the file counts as the process's memory.
constexpr Bytes kWindow = 512 * kKiB;
constexpr Bytes kChecksumInterval = 16 * kKiB;

/// Room for the longest event and the checksum after it.
constexpr Bytes kMargin = kLongestEvent + 16;

/// A long trace must not take the disk that checkpoints and the spill file need.
bool would_crowd_disk(const Descriptor& file, Bytes length) {
  struct statvfs disk {};
  return length >= 16 * kMiB && ::fstatvfs(file.get(), &disk) == 0 && disk.f_blocks != 0 &&
         disk.f_bavail * disk.f_frsize < std::min<Bytes>(kGiB, disk.f_blocks * disk.f_frsize / 20);
}

/// Passing the limit kills a process that has not blocked SIGXFSZ.
bool exceeds_file_limit(Bytes size) {
  rlimit largest{};
  return ::getrlimit(RLIMIT_FSIZE, &largest) == 0 && size > largest.rlim_cur;
}

} // namespace

TraceFile::TraceFile(Descriptor file, Complain complain)
    : file_(std::move(file).guarded()), complain_(std::move(complain)) {
  header_ = static_cast<Header*>(map(0, sizeof(Header)));
  if (header_ == nullptr) {
    give_up(error_text(errno));
    return;
  }
  std::copy(kMagic.begin(), kMagic.end(), header_->magic.begin());
  header_->version = kTraceVersion;
  header_->length = length_;
  (void)move_window();
}

TraceFile::~TraceFile() {
  unmap();
}

/// The blocks are claimed first, so that a full disk is an error here and not a signal later.
void* TraceFile::map(Bytes offset, Bytes size) {
  errno =
      exceeds_file_limit(offset + size)
          ? EFBIG
          : ::posix_fallocate(file_.get(), static_cast<off_t>(offset), static_cast<off_t>(size));
  void* const mapping = errno != 0 ? MAP_FAILED
                                   : ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                                            file_.get(), static_cast<off_t>(offset));
  if (mapping == MAP_FAILED)
    return nullptr;
  guard_mapping(AddressRange::sized(address_of(mapping), size));
  return mapping;
}

bool TraceFile::do_chores() {
  if (!is_open())
    return false;
  if (has_failed(address_of(header_)) || has_failed(address_of(window_.data())))
    return give_up("the file was cut short, or its disk failed");
  write_checksum();
  if (at_ + kChecksumInterval + kMargin > window_.data() + window_.size())
    return move_window();
  next_chore_ = at_ + kChecksumInterval;
  return true;
}

void TraceFile::write_checksum() {
  Checksum checksum{crc32(0, {unchecked_, at_})};
  commit(Encoder(at_).event(checksum));
  unchecked_ = at_;
}

bool TraceFile::move_window() {
  if (would_crowd_disk(file_, length_))
    return give_up("its disk is nearly full");
  const Bytes offset = round_down(length_, system_page_size());
  auto* const window = static_cast<std::uint8_t*>(map(offset, kWindow));
  if (window == nullptr)
    return give_up(error_text(errno));
  if (!window_.empty())
    unmap_guarded(AddressRange::sized(address_of(window_.data()), window_.size()));
  window_ = {window, kWindow};
  at_ = unchecked_ = window + (length_ - offset);
  next_chore_ = at_ + kChecksumInterval;
  return true;
}

void TraceFile::close() {
  if (!do_chores())
    return;
  write(End{});
  unmap();
  [[maybe_unused]] const int ignored = ::ftruncate(file_.get(), static_cast<off_t>(length_));
}

bool TraceFile::give_up(const std::string& cause) {
  unmap();
  complain_(cause);
  return false;
}

void TraceFile::unmap() {
  if (header_ != nullptr)
    unmap_guarded(AddressRange::sized(address_of(header_), sizeof(Header)));
  if (!window_.empty())
    unmap_guarded(AddressRange::sized(address_of(window_.data()), window_.size()));
  header_ = nullptr;
  window_ = {};
  at_ = unchecked_ = next_chore_ = nullptr;
}

Descriptor create_trace_file(const std::string& path) {
  std::error_code unresolved;
  const std::string target = std::filesystem::weakly_canonical(path, unresolved);
  const char* const name = unresolved ? path.c_str() : target.c_str();
  struct stat existing {};
  const bool exists = ::stat(name, &existing) == 0;
  if (exists && !S_ISREG(existing.st_mode)) {
    errno = S_ISDIR(existing.st_mode) ? EISDIR : ESPIPE;
    return {};
  }
  if (exists)
    ::unlink(name);
  return Descriptor(::open(name, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
}

} // namespace elbowroom::trace
