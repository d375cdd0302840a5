#include "trace/reader.hpp"
#include "trace/writer.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <set>

namespace elbowroom::trace {
namespace {

/// Events in words, made without the encoder, so that what is read can be compared.
using Lines = std::vector<std::string>;

template <class Record>
std::string fields_of(Record record);

template <class Field>
std::string word(const Field& field) {
  if constexpr (std::is_same_v<Field, std::string_view>) {
    return "'" + std::string(field) + "'";
  } else if constexpr (std::is_same_v<Field, std::vector<Use>>) {
    std::string all;
    for (const Use& use : field)
      all += "(" + fields_of(use) + ")";
    return all;
  } else {
    return std::to_string(static_cast<std::uint64_t>(field));
  }
}

template <class Record>
std::string fields_of(Record record) {
  std::string all;
  std::apply([&](const auto&... fields) { ((all += " " + word(fields)), ...); }, record.fields());
  return all;
}

template <class Kind>
std::string line_of(const Kind& event) {
  return std::to_string(tag_of<Kind>()) + ":" + fields_of(event);
}

struct Contents {
  Lines lines; ///< without checksums and the end
  bool is_whole = false;
  bool is_cut_short = false;
};

Contents read(const std::string& path) {
  Contents contents;
  Reader reader(path);
  reader.read(Overloaded{[](const Checksum&) {}, [](const End&) {},
                         [&](const auto& event) { contents.lines.push_back(line_of(event)); }});
  contents.is_whole = reader.is_whole();
  contents.is_cut_short = reader.is_cut_short();
  return contents;
}

/// Empty if the file reads.
std::string refusal_of(const std::string& path) {
  try {
    read(path);
    return "";
  } catch (const BadTrace& error) {
    return error.what();
  }
}

bool is_prefix(const Lines& part, const Lines& whole) {
  return part.size() <= whole.size() && std::equal(part.begin(), part.end(), whole.begin());
}

/// One of each kind, with no two fields of an event alike where they can differ.
std::vector<Event> every_kind() {
  return {Start{Source::kSnapshot, 0},
          Text{"train.py"},
          Text{"step"},
          Text{std::string_view("\0\xff", 2)},
          Frame{0, 1, 2, 70'000, true, Activity::kMakingParameters, 3, 1},
          Device{2},
          Tick{Bytes{1} << 40U},
          Thread{1},
          Allocate{0, 0, 5 * kGiB, 1, Birth::kEarlier},
          Allocate{1, 0, 128, 0, Birth::kAdopted},
          Begin{2, 1, true, 0},
          Finish{true, 77, {{0, Access::kSaved, 4 * kGiB}, {1, Access{}, 127}}},
          Expose{1},
          Assign{1, Role::kTemporaries, 3},
          Collection{Collection::Phase::kAtExit},
          Holder{0, Holding::kUnseen, 1, 16'384},
          Pages{0, 6 * kGiB, 16'383},
          Budget{0, SIZE_MAX, true},
          Transfer{0, 11, 12, 13},
          Need{0, 14},
          Refusal{0, 15, 1},
          Stranded{1, 16},
          Outside{18, 17, 1},
          Children{19, 20, 1},
          Stalled{21},
          Note{3},
          Free{1}};
}

class TraceTest : public ::testing::Test {
protected:
  ~TraceTest() override { ::unlink(path.c_str()); }

  TraceFile::Complain complain() {
    return [this](const std::string& cause) { complaints.push_back(cause); };
  }

  TraceFile create() { return {replace_file(path), complain()}; }

  Lines write(std::vector<Event> events) {
    TraceFile file = create();
    Lines lines;
    for (Event& event : events)
      std::visit(
          [&](auto& kind) {
            lines.push_back(line_of(kind));
            file.write(kind);
          },
          event);
    file.close();
    return lines;
  }

  [[nodiscard]] std::string bytes() const { return read_text(path).value_or(""); }
  void replace(const std::string& bytes) const { std::ofstream(path, std::ios::binary) << bytes; }

  /// Runs `body` in a child, which exits with what it returns. Gives the child's wait status.
  static int in_child(const std::function<int()>& body) {
    const pid_t child = ::fork();
    if (child == 0)
      ::_exit(body());
    int status = -1;
    ::waitpid(child, &status, 0);
    return status;
  }

  static void tick(TraceFile& file, std::uint64_t count) {
    for (std::uint64_t index = 0; index < count; ++index)
      file.write(Tick{index});
  }

  static Lines ticks(std::uint64_t count) {
    Lines lines;
    for (std::uint64_t index = 0; index < count; ++index)
      lines.push_back(line_of(Tick{index}));
    return lines;
  }

  std::string path = ::testing::TempDir() + "elbowroom-trace-" + std::to_string(::getpid());
  Lines complaints;
};

TEST_F(TraceTest, EveryKindOfEventComesBack) {
  std::set<std::size_t> kinds;
  for (const Event& event : every_kind())
    kinds.insert(event.index());
  ASSERT_EQ(kinds.size() + 2, std::variant_size_v<Event>) << "all but Checksum and End";

  const Lines written = write(every_kind());
  const Contents contents = read(path);
  EXPECT_EQ(contents.lines, written);
  EXPECT_TRUE(contents.is_whole);
  EXPECT_FALSE(contents.is_cut_short);
  EXPECT_EQ(complaints, Lines{});
}

TEST_F(TraceTest, RandomEventsCrossWindowsAndBuffers) {
  const std::string letters(kLongestText, 'x');
  for (const unsigned seed : {1U, 2U, 3U}) {
    std::mt19937_64 random(seed);
    const auto any_size = [&] { return random() >> (20 + random() % 44); };
    std::vector<Event> events{Device{0}, Allocate{0, 0, Bytes{1} << 50U, 0, Birth::kAllocated}};
    bool is_live = false;
    for (int step = 0; step < 60'000; ++step) {
      const auto choice = random() % 1000;
      if (choice < 1)
        events.emplace_back(
            Finish{false, 0, std::vector(kMostUses, Use{0, Access::kSaved, Bytes{1} << 49U})});
      else if (choice < 10)
        events.emplace_back(Text{std::string_view(letters).substr(random() % kLongestText)});
      else if (choice < 400)
        events.emplace_back(Pages{0, any_size(), any_size()});
      else if (std::exchange(is_live, !is_live))
        events.emplace_back(Free{1});
      else
        events.emplace_back(Allocate{1, 0, any_size(), 0, Birth::kAllocated});
    }
    const Lines written = write(events);
    ASSERT_GT(std::filesystem::file_size(path), 3 * kMiB);
    const Contents contents = read(path);
    EXPECT_TRUE(contents.lines == written) << "seed " << seed;
    EXPECT_TRUE(contents.is_whole);
  }
}

TEST_F(TraceTest, TheWriterNumbersEachThingOnce) {
  Writer writer(replace_file(path), complain());
  const DeviceId device = writer.add_device("a");
  const StackId stack = writer.frame(0, {"a", "f", 3});
  EXPECT_EQ(writer.frame(0, {"a", "f", 3}), stack);
  for (const std::uint64_t key : {7, 8, 8})
    writer.allocate(key, device, key, stack, Birth::kAllocated);
  EXPECT_TRUE(writer.free(7));
  EXPECT_FALSE(writer.free(7));
  writer.allocate(9, device, 9, 0, Birth::kAllocated);
  writer.close();

  const auto block = [](Slot slot, Bytes size, StackId at) {
    return line_of(Allocate{slot, 0, size, at, Birth::kAllocated});
  };
  EXPECT_EQ(read(path).lines, (Lines{line_of(Text{"a"}), line_of(Device{1}), line_of(Text{"f"}),
                                     line_of(Frame{0, 1, 2, 3, false, Activity::kNone, 0, 0}),
                                     block(0, 7, 1), block(1, 8, 1), line_of(Free{1}),
                                     block(1, 8, 1), line_of(Free{0}), block(0, 9, 0)}));
}

TEST_F(TraceTest, AFileCutAtAnyLengthGivesWhatItHolds) {
  const Lines written = write(every_kind());
  const std::string whole = bytes();
  std::set<std::size_t> counts;
  for (std::size_t length = 0; length < whole.size(); ++length) {
    SCOPED_TRACE(length);
    replace(whole.substr(0, length));
    if (length < sizeof(Header)) {
      EXPECT_EQ(refusal_of(path),
                length == 0 ? "is empty" : "ends inside its header, and holds nothing");
      continue;
    }
    const Contents contents = read(path);
    EXPECT_TRUE(is_prefix(contents.lines, written));
    EXPECT_TRUE(contents.is_cut_short && !contents.is_whole);
    counts.insert(contents.lines.size());
  }
  EXPECT_EQ(counts.size(), written.size() + 1);
}

TEST_F(TraceTest, AnyChangedByteOfAWholeTraceIsRefused) {
  write(every_kind());
  const std::string whole = bytes();
  const Descriptor file(::open(path.c_str(), O_WRONLY));
  const auto store = [&](std::size_t at, unsigned byte) {
    const auto value = static_cast<std::uint8_t>(byte);
    ASSERT_EQ(::pwrite(file.get(), &value, 1, static_cast<off_t>(at)), 1);
  };
  for (std::size_t at = 0; at < whole.size(); ++at) {
    const auto byte = static_cast<std::uint8_t>(whole[at]);
    for (unsigned mask = 1; mask < 256; ++mask) {
      // Each version takes in the last, so these bytes are a whole trace of an earlier one too.
      if (at == offsetof(Header, version) && (byte ^ mask) != 0 && (byte ^ mask) < kTraceVersion)
        continue;
      store(at, byte ^ mask);
      EXPECT_NE(refusal_of(path), "") << "byte " << at << " of " << whole.size() << " ^ " << mask;
    }
    store(at, byte);
  }
}

TEST_F(TraceTest, ANewerVersionAsksForAnUpgrade) {
  write(every_kind());
  std::string newer = bytes();
  newer[offsetof(Header, version)] = kTraceVersion + 1;
  replace(newer);
  EXPECT_TRUE(refusal_of(path).ends_with("upgrade elbowroom")) << refusal_of(path);
}

TEST_F(TraceTest, AReferenceToNothingIsRefused) {
  const std::vector<Event> faults{Note{1},
                                  Free{0},
                                  Pages{1, 0, 0},
                                  Thread{2},
                                  Refusal{0, 0, 1},
                                  Allocate{1, 0, 8, 0, Birth::kAllocated},
                                  Allocate{0, 0, SIZE_MAX, 0, Birth::kAllocated}};
  for (const Event& fault : faults) {
    const Lines written = write({Device{0}, fault});
    EXPECT_TRUE(refusal_of(path).starts_with("is damaged")) << written.back();
  }
}

TEST_F(TraceTest, AKilledWriterLosesNothing) {
  constexpr std::uint64_t kCount = 300'000;
  const int status = in_child([&] {
    TraceFile file = create();
    tick(file, kCount);
    return std::raise(SIGKILL);
  });
  ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
  const Contents contents = read(path);
  EXPECT_TRUE(contents.lines == ticks(kCount));
  EXPECT_FALSE(contents.is_whole);
  EXPECT_FALSE(contents.is_cut_short);
}

TEST_F(TraceTest, AFileSizeLimitStopsTheTraceAndNotTheProcess) {
  constexpr std::uint64_t kCount = 500'000;
  for (const Bytes limit : {Bytes{0}, 4 * kKiB, kMiB}) {
    SCOPED_TRACE(limit);
    const int status = in_child([&] {
      const rlimit largest{limit, limit};
      ::setrlimit(RLIMIT_FSIZE, &largest);
      TraceFile file = create();
      tick(file, kCount);
      file.close();
      return complaints == Lines{error_text(EFBIG)} ? 0 : 1;
    });
    EXPECT_EQ(status, 0);
  }
  const Contents contents = read(path);
  EXPECT_GT(contents.lines.size(), 100'000U);
  EXPECT_TRUE(is_prefix(contents.lines, ticks(kCount)));
  EXPECT_FALSE(contents.is_whole);
}

TEST_F(TraceTest, AFileCutUnderTheWriterStopsTheTraceAndNotTheProcess) {
  for (const std::uint64_t before : {10, 124'000, 300'000}) {
    for (const Bytes length : {Bytes{0}, 8 * kKiB}) {
      const int status = in_child([&] {
        TraceFile file = create();
        tick(file, before);
        std::filesystem::resize_file(path, length);
        tick(file, 300'000);
        const bool has_stopped = !file.is_open();
        file.close();
        return has_stopped && complaints.size() == 1 ? 0 : 1;
      });
      EXPECT_EQ(status, 0) << "cut to " << length << " after " << before;
    }
  }
}

} // namespace
} // namespace elbowroom::trace
