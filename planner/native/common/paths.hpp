// Path queries on a graph whose edges all run from a lower to a higher node.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// For each (from, to) in `queries`, 1 if a path of two or more edges joins them. Both are flattened pairs.
std::vector<std::int64_t> detours(Column edges, Column queries);

}  // namespace memplan
