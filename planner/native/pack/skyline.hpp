// Builds a packing bottom up: each valley takes the item of highest priority that lies inside it.
#pragma once

#include <optional>

#include "common/control.hpp"
#include "pack/candidates.hpp"
#include "pack/obstacles.hpp"

namespace memplan {

using Priorities = std::vector<int>;

// With `centring`, items live at the peak also come sooner the further they reach on both sides of it. They then stack
// as a pyramid, and leave fewer holes where none can be afforded.
Priorities shape_priorities(const Problem& problem, int weight, int centring = 0);

// Items with gaps are treated as whole rectangles.
class Skyline {
 public:
  explicit Skyline(const Problem& problem);

  // False if `control` ended it; without one it always finishes.
  bool build(const Priorities& priorities, Offsets& offsets, Work& work, Control* control);

 private:
  struct Segment {
    int first, stop;
    Bytes height;
  };

  int pick(const Segment& valley, Bytes& offset, Bytes& next_chance, const Priorities& priorities);

  const Problem& problem_;
  Candidates<int> ready_;
  std::optional<Candidates<Bytes>> blocked_;  // by a pin, until the skyline reaches minus their priority
  std::optional<Obstacles> pins_;
  std::vector<Segment> left_, right_;
};

}  // namespace memplan
