// Bytes that are taken, found by time.
#pragma once

#include "pack/problem.hpp"

namespace memplan {

class Obstacles {
 public:
  // The problem's pinned items are in place from the start.
  explicit Obstacles(const Problem& problem)
      : problem_(problem), leaves_(static_cast<int>(std::bit_ceil(problem.items.size()))) {
    clear();
  }

  void clear() {
    latest_stop_.assign(2 * leaves_, 0);
    offsets_.assign(problem_.size(), 0);
    for (int i = 0; i < problem_.size(); ++i) {
      if (problem_.items[i].pin != kUnset) add(i, problem_.items[i].pin);
    }
  }

  void add(int index, Bytes offset) {
    offsets_[index] = offset;
    const int stop = problem_.items[index].stop;
    for (int node = leaves_ + index; node > 0 && latest_stop_[node] < stop; node >>= 1) latest_stop_[node] = stop;
  }

  // The lowest aligned offset, not below `from`, at which the item meets nothing.
  Bytes lowest_fit(const Item& item, Bytes from) {
    from = round_up(from, item.alignment);
    collect(item, from);
    std::sort(barred_.begin(), barred_.end());
    work_ += count(barred_) * 20;
    for (const auto& [after, before] : barred_) {
      if (from <= after) break;
      if (from < before) from = round_up(before, item.alignment);
    }
    return from;
  }

  const Offsets& offsets() const { return offsets_; }
  Work take_work() { return std::exchange(work_, 0); }

 private:
  void collect(const Item& item, Bytes from) {
    barred_.clear();
    int pending[64], depth = 0;
    pending[depth++] = 1;
    while (depth) {
      const int node = pending[--depth];
      work_ += 4;
      if (latest_stop_[node] <= item.first) continue;
      const int leftmost =
          (node << (std::countl_zero(static_cast<unsigned>(node)) - std::countl_zero(static_cast<unsigned>(leaves_)))) -
          leaves_;
      if (problem_.items[leftmost].first >= item.stop) continue;
      if (node >= leaves_) {
        bar(item, leftmost, from);
      } else {
        pending[depth++] = 2 * node + 1;
        pending[depth++] = 2 * node;
      }
    }
  }

  void bar(const Item& item, int index, Bytes from) {
    const Item& other = problem_.items[index];
    for (int j = 0; j < Problem::rectangle_count(other); ++j) {
      const Rectangle theirs = problem_.rectangle(other, j);
      for (int k = 0; k < Problem::rectangle_count(item); ++k) {
        const Rectangle ours = problem_.rectangle(item, k);
        const Bytes before = offsets_[index] + theirs.end - ours.begin;
        if (before > from && overlap(ours.first, ours.stop, theirs.first, theirs.stop)) {
          barred_.emplace_back(offsets_[index] + theirs.begin - ours.end, before);
        }
      }
    }
  }

  const Problem& problem_;
  int leaves_;
  std::vector<int> latest_stop_;  // a tree over the items that are in place
  Offsets offsets_;
  std::vector<std::pair<Bytes, Bytes>> barred_;  // open ranges of offsets
  Work work_ = 0;
};

}  // namespace memplan
