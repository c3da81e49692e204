// The ways of improving a packing. Lanes run side by side, each for a quota of work, and share nothing while they do.
#pragma once

#include <memory>

#include "common/control.hpp"
#include "pack/problem.hpp"

namespace memplan {

// What a lane is told at the start of a round.
struct Standing {
  Offsets offsets;
  Bytes height = 0;
  Bytes floor = 0;  // no packing of the whole problem is lower, so there is no use in going below it
  Bytes goal = 0;   // low enough: the floor, or the caller's capacity
};

// New offsets for some items, all of which lie within the sections [first, stop).
struct Patch {
  int first, stop;
  std::vector<std::pair<int, Bytes>> moves;
};

struct Findings {
  Offsets offsets;  // a whole packing of this `height`, if it found a lower one
  Bytes height = kUnbounded;
  Bytes floor = 0;             // proved
  std::vector<Patch> patches;  // to the standing packing, in order
  Work work = 0;
};

class Lane {
 public:
  virtual ~Lane() = default;
  virtual void run(const Standing& standing, Work quota, Control& control, Findings& findings) = 0;
};

// Rebuilds the packing, with the items that ended too high moved forward.
std::unique_ptr<Lane> make_blame_lane(const Problem& problem, int slot);
// The exact search, aimed at the goal.
std::unique_ptr<Lane> make_goal_lane(const Problem& problem, int slot);
// The exact search, aimed just below the best height.
std::unique_ptr<Lane> make_descent_lane(const Problem& problem, int slot);
// The exact search on the windows that stand too high, with all else left in place.
std::unique_ptr<Lane> make_repair_lane(const Problem& problem, int slot);
// Contracts groups of items that fill a rectangle, and packs what is left. For plain problems.
std::unique_ptr<Lane> make_contraction_lane(const Problem& problem, int slot);
// The exact search on a window alone, to raise the floor.
std::unique_ptr<Lane> make_proof_lane(const Problem& problem, int slot);

}  // namespace memplan
