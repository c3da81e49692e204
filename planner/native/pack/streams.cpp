// Items of one size, taken in the order of their starts, fill rows with no waste. So the skyline takes the sizes one
// after the other. Sizes that are nearly equal would make the rows ragged, and are also tried as one.
#include "pack/streams.hpp"

#include <map>

#include "pack/skyline.hpp"

namespace memplan {
namespace {

constexpr int kMostSizes = 16;

Offsets in_rows(const Problem& problem, const std::map<Bytes, int>& rank_of_size, Work& work) {
  Priorities priorities;  // ties go to the earliest item
  for (const Item& item : problem.items) priorities.push_back(rank_of_size.at(item.size));
  Offsets offsets;
  Skyline(problem).build(priorities, offsets, work, nullptr);
  return offsets;
}

}  // namespace

Offsets pack_streams(const Problem& problem, Work& work) {
  std::map<Bytes, int> ranks;
  for (const Item& item : problem.items) {
    ranks.try_emplace(item.size);
    if (count(ranks) > kMostSizes || !problem.plain()) return {};
  }
  for (int rank = 0; auto& [size, own] : ranks) own = rank++;
  Offsets exact = in_rows(problem, ranks, work);
  std::map<Bytes, Bytes> rounded;
  Bytes top = ranks.rbegin()->first;
  for (auto entry = ranks.rbegin(); entry != ranks.rend(); ++entry) {
    rounded[entry->first] = top = entry->first >= top - top / 8 ? top : entry->first;
  }
  const bool is_same = std::ranges::all_of(rounded, [](const auto& pair) { return pair.first == pair.second; });
  if (is_same || ranks.rbegin()->first > kMostBytes / problem.size()) return exact;
  Problem pooled = problem;
  for (Item& item : pooled.items) item.size = rounded[item.size];
  Offsets together = in_rows(pooled, ranks, work);
  return problem.height(together) < problem.height(exact) ? together : exact;
}

}  // namespace memplan
