#include "order/order.hpp"

namespace memplan::ordering {
namespace {

// A stage's work at effort 1, in visits to a task and in passes over all of them.
struct Quota {
  Work base;
  int passes;
  int free_passes;  // allowed at any effort
  double most_effort = 1e6;
};

constexpr Quota kPieces{2'000'000, 200, 32};
constexpr Quota kSearch{500'000, 0, 0, 64};  // it remembers where it has been, which takes memory
constexpr Quota kAnnealing{16'000'000, 200, 0};
constexpr Quota kRestoring{3'000'000, 0, 48};

class Stages {
 public:
  Stages(const Problem& problem, double effort, Control& control)
      : schedule(problem), effort_(effort), control_(control) {}

  void lower_the_peaks() {
    if (is_over()) return;
    Schedule trial = schedule;
    const bool is_solved = order_by_pieces(trial, allow(kPieces));
    consider(trial.order());
    if ((is_solved && schedule.problem.regions() == 1) || is_over()) return;
    for (const Order& order : sweeps(Schedule(schedule.problem))) consider(order);
    if (is_over() || search_all_orders(schedule, allow(kSearch))) return;
    anneal(schedule, allow(kAnnealing));
    if (is_over()) return;
    trial.rewrite(0, schedule.order());
    order_by_pieces(trial, allow(kPieces));
    consider(trial.order());
    if (!is_over()) search_all_orders(schedule, allow(kSearch));
  }

  void approach_the_given_order() { restore(schedule, allow(kRestoring)); }

  Schedule schedule;

 private:
  bool is_over() { return schedule.peaks() == schedule.problem.floors || control_.must_stop(); }

  void consider(const Order& order) {
    const Order old = schedule.order();
    const Bytes bytes = total(schedule.peaks());
    schedule.rewrite(0, order);
    if (total(schedule.peaks()) >= bytes) schedule.rewrite(0, old);
  }

  Allowance allow(Quota quota) {
    const Problem& problem = schedule.problem;
    const Work scaled = quota.base + Work{quota.passes} * problem.tasks;
    const auto work = static_cast<Work>(static_cast<double>(scaled) * std::min(effort_, quota.most_effort));
    problem.links_read = 0;
    return {work + Work{quota.free_passes} * problem.tasks, problem, control_};
  }

  double effort_;
  Control& control_;
};

}  // namespace

Reordering reorder(const Tables& tables, double effort, bool restores, const Control::KeepGoing& keep_going) {
  require(effort >= 0, "effort is negative");
  const Problem problem(tables);
  Control control(keep_going);
  Stages stages(problem, effort, control);
  Reordering result;
  result.before = stages.schedule.peaks();
  stages.lower_the_peaks();
  if (restores) stages.approach_the_given_order();
  result.order = stages.schedule.order();
  result.after = stages.schedule.peaks();
  return result;
}

}  // namespace memplan::ordering
