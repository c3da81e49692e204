#include "pack/buffers.hpp"

#include "verify/collisions.hpp"

namespace memplan {
namespace {

void check(const Buffers& buffers) {
  const int n = count(buffers.size), rectangles = count(buffers.owner);
  for (Column column : {buffers.alignment, buffers.pin, buffers.hint}) require(count(column) == n, "lengths differ");
  for (Column column : {buffers.lower, buffers.upper, buffers.begin, buffers.end}) {
    require(count(column) == rectangles, "lengths differ");
  }
  Bytes total = 0;
  for (int i = 0; i < n; ++i) {
    require(0 <= buffers.size[i] && buffers.size[i] <= kMostBytes - total, "sizes are out of range");
    require(1 <= buffers.alignment[i] && buffers.alignment[i] <= kMostBytes, "an alignment is out of range");
    require(kUnset <= buffers.pin[i] && buffers.pin[i] <= kMostBytes - buffers.size[i], "a pin is out of range");
    total += buffers.size[i];
  }
  for (int k = 0; k < rectangles; ++k) {
    require((k ? buffers.owner[k - 1] : 0) <= buffers.owner[k] && buffers.owner[k] < n, "owners must rise");
    require(buffers.lower[k] < buffers.upper[k], "a lifetime is empty");
    require(
        0 <= buffers.begin[k] && buffers.begin[k] < buffers.end[k] && buffers.end[k] <= buffers.size[buffers.owner[k]],
        "a rectangle is empty, or outside its buffer");
  }
}

// The largest unit in which some optimal packing has whole offsets.
Bytes common_unit(const Buffers& buffers) {
  Bytes unit = 0;
  for (Column column : {buffers.size, buffers.pin, buffers.begin, buffers.end}) {
    for (Bytes value : column) {
      if (value > 0 && unit != 1 && (unit == 0 || value % unit)) unit = std::gcd(unit, value);
    }
  }
  unit = std::max<Bytes>(unit, 1);
  for (Bytes before = 0; before != unit;) {
    before = unit;
    for (Bytes alignment : buffers.alignment) {
      if (alignment != 1 && unit % alignment) unit = std::gcd(unit, alignment);
    }
  }
  return unit;
}

Problem problem_of(const Buffers& buffers, Bytes unit) {
  const Sections sections = find_sections(buffers.lower, buffers.upper);
  Problem problem;
  problem.items.reserve(buffers.size.size());
  for (int from = 0, to = 0; from < count(buffers.owner); from = to) {
    const int index = static_cast<int>(buffers.owner[from]);
    while (to < count(buffers.owner) && buffers.owner[to] == index) ++to;
    Item item{sections.first[from], sections.stop[from], buffers.size[index] / unit,
              std::max<Bytes>(buffers.alignment[index] / unit, 1),
              buffers.pin[index] == kUnset ? kUnset : buffers.pin[index] / unit};
    if (to - from > 1 || buffers.end[from] - buffers.begin[from] < buffers.size[index]) {
      item.part = count(problem.parts), item.parts = to - from;
      for (int k = from; k < to; ++k) {
        problem.parts.push_back({sections.first[k], sections.stop[k], buffers.begin[k] / unit, buffers.end[k] / unit});
      }
    }
    problem.items.push_back(item);
    problem.source.push_back(index);
  }
  problem.finish();
  return problem;
}

Bytes height_of(const Buffers& buffers, Column offsets) {
  Bytes height = 0;
  for (int i = 0; i < count(offsets); ++i) height = std::max(height, offsets[i] + buffers.size[i]);
  return height;
}

// The hints, with pins where there are none, if together they are a whole and valid packing.
Offsets hinted_packing(const Buffers& buffers) {
  Offsets offsets(buffers.size.size());
  for (int i = 0; i < count(offsets); ++i) {
    offsets[i] = buffers.pin[i] == kUnset ? buffers.hint[i] : buffers.pin[i];
    if (offsets[i] < 0 || offsets[i] > kMostBytes - buffers.size[i] || offsets[i] % buffers.alignment[i]) return {};
  }
  std::vector<Bytes> begin, end;
  for (int k = 0; k < count(buffers.owner); ++k) {
    begin.push_back(offsets[buffers.owner[k]] + buffers.begin[k]);
    end.push_back(offsets[buffers.owner[k]] + buffers.end[k]);
  }
  return collisions(buffers.lower, buffers.upper, begin, end, 1).empty() ? offsets : Offsets{};
}

}  // namespace

Packing pack_buffers(const Buffers& buffers, Request request, const Control::KeepGoing& keep_going) {
  check(buffers);
  const Bytes unit = common_unit(buffers);
  const Problem problem = problem_of(buffers, unit);
  Packing result{Offsets(buffers.size.size()), 0, 0};
  for (int i = 0; i < count(buffers.size); ++i) result.offsets[i] = std::max<Bytes>(buffers.pin[i], 0);
  result.floor = std::max(height_of(buffers, result.offsets), problem.floor() * unit);
  const Offsets hinted = hinted_packing(buffers);
  const Bytes hinted_height = hinted.empty() ? kUnbounded : height_of(buffers, hinted);
  if (hinted_height > std::max(result.floor, request.capacity)) {
    Control control(
        [&](Bytes height, Bytes floor) { return keep_going(std::min(height * unit, hinted_height), floor * unit); });
    request.floor = result.floor / unit;
    if (request.capacity != kUnset) request.capacity /= unit;
    const Packing found = pack(problem, request, control);
    for (int i = 0; i < problem.size(); ++i) result.offsets[problem.source[i]] = found.offsets[i] * unit;
    result.floor = found.floor * unit;
    result.height = height_of(buffers, result.offsets);
    if (result.height < hinted_height) return result;
  }
  return {hinted, hinted_height, result.floor};
}

}  // namespace memplan
