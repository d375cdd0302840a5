#include "base/fingerprint.hpp"

#include <array>
#include <cstring>
#include <random>

namespace elbowroom {
namespace {

constexpr Bytes kChunk = 4 * kKiB;

struct WordPair {
  std::uint64_t low;
  std::uint64_t high;
};

struct Key {
  std::array<WordPair, kChunk / sizeof(WordPair)> within_chunk{};
  std::array<WordPair, kPageSize / kChunk> across_chunks{};

  Key() {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device(), device(), device()};
    std::mt19937_64 random(seed);
    for (WordPair& pair : within_chunk)
      pair = {random(), random()};
    for (WordPair& pair : across_chunks)
      pair = {random(), random()};
  }
};

Fingerprint mix(WordPair data, WordPair key) {
  return static_cast<Fingerprint>(data.low + key.low) * (data.high + key.high);
}

Fingerprint of_chunks(Address first, std::size_t count, Bytes stride) {
  static const Key key;
  Fingerprint total = 0;
  for (std::size_t chunk = 0; chunk < count; ++chunk) {
    Address address = first + chunk * stride;
    Fingerprint sum = 0;
    for (const WordPair& part : key.within_chunk) {
      __builtin_prefetch(pointer_to(address + kKiB));
      WordPair data{};
      std::memcpy(&data, pointer_to(address), sizeof data);
      sum += mix(data, part);
      address += sizeof data;
    }
    total += mix({static_cast<std::uint64_t>(sum), static_cast<std::uint64_t>(sum >> 64U)},
                 key.across_chunks[chunk]);
  }
  return total;
}

} // namespace

Fingerprint fingerprint(AddressRange range) {
  return of_chunks(range.begin, range.size() / kChunk, kChunk);
}

Fingerprint fingerprint_of_zeros() {
  static const std::array<char, kChunk> zeros{};
  static const Fingerprint result = of_chunks(address_of(zeros.data()), kPageSize / kChunk, 0);
  return result;
}

} // namespace elbowroom
