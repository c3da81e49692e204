#include "order/starts.hpp"

#include <queue>
#include <tuple>

namespace memplan {
namespace {

struct Run {
  double start = 0;
  int device = -1;
  int missing = 0;  // runs that it still waits for, of which the one before it in its queue is one
  std::vector<int> followers{};
};

std::vector<Run> linked_runs(int total, Column waits, Column queues, Column lengths) {
  std::vector<Run> runs(total);
  const auto link = [&](std::int64_t first, std::int64_t second) {
    runs[first].followers.push_back(static_cast<int>(second));
    ++runs[second].missing;
  };
  require(waits.size() % 2 == 0, "expected pairs");
  for (Column column : {waits, queues}) {
    for (std::int64_t run : column) require(0 <= run && run < total, "an index is out of bounds");
  }
  for (int k = 0; k < count(waits); k += 2) link(waits[k], waits[k + 1]);
  for (int device = 0, at = 0; device < count(lengths); ++device) {
    require(0 <= lengths[device] && lengths[device] <= count(queues) - at, "lengths differ");
    for (int place = 0; place < lengths[device]; ++place, ++at) {
      require(std::exchange(runs[queues[at]].device, device) < 0, "a run is queued twice");
      if (place) link(queues[at - 1], queues[at]);
    }
  }
  return runs;
}

}  // namespace

std::vector<std::int64_t> order_of_starts(std::span<const double> cost, Column waits, Column queues, Column lengths) {
  std::vector<Run> runs = linked_runs(count(cost), waits, queues, lengths);
  using Turn = std::tuple<double, bool, int, int>;
  std::priority_queue<Turn, std::vector<Turn>, std::greater<>> ready;
  const auto offer = [&](int run) {
    if (!runs[run].missing && runs[run].device >= 0)
      ready.emplace(runs[run].start, cost[run] > 0, runs[run].device, run);
  };
  for (int run = 0; run < count(runs); ++run) offer(run);
  std::vector<std::int64_t> order;
  while (!ready.empty()) {
    const int run = std::get<3>(ready.top());
    ready.pop();
    order.push_back(run);
    for (int follower : runs[run].followers) {
      runs[follower].start = std::max(runs[follower].start, runs[run].start + cost[run]);
      --runs[follower].missing;
      offer(follower);
    }
  }
  return order;
}

}  // namespace memplan
