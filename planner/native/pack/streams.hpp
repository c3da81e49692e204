// Long streams of buffers in a few sizes, as the micro-batches of a pipeline make them.
#pragma once

#include "pack/problem.hpp"

namespace memplan {

// Empty unless the problem is plain and has few sizes.
Offsets pack_streams(const Problem& problem, Work& work);

}  // namespace memplan
