// Each round works on the tallest piece. It fills a fixed number of slots with lanes, runs each for a quota of work on
// however many threads there are, and merges their findings in slot order. So threads change only the time taken.
#include "pack/strategy.hpp"

#include <array>
#include <future>
#include <queue>

#include "pack/first_fit.hpp"
#include "pack/focus.hpp"
#include "pack/lanes.hpp"
#include "pack/search.hpp"
#include "pack/streams.hpp"

namespace memplan {
namespace {

constexpr double kWorkPerEffort = 9e9;
constexpr int kSlots = 4;
constexpr Work kFirstQuota = 200'000, kLastQuota = 40'000'000;
constexpr Work kGreedyAllowance = 50'000'000;
constexpr int kMostForGreedy = 10'000;
// With no capacity to meet, a piece too large for the exact search is given up after this share of the work has
// closed less than 1 / kWorthwhile of its gap, and is twice the work that brought it so far.
constexpr double kPatience = 0.15;
constexpr int kWorthwhile = 8;
constexpr int kClose = 200;  // within 1 / kClose of the floor, a quarter of that share
constexpr int kFocusedBuilds = 4;
constexpr int kLeastForStreams = 1000;
constexpr double kShareOfFocus = 0.55;  // of the work, since so little of it is wasted

using MakeLane = std::unique_ptr<Lane> (*)(const Problem&, int);

// One kind of lane. Its share of the work grows with what it has lately gained.
struct Method {
  MakeLane make;
  int share;
  int credit = 0;
  Work charged = 0;  // its work so far, divided by the share that it had at the time
  std::array<std::unique_ptr<Lane>, kSlots> lanes{};

  Work weight() const { return share + credit; }
};

struct Job {
  Piece piece;
  Standing standing;
  std::vector<Method> methods;
  Work quota = kFirstQuota;
  Work pass = 0;  // what building it once takes
  std::unique_ptr<Focus> focus{};
  bool is_fresh = true;
  Bytes milestone = kUnbounded;    // its top after the last worthwhile step
  Work fruitful = 0, stalled = 0;  // up to that step, and since

  Bytes top() const { return piece.base + standing.height; }
};

struct Turn {
  Method* method;
  int copy;  // which of the method's lanes
  Findings findings;
};

bool is_nearly_full(const Problem& problem) {
  const std::vector<Bytes> loads = problem.loads();
  return 10 * std::ranges::count(loads, std::ranges::max(loads)) >= 9 * Work{problem.sections};
}

std::vector<Method> methods_for(const Problem& problem, Bytes height, bool may_contract) {
  std::vector<Method> methods;
  if (may_contract && problem.plain() && problem.size() > 100 && is_nearly_full(problem)) {
    methods.push_back({make_contraction_lane, 24});
  }
  const bool searchable = is_searchable(problem, height);
  if (searchable) methods.push_back({make_goal_lane, 10});
  methods.push_back({make_blame_lane, searchable ? 3 : 24});
  if (searchable) methods.push_back({make_descent_lane, 24});
  if (problem.size() > 100) methods.push_back({make_repair_lane, searchable ? 3 : 12});
  if (problem.size() > 12 && !problem.shaped()) methods.push_back({make_proof_lane, 1});
  return methods;
}

class Strategy {
 public:
  Strategy(const Problem& problem, const Request& request, Control& control)
      : request_(request),
        control_(control),
        offsets_(problem.size()),
        floor_(std::max(request.floor, problem.floor())) {
    for (Piece& piece : split(problem, offsets_)) jobs_.push_back({std::move(piece), {}, {}});
  }

  Packing solve(const Problem& problem) {
    std::priority_queue<std::pair<Bytes, int>> tallest;
    for (int index = 0; index < count(jobs_); ++index) {
      start(jobs_[index]);
      tallest.emplace(jobs_[index].top(), index);
    }
    while (!tallest.empty() && tallest.top().first > goal()) {
      const auto [top, index] = tallest.top();
      if (!is_affordable(jobs_[index])) break;
      control_.report(top, floor_);
      if (control_.must_stop()) break;
      tallest.pop();
      improve(jobs_[index]);
      if (jobs_[index].top() <= goal()) jobs_[index].methods.clear();
      tallest.emplace(jobs_[index].top(), index);
    }
    for (const Job& job : jobs_) {
      const std::vector<int>& source = job.piece.problem.source;
      for (int i = 0; i < count(source); ++i) offsets_[source[i]] = job.piece.base + job.standing.offsets[i];
    }
    const Bytes height = problem.height(offsets_);
    return {std::move(offsets_), height, floor_, spent_};
  }

 private:
  Bytes goal() const { return std::max(floor_, request_.capacity); }

  bool is_affordable(const Job& job) const {
    const double allowed = request_.effort * kWorkPerEffort;
    if (job.focus)
      return static_cast<double>(spent_) < (job.top() - goal() > goal() / 80 ? kShareOfFocus : 0.2) * allowed;
    const bool may_give_up = request_.capacity == kUnset && job.piece.problem.size() > kMostSearched;
    const double patience = job.top() - floor_ < floor_ / kClose ? kPatience / 4 : kPatience;
    const bool has_stalled = static_cast<double>(job.stalled) > patience * allowed && job.stalled > 2 * job.fruitful;
    if (may_give_up && has_stalled) return false;
    return static_cast<double>(spent_ + kSlots * job.pass / 2) < allowed;
  }

  void start(Job& job) {
    const Problem& problem = job.piece.problem;
    Standing& standing = job.standing;
    if (problem.size() >= Focus::kLeastItems && !problem.shaped()) {
      job.focus = std::make_unique<Focus>(problem);
      job.focus->start(standing, job.pass);
    } else {
      Skyline(problem).build(shape_priorities(problem, 2), standing.offsets, job.pass, nullptr);
      standing.height = problem.height(standing.offsets);
    }
    spent_ += job.pass;
    if (job.top() > goal() && problem.size() >= kLeastForStreams) {
      Offsets rows = pack_streams(problem, spent_);
      const Bytes height = rows.empty() ? kUnbounded : problem.height(rows);
      if (height < standing.height) standing = {std::move(rows), height};
      if (height < kUnbounded && problem.size() > kMostSearched)
        return;  // greedy by size would take long to do the same
    }
    if (job.top() <= goal()) return;
    Offsets greedy;
    if (problem.size() > kMostForGreedy || spent_ > kWorkPerEffort / 8) return;
    if (!first_fit(problem, size_priorities(problem), greedy, spent_, kGreedyAllowance, nullptr)) return;
    if (const Bytes height = problem.height(greedy); height < standing.height) standing = {std::move(greedy), height};
  }

  void improve(Job& job) {
    job.standing.floor = floor_ - job.piece.base;
    job.standing.goal = goal() - job.piece.base;
    if (job.focus) {
      if (!job.focus->improve(job.standing, request_.threads, control_, spent_)) job.focus.reset();
      return;
    }
    const Work before = spent_;
    job.milestone = job.milestone == kUnbounded ? job.top() : job.milestone;
    play_round(job);
    if (std::exchange(job.is_fresh, false) && job.top() > goal()) try_focused_builds(job);
    job.stalled += spent_ - before;
    if (job.milestone - job.top() > (job.milestone - floor_) / kWorthwhile) {
      job.milestone = job.top(), job.fruitful += std::exchange(job.stalled, 0);
    }
  }

  // They often end lower than the lanes ever do, and cost about as much as one round.
  void try_focused_builds(Job& job) {
    const Problem& problem = job.piece.problem;
    if (problem.size() <= kMostSearched || problem.size() >= Focus::kLeastItems || problem.shaped()) return;
    Focus focus(problem);
    Standing own;
    focus.start(own, spent_);
    for (int build = 0; build < kFocusedBuilds && own.height < job.standing.height + job.standing.height / 100;
         ++build) {
      focus.rebuild(own, control_, spent_);
    }
    if (own.height < job.standing.height)
      job.standing.offsets = std::move(own.offsets), job.standing.height = own.height;
  }

  void play_round(Job& job) {
    if (job.methods.empty()) job.methods = methods_for(job.piece.problem, job.standing.height, request_.may_contract);
    const Work quota = std::max(job.quota, job.pass);
    std::vector<Turn> turns = take_turns(job, quota);
    run_all(job, turns, quota);
    merge(job, turns, quota);
    job.quota = std::min(job.quota + job.quota / 2, kLastQuota);
  }

  static std::vector<Turn> take_turns(Job& job, Work quota) {
    std::vector<Turn> turns;
    for (int slot = 0; slot < kSlots; ++slot) {
      Method* next = &job.methods.front();
      for (Method& method : job.methods) {
        if (method.charged + quota / method.weight() / 2 < next->charged + quota / next->weight() / 2) next = &method;
      }
      int copy = 0;
      for (const Turn& turn : turns) copy += turn.method == next;
      next->charged += quota / next->weight();
      turns.push_back({next, copy, {}});
    }
    return turns;
  }

  void run_all(const Job& job, std::vector<Turn>& turns, Work quota) {
    std::atomic<int> next = 0;
    const auto work_through = [&] {
      for (int slot; (slot = next++) < kSlots;) {
        Turn& turn = turns[slot];
        std::unique_ptr<Lane>& lane = turn.method->lanes[turn.copy];
        if (!lane) lane = turn.method->make(job.piece.problem, turn.copy);
        if (!control_.must_stop()) lane->run(job.standing, quota, control_, turn.findings);
      }
    };
    std::vector<std::future<void>> helpers;
    for (int k = 1; k < std::min(request_.threads, kSlots); ++k) {
      // Deferred if no thread can be had; there is then nothing left for it to do.
      helpers.push_back(std::async(std::launch::async | std::launch::deferred, work_through));
    }
    work_through();
    for (std::future<void>& helper : helpers) {
      while (helper.wait_for(Control::kPollInterval) == std::future_status::timeout) control_.must_stop();
      helper.get();
    }
  }

  void merge(Job& job, std::vector<Turn>& turns, Work quota) {
    Standing& standing = job.standing;
    const Bytes before = standing.height;
    std::vector<Method*> patchers = apply_patches(turns, standing.offsets);
    Method* winner = nullptr;
    if (!patchers.empty()) standing.height = job.piece.problem.height(standing.offsets), winner = patchers.front();
    for (Turn& turn : turns) {
      Findings& findings = turn.findings;
      spent_ += std::max(findings.work, quota / 16);
      turn.method->charged += std::max<Work>(findings.work - quota, 0) / turn.method->weight();
      floor_ = std::max(floor_, job.piece.base + findings.floor);
      if (findings.height >= standing.height) continue;
      standing.height = findings.height, standing.offsets = std::move(findings.offsets);
      winner = turn.method;
    }
    if (standing.height == before) return;
    for (Method& method : job.methods) method.credit = method.credit * 3 / 4 + (&method == winner ? 16 : 0);
  }

  // A patch is sound only if its window has not changed under it. So it is dropped if it meets another lane's, or an
  // earlier one of its own lane that was dropped.
  static std::vector<Method*> apply_patches(const std::vector<Turn>& turns, Offsets& offsets) {
    std::vector<const Patch*> applied;
    std::vector<Method*> patchers;
    for (const Turn& turn : turns) {
      std::vector<const Patch*> unseen = applied;
      for (const Patch& patch : turn.findings.patches) {
        const auto meets = [&](const Patch* other) {
          return overlap(patch.first, patch.stop, other->first, other->stop);
        };
        if (std::any_of(unseen.begin(), unseen.end(), meets)) {
          unseen.push_back(&patch);
          continue;
        }
        for (const auto& [item, offset] : patch.moves) offsets[item] = offset;
        applied.push_back(&patch);
        patchers.push_back(turn.method);
      }
    }
    return patchers;
  }

  const Request& request_;
  Control& control_;
  Offsets offsets_;
  Bytes floor_;
  std::vector<Job> jobs_;
  Work spent_ = 0;
};

}  // namespace

Packing pack(const Problem& problem, const Request& request, Control& control) {
  return Strategy(problem, request, control).solve(problem);
}

}  // namespace memplan
