// Brings an order nearer to the given one, as the sum of squared displacements measures it.
#include <cstdlib>

#include "order/order.hpp"

namespace memplan::ordering {
namespace {

class Restorer {
 public:
  Restorer(Schedule& schedule, Allowance allowance)
      : schedule_(schedule), tasks_(schedule.problem.tasks), allowance_(allowance), caps_(schedule.peaks()) {}

  void run() {
    for (bool has_changed = true; has_changed && allowance_.remains();) {
      has_changed = sort_stretches();
      for (int task = 0; task < tasks_ && allowance_.spend(1); ++task) has_changed |= send_home(task);
    }
  }

 private:
  // The given order of any stretch keeps every edge. Long ones are tried first, and last each pair of neighbours.
  bool sort_stretches() {
    bool has_changed = false;
    for (int width = std::bit_ceil(0u + tasks_); width > 1; width /= 2) {
      for (int begin = 0; begin + 1 < tasks_ && allowance_.spend(1 + width / 8); begin += width / 2) {
        Order sorted = schedule_.stretch(begin, std::min(begin + width, tasks_));
        if (std::ranges::is_sorted(sorted)) continue;
        std::ranges::sort(sorted);
        has_changed |= try_rewrite(begin, sorted);
      }
    }
    return has_changed;
  }

  bool send_home(int task) {
    const int from = schedule_.position(task);
    for (int way = task - from; way != 0 && allowance_.spend(1 + std::abs(way) / 4); way /= 2) {
      const int begin = std::min(from, from + way);
      const Order moved = schedule_.moved(from, from + way);
      if (is_nearer(begin, moved) && try_rewrite(begin, moved)) return true;
    }
    return false;
  }

  // The sum of squares falls as the sum of task x position rises.
  bool is_nearer(int begin, const Order& tasks) const {
    double gain = 0;
    for (int i = 0; i < count(tasks); ++i) {
      gain += static_cast<double>(std::int64_t{i} * (tasks[i] - schedule_.order()[begin + i]));
    }
    return gain > 0;
  }

  bool try_rewrite(int begin, const Order& tasks) {
    const int end = begin + count(tasks);
    const Order old = schedule_.stretch(begin, end);
    allowance_.spend(end - begin);
    schedule_.rewrite(begin, tasks);
    if (schedule_.excess(begin, end, caps_) == 0) return true;
    schedule_.rewrite(begin, old);
    return false;
  }

  Schedule& schedule_;
  int tasks_;
  Allowance allowance_;
  Peaks caps_;
};

}  // namespace

void restore(Schedule& schedule, Allowance allowance) { Restorer(schedule, allowance).run(); }

}  // namespace memplan::ordering
