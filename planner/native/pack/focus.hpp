// For a problem so large that building it once takes a second: the work goes where the load is highest.
#pragma once

#include "pack/lanes.hpp"
#include "pack/skyline.hpp"
#include "pack/strategy.hpp"

namespace memplan {

class Focus {
 public:
  static constexpr int kLeastItems = 1 << 17;

  explicit Focus(const Problem& problem);

  // The first packing.
  void start(Standing& standing, Work& work);
  // One more try at a lower one. False if the packing stands too high in too many places for this way of working.
  bool improve(Standing& standing, int threads, Control& control, Work& work);
  // One such try, which heats the places where the last build was highest and builds again.
  void rebuild(Standing& standing, Control& control, Work& work);

 private:
  Priorities priorities() const;
  void repack_window(Standing& standing, int threads, Control& control, Work& work);

  const Problem& problem_;
  Skyline skyline_;
  Bytes peak_;
  std::vector<int> heat_;  // by section: the logarithm of how much it counts towards an item's length
  Offsets latest_;         // of the last build, which may not be the best
  int failures_ = 0;       // of windows, since the last gain
};

}  // namespace memplan
