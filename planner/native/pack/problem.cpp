#include "pack/problem.hpp"

namespace memplan {
namespace {

// Times as small numbers in the same order. Most inputs are dense already, and need no sort.
int densify(Column lower, Column upper, Sections& out) {
  const std::int64_t least = *std::min_element(lower.begin(), lower.end());
  const std::int64_t most = *std::max_element(upper.begin(), upper.end());
  const int n = count(lower);
  if (most / 2 - least / 2 < std::int64_t{4} * n + 512) {
    for (int i = 0; i < n; ++i) {
      out.first[i] = static_cast<int>(lower[i] - least);
      out.stop[i] = static_cast<int>(upper[i] - least);
    }
    return static_cast<int>(most - least) + 1;
  }
  std::vector<std::int64_t> times(lower.begin(), lower.end());
  times.insert(times.end(), upper.begin(), upper.end());
  int rank = -1;
  std::int64_t previous = 0;
  for (int index : order_by(times)) {
    if (rank < 0 || times[index] != previous) ++rank;
    previous = times[index];
    (index < n ? out.first[index] : out.stop[index - n]) = rank;
  }
  return rank + 1;
}

}  // namespace

Sections find_sections(Column lower, Column upper) {
  Sections result{std::vector<int>(lower.size()), std::vector<int>(lower.size()), 0};
  if (lower.empty()) return result;
  constexpr int kStarts = 1, kEnds = 2;
  std::vector<int> section(densify(lower, upper, result));
  for (int time : result.first) section[time] |= kStarts;
  for (int time : result.stop) section[time] |= kEnds;
  bool growing = false;
  for (int& events : section) {
    if (growing && (events & kEnds)) ++result.total, growing = false;
    if (events & kStarts) growing = true;
    events = result.total;
  }
  for (int& time : result.first) time = section[time];
  for (int& time : result.stop) time = section[time];
  return result;
}

void Problem::add(const Problem& from, Item item, int index, int first, int stop) {
  const int begin = count(parts);
  for (int k = 0; k < item.parts; ++k) {
    const Rectangle part = from.parts[item.part + k];
    if (!overlap(part.first, part.stop, first, stop)) continue;
    parts.push_back({std::max(part.first, first) - first, std::min(part.stop, stop) - first, part.begin, part.end});
  }
  if (item.parts && count(parts) == begin) return;
  item.part = begin;
  item.parts = count(parts) - begin;
  item.first = std::max(item.first, first) - first;
  item.stop = std::min(item.stop, stop) - first;
  items.push_back(item);
  source.push_back(index);
}

void Problem::finish() {
  std::vector<std::int64_t> lower, upper;
  for (const Item& item : items) {
    for (int k = 0; k < rectangle_count(item); ++k) {
      lower.push_back(rectangle(item, k).first);
      upper.push_back(rectangle(item, k).stop);
    }
  }
  const Sections found = find_sections(lower, upper);
  sections = found.total;
  std::vector<int> starts;
  int next = 0;
  for (Item& item : items) {
    item.first = sections, item.stop = 0;
    for (int k = 0; k < rectangle_count(item); ++k, ++next) {
      if (item.parts) parts[item.part + k].first = found.first[next], parts[item.part + k].stop = found.stop[next];
      item.first = std::min(item.first, found.first[next]);
      item.stop = std::max(item.stop, found.stop[next]);
    }
    pinned |= item.pin != kUnset;
    aligned |= item.alignment != 1;
    starts.push_back(item.first);
  }
  if (std::is_sorted(starts.begin(), starts.end())) return;
  const std::vector<Item> old_items = items;
  const std::vector<int> old_source = source;
  next = 0;
  for (int index : order_by(starts)) items[next] = old_items[index], source[next++] = old_source[index];
}

Bytes Problem::height(const Offsets& offsets) const {
  Bytes top = 0;
  for (int i = 0; i < size(); ++i) top = std::max(top, offsets[i] + items[i].size);
  return top;
}

std::vector<Bytes> Problem::loads() const {
  std::vector<Bytes> load(sections + 1);
  for (const Item& item : items) {
    for (int k = 0; k < rectangle_count(item); ++k) {
      const Rectangle part = rectangle(item, k);
      load[part.first] += part.end - part.begin;
      load[part.stop] -= part.end - part.begin;
    }
  }
  std::partial_sum(load.begin(), load.end(), load.begin());
  return load;
}

Bytes Problem::floor() const {
  const std::vector<Bytes> load = loads();
  Bytes top = *std::max_element(load.begin(), load.end());
  for (const Item& item : items) top = std::max(top, std::max<Bytes>(item.pin, 0) + item.size);
  return top;
}

// A buffer that is live throughout can go to the bottom of any packing, and without it the rest may fall apart.
std::vector<Piece> split(const Problem& whole, Offsets& offsets) {
  struct Range {
    int begin, end;
    Bytes base;
  };
  std::vector<int> members = indices(whole.size());
  std::vector<Range> open{{0, whole.size(), 0}};
  std::vector<Piece> pieces;
  std::int64_t allowance = std::int64_t{32} * whole.size() + (1 << 20);  // deep nesting would be quadratic
  while (!open.empty()) {
    const Range range = open.back();
    open.pop_back();
    for (int begin = range.begin, end = begin; begin < range.end; begin = end) {
      const int first = whole.items[members[begin]].first;
      int stop = first + 1;
      for (; end < range.end && whole.items[members[end]].first < stop; ++end) {
        stop = std::max(stop, whole.items[members[end]].stop);
      }
      allowance -= end - begin;
      Range rest{begin, begin, range.base};
      for (int k = begin; k < end; ++k) {
        const Item& item = whole.items[members[k]];
        if (whole.plain() && allowance > 0 && item.first == first && item.stop == stop) {
          offsets[members[k]] = rest.base;
          rest.base += item.size;
        } else {
          members[rest.end++] = members[k];
        }
      }
      if (rest.end < end) {
        open.push_back(rest);
        continue;
      }
      Piece& piece = pieces.emplace_back(Piece{{}, range.base});
      for (int k = begin; k < end; ++k) piece.problem.add(whole, whole.items[members[k]], members[k], first, stop);
      piece.problem.finish();
    }
  }
  return pieces;
}

}  // namespace memplan
