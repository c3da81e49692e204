// What the exact search knows of each section, in a layout that the compiler vectorises.
//
// Rectangles that are live together get different rows. A cell holds the level of the rectangle in that row and
// section: twice the lowest address that it can still have, plus one if it cannot lie exactly there. Cells are
// stored in tiles of kWidth sections, so that one pass over the rows serves a whole tile.
#pragma once

#include <array>

#include "pack/problem.hpp"

// One build runs everywhere, and still uses the widest vectors that the processor has.
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__) && \
    !defined(__SANITIZE_ADDRESS__)
#define MEMPLAN_VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"), flatten))
#else
#define MEMPLAN_VECTORISED
#endif

// Without this, GCC unrolls the loop over a tile and then fails to make one vector operation of it.
#if defined(__GNUC__) && !defined(__clang__)
#define MEMPLAN_TILE_LOOP _Pragma("GCC unroll 1") _Pragma("GCC ivdep")
#else
#define MEMPLAN_TILE_LOOP
#endif

namespace memplan {

constexpr int kWidth = 16;

template <class T>
class Board {
 public:
  static constexpr T kEmpty = std::numeric_limits<T>::max();

  struct alignas(kWidth * sizeof(T)) Tile : std::array<T, kWidth> {};

  // Of the movable rectangles in a tile's sections: the lowest level, and how many have it.
  struct Summary {
    Tile lowest, ties;
  };

  struct Strip {
    int row, first, stop;
    T begin, size;
  };

  explicit Board(const Problem& problem) : tiles_(problem.sections / kWidth + 1), strip_from_(problem.size() + 1) {
    for (int i = 0; i < problem.size(); ++i) {
      for (int k = 0; k < Problem::rectangle_count(problem.items[i]); ++k) {
        const Rectangle part = problem.rectangle(problem.items[i], k);
        strips_.push_back(
            {0, part.first, part.stop, static_cast<T>(part.begin), static_cast<T>(part.end - part.begin)});
      }
      strip_from_[i + 1] = count(strips_);
    }
    assign_rows(problem, false);
    movable_rows_ = rows_;
    assign_rows(problem, true);
    Tile empty;
    empty.fill(kEmpty);
    level_.assign(tiles_ * rows_, empty);
    size_.resize(tiles_ * rows_), owner_.resize(tiles_ * kWidth * rows_), load_.resize(tiles_), summary_.resize(tiles_);
    for (int i = 0; i < problem.size(); ++i) {
      for (const Strip& strip : strips(i)) {
        for (int section = strip.first; section < strip.stop; ++section) {
          size_[section / kWidth * rows_ + strip.row][section % kWidth] = 2 * strip.size;
          owner_[section * rows_ + strip.row] = i;
        }
      }
      add_load(i, 1);
    }
  }

  std::span<const Strip> strips(int item) const {
    return {strips_.data() + strip_from_[item], strips_.data() + strip_from_[item + 1]};
  }
  int rows() const { return movable_rows_; }
  Summary& summary(int tile) { return summary_[tile]; }
  T lowest(int section) const { return summary_[section / kWidth].lowest[section % kWidth]; }
  T ties(int section) const { return summary_[section / kWidth].ties[section % kWidth]; }
  T load(int section) const { return load_[section / kWidth][section % kWidth] / 2; }
  T level(int row, int section) const { return level_[section / kWidth * rows_ + row][section % kWidth]; }
  int owner(int row, int section) const { return owner_[section * rows_ + row]; }
  T failed_reach() const { return reach_; }
  Work take_work() { return std::exchange(work_, 0); }

  void set_level(int item, T level) {
    for (const Strip& strip : strips(item)) {
      const T value = level == kEmpty ? kEmpty : static_cast<T>(level + 2 * strip.begin);
      for (int tile = strip.first / kWidth; tile * kWidth < strip.stop; ++tile) {
        Tile& cells = level_[tile * rows_ + strip.row];
        const int from = strip.first - tile * kWidth, to = strip.stop - tile * kWidth;
        MEMPLAN_TILE_LOOP
        for (int k = 0; k < kWidth; ++k) {
          const T mask = -static_cast<T>((k >= from) & (k < to));
          cells[k] = (value & mask) | (cells[k] & ~mask);
        }
        work_ += 2;
      }
    }
  }

  void add_load(int item, int sign) {
    for (const Strip& strip : strips(item)) {
      const T change = static_cast<T>(2 * sign * strip.size);
      for (int tile = strip.first / kWidth; tile * kWidth < strip.stop; ++tile) {
        Tile& cells = load_[tile];
        const int from = strip.first - tile * kWidth, to = strip.stop - tile * kWidth;
        MEMPLAN_TILE_LOOP
        for (int k = 0; k < kWidth; ++k) cells[k] += change & -static_cast<T>((k >= from) & (k < to));
      }
    }
  }

  // Brings a tile's summary up to date. Returns a section that cannot be filled within `capacity`, or -1.
  //
  // If all that is left in a section were stacked down from the top, `reach` would be where the stack begins. Some
  // rectangle must be able to start that low. Taking those out raises `reach`, and so on. Levels above `highest`
  // have not changed since the last time, so the test ends there.
  int refresh(int tile, T capacity, T highest) {
    const Tile *level = &level_[tile * rows_], *size = &size_[tile * rows_];
    Tile lowest, ties{}, reach, before;
    lowest.fill(kEmpty);
    for (int row = 0; row < movable_rows_; ++row) {
      MEMPLAN_TILE_LOOP
      for (int k = 0; k < kWidth; ++k) lowest[k] = std::min(lowest[k], level[row][k]);
    }
    for (int row = 0; row < movable_rows_; ++row) {
      MEMPLAN_TILE_LOOP
      for (int k = 0; k < kWidth; ++k) ties[k] += level[row][k] == lowest[k];
    }
    summary_[tile] = {lowest, ties};
    work_ += 8 + rows_;
    Tile room;
    MEMPLAN_TILE_LOOP
    for (int k = 0; k < kWidth; ++k) reach[k] = room[k] = 2 * capacity + 1 - load_[tile][k];
    for (int pass = 0; pass < kMostPasses; ++pass) {
      T pending = 0;
      MEMPLAN_TILE_LOOP
      for (int k = 0; k < kWidth; ++k) pending |= reach[k] < highest;
      if (!pending) return -1;
      before = reach, reach = room;
      for (int row = 0; row < rows_; ++row) {
        MEMPLAN_TILE_LOOP
        for (int k = 0; k < kWidth; ++k) reach[k] += size[row][k] & -static_cast<T>(level[row][k] <= before[k]);
      }
      work_ += 4 + rows_ / 2;
      T stuck = 0;
      MEMPLAN_TILE_LOOP
      for (int k = 0; k < kWidth; ++k) stuck |= (reach[k] == before[k]) & (reach[k] < highest);
      for (int k = 0; stuck && k < kWidth; ++k) {
        if (reach[k] == before[k] && reach[k] < highest) return reach_ = reach[k], tile * kWidth + k;
      }
    }
    return -1;
  }

 private:
  static constexpr int kMostPasses = 8;

  void assign_rows(const Problem& problem, bool pinned) {
    std::vector<std::pair<int, int>> by_start;
    for (int i = 0; i < problem.size(); ++i) {
      if ((problem.items[i].pin != kUnset) != pinned) continue;
      for (int k = strip_from_[i]; k < strip_from_[i + 1]; ++k) by_start.emplace_back(strips_[k].first, k);
    }
    std::sort(by_start.begin(), by_start.end());
    std::vector<int> busy_until;
    for (const auto& [first, k] : by_start) {
      int row = 0;
      while (row < count(busy_until) && busy_until[row] > first) ++row;
      if (row == count(busy_until)) busy_until.push_back(0);
      busy_until[row] = strips_[k].stop;
      strips_[k].row = rows_ + row;
    }
    rows_ += count(busy_until);
  }

  int tiles_, rows_ = 0, movable_rows_ = 0;  // pinned rectangles have the last rows
  std::vector<int> strip_from_;
  std::vector<Strip> strips_;
  std::vector<Tile> level_, size_, load_;  // sizes and loads are doubled, like levels
  std::vector<int> owner_;
  std::vector<Summary> summary_;
  T reach_ = 0;
  Work work_ = 0;
};

}  // namespace memplan
