// Queries between nodes that are close in number are answered by a scan of the nodes between them. For the others,
// the nodes are covered by disjoint paths. Vector clocks over the longest of them answer each query that could
// pass through one, and the other queries are searched backwards from their targets, around those paths.
#include "verify/reachability.hpp"

#include <array>
#include <queue>

namespace memplan {
namespace {

constexpr int kClockWidth = 8;  // paths in one round
constexpr int kMostRounds = 12;
constexpr int kShortestClocked = 6;  // nodes in a path
constexpr int kClose = 2048;         // nodes
constexpr int kNone = -1;

using Clock = std::array<int, kClockWidth>;

struct Question {
  int target, source, index;
  auto operator<=>(const Question&) const = default;
};

class Reachability {
 public:
  Reachability(Column edges, int nodes) : nodes_(nodes), first_(nodes + 2), sources_(edges.size() / 2), path_(nodes) {
    for (int e = 1; e < count(edges); e += 2) ++first_[edges[e] + 2];
    for (int node = 2; node < count(first_); ++node) first_[node] += first_[node - 1];
    for (int e = 1; e < count(edges); e += 2) sources_[first_[edges[e] + 1]++] = static_cast<int>(edges[e - 1]);
  }

  void answer(std::vector<Question> open, std::vector<std::int64_t>& answers) {
    wanted_by_.assign(nodes_, 0);
    answer_close(open, answers);
    if (open.empty()) return;
    cover_with_paths();
    std::erase_if(open, [&](const Question& q) { return answers[q.index] = path_[q.source] == path_[q.target]; });
    for (int round = 0; round < kMostRounds && !open.empty() && clocked_ < long_paths_; ++round) {
      answer_by_clocks(open, answers);
    }
    std::sort(open.rbegin(), open.rend());
    for (auto next = open.begin(); next != open.end();) next = answer_by_search(next, open.end(), answers);
  }

 private:
  using Cursor = std::vector<Question>::iterator;

  std::span<const int> sources(int node) const {
    return {sources_.data() + first_[node], sources_.data() + first_[node + 1]};
  }

  // Removes the questions that it answers. It takes up to 64 targets at a time, with a bit for each.
  void answer_close(std::vector<Question>& open, std::vector<std::int64_t>& answers) {
    const auto close =
        std::partition(open.begin(), open.end(), [](Question q) { return q.target - q.source > kClose; });
    std::sort(close, open.end(), [](Question one, Question other) { return one.target > other.target; });
    for (Cursor begin = close, end = close; begin != open.end(); begin = end) {
      std::vector<std::uint64_t> bits;
      int earliest = nodes_;
      for (; end != open.end() && begin->target - end->target <= kClose; ++end) {
        const std::uint64_t bit = end == begin ? 1 : bits.back() << (end->target != (end - 1)->target);
        if (!bit) break;
        bits.push_back(bit), wanted_by_[end->target] |= bit;
        earliest = std::min(earliest, end->source);
      }
      for (int node = begin->target; node > earliest; --node) {
        if (!wanted_by_[node]) continue;
        for (int source : sources(node)) wanted_by_[source] |= source >= earliest ? wanted_by_[node] : 0;
      }
      for (int k = 0; k < count(bits); ++k) answers[begin[k].index] = (wanted_by_[begin[k].source] & bits[k]) != 0;
      std::fill(wanted_by_.begin() + earliest, wanted_by_.begin() + begin->target + 1, 0);
    }
    open.erase(close, open.end());
  }

  // From the deepest node down, each path goes back through its deepest free source. Long paths get low numbers.
  void cover_with_paths() {
    std::vector<int> height(nodes_), found(nodes_, kNone), negated_lengths;
    for (int node = 0; node < nodes_; ++node) {
      for (int source : sources(node)) height[node] = std::min(height[node], height[source] - 1);
    }
    for (int start : order_by(height)) {
      if (found[start] != kNone) continue;
      negated_lengths.push_back(0);
      for (int node = start, back; node != kNone; node = back) {
        found[node] = count(negated_lengths) - 1, --negated_lengths.back(), back = kNone;
        for (int source : sources(node)) {
          if (found[source] == kNone && (back == kNone || height[source] < height[back])) back = source;
        }
      }
      long_paths_ += -negated_lengths.back() >= kShortestClocked;
    }
    const std::vector<int> by_length = order_by(negated_lengths);
    std::vector<int> number(by_length.size());
    for (int k = 0; k < count(by_length); ++k) number[by_length[k]] = k;
    for (int node = 0; node < nodes_; ++node) path_[node] = number[found[node]];
  }

  // For each of the next paths: its last node that leads to a given node, and its first that this node leads to.
  void answer_by_clocks(std::vector<Question>& open, std::vector<std::int64_t>& answers) {
    const int lowest = clocked_;
    clocked_ += kClockWidth;
    const auto is_new = [&](int node) { return lowest <= path_[node] && path_[node] < clocked_; };
    Clock never, always;
    never.fill(kNone), always.fill(nodes_);
    behind_.assign(nodes_, never), ahead_.assign(nodes_, always);
    for (int node = 0; node < nodes_; ++node) {
      Clock own = never;
      for (int source : sources(node)) {
        for (int k = 0; k < kClockWidth; ++k) own[k] = std::max(own[k], behind_[source][k]);
      }
      if (is_new(node)) own[path_[node] - lowest] = node;
      behind_[node] = own;
    }
    for (int node = nodes_; node--;) {
      if (is_new(node)) ahead_[node][path_[node] - lowest] = node;
      const Clock own = ahead_[node];
      for (int source : sources(node)) {
        for (int k = 0; k < kClockWidth; ++k) ahead_[source][k] = std::min(ahead_[source][k], own[k]);
      }
    }
    std::erase_if(open, [&](const Question& q) {
      for (int k = 0; k < kClockWidth; ++k) answers[q.index] |= ahead_[q.source][k] <= behind_[q.target][k];
      return answers[q.index] || is_new(q.source) || is_new(q.target);
    });
  }

  // Takes the questions of up to 64 targets, with a bit for each, and returns where it stopped.
  Cursor answer_by_search(Cursor begin, Cursor end, std::vector<std::int64_t>& answers) {
    std::priority_queue<int> waiting;
    std::vector<int> seen;
    std::vector<std::uint64_t> bits;
    const auto mark = [&](int node, std::uint64_t targets) {
      if (!wanted_by_[node]) waiting.push(node), seen.push_back(node);
      wanted_by_[node] |= targets;
    };
    int earliest = nodes_;
    for (Cursor q = begin; q != end; ++q) {
      const std::uint64_t bit = q == begin ? 1 : bits.back() << (q->target != (q - 1)->target);
      if (!bit) break;
      bits.push_back(bit), mark(q->target, bit);
      earliest = std::min(earliest, q->source);
    }
    while (!waiting.empty()) {
      const int node = waiting.top();
      waiting.pop();
      for (int source : sources(node)) {
        if (source >= earliest && path_[source] >= clocked_) mark(source, wanted_by_[node]);
      }
    }
    for (int k = 0; k < count(bits); ++k) answers[begin[k].index] = (wanted_by_[begin[k].source] & bits[k]) != 0;
    for (int node : seen) wanted_by_[node] = 0;
    return begin + count(bits);
  }

  int nodes_, long_paths_ = 0, clocked_ = 0;  // no open question passes through a path numbered below `clocked_`
  std::vector<int> first_, sources_, path_;
  std::vector<Clock> behind_, ahead_;
  std::vector<std::uint64_t> wanted_by_;
};

}  // namespace

std::vector<std::int64_t> reachable(Column edges, Column queries) {
  std::int64_t highest = kNone;
  for (std::int64_t node : edges) highest = std::max(highest, node);
  std::vector<std::int64_t> answers(queries.size() / 2);
  std::vector<Question> open;
  open.reserve(answers.size());
  for (int index = 0; index < count(answers); ++index) {
    const auto pair = queries.subspan(2 * index, 2);
    if (pair[0] < 0 || pair[1] <= pair[0] || pair[1] > highest) continue;
    open.push_back({static_cast<int>(pair[1]), static_cast<int>(pair[0]), index});
  }
  if (!open.empty()) Reachability(edges, static_cast<int>(highest) + 1).answer(std::move(open), answers);
  return answers;
}

}  // namespace memplan
