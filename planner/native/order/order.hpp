// The order of tasks with the fewest live bytes, and the stages that look for it.
#pragma once

#include <optional>

#include "order/schedule.hpp"

namespace memplan::ordering {

struct Reordering {
  Order order;
  Peaks before, after;
};

// With `restores`, the order that is found is then brought as near to the given one as its peaks allow.
Reordering reorder(const Tables& tables, double effort, bool restores, const Control::KeepGoing& keep_going);

// Orders from list scheduling, each in near-linear time.
std::vector<Order> sweeps(const Schedule& schedule);

// Splits the graph in series and in parallel, and orders the pieces. True if every piece was small enough to solve.
// With several regions it serves their sum at each step, so the result can be worse than what it was given.
bool order_by_pieces(Schedule& schedule, Allowance allowance);

// For the cursor's open stretch, if it is small: the order that is best whatever runs beside it.
std::optional<Order> dominant_order(Cursor& cursor, const Order& tasks, Allowance& allowance);

// Branch and bound over all orders. True if it got to the end.
bool search_all_orders(Schedule& schedule, Allowance allowance);

void anneal(Schedule& schedule, Allowance allowance);

// Moves tasks back towards their given places, and raises no peak.
void restore(Schedule& schedule, Allowance allowance);

}  // namespace memplan::ordering
