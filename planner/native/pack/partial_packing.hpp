// The state of the exact search, with a trail that undoes it.
//
// Among the packings that fit, take one with the least sum of size x offset. In it each item lies as low as the
// items under it allow. So an item is either at its `ground`, just above what is placed, or it floats: it rests on
// an item that is not placed yet. Every rule here keeps such a packing, if there is one.
#pragma once

#include "pack/board.hpp"

namespace memplan {

template <class T>
class PartialPacking {
 public:
  static constexpr T kPlaced = Board<T>::kEmpty;

  struct Mark {
    int changes, summaries;
  };

  explicit PartialPacking(const Problem& problem)
      : problem_(problem),
        board_(problem),
        words_(problem.size() / 64 + 1),
        level_(problem.size(), kPlaced),
        ground_(problem.size()),
        waiting_(words_),
        started_((problem.sections + 1) * words_),
        running_((problem.sections + 1) * words_),
        crossing_(problem.sections + 1),
        barred_from_(problem.size() + 1) {
    for (int i = 0; i < problem.size(); ++i) {
      const Item& item = problem.items[i];
      size_.push_back(static_cast<T>(item.size));
      flip(&started_[(item.first + 1) * words_], i);
      flip(&running_[(item.stop - 1) * words_], i);
      if (item.pin != kUnset) board_.set_level(i, static_cast<T>(2 * item.pin));
      if (item.pin != kUnset) ground_[i] = static_cast<T>(item.pin);
      if (item.pin == kUnset) flip(waiting_.data(), i), add_crossing(item, 1);
      if (item.pin == kUnset && problem.pinned) list_pins(item);
      barred_from_[i + 1] = count(barred_);
    }
    for (int k = words_; k < count(started_); ++k) started_[k] |= started_[k - words_];
    for (int k = count(running_) - words_ - 1; k >= 0; --k) running_[k] |= running_[k + words_];
    changes_.reserve(static_cast<std::size_t>(problem.size()) * (board_.rows() + 4));
    summaries_.reserve(static_cast<std::size_t>(problem.size()) * 8);
  }

  const Board<T>& board() const { return board_; }
  T ground(int item) const { return ground_[item]; }  // once placed, its offset
  T level(int item) const { return level_[item]; }
  bool joined(int section) const { return crossing_[section] > 0; }  // to the section before, by a waiting item
  int failed_section() const { return failed_; }
  // No item of that section could start at or below this level; -1 if it was a single item that failed.
  T failed_reach() const { return item_failed_ ? -1 : board_.failed_reach(); }
  Work take_work() { return board_.take_work() + std::exchange(work_, 0); }
  Mark mark() const { return {count(changes_), count(summaries_)}; }

  // Each step returns false if no packing is left; the caller must then undo it.
  bool reset(T capacity) {
    undo({0, 0});
    capacity_ = capacity;
    begin_step();
    for (int i = 0; i < problem_.size(); ++i) {
      if (problem_.items[i].pin == kUnset && !settle(i, 0)) return false;
    }
    dirty_first_ = 0, dirty_stop_ = problem_.sections, highest_ = 2 * capacity;
    return refresh();
  }

  // Put an item at its ground. No waiting neighbour may have a lower level.
  bool place(int index) {
    begin_step();
    const Item& item = problem_.items[index];
    const T offset = ground_[index], top = offset + size_[index];
    change(index, kPlaced, offset);
    mark_placed(index, -1);
    for (int word = 0; word < words_; ++word) {
      for (std::uint64_t bits = neighbours(item, word); bits; bits &= bits - 1) {
        const int other = word * 64 + std::countr_zero(bits);
        work_ += 2;
        if (problem_.shaped()) {
          if (!settle(other, ground_[other])) return false;
        } else if (top > ground_[other]) {
          // It was ruled out at this offset, and lying directly on an item of the same lifetime is only a swap.
          const bool swap = (level_[other] & 1) && ground_[other] == offset && is_swappable(item, other);
          if (!settle(other, top, swap)) return false;
        }
      }
    }
    return refresh();
  }

  // An item in a valley does not lie at its level, and nor do those identical to it.
  bool reject(int index, int first, int stop) {
    begin_step();
    if (problem_.shaped()) return skip(index) && refresh();
    const Item& item = problem_.items[index];
    const T level = level_[index];
    if (!lift(index, level & 1 ? lowest_support(first, stop) : 0)) return false;
    int other = index;
    while (other > 0 && problem_.items[other - 1].first == item.first) --other;
    for (; other < problem_.size() && problem_.items[other].first == item.first; ++other) {
      if (level_[other] == level && !(level & 1) && is_twin(item, problem_.items[other]) && !lift(other, 0))
        return false;
    }
    return refresh();
  }

  void undo(Mark mark) {
    for (; count(changes_) > mark.changes; changes_.pop_back()) {
      const Change& old = changes_.back();
      if (level_[old.item] == kPlaced && !is_waiting(old.item)) mark_placed(old.item, 1);
      if (level_[old.item] != old.level) board_.set_level(old.item, old.level);
      level_[old.item] = old.level, ground_[old.item] = old.ground;
    }
    for (; count(summaries_) > mark.summaries; summaries_.pop_back()) {
      board_.summary(summaries_.back().second) = summaries_.back().first;
    }
  }

 private:
  struct Change {
    int item;
    T level, ground;
  };

  static void flip(std::uint64_t* bits, int index) { bits[index / 64] ^= std::uint64_t{1} << index % 64; }
  bool is_waiting(int index) const { return waiting_[index / 64] >> index % 64 & 1; }

  std::uint64_t waiting_in(int first, int stop, int word) const {
    return waiting_[word] & started_[stop * words_ + word] & running_[first * words_ + word];
  }
  std::uint64_t neighbours(const Item& item, int word) const { return waiting_in(item.first, item.stop, word); }

  bool is_swappable(const Item& item, int other) const {
    return problem_.plain() && problem_.items[other].first == item.first && problem_.items[other].stop == item.stop;
  }
  static bool is_twin(const Item& one, const Item& other) {
    return one.stop == other.stop && one.size == other.size && one.alignment == other.alignment;
  }

  void add_crossing(const Item& item, int change) {
    for (int section = item.first + 1, stop = item.stop; section < stop; ++section) crossing_[section] += change;
  }

  void mark_placed(int index, int sign) {
    flip(waiting_.data(), index);
    board_.add_load(index, sign);
    add_crossing(problem_.items[index], sign);
    work_ += 20 + words_;
  }

  void begin_step() { dirty_first_ = problem_.sections, dirty_stop_ = 0, highest_ = 0; }

  void change(int index, T level, T ground) {
    changes_.push_back({index, level_[index], ground_[index]});
    ground_[index] = ground;
    work_ += 8;
    if (level == level_[index]) return;
    level_[index] = level;
    board_.set_level(index, level);
    dirty_first_ = std::min(dirty_first_, problem_.items[index].first);
    dirty_stop_ = std::max(dirty_stop_, problem_.items[index].stop);
    if (level != kPlaced) highest_ = std::max(highest_, level);
  }

  bool fail_at(int index) {
    item_failed_ = true;
    failed_ = (problem_.items[index].first + problem_.items[index].stop) / 2;
    return false;
  }

  bool refresh() {
    item_failed_ = false;
    if (problem_.shaped()) highest_ = 2 * capacity_;
    for (int tile = dirty_first_ / kWidth; tile * kWidth < dirty_stop_; ++tile) {
      summaries_.emplace_back(board_.summary(tile), tile);
      failed_ = board_.refresh(tile, capacity_, highest_);
      if (failed_ >= 0) return false;
    }
    return true;
  }

  // Its ground rises to `from` or, where that is barred, above.
  bool settle(int index, T from, bool floating = false) {
    const Bytes ground = lowest_legal(index, from);
    if (ground > capacity_ - size_[index]) return fail_at(index);
    const T level = static_cast<T>(2 * ground + floating);
    const bool stays_floating = level_[index] != kPlaced && level_[index] / 2 > ground;
    if (level != level_[index] || ground != ground_[index]) {
      change(index, stays_floating ? level_[index] : level, static_cast<T>(ground));
    }
    return true;
  }

  // It floats, and so lies on top of some waiting neighbour, and no lower than `bound`.
  bool lift(int index, T bound) {
    T lowest = kPlaced, lowest_top = kPlaced;
    for (int word = 0; word < words_; ++word) {
      for (std::uint64_t bits = neighbours(problem_.items[index], word); bits; bits &= bits - 1) {
        const int other = word * 64 + std::countr_zero(bits);
        if (other == index) continue;
        lowest = std::min<T>(lowest, level_[other] / 2);
        lowest_top = std::min<T>(lowest_top, level_[other] / 2 + size_[other]);
        work_ += 2;
      }
    }
    // If nothing can go into the hole under it, it would drop.
    if (lowest >= ground_[index] + size_[index] || bound == kPlaced) return fail_at(index);
    const Bytes offset = lowest_legal(index, std::max(lowest_top, bound));
    if (offset > capacity_ - size_[index]) return fail_at(index);
    change(index, static_cast<T>(2 * offset + 1), ground_[index]);
    return true;
  }

  // Floating items cannot hold each other up for ever: at the bottom of them is one that lies on its ground.
  T lowest_support(int first, int stop) {
    T top = kPlaced;
    for (int word = 0; word < words_; ++word) {
      for (std::uint64_t bits = waiting_in(first, stop, word); bits; bits &= bits - 1) {
        const int other = word * 64 + std::countr_zero(bits);
        if (!(level_[other] & 1)) top = std::min<T>(top, ground_[other] + size_[other]);
        work_ += 2;
      }
    }
    return top;
  }

  // Shapes can interlock, so nothing floats: the item moves up to where it could next rest on a neighbour.
  bool skip(int index) {
    Bytes next = kUnbounded;
    for (int word = 0; word < words_; ++word) {
      for (std::uint64_t bits = neighbours(problem_.items[index], word); bits; bits &= bits - 1) {
        const int other = word * 64 + std::countr_zero(bits);
        if (other != index) next = std::min(next, clearance(index, other, ground_[index], false));
      }
    }
    return next <= capacity_ ? settle(index, static_cast<T>(next)) : fail_at(index);
  }

  // The lowest offset above `offset` that puts one of the item's rectangles on top of one of the other's.
  Bytes clearance(int index, int other, Bytes offset, bool only_if_colliding) {
    Bytes next = kUnbounded;
    for (const auto& ours : board_.strips(index)) {
      for (const auto& theirs : board_.strips(other)) {
        const Bytes bottom = ground_[other] + theirs.begin - ours.begin;
        work_ += 3;
        if (!overlap(ours.first, ours.stop, theirs.first, theirs.stop) || bottom + theirs.size <= offset) continue;
        if (!only_if_colliding || bottom - ours.size < offset) next = std::min(next, bottom + theirs.size);
      }
    }
    return next;
  }

  Bytes lowest_legal(int index, Bytes from) {
    if (problem_.plain()) return from;
    const Item& item = problem_.items[index];
    from = round_up(from, item.alignment);
    if (problem_.shaped()) return clear_of_placed(index, from);
    for (int k = barred_from_[index]; k < barred_from_[index + 1] && barred_[k].first < from; ++k, ++work_) {
      if (from < barred_[k].second) from = round_up(barred_[k].second, item.alignment);
    }
    return from;
  }

  Bytes clear_of_placed(int index, Bytes from) {
    const Item& item = problem_.items[index];
    for (Bytes before = -1; before != from && from <= capacity_;) {
      before = from;
      for (int word = 0; word < words_; ++word) {
        std::uint64_t bits =
            ~waiting_[word] & started_[item.stop * words_ + word] & running_[item.first * words_ + word];
        for (; bits; bits &= bits - 1) {
          const Bytes next = clearance(index, word * 64 + std::countr_zero(bits), from, true);
          if (next != kUnbounded) from = round_up(next, item.alignment);
        }
      }
    }
    return from;
  }

  void list_pins(const Item& item) {
    const int begin = count(barred_);
    for (const Item& other : problem_.items) {
      if (other.pin == kUnset || !overlap(item.first, item.stop, other.first, other.stop)) continue;
      barred_.emplace_back(other.pin - item.size, other.pin + other.size);
    }
    std::sort(barred_.begin() + begin, barred_.end());
    int end = begin;
    for (int k = begin; k < count(barred_); ++k) {
      if (end > begin && barred_[k].first < barred_[end - 1].second) {
        barred_[end - 1].second = std::max(barred_[end - 1].second, barred_[k].second);
      } else {
        barred_[end++] = barred_[k];
      }
    }
    barred_.resize(end);
    work_ += problem_.size() + 30 * (end - begin);
  }

  const Problem& problem_;
  Board<T> board_;
  int words_;
  T capacity_ = 0;
  std::vector<T> size_, level_, ground_;
  // Sets of items: not yet placed; for each section, begun before it; and ending after its start.
  std::vector<std::uint64_t> waiting_, started_, running_;
  std::vector<int> crossing_;
  std::vector<int> barred_from_;
  std::vector<std::pair<Bytes, Bytes>> barred_;  // for each item, the open ranges of offsets that pins rule out
  std::vector<Change> changes_;
  std::vector<std::pair<typename Board<T>::Summary, int>> summaries_;
  int dirty_first_ = 0, dirty_stop_ = 0, failed_ = 0;
  bool item_failed_ = false;
  T highest_ = 0;
  Work work_ = 0;
};

}  // namespace memplan
