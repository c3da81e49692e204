// Random edits that keep a schedule valid: add clones, remove clones, move runs.
#pragma once

#include "recompute/schedule.hpp"

namespace memplan::recompute {

class Moves {
 public:
  Moves(const Problem& problem, Schedule& schedule, Random& random, bool reorder)
      : problem_(problem), schedule_(schedule), random_(random), reorder_(reorder) {}

  // False if the edit that was drawn is not possible; then nothing has changed.
  bool make_one();
  // Removes the clones that the edits have left unread. An unread first run takes the place of its first clone.
  void prune();

 private:
  bool is_affordable(const Task& task);
  bool add();
  bool add_before(int value, int next, int zeal);
  bool remove();
  bool shift();
  bool gather(int run, int boundary, bool forwards);
  void list_followers(int run);
  void list_leaders(int run);
  int any_run();
  int any_of(const std::vector<int>& items) { return items[random_.below(count(items))]; }
  bool all_from(const std::vector<int>& runs, int slot) const;

  const Problem& problem_;
  Schedule& schedule_;
  Random& random_;
  const bool reorder_;  // whether first runs may move
  int new_clones_ = 0;
  std::vector<int> group_, neighbours_;
};

}  // namespace memplan::recompute
