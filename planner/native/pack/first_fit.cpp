#include "pack/first_fit.hpp"

namespace memplan {

bool first_fit(const Problem& problem, const Priorities& priorities, Offsets& offsets, Work& work, Work allowance,
               Control* control) {
  const std::vector<int> rising = order_by(priorities);
  Obstacles placed(problem);
  Work spent = 0;
  for (int k = problem.size() - 1; k >= 0; --k) {
    const Item& item = problem.items[rising[k]];
    if (item.pin == kUnset) placed.add(rising[k], placed.lowest_fit(item, 0));
    const Work step = placed.take_work() + 60;
    work += step, spent += step;
    if (spent > allowance || (k % 256 == 255 && control && control->must_stop())) return false;
  }
  offsets = placed.offsets();
  return true;
}

Priorities size_priorities(const Problem& problem) {
  std::vector<std::pair<Bytes, int>> keys;
  for (int i = 0; i < problem.size(); ++i) keys.emplace_back(problem.items[i].size, -problem.source[i]);
  Priorities priorities(problem.size());
  int rank = 0;
  for (int index : order_by(keys)) priorities[index] = rank++;
  return priorities;
}

}  // namespace memplan
