// The verifier's path queries. They check the planner's waits, so they use none of the code in common/paths.cpp.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// For each flattened pair (from, to) of `queries`: 1 if edges lead from the one to the other. Edges run upwards.
std::vector<std::int64_t> reachable(Column edges, Column queries);

}  // namespace memplan
