#include "recompute/schedule.hpp"

#include <iterator>

namespace memplan::recompute {

Schedule::Schedule(const Problem& problem, Column sequence)
    : problem_(problem), users_(problem.values.size()), clones_of_(problem.tasks.size()) {
  for (int task = 0; task < count(problem.tasks); ++task) runs_.push_back({task});
  std::vector<int> order;
  std::vector<bool> has_run(problem.tasks.size());
  for (std::int64_t task : sequence) {
    order.push_back(has_run[task] ? count(runs_) : static_cast<int>(task));
    if (has_run[task]) runs_.push_back({static_cast<int>(task)});
    has_run[task] = true;
  }
  spread(order);
  for (int run : order) enter(run);
}

void Schedule::spread(const std::vector<int>& order) {
  const int slots = static_cast<int>(std::bit_ceil(order.size() * 5 / 2 + 2 * kMostNewClones));
  run_in_.assign(slots, kNone);
  is_stale_.assign(slots, false);
  stale_.clear();
  for (int i = 0; i < count(order); ++i) {
    const int slot = static_cast<int>((2 * Work{i} + 1) * slots / (2 * count(order)));
    runs_[order[i]].slot = slot;
    run_in_[slot] = order[i];
    is_stale_[slot] = true;
    stale_.push_back(slot);
  }
  std::vector<bool> is_read(problem_.values.size());
  for (const Task& task : problem_.tasks) {
    for (int value : task.reads) is_read[value] = true;
  }
  Bytes inputs = 0;
  for (int v = 0; v < count(problem_.values); ++v) {
    const Value& value = problem_.values[v];
    if (value.writer == kNone && (is_read[v] || value.binding == Binding::kLasting)) inputs += value.size;
  }
  profile_ = Profile(slots, inputs);
  shoves_ = 0;
}

std::vector<int> Schedule::order() const {
  std::vector<int> result;
  std::ranges::copy_if(run_in_, std::back_inserter(result), [](int run) { return run != kNone; });
  return result;
}

std::vector<std::int64_t> Schedule::sequence() const {
  std::vector<std::int64_t> tasks;
  for (int run : order()) tasks.push_back(task_of(run));
  return tasks;
}

int Schedule::run_from(int slot) const {
  while (slot < slots() && run_in_[slot] == kNone) ++slot;
  return slot < slots() ? run_in_[slot] : kNone;
}

int Schedule::place_among_users(int value, int run) const {
  const auto slot = [&](int user) { return slot_of(user); };
  return static_cast<int>(std::ranges::lower_bound(users_[value], slot_of(run), {}, slot) - users_[value].begin());
}

// A clone's copy of a value that is bound to the first run is only scratch.
bool Schedule::is_user(int value, int run) const {
  return !is_clone(run) || problem_.values[value].binding == Binding::kLatest || !writes(run, value);
}

int Schedule::source(int value, int run) const {
  const int writer = problem_.values[value].writer;
  int latest = writer;
  if (problem_.values[value].binding != Binding::kLatest) return latest;
  for (int clone : clones_of_[writer]) {
    if (slot_of(latest) < slot_of(clone) && slot_of(clone) < slot_of(run)) latest = clone;
  }
  return latest;
}

bool Schedule::outlives(int value, int run) const {
  if (!is_user(value, run)) return false;
  if (problem_.values[value].binding == Binding::kLasting) return true;
  const std::vector<int>& users = users_[value];
  if (users.back() == run) return false;
  if (const int writer = problem_.values[value].writer; writer == kNone || clones_of_[writer].empty()) return true;
  return !writes(users[place_among_users(value, run) + 1], value);
}

bool Schedule::is_needed(int run) const {
  return std::ranges::any_of(problem_.tasks[task_of(run)].writes, [&](int value) { return outlives(value, run); });
}

int Schedule::add_clone(int task, int next) {
  if (spare_.empty()) {
    spare_.push_back(count(runs_));
    runs_.push_back({task});
  }
  const int run = spare_.back();
  spare_.pop_back();
  runs_[run].task = task;
  edit(run, free_slot_before(next));
  return run;
}

void Schedule::move(int run, int next) {
  edit(run, kNone);
  edit(run, free_slot_before(next));
}

// Where no slot is free, the runs up to the nearest free one are shoved towards it.
int Schedule::free_slot_before(int next) {
  const int end = next == kNone ? slots() : slot_of(next);
  int begin = end;
  while (begin > 0 && run_in_[begin - 1] == kNone) --begin;
  if (begin < end) return (begin + end) / 2;
  for (int left = end - 1, right = end;; --left, ++right, ++shoves_) {
    if (left >= 0 && run_in_[left] == kNone) {
      for (; left < end - 1; ++left) edit(run_in_[left + 1], left);
      return end - 1;
    }
    if (right < slots() && run_in_[right] == kNone) {
      for (; right > end; --right) edit(run_in_[right - 1], right);
      return end;
    }
  }
}

void Schedule::edit(int run, int slot) {
  journal_.emplace_back(run, slot_of(run));
  put(run, slot);
}

// From one slot to another, a run must pass no other.
void Schedule::put(int run, int slot) {
  const int old = slot_of(run);
  if (slot == kNone) leave(run);
  if (old != kNone) touch(run), run_in_[old] = kNone;
  runs_[run].slot = slot;
  if (slot != kNone) touch(run), run_in_[slot] = run;
  if (old == kNone) enter(run);
}

void Schedule::enter(int run) {
  const Task& task = problem_.tasks[task_of(run)];
  for (const auto* values : {&task.reads, &task.writes}) {
    for (int value : *values) {
      if (!is_user(value, run)) continue;
      const int place = place_among_users(value, run);
      users_[value].insert(users_[value].begin() + place, run);
      if (place > 0) touch(users_[value][place - 1]);
    }
  }
  if (!is_clone(run)) return;
  cost_ += task.cost;
  runs_[run].place = count(clones_);
  clones_.push_back(run);
  clones_of_[task_of(run)].push_back(run);
}

void Schedule::leave(int run) {
  const Task& task = problem_.tasks[task_of(run)];
  for (const auto* values : {&task.reads, &task.writes}) {
    for (int value : *values) {
      if (!is_user(value, run)) continue;
      const int place = place_among_users(value, run);
      users_[value].erase(users_[value].begin() + place);
      if (place > 0) touch(users_[value][place - 1]);
    }
  }
  if (!is_clone(run)) return;
  cost_ -= task.cost;
  runs_[clones_.back()].place = runs_[run].place;
  clones_[runs_[run].place] = clones_.back();
  clones_.pop_back();
  std::erase(clones_of_[task_of(run)], run);
}

void Schedule::touch(int run) {
  touched_.push_back(run);
  if (!std::exchange(is_stale_[slot_of(run)], true)) stale_.push_back(slot_of(run));
}

Profile::Span Schedule::span_of(int run) {
  const Task& task = problem_.tasks[task_of(run)];
  Profile::Span span{0, 0};
  for (int value : task.writes) {
    span.top += problem_.values[value].size;
    if (outlives(value, run)) span.change += problem_.values[value].size;
  }
  for (int value : task.reads) {
    if (!outlives(value, run)) span.change -= problem_.values[value].size;
  }
  taken_.clear();
  for (auto [result, source] : task.inplace) {
    if (std::ranges::count(taken_, result) || std::ranges::count(taken_, source) || outlives(source, run)) continue;
    taken_.push_back(result), taken_.push_back(source);
    span.top -= problem_.values[result].size;
  }
  return span;
}

const Profile& Schedule::profile() {
  for (int slot : stale_) {
    profile_.set(slot, run_in_[slot] == kNone ? Profile::Span{} : span_of(run_in_[slot]));
    is_stale_[slot] = false;
  }
  stale_.clear();
  profile_.refresh();
  return profile_;
}

bool Schedule::commit() {
  for (auto [run, slot] : journal_) {
    // Only now may the number of a removed clone be used again. The journal can name it several times.
    if (slot_of(run) == kNone && std::exchange(runs_[run].place, kNone) != kNone) spare_.push_back(run);
  }
  journal_.clear();
  touched_.clear();
  const bool is_crowded = 2 * runs() + kMostNewClones > slots() || shoves_ > 8 * Work{slots()};
  if (is_crowded) spread(order());
  return is_crowded;
}

bool Schedule::roll_back() {
  for (int i = count(journal_); i-- > 0;) put(journal_[i].first, journal_[i].second);
  return commit();
}

}  // namespace memplan::recompute
