#include "recompute/problem.hpp"

namespace memplan::recompute {
namespace {

constexpr Bytes kMostLive = Bytes{1} << 60;
constexpr Cost kMostCost = Cost{1} << 40;  // so that the costs of all the clones that there may be fit an int64

std::vector<std::pair<int, int>> pairs(Column column, int firsts, int seconds) {
  require(column.size() % 2 == 0, "expected pairs");
  std::vector<std::pair<int, int>> result;
  for (int i = 0; i < count(column); i += 2) {
    require(0 <= column[i] && column[i] < firsts && 0 <= column[i + 1] && column[i + 1] < seconds,
            "an index is out of bounds");
    result.emplace_back(column[i], column[i + 1]);
  }
  return result;
}

void make_unique(std::vector<int>& items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
}

std::vector<Value> values_of(const Columns& columns) {
  require(columns.size.size() == columns.binding.size(), "lengths differ");
  std::vector<Value> values;
  Bytes total = 0;
  for (int v = 0; v < count(columns.size); ++v) {
    require(0 < columns.size[v] && columns.size[v] <= kMostLive - total, "a size is out of bounds");
    require(0 <= columns.binding[v] && columns.binding[v] <= 2, "a binding is unknown");
    total += columns.size[v];
    values.push_back({columns.size[v], static_cast<Binding>(columns.binding[v])});
  }
  return values;
}

}  // namespace

Problem::Problem(const Columns& columns) : values(values_of(columns)) {
  for (Cost cost : columns.cost) {
    require(0 <= cost && cost <= kMostCost, "a cost is out of bounds");
    tasks.push_back({cost});
  }
  const auto order = [&](int first, int second) {
    require(first < second, "an edge runs backwards");
    tasks[first].later.push_back(second);
    tasks[second].earlier.push_back(first);
  };
  for (auto [task, value] : pairs(columns.writes, count(tasks), count(values))) {
    require(values[value].writer == kNone, "a value has two writers");
    values[value].writer = task;
    tasks[task].writes.push_back(value);
  }
  for (auto [task, value] : pairs(columns.reads, count(tasks), count(values))) {
    if (values[value].writer != kNone) order(values[value].writer, task);
    if (values[value].binding != Binding::kLasting) tasks[task].reads.push_back(value);
  }
  for (auto [first, second] : pairs(columns.edges, count(tasks), count(tasks))) order(first, second);
  for (auto [task, updater] : pairs(columns.updaters, count(tasks), count(tasks))) {
    order(task, updater);
    tasks[task].updaters.push_back(updater);
    tasks[updater].updated.push_back(task);
  }
  for (Task& task : tasks) {
    for (auto* items : {&task.reads, &task.earlier, &task.later, &task.updaters, &task.updated}) make_unique(*items);
  }
  for (auto [result, source] : pairs(columns.inplace, count(values), count(values))) {
    require(values[result].writer != kNone && values[result].size == values[source].size, "a pair cannot run in place");
    Task& task = tasks[values[result].writer];
    require(std::binary_search(task.reads.begin(), task.reads.end(), source), "a pair cannot run in place");
    task.inplace.emplace_back(result, source);
  }
}

void Problem::check_sequence(Column sequence) const {
  std::vector<bool> has_run(tasks.size());
  const auto ran = [&](int task) -> bool { return has_run[task]; };
  for (std::int64_t index : sequence) {
    require(0 <= index && index < count(tasks), "an index is out of bounds");
    const Task& task = tasks[index];
    require(std::ranges::all_of(task.earlier, ran) && std::ranges::none_of(task.updaters, ran),
            "a run is out of order");
    require(!has_run[index] || task.cost > 0, "a task that may have no clone runs twice");
    has_run[index] = true;
  }
  require(std::ranges::count(has_run, false) == 0, "a task never runs");
}

}  // namespace memplan::recompute
