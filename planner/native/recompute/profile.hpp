// Live bytes along a row of slots, as a tree of running sums.
#pragma once

#include "common/basics.hpp"

namespace memplan::recompute {

class Profile {
 public:
  static constexpr Bytes kIdle = -kMostBytes;

  struct Span {
    Bytes change = 0;   // of the live bytes, from its start to its end
    Bytes top = kIdle;  // the most that is live while a task in it runs, counted from its start
    bool operator==(const Span&) const = default;
  };

  // `slots` is a power of two, and `start` is what is live before the first.
  Profile(int slots = 1, Bytes start = 0) : slots_(slots), start_(start), spans_(2 * slots) {}

  // The figures are out of date until `refresh` is called.
  void set(int slot, Span span) {
    const int node = slots_ + slot;
    if (spans_[node] == span) return;
    area_ += static_cast<double>(span.change - spans_[node].change) * (slots_ - slot);
    spans_[node] = span;
    changed_.push_back(node);
  }

  // Edits lie close together, so each climbs only to where the next one's path joins its own.
  void refresh() {
    std::sort(changed_.begin(), changed_.end());
    for (int k = 0; k < count(changed_); ++k) {
      int node = changed_[k];
      Span span = spans_[node];
      for (int next = k + 1 < count(changed_) ? changed_[k + 1] : 0; node / 2 != next / 2; node /= 2, next /= 2) {
        const Span other = spans_[node ^ 1];
        const Span left = node & 1 ? other : span, right = node & 1 ? span : other;
        spans_[node / 2] = span = {left.change + right.change, std::max(left.top, left.change + right.top)};
      }
    }
    changed_.clear();
  }

  Bytes peak() const { return start_ + spans_[1].top; }

  // The mean of the live bytes over the slots, less a constant.
  double mean() const { return area_ / slots_; }

  // The bytes above `level`, summed over the tasks. It stops counting once it has passed `enough`, and adds
  // the nodes that it visits to `nodes`.
  double excess(Bytes level, double enough, Work& nodes) const {
    double sum = 0;
    if (peak() > level) add_excess(1, level - start_, enough, sum, nodes);
    return sum;
  }

 private:
  void add_excess(int node, Bytes room, double enough, double& sum, Work& nodes) const {
    ++nodes;
    if (node >= slots_) {
      sum += static_cast<double>(spans_[node].top - room);
      return;
    }
    if (spans_[2 * node].top > room) add_excess(2 * node, room, enough, sum, nodes);
    room -= spans_[2 * node].change;
    if (spans_[2 * node + 1].top > room && sum <= enough) add_excess(2 * node + 1, room, enough, sum, nodes);
  }

  int slots_;
  Bytes start_;
  std::vector<Span> spans_;
  std::vector<int> changed_;  // leaves
  double area_ = 0;
};

}  // namespace memplan::recompute
