// Depth-first branch and bound over downsets, for the sum of the regions' peaks.
#include <set>
#include <unordered_set>

#include "order/order.hpp"

namespace memplan::ordering {
namespace {

std::uint64_t scrambled(std::uint64_t value) { return Random(value).next(); }

class Search {
 public:
  // Looks for an order whose peaks, each counted as at least its floor, add up to less than `limit`.
  Search(const Schedule& schedule, Peaks floors, Bytes limit)
      : schedule_(schedule),
        problem_(schedule.problem),
        cursor_(schedule),
        level_(problem_.start),
        peaks_(std::move(floors)),
        room_(limit - total(peaks_)) {
    for (int task : schedule.order()) note_if_ready(task);
  }

  std::optional<Order> run(Allowance& allowance) {
    std::vector<int> resume;  // for each task on the path, the position after which its rivals lie
    for (int after = kFresh; count(path_) < problem_.tasks;) {
      if (!allowance.spend(4 + (after == kFresh ? count(ready_) : 0))) return std::nullopt;
      const auto [task, rivals] = choose(after);
      if (task >= 0) {
        enter(task);
        resume.push_back(rivals);
        after = visited_.insert(key_).second ? kFresh : problem_.tasks;
      } else if (path_.empty()) {
        return std::nullopt;
      } else {
        leave();
        after = resume.back();
        resume.pop_back();
      }
    }
    return path_;
  }

 private:
  static constexpr int kFresh = -1;

  struct Saved {
    Bytes level, peak;
  };

  // A task that raises neither a level nor a peak loses nothing by running now, and so has no rivals.
  std::pair<int, int> choose(int after) const {
    if (after == kFresh) {
      const auto free = std::ranges::find_if(ready_, [&](int at) { return is_free(schedule_.order()[at]); });
      if (free != ready_.end()) return {schedule_.order()[*free], problem_.tasks};
    }
    for (auto at = ready_.upper_bound(after); at != ready_.end(); ++at) {
      if (overshoot(schedule_.order()[*at]) < room_) return {schedule_.order()[*at], *at};
    }
    return {-1, -1};
  }

  bool is_free(int task) const {
    const auto grows = [&](int touch) { return cursor_.effect(touch).change > 0; };
    return std::ranges::none_of(problem_.touches_of[task], grows) && overshoot(task) == 0;
  }

  Bytes overshoot(int task) const {
    Bytes sum = 0;
    for (int touch : problem_.touches_of[task]) {
      const int region = problem_.touches[touch].region;
      sum += std::max<Bytes>(level_[region] + cursor_.effect(touch).rise - peaks_[region], 0);
    }
    return sum;
  }

  void enter(int task) {
    for (int touch : problem_.touches_of[task]) {
      const int region = problem_.touches[touch].region;
      const Effect effect = cursor_.effect(touch);
      saved_.push_back({level_[region], peaks_[region]});
      set_peak(region, std::max(peaks_[region], level_[region] + effect.rise));
      level_[region] += effect.change;
    }
    key_ ^= scrambled(task);
    path_.push_back(task);
    ready_.erase(schedule_.position(task));
    cursor_.run(task);
    for (int other : problem_.later[task]) note_if_ready(other);
  }

  void leave() {
    const int task = path_.back();
    for (int other : problem_.later[task]) ready_.erase(schedule_.position(other));
    cursor_.take_back(task);
    note_if_ready(task);
    path_.pop_back();
    key_ ^= scrambled(task);
    const auto touches = problem_.touches_of[task];
    for (auto touch = touches.rbegin(); touch != touches.rend(); ++touch, saved_.pop_back()) {
      const int region = problem_.touches[*touch].region;
      level_[region] = saved_.back().level;
      set_peak(region, saved_.back().peak);
    }
  }

  void set_peak(int region, Bytes peak) {
    const std::uint64_t salt = scrambled(~region);
    key_ ^= scrambled(salt + peaks_[region]) ^ scrambled(salt + peak);
    room_ -= peak - peaks_[region];
    peaks_[region] = peak;
  }

  void note_if_ready(int task) {
    if (cursor_.is_ready(task)) ready_.insert(schedule_.position(task));
  }

  const Schedule& schedule_;
  const Problem& problem_;
  Cursor cursor_;
  Peaks level_, peaks_;
  Bytes room_;
  Order path_;
  std::vector<Saved> saved_;
  std::set<int> ready_;    // positions
  std::uint64_t key_ = 0;  // of the downset and the peaks; a collision could cost bytes, but never safety
  std::unordered_set<std::uint64_t> visited_;
};

}  // namespace

bool search_all_orders(Schedule& schedule, Allowance allowance) {
  const Problem& problem = schedule.problem;
  while (allowance.spend(problem.tasks)) {
    const Bytes best = total(schedule.peaks());
    if (best == total(problem.floors)) return true;
    // With one region all peaks below the best are as good, and paths to a downset need not be told apart.
    const Peaks floors = problem.regions() == 1 ? Peaks{best - 1} : problem.floors;
    const auto better = Search(schedule, floors, best).run(allowance);
    if (!better) return allowance.remains();
    schedule.rewrite(0, *better);
  }
  return false;
}

}  // namespace memplan::ordering
