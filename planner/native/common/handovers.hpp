// Which buffer takes over whose bytes, for the planner's ctrl registers.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// The spans of bytes are in order of birth. Pairs of one that last held some bytes, and the one that takes them.
// With `twice`, all are born once more, numbered on from the first round, and only the first round's count as holders.
std::vector<std::int64_t> handovers(Column begin, Column end, bool twice);

}  // namespace memplan
