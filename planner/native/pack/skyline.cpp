#include "pack/skyline.hpp"

namespace memplan {
namespace {

Lifetime lifetime(const Item& item) { return {item.first, item.stop}; }

std::vector<Lifetime> lifetimes(const Problem& problem) {
  std::vector<Lifetime> result;
  for (const Item& item : problem.items) result.push_back(lifetime(item));
  return result;
}

}  // namespace

Priorities shape_priorities(const Problem& problem, int weight, int centring) {
  const std::vector<Bytes> load = problem.loads();
  const int peak = static_cast<int>(std::max_element(load.begin(), load.end()) - load.begin());
  Priorities priorities;
  for (const Item& item : problem.items) {
    const int reach = std::min(peak - item.first + 1, item.stop - peak);
    priorities.push_back(shape_priority(item, weight) + (reach > 0 ? centring * log2_fixed(reach) : 0));
  }
  return priorities;
}

Skyline::Skyline(const Problem& problem) : problem_(problem), ready_(lifetimes(problem)) {
  if (problem.pinned) blocked_.emplace(lifetimes(problem)), pins_.emplace(problem);
}

// Valleys can be filled in any order with the same result, so one sweep does it, with the skyline in two stacks:
// falling heights to the left of the cursor, and everything else to its right.
bool Skyline::build(const Priorities& priorities, Offsets& offsets, Work& work, Control* control) {
  offsets.resize(problem_.size());
  int waiting = 0;
  for (int i = 0; i < problem_.size(); ++i) {
    const Item& item = problem_.items[i];
    offsets[i] = item.pin;
    if (item.pin == kUnset) ready_.put(i, lifetime(item), priorities[i]), ++waiting;
  }
  ready_.rebuild();
  left_.assign(1, {0, 0, kUnbounded});
  right_.assign(1, {problem_.sections, problem_.sections, kUnbounded});
  Segment here{0, problem_.sections, 0};
  Work steps = 0;
  while (waiting) {
    if (++steps % 1024 == 0 && control && control->must_stop()) return false;
    if (left_.back().height == here.height) here.first = left_.back().first, left_.pop_back();
    while (right_.back().height <= here.height) {
      if (right_.back().height < here.height) left_.push_back(here), here = right_.back();
      here.stop = right_.back().stop;
      right_.pop_back();
    }
    Bytes offset = 0, next_chance = std::min(left_.back().height, right_.back().height);
    const int index = pick(here, offset, next_chance, priorities);
    if (index == ready_.kNone) {
      here.height = next_chance;
      continue;
    }
    const Item& item = problem_.items[index];
    offsets[index] = offset;
    --waiting;
    if (item.stop < here.stop) right_.push_back({item.stop, here.stop, here.height});
    const Segment top{item.first, item.stop, offset + item.size};
    if (here.first < item.first) {
      right_.push_back(top);
      here.stop = item.first;
      continue;
    }
    here = top;
    while (left_.back().height < here.height) right_.push_back(here), here = left_.back(), left_.pop_back();
  }
  const Work per_visit = problem_.size() > (1 << 18) ? 15 : 9;  // a larger tree does not stay in the cache
  work += 35 * steps + per_visit * ready_.take_visits() + 8 * problem_.size();
  if (pins_) work += pins_->take_work() + 9 * blocked_->take_visits();
  return true;
}

int Skyline::pick(const Segment& valley, Bytes& offset, Bytes& next_chance, const Priorities& priorities) {
  while (blocked_) {
    const int index = blocked_->best_inside({valley.first, valley.stop});
    if (index == blocked_->kNone) break;
    if (-blocked_->priority(index) > valley.height) {
      next_chance = std::min(next_chance, -blocked_->priority(index));
      break;
    }
    blocked_->erase(index);
    ready_.insert(index, lifetime(problem_.items[index]), priorities[index]);
  }
  for (;;) {
    const int index = ready_.best_inside({valley.first, valley.stop});
    if (index == ready_.kNone) return index;
    ready_.erase(index);
    const Item& item = problem_.items[index];
    offset = round_up(valley.height, item.alignment);
    const Bytes clear = pins_ ? pins_->lowest_fit(item, offset) : offset;
    if (clear == offset) return index;
    blocked_->insert(index, lifetime(item), -clear);
    next_chance = std::min(next_chance, clear);
  }
}

}  // namespace memplan
