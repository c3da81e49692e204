// The best order of a small piece, from the lattice of its downsets: the sets of tasks that can have run.
//
// A task adds no more bytes for running later. So from any downset it is safe to take the lowest pass to a
// downset that holds no more bytes, whatever runs beside the piece. That leads to the downset with the fewest bytes,
// and the same holds from the end backwards.
#include <queue>
#include <tuple>
#include <unordered_map>

#include "order/order.hpp"

namespace memplan::ordering {
namespace {

using Set = std::uint64_t;

constexpr int kMostTasks = 64, kMostDownsets = 1 << 12;

struct Step {
  int downset, task;
  Bytes height;
};

struct Downset {
  Set done;
  Bytes level;
  std::vector<Step> steps[2];  // forwards, backwards
};

class Lattice {
 public:
  Lattice(Cursor& cursor, const Order& tasks, Allowance& allowance)
      : cursor_(cursor), tasks_(tasks), allowance_(allowance) {}

  std::optional<Order> solve() {
    if (visit(0, 0) < 0) return std::nullopt;
    Order down, up;
    const int valley = descend(0, false, 0, down);
    descend(index_.at(~Set{0} >> (kMostTasks - count(tasks_))), true, downsets_[valley].done, up);
    down.insert(down.end(), up.rbegin(), up.rend());
    return down;
  }

 private:
  // The downset's index, or -1 if there are too many.
  int visit(Set done, Bytes level) {
    const auto [entry, is_new] = index_.try_emplace(done, count(downsets_));
    const int here = entry->second;
    if (!is_new) return here;
    if (here == kMostDownsets || !allowance_.spend(count(tasks_))) return -1;
    downsets_.push_back({done, level, {}});
    for (int i = 0; i < count(tasks_); ++i) {
      const int task = tasks_[i];
      if (!cursor_.is_ready(task)) continue;
      const Effect effect = cursor_.effect_on_all_regions(task);
      cursor_.run(task);
      const int next = visit(done | Set{1} << i, level + effect.change);
      cursor_.take_back(task);
      if (next < 0) return -1;
      downsets_[here].steps[0].push_back({next, task, level + effect.rise});
      downsets_[next].steps[1].push_back({here, task, level + effect.rise});
    }
    return here;
  }

  // Goes from pass to pass while it can, among the downsets that hold `kept`, and returns where it ends.
  int descend(int from, bool backwards, Set kept, Order& path) {
    for (int to; (to = cross_lowest_pass(from, backwards, kept, path)) != from;) from = to;
    return from;
  }

  int cross_lowest_pass(int from, bool backwards, Set kept, Order& path) {
    using Entry = std::tuple<Bytes, int, int, int>;  // height, downset, the one before it, task
    std::priority_queue<Entry, std::vector<Entry>, std::greater<>> frontier;
    std::vector<std::pair<int, int>> came(downsets_.size(), {-1, -1});
    frontier.emplace(-kUnbounded, from, from, -1);
    while (!frontier.empty()) {
      const auto [height, here, previous, task] = frontier.top();
      frontier.pop();
      if (came[here].first >= 0) continue;
      came[here] = {previous, task};
      if (here != from && downsets_[here].level <= downsets_[from].level) {
        const int length = count(path);
        for (int at = here; at != from; at = came[at].first) path.push_back(came[at].second);
        std::reverse(path.begin() + length, path.end());
        return here;
      }
      allowance_.spend(count(downsets_[here].steps[backwards]));
      for (const Step& step : downsets_[here].steps[backwards]) {
        if ((downsets_[step.downset].done & kept) != kept) continue;
        frontier.emplace(std::max(height, step.height), step.downset, here, step.task);
      }
    }
    return from;
  }

  Cursor& cursor_;
  const Order& tasks_;
  Allowance& allowance_;
  std::vector<Downset> downsets_;
  std::unordered_map<Set, int> index_;
};

}  // namespace

std::optional<Order> dominant_order(Cursor& cursor, const Order& tasks, Allowance& allowance) {
  if (count(tasks) > kMostTasks) return std::nullopt;
  return Lattice(cursor, tasks, allowance).solve();
}

}  // namespace memplan::ordering
