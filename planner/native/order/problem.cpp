#include "order/problem.hpp"

#include <cstdlib>
#include <map>

namespace memplan::ordering {
namespace {

using Entries = std::vector<std::pair<int, int>>;

constexpr Bytes kMostInAll = Bytes{1} << 60;  // leaves room to add and subtract a few totals

bool within(std::int64_t value, std::int64_t stop) { return 0 <= value && value < stop; }

void check(const Tables& tables) {
  const auto& [tasks, floors, edges, buffers, uses, savings, extras] = tables;
  require(within(tasks, 1 << 28), "the number of tasks is out of range");
  require(edges.size() % 2 + uses.size() % 2 + buffers.size() % 3 + savings.size() % 4 + extras.size() % 3 == 0,
          "a table ends in the middle of a row");
  const int regions = count(floors), buffer_count = count(buffers) / 3;
  Bytes room = kMostInAll;
  const auto take = [&](Bytes bytes) {
    require(within(bytes, room), "bytes are negative, or too many");
    room -= bytes;
  };
  for (Bytes floor : floors) take(floor);
  for (int i = 0; i < count(edges); i += 2) {
    require(within(edges[i + 1], tasks) && within(edges[i], edges[i + 1]), "an edge runs backwards or out of range");
  }
  for (int i = 0; i < count(buffers); i += 3) {
    take(buffers[i]);
    require(within(buffers[i + 1], regions), "a region is out of range");
    require(buffers[i + 2] == kUnset || within(buffers[i + 2], tasks), "a writer is out of range");
  }
  for (int i = 0; i < count(uses); i += 2) {
    require(within(uses[i], buffer_count) && within(uses[i + 1], tasks), "a use is out of range");
    require(i == 0 || std::pair(uses[i - 2], uses[i - 1]) < std::pair(uses[i], uses[i + 1]), "uses are not rising");
    require(buffers[3 * uses[i] + 2] <= uses[i + 1], "a buffer is used before it is written");
  }
  for (int i = 0; i < count(savings); i += 4) {
    require(within(savings[i], buffer_count) && within(savings[i + 1], buffer_count), "a saving is out of range");
    const Column result = buffers.subspan(3 * savings[i], 3), source = buffers.subspan(3 * savings[i + 1], 3);
    require(result[2] != kUnset && result[1] == source[1], "a saving needs a written result and one region");
    require(within(savings[i + 2], std::min(result[0], source[0]) + 1), "a saving is more than a buffer holds");
  }
  Peaks most(regions);
  for (int i = 0; i < count(extras); i += 3) {
    require(within(extras[i], tasks) && within(extras[i + 1], regions), "an extra is out of range");
    require(i == 0 || std::pair(extras[i - 3], extras[i - 2]) < std::pair(extras[i], extras[i + 1]),
            "extras are not rising");
    require(extras[i + 2] > -kMostInAll, "bytes are negative, or too many");
    most[extras[i + 1]] = std::max(most[extras[i + 1]], std::abs(extras[i + 2]));
  }
  for (Bytes extra : most) take(extra);
}

Entries pairs(Column rows, bool flipped) {
  Entries found;
  for (int i = 0; i < count(rows); i += 2) found.emplace_back(rows[i + flipped], rows[i + !flipped]);
  return found;
}

}  // namespace

Problem::Problem(const Tables& tables) : tasks(tables.tasks), floors(tables.floors.begin(), tables.floors.end()) {
  check(tables);
  const Column buffers = tables.buffers;
  later = {tasks, pairs(tables.edges, false)};
  earlier = {tasks, pairs(tables.edges, true)};
  users = {count(buffers) / 3, pairs(tables.uses, false)};
  std::map<std::pair<int, int>, int> known;
  Entries by_task, by_touch;
  const auto touch = [&](int task, int region) {
    const auto [entry, is_new] = known.try_emplace({task, region}, count(touches));
    if (is_new) touches.push_back({task, region}), by_task.emplace_back(task, entry->second);
    return entry->second;
  };
  start.resize(regions());
  for (int buffer = 0; buffer < count(buffers) / 3; ++buffer) {
    const int region = buffers[3 * buffer + 1], writer = buffers[3 * buffer + 2];
    size.push_back(buffers[3 * buffer]);
    const int birth = writer == kUnset ? -1 : touch(writer, region);
    (birth < 0 ? start[region] : touches[birth].born) += size.back();
    for (int user : users[buffer]) by_touch.emplace_back(touch(user, region), buffer);
  }
  std::vector<std::pair<int, Saving>> possible;
  for (int i = 0; i < count(tables.savings); i += 4) {
    const int result = tables.savings[i], source = tables.savings[i + 1], writer = buffers[3 * result + 2];
    require(std::ranges::binary_search(users[source], writer), "a saving's source is not used by its writer");
    const Saving saving{result, source, tables.savings[i + 2], tables.savings[i + 3] != 0};
    possible.push_back({touch(writer, buffers[3 * result + 1]), saving});
  }
  for (int i = 0; i < count(tables.extras); i += 3) {
    const int index = touch(tables.extras[i], tables.extras[i + 1]);
    touches[index].extra = tables.extras[i + 2];
  }
  touches_of = {tasks, by_task};
  uses = {count(touches), by_touch};
  savings = {count(touches), possible};
  raise_floors(buffers);
}

// In any order a task needs its own operands, and the inputs that never die.
void Problem::raise_floors(Column buffers) {
  Peaks always(regions());
  for (int buffer = 0; buffer < count(size); ++buffer) {
    if (buffers[3 * buffer + 2] == kUnset && users[buffer].empty()) always[buffers[3 * buffer + 1]] += size[buffer];
  }
  for (int touch = 0; touch < count(touches); ++touch) {
    const int task = touches[touch].task, region = touches[touch].region;
    Bytes need = always[region] + effect(touch, [](int) { return true; }).rise;
    for (int buffer : uses[touch]) need += buffers[3 * buffer + 2] == task ? 0 : size[buffer];
    floors[region] = std::max(floors[region], need);
  }
}

}  // namespace memplan::ordering
