#include "recompute/moves.hpp"

#include <iterator>

namespace memplan::recompute {
namespace {

constexpr int kLargestGroup = 16;  // of runs that move together
constexpr int kClonesPerTask = 8;  // on average, at most
constexpr int kWide = 32;          // operands and results of a task
constexpr int kMostClones = 1 << 21;

}  // namespace

bool Moves::make_one() {
  new_clones_ = 0;
  const int draw = random_.below(100);
  const bool changed = draw < 30 ? add() : draw < 50 ? remove() : shift();
  if (changed) prune();
  return changed;
}

int Moves::any_run() {
  const int index = random_.below(schedule_.runs()), tasks = count(problem_.tasks);
  return index < tasks ? index : schedule_.clones()[index - tasks];
}

bool Moves::all_from(const std::vector<int>& runs, int slot) const {
  return std::ranges::all_of(runs, [&](int run) { return schedule_.slot_of(run) >= slot; });
}

// Editing a task takes time in its number of operands. A wide one is edited so much less often.
bool Moves::is_affordable(const Task& task) {
  const int width = count(task.reads) + count(task.writes);
  return width <= kWide || random_.below(width) < kWide;
}

// Computes an operand of some run anew: mostly just before it, else anywhere since the operand's last use.
bool Moves::add() {
  const int reader = any_run();
  const std::vector<int>& reads = problem_.tasks[schedule_.task_of(reader)].reads;
  if (reads.empty() || count(schedule_.clones()) > std::min(kClonesPerTask * count(problem_.tasks), kMostClones)) {
    return false;
  }
  const int value = any_of(reads), place = schedule_.place_among_users(value, reader);
  if (place == 0) return false;
  const int last_use = schedule_.slot_of(schedule_.users(value)[place - 1]), slot = schedule_.slot_of(reader);
  if (schedule_.run_from(last_use + 1) == reader) return false;
  const int lead = random_.below(4) ? 0 : random_.below(1 + random_.below(slot - last_use));
  return add_before(value, schedule_.run_from(slot - lead), random_.below(5));
}

// Operands that would live longer for the clone's sake are computed anew too, the likelier the higher the `zeal`.
bool Moves::add_before(int value, int next, int zeal) {
  const int writer = problem_.values[value].writer;
  if (writer == kNone || problem_.values[value].binding != Binding::kLatest) return false;
  const Task& task = problem_.tasks[writer];
  if (!task.cost || new_clones_ == Schedule::kMostNewClones || !all_from(task.updaters, schedule_.slot_of(next))) {
    return false;
  }
  if (!is_affordable(task)) return false;
  ++new_clones_;
  const int clone = schedule_.add_clone(writer, next);
  for (int operand : task.reads) {
    if (!schedule_.outlives(operand, clone) && random_.below(1 << zeal)) add_before(operand, clone, zeal);
  }
  return true;
}

// Sometimes in exchange for another clone, since the step in between may be too far over the level.
bool Moves::remove() {
  if (schedule_.clones().empty()) return false;
  const int clone = any_of(schedule_.clones());
  schedule_.remove_clone(clone);
  for (int tries = random_.below(3) ? 0 : 4; tries > 0; --tries) {
    if (add()) break;
  }
  return true;
}

// Moves a run by a distance of any magnitude, and with it those that it would otherwise pass and must not.
bool Moves::shift() {
  if (!reorder_ && schedule_.clones().empty()) return false;
  const int run = reorder_ ? any_run() : any_of(schedule_.clones()), slot = schedule_.slot_of(run);
  const int octaves = std::bit_width(static_cast<unsigned>(schedule_.slots())) - 3;
  const int distance = 1 + random_.below(8 << random_.below(1 + random_.below(octaves)));
  const bool forwards = random_.below(2);
  const int next = schedule_.run_from(forwards ? slot + 1 + distance : std::max(slot - distance, 0));
  const int boundary = next == kNone ? schedule_.slots() : schedule_.slot_of(next);
  if (next == run || next == schedule_.run_from(slot + 1) || !gather(run, boundary, forwards)) return false;
  std::ranges::sort(group_, {}, [&](int member) { return schedule_.slot_of(member); });
  if (group_.front() == next) return false;
  for (int member : group_) schedule_.move(member, next);
  return true;
}

bool Moves::gather(int run, int boundary, bool forwards) {
  group_.assign(1, run);
  for (int i = 0; i < count(group_); ++i) {
    if (!reorder_ && !schedule_.is_clone(group_[i])) return false;
    if (!is_affordable(problem_.tasks[schedule_.task_of(group_[i])])) return false;
    forwards ? list_followers(group_[i]) : list_leaders(group_[i]);
    for (int other : neighbours_) {
      if ((schedule_.slot_of(other) < boundary) != forwards || std::ranges::count(group_, other)) continue;
      if (count(group_) == kLargestGroup) return false;
      group_.push_back(other);
    }
  }
  return true;
}

// The runs that must stay after this one, and those that read its results.
void Moves::list_followers(int run) {
  const Task& task = problem_.tasks[schedule_.task_of(run)];
  neighbours_ = schedule_.is_clone(run) ? task.updaters : task.later;
  if (!schedule_.is_clone(run)) {
    std::ranges::copy(schedule_.clones_of(run), std::back_inserter(neighbours_));
  }
  for (int value : task.writes) {
    if (!schedule_.outlives(value, run)) continue;
    const std::vector<int>& users = schedule_.users(value);
    for (int i = schedule_.place_among_users(value, run) + 1; i < count(users); ++i) {
      if (schedule_.writes(users[i], value)) break;
      neighbours_.push_back(users[i]);
    }
  }
}

// The runs that must stay before this one, and those whose results it reads.
void Moves::list_leaders(int run) {
  const Task& task = problem_.tasks[schedule_.task_of(run)];
  if (schedule_.is_clone(run)) {
    neighbours_.assign(1, schedule_.task_of(run));
  } else {
    neighbours_ = task.earlier;
    for (int updated : task.updated) std::ranges::copy(schedule_.clones_of(updated), std::back_inserter(neighbours_));
  }
  for (int value : task.reads) {
    if (problem_.values[value].writer != kNone) neighbours_.push_back(schedule_.source(value, run));
  }
}

void Moves::prune() {
  for (int i = 0; i < count(schedule_.touched()); ++i) {
    const int run = schedule_.touched()[i];
    if (schedule_.slot_of(run) == kNone) continue;
    if (schedule_.is_clone(run)) {
      if (!schedule_.is_needed(run)) schedule_.remove_clone(run);
    } else if (reorder_ && !schedule_.clones_of(run).empty() && !schedule_.is_needed(run)) {
      const int clone = std::ranges::min(schedule_.clones_of(run), {}, [&](int one) { return schedule_.slot_of(one); });
      if (!all_from(problem_.tasks[run].later, schedule_.slot_of(clone))) continue;
      schedule_.move(run, clone);
      schedule_.remove_clone(clone);
    }
  }
}

}  // namespace memplan::recompute
