// Orders from list scheduling: run early what frees bytes, and late what only takes them.
#include <queue>

#include "order/order.hpp"

namespace memplan::ordering {
namespace {

constexpr int kMostOffers = 16;  // or a task with very many operands would take quadratic time

// Next is the ready task with the least urgency(change in live bytes); on a tie, the earliest in the schedule.
template <class Urgency>
Order list_schedule(const Schedule& schedule, Urgency urgency) {
  const Problem& problem = schedule.problem;
  Cursor cursor(schedule);
  using Entry = std::pair<Bytes, int>;
  std::priority_queue<Entry, std::vector<Entry>, std::greater<>> ready;
  std::vector<int> times_offered(problem.tasks);
  const auto offer = [&](std::span<const int> tasks) {
    for (int task : tasks) {
      if (!cursor.is_ready(task) || ++times_offered[task] > kMostOffers) continue;
      ready.emplace(urgency(cursor.effect_on_all_regions(task).change), schedule.position(task));
    }
  };
  offer(schedule.order());
  Order order;
  while (!ready.empty()) {
    const int task = schedule.order()[ready.top().second];
    ready.pop();
    if (!cursor.is_ready(task)) continue;  // it was offered again when it came to free more, and has run
    cursor.run(task);
    order.push_back(task);
    offer(problem.later[task]);
    for (int touch : problem.touches_of[task]) {
      for (int buffer : problem.uses[touch]) {
        if (cursor.is_dying(buffer)) offer(problem.users[buffer]);
      }
    }
  }
  return order;
}

// Tasks keep their order, but each that is `lazy` waits until another needs it.
template <class Lazy>
Order on_demand(const Schedule& schedule, Lazy lazy) {
  const Problem& problem = schedule.problem;
  Order order, wanted;
  std::vector<char> is_seen(problem.tasks);
  for (const bool is_cleaning_up : {false, true}) {
    for (int root : schedule.order()) {
      if (is_cleaning_up || !lazy(root)) wanted.push_back(root);
      while (!wanted.empty()) {
        const int task = wanted.back();
        wanted.pop_back();
        if (task < 0) order.push_back(~task);
        if (task < 0 || std::exchange(is_seen[task], true)) continue;
        wanted.push_back(~task);
        wanted.insert(wanted.end(), problem.earlier[task].rbegin(), problem.earlier[task].rend());
      }
    }
  }
  return order;
}

bool frees_nothing(const Schedule& schedule, int task) {
  const Problem& problem = schedule.problem;
  return std::ranges::all_of(problem.touches_of[task], [&](int touch) {
    return std::ranges::all_of(problem.uses[touch], [&](int buffer) {
      return problem.users[buffer].front() == task && problem.users[buffer].size() > 1;
    });
  });
}

}  // namespace

std::vector<Order> sweeps(const Schedule& schedule) {
  const Problem& problem = schedule.problem;
  // Small constants must not hold back the tasks that read them. They go back to their readers below.
  const Bytes slight = total(schedule.peaks()) / 4 / std::max(problem.tasks, 1);
  std::vector<Order> orders = {
      schedule.order(),
      list_schedule(schedule, [](Bytes change) -> Bytes { return change > 0; }),
      list_schedule(schedule, [&](Bytes change) -> Bytes { return change > slight; }),
      list_schedule(schedule, [](Bytes change) { return change; }),
      on_demand(schedule, [&](int task) { return !problem.later[task].empty(); }),
  };
  Schedule trial = schedule;
  for (int i = count(orders) - 1; i >= 0; --i) {
    trial.rewrite(0, orders[i]);
    orders.push_back(on_demand(trial, [&](int task) { return frees_nothing(trial, task); }));
  }
  return orders;
}

}  // namespace memplan::ordering
