#include "recompute/digest.hpp"

#include <cstring>

namespace elbowroom {
namespace {

/// Where the processor reaches it, one word in each of these. It is odd in words, so that it meets
/// every column.
constexpr Bytes kSampleStride = 8 * kKiB + 8;
/// Elsewhere, where each copy costs a call, this much of each page.
constexpr Bytes kSampleOfPage = 4 * kKiB;

void absorb(Fingerprint& digest, Fingerprint part) {
  digest = digest * 0x9E3779B97F4A7C15U + part;
}

void absorb_words(Fingerprint& digest, AddressRange bytes, Bytes stride) {
  for (Address at = bytes.begin; at < bytes.end; at += stride) {
    __builtin_prefetch(pointer_to(at + 8 * stride));
    std::uint64_t word = 0;
    std::memcpy(&word, pointer_to(at), std::min(sizeof word, bytes.end - at));
    absorb(digest, word);
  }
}

/// At most a page.
void absorb_all(Fingerprint& digest, AddressRange bytes) {
  const auto chunks = AddressRange::sized(bytes.begin, round_down(bytes.size(), 4 * kKiB));
  absorb(digest, fingerprint(chunks));
  absorb_words(digest, {chunks.end, bytes.end}, 8);
}

} // namespace

std::optional<Fingerprint> digest_of(Ledger& ledger, const Block& block, bool takes_all) {
  const AddressRange bytes = AddressRange::sized(block.range.begin, block.requested);
  const bool is_staged = !ledger.device.traits.is_addressable;
  Fingerprint digest = 0;
  if (!is_staged && !takes_all) {
    absorb_words(digest, bytes, kSampleStride);
    return digest;
  }
  if (!ledger.device.drain())
    return std::nullopt;
  const Bytes most = takes_all ? kPageSize : kSampleOfPage;
  std::vector<char> staged(is_staged ? std::min(most, bytes.size()) : 0);
  for (Address at = bytes.begin; at < bytes.end; at += kPageSize) {
    const auto part = AddressRange::sized(at, std::min(most, bytes.end - at));
    if (is_staged && !ledger.backend.copy(address_of(staged.data()), part))
      return std::nullopt;
    absorb_all(digest,
               is_staged ? AddressRange::sized(address_of(staged.data()), part.size()) : part);
  }
  return digest;
}

} // namespace elbowroom
