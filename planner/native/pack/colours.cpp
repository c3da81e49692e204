#include "pack/colours.hpp"

#include <functional>
#include <queue>

#include "pack/candidates.hpp"

namespace memplan {
namespace {

int section_count(Column stop) {
  return stop.empty() ? 0 : static_cast<int>(*std::max_element(stop.begin(), stop.end()));
}

template <typename T>
using LowestFirst = std::priority_queue<T, std::vector<T>, std::greater<>>;

// In order of start, the first colour that fits is the lowest that is idle. That order is the k-d tree's worst.
std::vector<std::int64_t> colours_in_order_of_start(Column first, Column stop) {
  std::vector<std::int64_t> colours(first.size());
  LowestFirst<std::pair<std::int64_t, std::int64_t>> busy;  // until when, and which
  LowestFirst<std::int64_t> idle;
  for (int i = 0; i < count(first); ++i) {
    for (; !busy.empty() && busy.top().first <= first[i]; busy.pop()) idle.push(busy.top().second);
    if (idle.empty()) idle.push(std::ssize(busy));
    colours[i] = idle.top();
    idle.pop();
    busy.emplace(stop[i], colours[i]);
  }
  return colours;
}

}  // namespace

std::vector<std::int64_t> running_depth(Column first, Column stop) {
  // A tree over the changes in depth: each node has their sum, and the largest sum of a prefix.
  const int leaves = static_cast<int>(std::bit_ceil(static_cast<unsigned>(section_count(stop) + 1)));
  std::vector<int> sum(2 * leaves), peak(2 * leaves);
  std::vector<std::int64_t> depths(first.size());
  for (int i = 0; i < count(first); ++i) {
    for (const auto& [section, change] : {std::pair{first[i], 1}, std::pair{stop[i], -1}}) {
      int node = leaves + static_cast<int>(section);
      peak[node] = sum[node] += change;
      while (node >>= 1) {
        sum[node] += change;
        peak[node] = std::max(peak[2 * node], sum[2 * node] + peak[2 * node + 1]);
      }
    }
    depths[i] = peak[1];
  }
  return depths;
}

// Filling one colour at a time, always with the earliest interval that still fits, gives the same colours.
std::vector<std::int64_t> first_fit_colours(Column first, Column stop) {
  if (std::is_sorted(first.begin(), first.end())) return colours_in_order_of_start(first, stop);
  std::vector<Lifetime> lifetimes;
  for (int i = 0; i < count(first); ++i) lifetimes.push_back({static_cast<int>(first[i]), static_cast<int>(stop[i])});
  Candidates<int> waiting(lifetimes);
  for (int i = 0; i < count(first); ++i) waiting.put(i, lifetimes[i], -i);
  waiting.rebuild();
  const Lifetime always{0, section_count(stop)};
  std::vector<std::int64_t> colours(first.size());
  std::vector<Lifetime> idle;
  for (int colour = -1, left = count(first); left > 0;) {
    if (idle.empty()) idle.push_back(always), ++colour;
    const Lifetime range = idle.back();
    idle.pop_back();
    const int index = waiting.best_inside(range);
    if (index == waiting.kNone) continue;
    waiting.erase(index);
    colours[index] = colour;
    --left;
    idle.push_back({range.first, lifetimes[index].first});
    idle.push_back({lifetimes[index].stop, range.stop});
  }
  return colours;
}

}  // namespace memplan
