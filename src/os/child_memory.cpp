#include "os/child_memory.hpp"

#include "os/machine_memory.hpp"
#include "os/posix.hpp"

#include <sys/stat.h>

#include <filesystem>
#include <map>
#include <sstream>

namespace elbowroom {
namespace {

void add_descendants(const std::string& process, std::set<std::string>& found) {
  for (const std::string& task : list_folder("/proc/" + process + "/task")) {
    std::istringstream children(read_text(task + "/children").value_or(""));
    for (std::string child; children >> child;)
      if (found.insert(child).second)
        add_descendants(child, found);
  }
}

/// A queued batch is such a file, which no process has mapped.
void add_shared_files(const std::string& process, std::map<ino_t, Bytes>& files) {
  for (const std::string& descriptor : list_folder("/proc/" + process + "/fd")) {
    std::error_code gone;
    const std::string target = std::filesystem::read_symlink(descriptor, gone);
    struct stat file {};
    if ((target.starts_with("/dev/shm/") || target.starts_with("/memfd:")) &&
        ::stat(descriptor.c_str(), &file) == 0)
      files[file.st_ino] = static_cast<Bytes>(file.st_blocks) * 512;
  }
}

} // namespace

ChildMemory::Reading ChildMemory::read() {
  std::set<std::string> children;
  add_descendants("self", children);
  Reading reading;
  std::map<ino_t, Bytes> files;
  for (const std::string& child : children) {
    if (!known_.contains(child))
      continue;
    ++reading.count;
    reading.size += private_memory(child);
    add_shared_files(child, files);
  }
  if (reading.count != 0)
    add_shared_files("self", files);
  for (const auto& [inode, size] : files)
    reading.size += size;
  known_ = std::move(children);
  return reading;
}

} // namespace elbowroom
