// Finds the waiting item of highest priority whose lifetime lies inside a range, with no list of conflicts.
#pragma once

#include "common/basics.hpp"

namespace memplan {

struct Lifetime {
  int first, stop;
};

// A k-d tree over (first, stop). Each node knows its best item, its latest start and its earliest end, and any of
// these can settle its whole subtree. Sorting by start alone would not do: long lifetimes that stick out of the
// range would then hide in every subtree.
template <class Priority>
class Candidates {
 public:
  static constexpr int kNone = -1;

  explicit Candidates(const std::vector<Lifetime>& lifetimes) : leaf_(lifetimes.size()) {
    std::vector<Entry> entries;
    for (int i = 0; i < count(lifetimes); ++i) entries.push_back({lifetimes[i], i});
    leaves_ = static_cast<int>(std::bit_ceil(std::max<std::size_t>(entries.size(), 1)));
    for (int width = leaves_; width > 1; width /= 2) {
      for (int begin = 0; begin + width / 2 < count(entries); begin += width) {
        divide(std::span(entries).subspan(begin, std::min(width, count(entries) - begin)), width / 2);
      }
    }
    for (int k = 0; k < count(entries); ++k) leaf_[entries[k].item] = leaves_ + k;
    nodes_.resize(2 * leaves_);
  }

  // To fill the tree at once: `put` each item, then `rebuild`.
  void put(int item, Lifetime lifetime, Priority priority) {
    nodes_[leaf_[item]] = {priority, item, lifetime, lifetime};
  }
  void rebuild() {
    for (int node = leaves_ - 1; node > 0; --node) nodes_[node] = merged(node);
  }

  void insert(int item, Lifetime lifetime, Priority priority) {
    put(item, lifetime, priority);
    repair(item);
  }
  void erase(int item) {
    nodes_[leaf_[item]] = Node{};
    repair(item);
  }
  Priority priority(int item) const { return nodes_[leaf_[item]].priority; }

  // Ties go to the lowest item.
  int best_inside(Lifetime range) {
    const Node* found = &nodes_[0];  // always empty
    int pending[64], depth = 0, visits = 0;
    for (int node = 1;; ++visits) {
      const Node& here = nodes_[node];
      if (is_inside(here.tightest, range) && beats(here, *found)) {
        if (!is_inside(here.lifetime, range)) {
          const bool left = is_inside(nodes_[2 * node].tightest, range);
          const bool right = is_inside(nodes_[2 * node + 1].tightest, range);
          node = 2 * node + !left;
          pending[depth] = node + 1;
          depth += left & right;
          continue;
        }
        found = &here;
      }
      if (depth == 0) break;
      node = pending[--depth];
    }
    visits_ += visits;
    return found->item;
  }

  Work take_visits() { return std::exchange(visits_, 0); }

 private:
  struct Entry {
    Lifetime lifetime;
    int item;
  };
  struct Node {
    Priority priority = std::numeric_limits<Priority>::min();
    int item = kNone;
    Lifetime lifetime{};                                     // of that item
    Lifetime tightest{-1, std::numeric_limits<int>::max()};  // the latest start and the earliest end
  };

  static void divide(std::span<Entry> entries, int half) {
    Lifetime least = entries[0].lifetime, most = least;
    for (const Entry& entry : entries) {
      least = {std::min(least.first, entry.lifetime.first), std::min(least.stop, entry.lifetime.stop)};
      most = {std::max(most.first, entry.lifetime.first), std::max(most.stop, entry.lifetime.stop)};
    }
    const auto key = most.first - least.first >= most.stop - least.stop ? &Lifetime::first : &Lifetime::stop;
    // A total order, so that the tree, and with it the work counted, is the same with every standard library.
    std::nth_element(entries.begin(), entries.begin() + half, entries.end(), [key](const Entry& a, const Entry& b) {
      return (std::int64_t{a.lifetime.*key} << 32 | a.item) < (std::int64_t{b.lifetime.*key} << 32 | b.item);
    });
  }

  static bool is_inside(Lifetime inner, Lifetime outer) {
    return (inner.first >= outer.first) & (inner.stop <= outer.stop);
  }
  static bool beats(const Node& one, const Node& other) {
    return (one.priority > other.priority) | ((one.priority == other.priority) & (one.item < other.item));
  }

  Node merged(int node) const {
    const Node &left = nodes_[2 * node], &right = nodes_[2 * node + 1];
    Node result = nodes_[2 * node + beats(right, left)];
    result.tightest = {std::max(left.tightest.first, right.tightest.first),
                       std::min(left.tightest.stop, right.tightest.stop)};
    return result;
  }

  void repair(int item) {
    for (int node = leaf_[item] >> 1; node > 0; node >>= 1) {
      const Node fresh = merged(node);
      Node& old = nodes_[node];
      ++visits_;
      if (fresh.item == old.item && fresh.tightest.first == old.tightest.first &&
          fresh.tightest.stop == old.tightest.stop)
        return;
      old = fresh;
    }
  }

  int leaves_;
  std::vector<int> leaf_;
  std::vector<Node> nodes_;
  Work visits_ = 0;
};

}  // namespace memplan
