// Builds a packing item by item, each at the lowest offset that is free. Slower than the skyline, but it fills
// holes, and so makes use of gaps.
#pragma once

#include "pack/skyline.hpp"

namespace memplan {

// Items go by falling priority. False if that took more than `allowance`, or `control` ended it.
bool first_fit(const Problem& problem, const Priorities& priorities, Offsets& offsets, Work& work, Work allowance,
               Control* control);

// The priorities that make it greedy by size; ties go to the item that comes first in the input.
Priorities size_priorities(const Problem& problem);

}  // namespace memplan
