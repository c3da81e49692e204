// What recomputation knows of one pool of shared bytes: tasks, the values that they pass on, and their order.
#pragma once

#include "common/basics.hpp"

namespace memplan::recompute {

using Cost = std::int64_t;

constexpr int kNone = -1;

// Which run of its writer the users of a value read.
enum class Binding { kLatest, kFirst, kLasting };  // a lasting value is the first run's, and never dies

struct Value {
  Bytes size;
  Binding binding;
  int writer = kNone;  // none for an input
};

struct Task {
  Cost cost;  // of a clone; 0 if there may be none
  std::vector<int> reads{}, writes{};
  std::vector<std::pair<int, int>> inplace{};  // result and source, by preference
  std::vector<int> earlier{}, later{};         // tasks, whose first runs are meant
  std::vector<int> updaters{}, updated{};      // no run of a task may follow the first run of its operand's updater
};

struct Columns {
  Column cost, size, binding;
  Column reads, writes;  // pairs of task and value
  Column inplace;        // pairs of result and source
  Column edges;          // pairs of tasks, the lower first
  Column updaters;       // pairs of task and updater
};

struct Problem {
  explicit Problem(const Columns& columns);

  // Throws unless each task runs, and every run is allowed where it stands.
  void check_sequence(Column sequence) const;

  std::vector<Task> tasks;
  std::vector<Value> values;
};

}  // namespace memplan::recompute
