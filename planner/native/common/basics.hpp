// Types and arithmetic that all of the native core shares.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <vector>

namespace memplan {

using Bytes = std::int64_t;
using Work = std::int64_t;  // counted, never timed; one unit is about a nanosecond
using Column = std::span<const std::int64_t>;
using Offsets = std::vector<Bytes>;

constexpr Bytes kUnset = -1;
constexpr Bytes kUnbounded = std::numeric_limits<Bytes>::max();

constexpr Bytes kMostBytes = Bytes{1} << 62;

inline void require(bool condition, const char* complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

template <class Container>
int count(const Container& values) {
  return static_cast<int>(values.size());
}

inline Bytes round_up(Bytes value, Bytes unit) { return unit == 1 ? value : value + (unit - value % unit) % unit; }

inline std::vector<int> indices(int n) {
  std::vector<int> result(n);
  std::iota(result.begin(), result.end(), 0);
  return result;
}

// Like `order_by`, by counting. Empty unless the keys are many, and lie close together.
template <class Keys>
std::vector<int> order_by_counting(const Keys& keys) {
  if (keys.size() < 1024) return {};
  const auto [least, most] = std::ranges::minmax(keys);
  if (most / 2 - least / 2 > count(keys)) return {};
  std::vector<int> next(most - least + 2), result(keys.size());
  for (auto key : keys) ++next[key - least + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  for (int i = 0; i < count(keys); ++i) result[next[keys[i] - least]++] = i;
  return result;
}

// Indices by rising key; equal keys keep their order.
template <class Keys>
std::vector<int> order_by(const Keys& keys) {
  if constexpr (std::is_integral_v<typename Keys::value_type>) {
    if (std::vector<int> counted = order_by_counting(keys); !counted.empty()) return counted;
  }
  std::vector<std::pair<typename Keys::value_type, int>> pairs(keys.size());
  for (int i = 0; i < count(keys); ++i) pairs[i] = {keys[i], i};
  if (!std::is_sorted(pairs.begin(), pairs.end())) std::sort(pairs.begin(), pairs.end());
  std::vector<int> result(keys.size());
  for (int i = 0; i < count(keys); ++i) result[i] = pairs[i].second;
  return result;
}

// Logarithms are in integers, since the library's differ between platforms and would change plans.
constexpr int kOctave = 1 << 16;

inline int log2_fixed(std::int64_t value) {
  const int whole = std::bit_width(static_cast<std::uint64_t>(value)) - 1;
  const std::int64_t fraction = (whole > 16 ? value >> (whole - 16) : value << (16 - whole)) - kOctave;
  const std::int64_t bulge = fraction * (kOctave - fraction) / kOctave * 11 / 32;
  return whole * kOctave + static_cast<int>(fraction + bulge);
}

// SplitMix64. The standard distributions, too, differ between platforms.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  int below(int limit) { return static_cast<int>((next() >> 32) * static_cast<std::uint64_t>(limit) >> 32); }

 private:
  std::uint64_t state_;
};

}  // namespace memplan
