// Finds rectangles that overlap. It checks the packer's answers, so it uses none of the packer's code.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// Up to `most` pairs of indices, flattened, the earlier of each pair first. None if no two rectangles overlap.
std::vector<std::int64_t> collisions(Column lower, Column upper, Column begin, Column end, int most);

}  // namespace memplan
