// The lanes that work on a whole problem.
#include "pack/lanes.hpp"

#include "pack/first_fit.hpp"
#include "pack/search.hpp"

namespace memplan {
namespace {

class BlameLane final : public Lane {
 public:
  BlameLane(const Problem& problem, int slot)
      : problem_(problem), skyline_(problem), random_(slot), attempts_(2 * slot) {}

  void run(const Standing& standing, Work quota, Control& control, Findings& findings) override {
    while (findings.work < quota && findings.height > standing.goal && !control.must_stop()) {
      const Bytes best = std::min(standing.height, findings.height);
      if (patience_ > 0) {
        blame(standing.goal + (halfway_ ? (best - standing.goal) / 2 : 0));
      } else {
        restart();
      }
      if (!build(control, findings.work)) return;
      const Bytes height = problem_.height(offsets_);
      --patience_;
      if (height < lowest_) lowest_ = height, patience_ = height - best > best - standing.goal ? 12 : 40;
      if (height < best) findings.height = height, findings.offsets = offsets_;
    }
  }

 private:
  void restart() {
    // No one recipe suits all problems, so they take turns: the weight of size, and the centring.
    static constexpr int kRecipes[][2] = {{1, 4}, {16, 0}, {1, 1}, {2, 0}, {8, 4}, {0, 0}, {4, 1}, {32, 0}, {8, 0}};
    const auto [weight, centring] = kRecipes[attempts_++ % std::size(kRecipes)];
    priorities_ = shape_priorities(problem_, weight, centring);
    step_ = 16 * kOctave >> random_.below(problem_.size() > 4096 ? 4 : 7);
    halfway_ = random_.below(4) == 0;
    lowest_ = kUnbounded;
  }

  void blame(Bytes target) {
    constexpr int kHighest = 1 << 30;
    for (int i = 0; i < problem_.size(); ++i) {
      if (offsets_[i] + problem_.items[i].size <= target) continue;
      priorities_[i] = std::min(priorities_[i] + random_.below(step_), kHighest);
    }
  }

  bool build(Control& control, Work& work) {
    work += 4 * problem_.size() + 100;
    if (!problem_.shaped()) return skyline_.build(priorities_, offsets_, work, &control);
    constexpr Work kLongestPass = 2'000'000'000;
    if (!too_slow_ && first_fit(problem_, priorities_, offsets_, work, kLongestPass, &control)) return true;
    too_slow_ = true;
    return skyline_.build(priorities_, offsets_, work, &control);
  }

  const Problem& problem_;
  Skyline skyline_;
  Random random_;
  Priorities priorities_;
  Offsets offsets_;
  Bytes lowest_ = kUnbounded;  // since the last restart
  int attempts_, patience_ = 0, step_ = 0;
  bool halfway_ = false, too_slow_ = false;
};

class SearchLane final : public Lane {
 public:
  SearchLane(const Problem& problem, int seed, bool descends) : problem_(problem), seed_(seed), descends_(descends) {}

  void run(const Standing& standing, Work quota, Control&, Findings& findings) override {
    if (!search_) search_ = make_search(problem_, standing.height, seed_);
    while (findings.work < quota) {
      const Bytes best = std::min(standing.height, findings.height);
      const Bytes goal = std::max(standing.goal, findings.floor);
      if (best <= goal) return;
      const Bytes least = std::max(goal, hopeless_ + 1);
      if (least >= best) return;
      if (aim_ < least || aim_ >= best || is_stale(best)) take_aim(least, best);
      const Work before = findings.work;
      const Verdict verdict = search_->run(findings.work, quota);
      spent_ += findings.work - before;
      if (verdict == Verdict::kFound) {
        findings.offsets = search_->offsets();
        findings.height = problem_.height(findings.offsets);
      } else if (verdict != Verdict::kOpen) {
        hopeless_ = aim_;
        if (verdict == Verdict::kImpossible) findings.floor = aim_ + 1;
      }
    }
  }

 private:
  // A step that takes as long as all before it together is too bold.
  bool is_stale(Bytes best) {
    if (!descends_ || aim_ == best - 1 || spent_ < 2 * aimed_at_ + 2'000'000) return false;
    caution_ = std::min(caution_ + 1, 60);
    return true;
  }

  void take_aim(Bytes least, Bytes best) {
    const Bytes gap = best - least;
    if (descends_) {
      aim_ = best - std::max<Bytes>(gap >> caution_, 1);
    } else {
      aim_ = hopeless_ < 0 ? least : least + gap / 2;
    }
    aimed_at_ = spent_;
    search_->aim(aim_);
  }

  const Problem& problem_;
  int seed_;
  bool descends_;
  std::unique_ptr<Search> search_;
  Bytes aim_ = kUnset, hopeless_ = kUnset;
  Work spent_ = 0, aimed_at_ = 0;
  int caution_ = 2;  // each step closes 1 / 2^caution of the gap
};

}  // namespace

std::unique_ptr<Lane> make_blame_lane(const Problem& problem, int slot) {
  return std::make_unique<BlameLane>(problem, slot);
}

std::unique_ptr<Lane> make_goal_lane(const Problem& problem, int slot) {
  return std::make_unique<SearchLane>(problem, 100 + slot, false);
}

std::unique_ptr<Lane> make_descent_lane(const Problem& problem, int slot) {
  return std::make_unique<SearchLane>(problem, 200 + slot, true);
}

}  // namespace memplan
