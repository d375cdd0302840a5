#pragma once

#include "elbowroom/detail/address.hpp"

#include <algorithm>
#include <map>
#include <vector>

namespace elbowroom::analysis {

/// Bytes by key, to find which few keys have most.
template <class Key>
class Tally {
public:
  void add(const Key& key, Bytes size) {
    sizes_[key] += size;
    total_ += size;
  }

  [[nodiscard]] Bytes total() const { return total_; }

  void add(const Tally& other) {
    for (const auto& [key, size] : other.sizes_)
      add(key, size);
  }

  /// Largest first, and none with less than `least`.
  [[nodiscard]] std::vector<Key> largest(std::size_t count, Bytes least = 0) const {
    std::vector<Key> keys;
    keys.reserve(sizes_.size());
    for (const auto& [key, size] : sizes_)
      if (size >= least)
        keys.push_back(key);
    std::stable_sort(keys.begin(), keys.end(),
                     [&](const Key& a, const Key& b) { return sizes_.at(a) > sizes_.at(b); });
    keys.resize(std::min(count, keys.size()));
    return keys;
  }

  /// A default key if there is none.
  [[nodiscard]] Key largest() const { return sizes_.empty() ? Key{} : largest(1).front(); }

private:
  std::map<Key, Bytes> sizes_;
  Bytes total_ = 0;
};

} // namespace elbowroom::analysis
