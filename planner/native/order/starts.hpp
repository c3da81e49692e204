// Simulates devices that each work through a queue of runs as soon as they can.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// The runs in the order in which they start, without those that never can. Of runs that start together, those that
// take no time come first: a receive frees the sender's buffer.
//
// `waits` has pairs of a run and one that waits for it. `queues` has each device's runs, and `lengths` how many.
std::vector<std::int64_t> order_of_starts(std::span<const double> cost, Column waits, Column queues, Column lengths);

}  // namespace memplan
