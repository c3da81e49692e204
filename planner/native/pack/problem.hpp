// A packing problem, with time reduced to sections: the largest sets of buffers that are live together.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// From section `first` up to `stop`, a buffer uses the bytes from `begin` up to `end` above its offset.
struct Rectangle {
  int first, stop;
  Bytes begin, end;
};

struct Item {
  int first, stop;  // of all its rectangles together
  Bytes size;
  Bytes alignment = 1;
  Bytes pin = kUnset;
  int part = 0, parts = 0;  // where its rectangles are in Problem::parts; none if it is one whole rectangle
};

// How early an item should be placed: log(sections spanned) + weight / 16 * log(size).
inline int shape_priority(const Item& item, int weight) {
  return log2_fixed(item.stop - item.first) + log2_fixed(item.size) / 16 * weight;
}

struct Problem {
  std::vector<Item> items;  // by rising `first`
  std::vector<Rectangle> parts;
  std::vector<int> source;  // each item's index in the problem that this one was made from
  int sections = 0;
  bool pinned = false, aligned = false;

  int size() const { return count(items); }
  bool shaped() const { return !parts.empty(); }
  bool plain() const { return !pinned && !aligned && !shaped(); }

  static int rectangle_count(const Item& item) { return std::max(item.parts, 1); }
  Rectangle rectangle(const Item& item, int index) const {
    return item.parts ? parts[item.part + index] : Rectangle{item.first, item.stop, 0, item.size};
  }

  // Append an item of `from`, cut to the sections [first, stop) and moved to start there.
  void add(const Problem& from, Item item, int index, int first, int stop);
  // After the last `add`: merge sections that have become redundant, and sort.
  void finish();

  Bytes height(const Offsets& offsets) const;
  std::vector<Bytes> loads() const;
  Bytes floor() const;
};

inline bool overlap(int first, int stop, int other_first, int other_stop) {
  return first < other_stop && other_first < stop;
}

struct Sections {
  std::vector<int> first, stop;
  int total = 0;
};

Sections find_sections(Column lower, Column upper);

// Time ranges that no buffer joins, and that can so be packed one by one.
struct Piece {
  Problem problem;
  Bytes base = 0;  // the bytes below it, taken by buffers that are live throughout
};

// Buffers that end up in no piece get their final offset in `offsets`.
std::vector<Piece> split(const Problem& whole, Offsets& offsets);

}  // namespace memplan
