#pragma once

#include "heap/flat_table.hpp"
#include "heap/page_backend.hpp"
#include "cuda/work_order.hpp"
#include "policy/history.hpp"
#include "core/leak_watch.hpp"
#include "core/spill_tier.hpp"

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <vector>

namespace elbowroom {

struct Value;

enum class PageState : std::uint8_t {
  kUnused, ///< no block touches it; or, if adopted, no operator has yet
  kResident,
  kLeaving,
  kSpilled,
  kArriving,
  kTrimming, ///< having its faulted-in pages dropped, or becoming shared
  kDropped,  ///< inaccessible, until its block is recomputed
  kOffLimits ///< adopted, then found to be shared: neither counted nor spilled
};

/// How far a block's address has got beyond the framework.
enum class Exposure : std::uint8_t {
  kNone,
  kPointer, ///< it may be read at any time, so it never becomes unreadable
  kAlias,   ///< on a GPU: it is in use where no access is declared
};

/// Why a block may not be spilled. A GPU has no fault to catch, and a system call cannot wait for
/// one.
enum class Anchor : std::uint8_t {
  kNone,
  /// No operator has had it as an operand or a result. It may be a library's workspace, which
  /// kernels use undeclared.
  kUntilNamed,
  kForLife,
};

/// Residency is by page, not by block: small blocks spill with their neighbours, and a large one
/// can go in part. All zeros is an unused page. Only the atomics may be used without the lock.
struct Page {
  std::atomic<PageState> state;
  std::atomic<std::uint64_t> last_use; ///< in ticks
  AddressRange range;                  ///< less than a whole page at the ends of adopted memory
  Copy copy;
  std::uint32_t pins;  ///< by operators, which count against the budget
  std::uint32_t holds; ///< by a thread that only needs the page to keep still
  std::uint32_t anchors;
  Exposure exposure;
  bool is_adopted;
  MemoryKind kind;   ///< if adopted
  bool is_damaged;   ///< spilled, and lost for good
  bool is_on_trial;  ///< read ahead, and not used since
  bool is_inherited; ///< shared with a forked child
  bool is_shared;    ///< see `SharedPages`

  [[nodiscard]] bool is(PageState wanted) const {
    return state.load(std::memory_order_relaxed) == wanted;
  }
  [[nodiscard]] bool is_claimed() const { return pins != 0 || holds != 0 || anchors != 0; }
  [[nodiscard]] bool in_transit() const {
    return is(PageState::kLeaving) || is(PageState::kArriving) || is(PageState::kTrimming);
  }
  /// Whether, once spilled, it comes back by being faulted in where it is.
  [[nodiscard]] bool returns_in_place() const { return copy.slot == kNoSlot; }
  void touch(std::uint64_t tick) { last_use.store(tick, std::memory_order_relaxed); }
  void reset(AddressRange new_range, PageState new_state);
};

inline bool any_is_damaged(std::span<Page* const> pages) {
  return std::ranges::any_of(pages, &Page::is_damaged);
}

/// A large allocation, a slab of small ones, or an adopted storage.
struct Block {
  AddressRange range;
  Bytes requested = 0; ///< zero for a slab
  Address storage = 0; ///< as the framework knows it: before `range` begins, if adopted
  History::Trail trail{};
  LeakWatch::Tag tag{};
  std::uint32_t pins = 0;
  std::uint32_t holds = 0;
  std::vector<AddressRange> moorings{}; ///< the parts that native code is using for now
  std::vector<AddressRange> locks{};    ///< the parts that stay, since their addresses have left
  StreamId stream_id = kNoStream;
  Anchor anchor = Anchor::kNone;
  /// Adopted, but shared or being handed back: there only to keep others from adopting it.
  bool is_off_limits = false;
  bool is_whole = false; ///< in `Zone::kWhole`
  /// It may be written at any time, through a pointer that has left the framework.
  bool has_escaped = false;
  bool is_array = false; ///< its owner declares no access
  /// A replay's result, which the arena keeps when the framework frees it.
  bool is_taken_over = false;
  Value* value = nullptr;                  ///< null unless the recipe graph follows it
  std::unique_ptr<Page[]> adopted_pages{}; // NOLINT(modernize-avoid-c-arrays)

  [[nodiscard]] bool is_slab() const { return requested == 0; }
};

/// Every block and page, by address.
class BlockTable {
public:
  using Blocks = std::map<Address, Block>;

  explicit BlockTable(AddressRange arena) : pages_(arena) {}

  /// `address` lies in the arena. Needs no lock.
  [[nodiscard]] Page& page(Address address) const { return pages_[address]; }

  /// Advances whenever an operator is declared or a block is made. Needs no lock.
  [[nodiscard]] std::uint64_t tick() const { return tick_.load(std::memory_order_relaxed); }
  std::uint64_t advance() {
    tick_.store(tick() + 1, std::memory_order_relaxed);
    return tick();
  }

  /// Notes an declared access.
  void use(Page& page);

  /// If a page that had long been idle has just been used, the tick of its use before that.
  [[nodiscard]] std::optional<std::uint64_t> revisited() const;

  Block& add(AddressRange range, Bytes requested);
  Block& add_adopted(AddressRange range, MemoryKind kind);
  void remove(const Block& block) { blocks_.erase(Address{block.range.end}); }

  [[nodiscard]] std::uint64_t last_serial() const { return serial_; }
  [[nodiscard]] const Blocks& blocks() const { return blocks_; }

  /// The lowest block that overlaps `range`.
  [[nodiscard]] Block* find(AddressRange range);

  /// The same, unless that block is off limits.
  [[nodiscard]] Block* find_managed(AddressRange range) {
    Block* const block = find(range);
    return block != nullptr && !block->is_off_limits ? block : nullptr;
  }

  /// Calls `visit` on each page under the part of `block` that lies in `span`.
  template <class Visit>
  void for_pages(const Block& block, AddressRange span, Visit visit) const {
    const Address first = round_down(block.range.begin, kPageSize);
    const Address end = std::min(span.end, block.range.end);
    for (Address at = std::max(span.begin, block.range.begin); at < end; at = page_at(at).end)
      visit(block.adopted_pages ? block.adopted_pages[(at - first) / kPageSize] : pages_[at]);
  }

  /// Calls `visit(page, block)` in address order, so once for each block on a shared page.
  template <class Visit>
  void for_all(Visit visit) const {
    for (const auto& entry : blocks_) {
      const Block& block = entry.second;
      if (!block.is_off_limits)
        for_pages(block, block.range, [&](Page& page) { visit(page, block); });
    }
  }

private:
  FlatTable<Page, kPageSize> pages_;
  Blocks blocks_; ///< by end
  std::uint64_t serial_ = 0;
  std::uint64_t revisited_ = 0;
  std::uint64_t revisited_at_ = 0;
  std::atomic<std::uint64_t> tick_ = 1;
};

} // namespace elbowroom
