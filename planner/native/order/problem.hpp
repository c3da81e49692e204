// Tasks to be ordered, and the bytes that they make live and dead. Tasks are numbered in their given order.
#pragma once

#include "common/basics.hpp"
#include "common/control.hpp"

namespace memplan::ordering {

using Order = std::vector<int>;
using Peaks = std::vector<Bytes>;  // by region

// Rows, flattened. passes/reorder/liveness.py says what they mean.
struct Tables {
  int tasks;
  Column floors, edges, buffers, uses, savings, extras;
};

// A list for each index, all in one array.
template <class Item>
class Lists {
 public:
  Lists() = default;
  Lists(int lists, const std::vector<std::pair<int, Item>>& entries) : starts_(lists + 1), items_(entries.size()) {
    for (const auto& entry : entries) ++starts_[entry.first + 1];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    std::vector<int> next = starts_;
    for (const auto& [list, item] : entries) items_[next[list]++] = item;
  }

  std::span<const Item> operator[](int list) const {
    return {items_.data() + starts_[list], items_.data() + starts_[list + 1]};
  }

 private:
  std::vector<int> starts_;
  std::vector<Item> items_;
};

// If `source` dies at the writer of `result`, the two need `bytes` fewer bytes there.
struct Saving {
  int result, source;
  Bytes bytes;
  bool is_overlap;  // a task takes one such at most
};

// What one task does to one region.
struct Touch {
  int task, region;
  Bytes born = 0, extra = 0;
};

struct Effect {
  Bytes rise;    // while the task runs, over the level before it
  Bytes change;  // once it is done
};

struct Problem {
  explicit Problem(const Tables& tables);

  int regions() const { return count(floors); }

  // `dies(buffer)` tells whether this task is the buffer's last user.
  template <class Dies>
  Effect effect(int touch, Dies dies) const {
    Effect found{touches[touch].born + touches[touch].extra, touches[touch].born};
    for (int buffer : uses[touch]) found.change -= dies(buffer) ? size[buffer] : 0;
    links_read += count(uses[touch]) + count(savings[touch]);
    taken_.clear();
    for (const Saving& saving : savings[touch]) {
      if (!dies(saving.source) || is_taken(saving)) continue;
      taken_.push_back(&saving);
      found.rise -= saving.bytes;
    }
    return found;
  }

  int tasks;
  Peaks floors;  // no order has lower peaks
  Peaks start;   // the levels before the first task
  std::vector<Bytes> size;
  std::vector<Touch> touches;
  Lists<int> earlier, later, touches_of;  // by task
  Lists<int> users;                       // by buffer
  Lists<int> uses;                        // by touch: buffers that die with their last user
  Lists<Saving> savings;                  // by touch, in order of preference

  mutable Work links_read = 0;  // edges and operands, so that a task with very many counts as more work

 private:
  bool is_taken(const Saving& saving) const {
    return std::ranges::any_of(taken_, [&](const Saving* other) {
      return other->result == saving.result || other->source == saving.source ||
             (other->is_overlap && saving.is_overlap);
    });
  }
  void raise_floors(Column buffers);

  mutable std::vector<const Saving*> taken_;
};

inline Bytes total(const Peaks& peaks) { return std::accumulate(peaks.begin(), peaks.end(), Bytes{0}); }

// Work that one stage may do, in visits to a task.
class Allowance {
 public:
  Allowance(Work work, const Problem& problem, Control& control) : limit_(work), problem_(problem), control_(control) {}

  bool spend(Work work) {
    spent_ += work + problem_.links_read / kLinksInAVisit;
    problem_.links_read %= kLinksInAVisit;
    if (spent_ >= next_poll_) {
      next_poll_ = spent_ + kPollEvery;
      if (control_.must_stop()) limit_ = 0;
    }
    return remains();
  }
  bool remains() const { return spent_ < limit_; }
  Work spent() const { return spent_; }

 private:
  static constexpr Work kPollEvery = 1 << 14, kLinksInAVisit = 16;

  Work limit_, spent_ = 0, next_poll_ = 0;
  const Problem& problem_;
  Control& control_;
};

}  // namespace memplan::ordering
