// Local search: tasks cross the places where most is live, to bring the bytes above a target to nothing.
#include "order/order.hpp"

namespace memplan::ordering {
namespace {

constexpr int kPatience = 48;  // rounds without gain, after which a region is left alone
constexpr Work kWorkForEachHotTask = 1 << 12, kShortestRound = 1 << 15, kLongestRound = 1 << 21;

class Annealer {
 public:
  Annealer(Schedule& schedule, Allowance allowance)
      : schedule_(schedule),
        problem_(schedule.problem),
        allowance_(allowance),
        best_(schedule.order()),
        peaks_(schedule.peaks()),
        failures_(problem_.regions()),
        is_listed_(problem_.touches.size()) {}

  void run() {
    for (int region; allowance_.remains() && (region = most_promising()) >= 0;) {
      const Bytes before = total(peaks_);
      round(region);
      failures_[region] = total(peaks_) < before ? 0 : failures_[region] + 1;
    }
    schedule_.rewrite(0, best_);
  }

 private:
  int most_promising() const {
    int found = -1;
    Bytes most = -1;
    for (int region = 0; region < problem_.regions(); ++region) {
      const Bytes slack = peaks_[region] - problem_.floors[region];
      const Bytes promise = slack / (1 + failures_[region]) / (1 + failures_[region]);
      if (slack > 0 && failures_[region] < kPatience && promise > most) found = region, most = promise;
    }
    return found;
  }

  // Each round draws how far below the peak it aims, how far tasks go, and how much worse a move may make things.
  void round(int region) {
    if (total(schedule_.peaks()) > total(peaks_)) schedule_.rewrite(0, best_);
    const Bytes margin = std::max<Bytes>((peaks_[region] - problem_.floors[region]) >> random_.below(12), 1);
    const Bytes heat = random_.below(2) ? 0 : margin >> random_.below(4);
    reach_ = std::min(4 + random_.below(12), static_cast<int>(std::bit_width(0u + problem_.tasks)));
    caps_ = peaks_;
    caps_[region] -= margin;
    note_hot(0, problem_.tasks);
    const Work work = std::clamp(kWorkForEachHotTask * count(hot_), kShortestRound, kLongestRound);
    const Work end = allowance_.spent() + work;
    for (Work next_survey = 0; allowance_.spend(1) && allowance_.spent() < end && pick_hot();) {
      const Bytes tolerance = heat / 256 * random_.below(1 + 256 * (end - allowance_.spent()) / work);
      if (!try_move(tolerance) || allowance_.spent() < next_survey) continue;
      keep_if_best();
      next_survey = allowance_.spent() + count(problem_.touches) / 4;
    }
    keep_if_best();
    for (; !hot_.empty(); hot_.pop_back()) is_listed_[hot_.back()] = false;
  }

  void keep_if_best() {
    if (Peaks peaks = schedule_.peaks(); total(peaks) < total(peaks_)) peaks_ = peaks, best_ = schedule_.order();
    allowance_.spend(count(problem_.touches) / 16);
  }

  Bytes overshoot(int touch) const { return schedule_.during(touch) - caps_[problem_.touches[touch].region]; }

  void note_hot(int begin, int end) {
    for (int at = begin; at < end; ++at) {
      for (int touch : problem_.touches_of[schedule_.order()[at]]) {
        if (overshoot(touch) > 0 && !std::exchange(is_listed_[touch], true)) hot_.push_back(touch);
      }
    }
    allowance_.spend((end - begin) / 8);
  }

  // Of two tasks above the caps, the higher. Those that no longer are leave the list as they are drawn.
  bool pick_hot() {
    int highest = -1;
    for (int drawn = 0; drawn < 2 && !hot_.empty();) {
      int& touch = hot_[random_.below(count(hot_))];
      if (overshoot(touch) > 0) {
        if (drawn++ == 0 || overshoot(touch) > overshoot(highest)) highest = touch;
      } else {
        is_listed_[std::exchange(touch, hot_.back())] = false;
        hot_.pop_back();
      }
    }
    if (highest >= 0) focus_ = schedule_.position(problem_.touches[highest].task);
    return highest >= 0;
  }

  int distance(int most) { return random_.below(1 + std::min(most, 1 << random_.below(1 + reach_))); }

  // Whether the task ends a buffer's life or, if it is to run later, begins one that lasts until `hot`.
  bool can_relieve(int at, int hot) const {
    for (int touch : problem_.touches_of[schedule_.order()[at]]) {
      const auto dies_by = [&](int buffer) { return schedule_.last_use(buffer) <= std::max(at, hot - 1); };
      const Bytes change = problem_.effect(touch, dies_by).change, born = problem_.touches[touch].born;
      if (at > hot ? change < born : born > 0) return true;
    }
    return false;
  }

  bool try_move(Bytes tolerance) {
    const int hot = focus_, last = problem_.tasks - 1;
    const bool is_delayed = random_.below(2);
    const int from = is_delayed ? hot - distance(hot) : hot + distance(last - hot);
    const int to = is_delayed ? hot + distance(last - hot) : hot - distance(hot);
    if (from == to || !can_relieve(from, hot)) return false;
    const int begin = std::min(from, to), end = std::max(from, to) + 1;
    const Order old = schedule_.stretch(begin, end), moved = schedule_.moved(from, to);
    allowance_.spend((end - begin) / 4);
    if (moved == old) return false;
    allowance_.spend(end - begin);
    const double before = schedule_.excess(begin, end, caps_);
    schedule_.rewrite(begin, moved);
    const bool is_kept = schedule_.excess(begin, end, caps_) <= before + static_cast<double>(tolerance);
    is_kept ? note_hot(begin, end) : schedule_.rewrite(begin, old);
    return is_kept;
  }

  Schedule& schedule_;
  const Problem& problem_;
  Allowance allowance_;
  Order best_;
  Peaks peaks_, caps_;
  std::vector<int> failures_, hot_;
  std::vector<char> is_listed_;  // in `hot_`, by touch
  int focus_ = 0, reach_ = 0;    // a position; the log of the longest distance
  Random random_{1};
};

}  // namespace

void anneal(Schedule& schedule, Allowance allowance) { Annealer(schedule, allowance).run(); }

}  // namespace memplan::ordering
