// A sequence of runs that can be edited, measured and rolled back, each in logarithmic time.
//
// Run t is the first run of task t, and higher numbers are clones. Runs lie in a sparse row of slots, so that one
// can be put between two others. Nothing here checks that an edit keeps the order of tasks.
#pragma once

#include "recompute/problem.hpp"
#include "recompute/profile.hpp"

namespace memplan::recompute {

class Schedule {
 public:
  static constexpr int kMostNewClones = 48;  // between two commits

  Schedule(const Problem& problem, Column sequence);

  int slots() const { return count(run_in_); }
  int runs() const { return count(problem_.tasks) + count(clones_); }
  int slot_of(int run) const { return runs_[run].slot; }
  int task_of(int run) const { return runs_[run].task; }
  bool is_clone(int run) const { return run >= count(problem_.tasks); }
  const std::vector<int>& clones() const { return clones_; }
  const std::vector<int>& clones_of(int task) const { return clones_of_[task]; }  // in no order
  Cost cost() const { return cost_; }
  std::vector<std::int64_t> sequence() const;

  // The first run in or after a slot, or kNone at the end.
  int run_from(int slot) const;
  // The runs that write or read a value, by slot, and where one of them stands among these.
  const std::vector<int>& users(int value) const { return users_[value]; }
  int place_among_users(int value, int run) const;
  bool writes(int run, int value) const { return task_of(run) == problem_.values[value].writer; }
  // The run that wrote the copy of the value that this one reads.
  int source(int value, int run) const;
  // Whether a later run reads the copy of the value that this one reads or writes.
  bool outlives(int value, int run) const;
  bool is_needed(int run) const;

  // `next` is the run to go before, or kNone for the end.
  int add_clone(int task, int next);
  void remove_clone(int run) { edit(run, kNone); }
  void move(int run, int next);

  // The runs, some of them removed since, for which the edits may have changed what dies there.
  const std::vector<int>& touched() const { return touched_; }
  const Profile& profile();
  // Both say whether they have spread the runs over the slots anew.
  bool commit();
  bool roll_back();

 private:
  struct Run {
    int task, slot = kNone;
    int place = kNone;  // in clones_
  };

  void spread(const std::vector<int>& order);
  std::vector<int> order() const;
  int free_slot_before(int next);
  void edit(int run, int slot);
  void put(int run, int slot);
  void enter(int run);
  void leave(int run);
  bool is_user(int value, int run) const;
  void touch(int run);
  Profile::Span span_of(int run);

  const Problem& problem_;
  std::vector<Run> runs_;
  std::vector<int> run_in_, clones_, spare_;
  std::vector<std::vector<int>> users_, clones_of_;
  Cost cost_ = 0;
  Profile profile_;
  std::vector<std::pair<int, int>> journal_;  // each edited run, and the slot that it had
  std::vector<int> touched_, stale_, taken_;
  std::vector<char> is_stale_;  // by slot
  Work shoves_ = 0;             // since the runs were last spread out
};

}  // namespace memplan::recompute
