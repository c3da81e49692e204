// A closure over all pairs would be quadratic. But task graphs are mostly a few long paths, and two sweeps settle
// every query that passes through one. Those paths are then removed, and what is left is searched 64 sources at a
// time, visiting only what they reach. A query between tasks of nearly the same rank is searched at once.
#include "common/paths.hpp"

namespace memplan {
namespace {

constexpr int kMostSpines = 24;
constexpr int kShortestSpine = 8;
constexpr int kFewQueries = 128;  // are searched sooner than a spine is found
constexpr int kNear = 1024;       // nodes

struct Query {
  int from, to, index;
};

class Paths {
 public:
  Paths(Column edges, int nodes) : nodes_(nodes), start_(nodes + 1), targets_(edges.size() / 2), removed_(nodes) {
    for (int e = 0; e < count(edges); e += 2) ++start_[edges[e]];
    std::partial_sum(start_.begin(), start_.end(), start_.begin());
    for (int e = 0; e < count(edges); e += 2) targets_[--start_[edges[e]]] = static_cast<int>(edges[e + 1]);
  }

  std::vector<int> longest_path() const {
    std::vector<int> length(nodes_), next(nodes_, -1), path;
    for (int node = nodes_ - 1; node >= 0; --node) {
      if (removed_[node]) continue;
      for (int target : after(node)) {
        if (length[target] > length[node]) length[node] = length[target], next[node] = target;
      }
      ++length[node];
    }
    const int head = static_cast<int>(std::max_element(length.begin(), length.end()) - length.begin());
    for (int node = head; node >= 0; node = next[node]) path.push_back(node);
    return path;
  }

  // Answers, and drops, the queries with a path that has an inner node on `spine`.
  void settle_through(const std::vector<int>& spine, std::vector<Query>& open, std::vector<std::int64_t>& answers) {
    std::vector<char> on_spine(nodes_);
    for (int node : spine) on_spine[node] = true;
    std::vector<int> entry(nodes_, nodes_), exit(nodes_, -1);  // the first spine node after, and the last before
    for (int node = nodes_ - 1; node >= 0; --node) {
      for (int target : after(node)) entry[node] = std::min(entry[node], on_spine[target] ? target : entry[target]);
    }
    for (int node = 0; node < nodes_; ++node) {
      for (int target : after(node)) exit[target] = std::max(exit[target], on_spine[node] ? node : exit[node]);
    }
    int kept = 0;
    for (const Query& query : open) {
      answers[query.index] = entry[query.from] <= exit[query.to];
      if (!answers[query.index]) open[kept++] = query;
    }
    open.resize(kept);
    for (int node : spine) removed_[node] = true;
  }

  // `open` is sorted by source.
  void search(std::span<const Query> open, std::vector<std::int64_t>& answers) {
    near_.assign(nodes_, 0), far_.assign(nodes_, 0), active_.assign(nodes_ / 64 + 1, 0);
    for (int begin = 0, end = 0; begin < count(open); begin = end) {
      int sources = 0, last = 0;
      for (; end < count(open); ++end) {
        if (end == begin || open[end].from != open[end - 1].from) {
          if (sources == 64) break;
          ++sources;
        }
        last = std::max(last, open[end].to);
      }
      search_batch(open.subspan(begin, end - begin), last, answers);
    }
  }

 private:
  std::span<const int> after(int node) const {
    return std::span(targets_).subspan(start_[node], start_[node + 1] - start_[node]);
  }

  void spread(int node, std::uint64_t sources, int last, std::vector<std::uint64_t>& marks) {
    for (int target : after(node)) {
      if (target > last) continue;
      marks[target] |= sources;
      active_[target / 64] |= std::uint64_t{1} << target % 64;
    }
  }

  void search_batch(std::span<const Query> batch, int last, std::vector<std::int64_t>& answers) {
    for (int k = 0, bit = 0; k < count(batch); ++k) {
      if (k == 0 || batch[k].from != batch[k - 1].from) spread(batch[k].from, std::uint64_t{1} << bit++, last, near_);
    }
    visited_.clear();
    for (int word = batch[0].from / 64; word <= last / 64; ++word) {
      while (active_[word]) {
        const int node = word * 64 + std::countr_zero(active_[word]);
        active_[word] &= active_[word] - 1;
        visited_.push_back(node);
        if (!removed_[node]) spread(node, near_[node] | far_[node], last, far_);
      }
    }
    for (int k = 0, bit = -1; k < count(batch); ++k) {
      if (k == 0 || batch[k].from != batch[k - 1].from) ++bit;
      answers[batch[k].index] = static_cast<std::int64_t>(far_[batch[k].to] >> bit & 1);
    }
    for (int node : visited_) near_[node] = far_[node] = 0;
  }

  int nodes_;
  std::vector<int> start_, targets_;
  std::vector<char> removed_;              // no open query has a path with such an inner node
  std::vector<std::uint64_t> near_, far_;  // the sources that reach each node by one edge, and by more
  std::vector<std::uint64_t> active_;      // a bit for each node that is still to be visited
  std::vector<int> visited_;
};

}  // namespace

std::vector<std::int64_t> detours(Column edges, Column queries) {
  std::vector<std::int64_t> answers(queries.size() / 2);
  const int nodes = edges.empty() ? 0 : static_cast<int>(*std::max_element(edges.begin(), edges.end())) + 1;
  std::vector<Query> open;
  open.reserve(answers.size());
  for (int k = 0; k < count(answers); ++k) {
    const std::int64_t from = queries[2 * k], to = queries[2 * k + 1];
    if (0 <= from && from < to && to < nodes) open.push_back({static_cast<int>(from), static_cast<int>(to), k});
  }
  if (open.empty()) return answers;
  std::ranges::sort(open, {}, &Query::from);
  const auto far = std::ranges::stable_partition(open, [](Query query) { return query.to - query.from <= kNear; });
  Paths paths(edges, nodes);
  paths.search({open.begin(), far.begin()}, answers);
  open.erase(open.begin(), far.begin());
  for (int round = 0; round < kMostSpines && count(open) > kFewQueries; ++round) {
    const std::vector<int> spine = paths.longest_path();
    if (count(spine) < kShortestSpine) break;
    paths.settle_through(spine, open, answers);
  }
  paths.search(open, answers);
  return answers;
}

}  // namespace memplan
