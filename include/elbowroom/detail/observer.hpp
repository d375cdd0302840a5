#pragma once

// What an adapter tells the core for the sake of explaining memory. Like runtime.hpp, this is not
// a stable interface.

#include "elbowroom/detail/address.hpp"

#include <array>
#include <span>
#include <string_view>

namespace elbowroom {

/// What an operator did with a storage. Traces store these values.
enum class Access : std::uint8_t {
  kRead,
  kWritten, ///< in place
  kCreated,
  kCopied, ///< created, to hold what an operand already does
  kViewed,
  kSaved, ///< for the backward pass; listed besides one of the above
};

struct StorageUse {
  Address storage;
  Bytes storage_size;
  Bytes size; ///< the tensor's own, with an expanded axis counted once
  Access access;
};

/// Names a node of an autograd graph: the thread that made it, and how many that had made before.
struct GraphNode {
  std::uint64_t thread;
  std::uint64_t sequence;
};

/// Follows the operators that the program itself calls, composite ones and views too.
class Observer {
public:
  /// A number for `begin`.
  [[nodiscard]] virtual std::uint32_t name_operator(std::string_view name) = 0;

  /// `serves` is null outside a backward pass.
  virtual void begin(std::uint32_t name, const GraphNode* serves) = 0;

  /// The operator made `node_count` graph nodes, starting at `first_node`.
  virtual void finish(std::span<const StorageUse> uses, GraphNode first_node,
                      std::uint64_t node_count) = 0;

protected:
  ~Observer() = default;
};

/// A storage that a tensor holds.
struct TensorFacts {
  AddressRange storage;
  Bytes size; ///< its own
};

/// A sparse tensor has several storages. After those that are on the host, the rest are empty.
inline constexpr std::size_t kMostStorages = 3;
using TensorStorages = std::array<TensorFacts, kMostStorages>;

/// `tensor` is the framework's own object.
using InspectTensor = TensorStorages (*)(const void* tensor);

} // namespace elbowroom
