#include "base/sizes.hpp"
#include "bindings.hpp"

#include <charconv>
#include <numeric>

namespace nb = nanobind;
using namespace nb::literals;

namespace elbowroom {
namespace {

using trace::BadTrace;

enum class Effect : std::uint8_t {
  kUnknown,
  kRunsCode,
  kDiscards, ///< written only for a tuple that holds itself
  kProtocol,
  kFrame,
  kStop,
  kMark,
  kValue,
  kEmptyDict,
  kPut,
  kMemoize,
  kGet,
  kGather, ///< makes a container of its operands
  kFill,   ///< adds its operands to the container below them
};

struct Opcode {
  static constexpr std::uint8_t kToMark = 255;
  enum class Argument : std::uint8_t { kFixed, kCounted, kLine };

  Effect effect = Effect::kUnknown;
  Argument argument = Argument::kFixed;
  std::uint8_t width = 0;    ///< of the argument, or of its count
  std::uint8_t cost = 0;     ///< about how many bytes its object takes
  std::uint8_t operands = 0; ///< how many it takes from the stack
  std::uint8_t key_step = 0; ///< every so many of them are hashed
};

constexpr auto kOpcodes = [] {
  using enum Effect;
  using enum Opcode::Argument;
  constexpr std::uint8_t kToMark = Opcode::kToMark;
  std::array<Opcode, 256> table{};
  const auto define = [&](std::string_view codes, Opcode opcode) {
    for (const char code : codes)
      table[static_cast<std::uint8_t>(code)] = opcode;
  };
  define("cRbioPQ\x81\x82\x83\x84\x92\x93\x97\x98", {kRunsCode});
  define("012", {kDiscards});
  define("\x80", {kProtocol, kFixed, 1});
  define("\x95", {kFrame, kFixed, 8});
  define(".", {kStop});
  define("(", {kMark});
  define("N)\x88\x89", {kValue});
  define("K", {kValue, kFixed, 1});
  define("M", {kValue, kFixed, 2, 32});
  define("J", {kValue, kFixed, 4, 32});
  define("G", {kValue, kFixed, 8, 32});
  define("\x8a", {kValue, kCounted, 1, 32});
  define("UC\x8c", {kValue, kCounted, 1, 56});
  define("TBX\x8b", {kValue, kCounted, 4, 56});
  define("\x8d\x8e\x96", {kValue, kCounted, 8, 56});
  define("ILFSV", {kValue, kLine, 0, 56});
  define("]", {kValue, kFixed, 0, 64});
  define("\x8f", {kValue, kFixed, 0, 224});
  define("}", {kEmptyDict, kFixed, 0, 184});
  define("q", {kPut, kFixed, 1, 16});
  define("r", {kPut, kFixed, 4, 16});
  define("p", {kPut, kLine, 0, 16});
  define("\x94", {kMemoize, kFixed, 0, 16});
  define("h", {kGet, kFixed, 1});
  define("j", {kGet, kFixed, 4});
  define("g", {kGet, kLine});
  define("\x85", {kGather, kFixed, 0, 48, 1});
  define("\x86", {kGather, kFixed, 0, 48, 2});
  define("\x87", {kGather, kFixed, 0, 48, 3});
  define("tl", {kGather, kFixed, 0, 64, kToMark});
  define("d", {kGather, kFixed, 0, 184, kToMark, 2});
  define("\x91", {kGather, kFixed, 0, 224, kToMark, 1});
  define("a", {kFill, kFixed, 0, 0, 1});
  define("e", {kFill, kFixed, 0, 0, kToMark});
  define("s", {kFill, kFixed, 0, 0, 2, 2});
  define("u", {kFill, kFixed, 0, 0, kToMark, 2});
  define("\x90", {kFill, kFixed, 0, 0, kToMark, 1});
  return table;
}();

/// Follows a pickle's opcodes ahead of the unpickler, and throws `BadTrace` before that sees one
/// that would run code, crash it or exhaust memory.
///
/// The unpickler allocates whatever a length or a memo index asks for, and hashes a key by
/// unbounded recursion. So the screen keeps, for each value, a weight: the cost of hashing it.
class PickleScreen {
public:
  explicit PickleScreen(Bytes memory) : memory_(memory) {}

  /// An opcode that is not yet whole waits for the next call, here and in the unpickler.
  void feed(std::string_view chunk) {
    if (is_finished_)
      return;
    pending_ += chunk;
    std::string_view rest = pending_;
    while (!rest.empty() && !is_finished_ && step(rest)) {
    }
    pending_.erase(0, pending_.size() - rest.size());
    if (cost_ > kCostPerByte * offset_ + kSpareCost ||
        values_ > kValuesPerDict * dicts_ + kSpareValues)
      throw BadTrace("is not a memory snapshot: it is a pickle of millions of empty values");
    if (cost_ > memory_)
      throw BadTrace("needs more memory to load than the " + format_size(memory_) +
                     " that is available");
  }

  [[nodiscard]] bool is_finished() const { return is_finished_; }
  [[nodiscard]] std::size_t dicts() const { return dicts_; }

private:
  static constexpr Bytes kLongestValue = 64 * kMiB;
  static constexpr Bytes kLongestLine = kMiB;
  static constexpr std::size_t kDeepest = 1000;
  static constexpr std::uint8_t kTooHeavy = 255;

  // The densest snapshot, with no frames, costs 16 bytes to each of its own. Each event is a dict,
  // and has at most some hundred frames.
  static constexpr Bytes kCostPerByte = 32;
  static constexpr Bytes kSpareCost = 64 * kMiB;
  static constexpr std::size_t kValuesPerDict = 1024;
  static constexpr std::size_t kSpareValues = 16'000'000;

  void expect(bool condition, const char* fault) const {
    if (!condition) [[unlikely]]
      throw BadTrace("is a damaged pickle: it has " + std::string(fault) + " at byte " +
                     std::to_string(offset_));
  }

  /// False if `rest` does not hold a whole opcode.
  bool step(std::string_view& rest) {
    const Opcode& opcode = kOpcodes[static_cast<std::uint8_t>(rest.front())];
    if (opcode.effect == Effect::kRunsCode)
      throw BadTrace("is a pickle that names a global or calls code, which no memory snapshot "
                     "does; none of it was run");
    Bytes size = 1 + opcode.width;
    if (rest.size() < size)
      return false;
    std::uint64_t number = 0;
    for (Bytes index = opcode.width; index > 0; --index)
      number = number << 8U | static_cast<std::uint8_t>(rest[index]);

    if (opcode.argument == Opcode::Argument::kCounted) {
      expect(number <= kLongestValue, "an impossible length");
      size += number;
    } else if (opcode.argument == Opcode::Argument::kLine) {
      size = std::min(rest.find('\n'), rest.size()) + 1;
      expect(size <= kLongestLine, "an endless line");
      const char* const end = rest.data() + size - 1;
      const auto [last, error] = std::from_chars(rest.data() + 1, end, number);
      number = last == end && error == std::errc{} ? number : UINT64_MAX;
    }
    // The unpickler drops the rest of a frame that an opcode overruns, and would part ways here.
    expect(offset_ >= frame_end_ || offset_ + size <= frame_end_,
           "a value that overruns its frame");
    if (rest.size() < size)
      return false;
    apply(opcode, number, size);
    offset_ += size;
    rest.remove_prefix(size);
    return true;
  }

  void apply(const Opcode& opcode, std::uint64_t number, Bytes size) {
    cost_ += opcode.cost;
    switch (opcode.effect) {
    case Effect::kUnknown:
    case Effect::kRunsCode:
      return expect(false, "an unknown opcode");
    case Effect::kDiscards:
      return expect(false, "a value that is thrown away or holds itself");
    case Effect::kProtocol:
      return expect(number <= 5, "an unknown protocol");
    case Effect::kFrame:
      expect(number <= kLongestValue && offset_ >= frame_end_, "an impossible length");
      frame_end_ = offset_ + size + number;
      return;
    case Effect::kStop:
      is_finished_ = true;
      return;
    case Effect::kMark:
      expect(marks_.size() < kDeepest, "values nested too deeply");
      return marks_.push_back(stack_.size());
    case Effect::kEmptyDict:
      ++dicts_;
      return push(1);
    case Effect::kValue:
      cost_ += size;
      return push(1 + size / 64);
    case Effect::kPut:
      return put(number);
    case Effect::kMemoize:
      return put(memo_.size());
    case Effect::kGet:
      expect(number < memo_.size(), "a reference to nothing");
      return push(memo_[number]);
    case Effect::kGather:
      dicts_ += opcode.key_step == 2 ? 1 : 0;
      return push(1 + pop_operands(opcode));
    case Effect::kFill:
      pop_operands(opcode);
      return expect(depth() > 0, "items with no container");
    }
  }

  /// Of the stack above its last mark.
  [[nodiscard]] std::size_t depth() const {
    return stack_.size() - (marks_.empty() ? 0 : marks_.back());
  }

  void push(std::size_t weight) {
    stack_.push_back(static_cast<std::uint8_t>(std::min<std::size_t>(weight, kTooHeavy)));
    cost_ += sizeof(void*);
    ++values_;
  }

  void put(std::uint64_t index) {
    expect(depth() > 0 && index <= memo_.size(), "an impossible memo index");
    if (index == memo_.size())
      memo_.emplace_back();
    memo_[index] = stack_.back();
  }

  /// Returns their weight.
  std::size_t pop_operands(const Opcode& opcode) {
    const bool to_mark = opcode.operands == Opcode::kToMark;
    expect(to_mark ? !marks_.empty() : depth() >= opcode.operands, "a container with no items");
    const auto operands = std::span(stack_).last(to_mark ? depth() : opcode.operands);
    for (std::size_t at = 0; opcode.key_step != 0 && at < operands.size(); at += opcode.key_step) {
      expect(operands[at] < kTooHeavy, "a key that is too large or too deep");
      cost_ += 2 * sizeof(void*);
    }
    const std::size_t weight = std::accumulate(operands.begin(), operands.end(), std::size_t{0});
    stack_.resize(stack_.size() - operands.size());
    if (to_mark)
      marks_.pop_back();
    return weight;
  }

  Bytes memory_;
  std::string pending_;
  Bytes offset_ = 0;
  Bytes frame_end_ = 0;
  std::vector<std::uint8_t> stack_;
  std::vector<std::uint8_t> memo_;
  std::vector<std::size_t> marks_;
  Bytes cost_ = 0;
  std::size_t values_ = 0;
  std::size_t dicts_ = 0;
  bool is_finished_ = false;
};

} // namespace

void bind_pickle_screen(nb::module_& module) {
  nb::class_<PickleScreen>(module, "PickleScreen")
      .def(nb::init<Bytes>(), "memory"_a)
      .def("feed",
           [](PickleScreen& self, const nb::bytes& chunk) {
             self.feed({chunk.c_str(), chunk.size()});
           })
      .def_prop_ro("is_finished", &PickleScreen::is_finished)
      .def_prop_ro("dicts", &PickleScreen::dicts);
}

} // namespace elbowroom
