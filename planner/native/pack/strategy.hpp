// The one anytime strategy over all stages of the packer.
#pragma once

#include "common/control.hpp"
#include "pack/problem.hpp"

namespace memplan {

struct Request {
  Bytes capacity = kUnset;  // the search ends at the first packing within it
  Bytes floor = 0;          // known beforehand
  double effort = 1;
  int threads = 1;
  bool may_contract = true;
};

struct Packing {
  Offsets offsets;
  Bytes height, floor;
  Work work = 0;
};

// The result depends on the problem, the capacity and the effort alone, unless `control` ends the search.
Packing pack(const Problem& problem, const Request& request, Control& control);

}  // namespace memplan
