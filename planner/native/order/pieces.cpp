// Splits a stretch at the tasks that no other can pass, and into parts that have nothing to do with each other.
#include "order/order.hpp"

namespace memplan::ordering {
namespace {

constexpr int kDeepest = 64;

// Consecutive tasks of one part that are best run without a break.
struct Segment {
  int begin, end;
  Effect effect;
};

// Those that free bytes go first, the lowest hill first; then those that give back the most after their hill.
bool goes_before(const Segment& one, const Segment& other) {
  const auto key = [](Effect e) { return std::pair(e.change > 0, e.change > 0 ? e.change - e.rise : e.rise); };
  return key(one.effect) < key(other.effect);
}

Segment joined(const Segment& one, const Segment& next) {
  const Bytes rise = std::max(one.effect.rise, one.effect.change + next.effect.rise);
  return {one.begin, next.end, {rise, one.effect.change + next.effect.change}};
}

class Splitter {
 public:
  Splitter(Schedule& schedule, Allowance allowance)
      : schedule_(schedule), problem_(schedule.problem), cursor_(schedule), allowance_(allowance) {}

  bool in_series(int begin, int end, int depth) {
    if (end - begin < 2) return true;
    if (depth > kDeepest || !allowance_.spend(end - begin)) return false;
    bool is_solved = true;
    for (int stop : pivots(begin, end)) {
      if (stop - begin > 1) is_solved &= in_parallel(begin, stop, depth);
      begin = stop + 1;
    }
    return is_solved;
  }

 private:
  bool in_parallel(int begin, int end, int depth) {
    if (const auto found = parts(begin, end, true); count(found) > 1) return interleave(begin, end, found, depth);
    cursor_.open(begin, end);
    if (const auto order = dominant_order(cursor_, schedule_.stretch(begin, end), allowance_)) {
      schedule_.rewrite(begin, *order);
      return true;
    }
    // Branches off one buffer are nearly independent: only the last to read it gains by that.
    if (const auto found = parts(begin, end, false); count(found) > 1) interleave(begin, end, found, depth);
    return false;
  }

  // Positions whose task follows all before it and precedes all after it; and then `end`.
  std::vector<int> pivots(int begin, int end) const {
    std::vector<char> precedes_all(end - begin);
    for (int at = end - 1, lowest = end; at >= begin; --at) {
      precedes_all[at - begin] = lowest >= at;
      int latest = -1;
      for (int task : problem_.earlier[schedule_.order()[at]]) latest = std::max(latest, schedule_.position(task));
      lowest = std::min(lowest, latest);
    }
    std::vector<int> found;
    for (int at = begin, highest = begin; at < end; ++at) {
      if (highest <= at && precedes_all[at - begin]) found.push_back(at);
      int soonest = end;
      for (int task : problem_.later[schedule_.order()[at]]) soonest = std::min(soonest, schedule_.position(task));
      highest = std::max(highest, soonest);
    }
    found.push_back(end);
    return found;
  }

  // Tasks joined by edges and, with `by_buffers`, by a buffer that dies in the stretch.
  std::vector<Order> parts(int begin, int end, bool by_buffers) {
    const Order tasks = schedule_.stretch(begin, end);
    std::vector<int> leader = indices(end - begin);
    const auto find = [&](int i) {
      while (leader[i] != i) i = leader[i] = leader[leader[i]];
      return i;
    };
    const auto join = [&](int one, int other) {
      one = find(one), other = find(other);
      leader[std::max(one, other)] = std::min(one, other);
    };
    for (int i = 0; i < count(tasks); ++i) {
      for (int task : problem_.earlier[tasks[i]]) {
        if (schedule_.position(task) >= begin) join(i, schedule_.position(task) - begin);
      }
      for (int touch : problem_.touches_of[tasks[i]]) {
        for (int buffer : problem_.uses[touch]) {
          if (by_buffers && schedule_.last_use(buffer) < end) join(i, schedule_.last_use(buffer) - begin);
        }
      }
    }
    std::vector<Order> found(tasks.size());
    for (int i = 0; i < count(tasks); ++i) found[find(i)].push_back(tasks[i]);
    std::erase_if(found, [](const Order& part) { return part.empty(); });
    return found;
  }

  // Orders each part, and merges them segment by segment. No other merge of those orders has a lower peak.
  bool interleave(int begin, int end, const std::vector<Order>& found, int depth) {
    Order order;
    for (const Order& part : found) order.insert(order.end(), part.begin(), part.end());
    schedule_.rewrite(begin, order);
    bool is_solved = true;
    for (int at = begin; const Order& part : found) {
      is_solved &= in_series(at, at + count(part), depth + 1);
      at += count(part);
    }
    cursor_.open(begin, end);
    std::vector<Segment> segments;
    for (int at = begin; const Order& part : found) {
      add_segments(at, at + count(part), segments);
      at += count(part);
    }
    std::ranges::stable_sort(segments, goes_before);
    order.clear();
    for (const Segment& segment : segments) {
      order.insert(order.end(), schedule_.order().begin() + segment.begin, schedule_.order().begin() + segment.end);
    }
    schedule_.rewrite(begin, order);
    return is_solved;
  }

  void add_segments(int begin, int end, std::vector<Segment>& segments) {
    const int first = count(segments);
    for (int at = begin; at < end; ++at) {
      Segment segment{at, at + 1, cursor_.effect_on_all_regions(schedule_.order()[at])};
      cursor_.run(schedule_.order()[at]);
      for (; count(segments) > first && goes_before(segment, segments.back()); segments.pop_back()) {
        segment = joined(segments.back(), segment);
      }
      segments.push_back(segment);
    }
    for (int at = begin; at < end; ++at) cursor_.take_back(schedule_.order()[at]);
  }

  Schedule& schedule_;
  const Problem& problem_;
  Cursor cursor_;
  Allowance allowance_;
};

}  // namespace

bool order_by_pieces(Schedule& schedule, Allowance allowance) {
  return Splitter(schedule, allowance).in_series(0, schedule.problem.tasks, 0);
}

}  // namespace memplan::ordering
