// Simulated annealing for the cheapest schedule that stays within a capacity.
#pragma once

#include "common/control.hpp"
#include "recompute/problem.hpp"

namespace memplan::recompute {

struct Wish {
  Bytes capacity;
  Cost most_cost;
  bool reorder;
  Work moves;
  double heat;  // 1 to search afresh; less stays nearer to the given sequence
};

struct Found {
  std::vector<std::int64_t> sequence;  // tasks, each as often as it runs
  Bytes peak;
  Cost cost;
};

// Within `most_cost`, the nearest to the capacity, and of those the cheapest. Never worse than `start`.
Found anneal(const Problem& problem, Column start, const Wish& wish, const Control::KeepGoing& keep_going);

}  // namespace memplan::recompute
