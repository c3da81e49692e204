#include "recompute/search.hpp"

#include <numbers>

#include "recompute/moves.hpp"

namespace memplan::recompute {
namespace {

constexpr int kEpochs = 1000;
constexpr int kNodesPerMove = 256;  // so much of a walk through the profile counts as one move
constexpr double kEndless = std::numeric_limits<double>::infinity();

// In typical costs, and typical costs per typical size.
constexpr double kFirstTemperature = 0.15, kFirstFine = 0.1;
constexpr double kCooling = 0.996;  // in each epoch
// Bytes that live longer than they need to are in the way of later moves, even below the level. So the mean of the
// live bytes pays a rent: this many temperatures for a typical size.
constexpr double kRent = 8;

// The peak alone is flat almost everywhere, so the search pays a fine for each byte above a level at each task. The
// level sinks to the capacity as fast as the search can follow, and the fine is steered to keep it on the brink.
class Annealer {
 public:
  Annealer(const Problem& problem, Column start, const Wish& wish)
      : wish_(wish), schedule_(problem, start), moves_(problem, schedule_, random_, wish.reorder) {
    best_ = {schedule_.sequence(), schedule_.profile().peak(), schedule_.cost()};
    double costs = 0, squares = 0, sizes = 0;
    for (const Task& task : problem.tasks) {
      const auto cost = static_cast<double>(task.cost);
      costs += cost, squares += cost * cost;
    }
    for (const Value& value : problem.values) sizes += static_cast<double>(value.size);
    const double typical_cost = costs > 0 ? squares / costs : 1;
    typical_size_ = sizes / count(problem.values);
    temperature_ = kFirstTemperature * typical_cost * wish.heat;
    fine_ = kFirstFine * typical_cost / typical_size_;
    least_fine_ = fine_ / 1e4, most_fine_ = fine_ * 1e4;
    level_ = best_.peak;
    lower_level(best_.peak);
  }

  Found run(Control& control) {
    for (int epoch = 0; epoch < kEpochs && !is_perfect(); ++epoch) {
      Bytes lowest = kUnbounded;
      excess_ = schedule_.profile().excess(level_, kEndless, nodes_);
      mean_ = schedule_.profile().mean();
      for (; tried_ + nodes_ / kNodesPerMove < wish_.moves * (epoch + 1) / kEpochs; ++tried_) {
        control.report(best_.peak, wish_.capacity);
        if (tried_ % 256 == 0 && control.must_stop()) return best_;
        if (step()) remember();
        lowest = std::min(lowest, peak_);
      }
      steer(lowest);
    }
    return best_;
  }

 private:
  bool is_perfect() const { return best_.peak <= wish_.capacity && best_.cost == 0; }

  // Exponentially distributed, with a mean of 1.
  double luck() {
    const int octaves = 32 * kOctave - log2_fixed(static_cast<std::int64_t>(random_.next() >> 32) + 1);
    return std::numbers::ln2 * octaves / kOctave;
  }

  bool step() {
    const Cost before = schedule_.cost();
    if (!moves_.make_one()) return false;
    const Profile& profile = schedule_.profile();
    const double rent = kRent * (profile.mean() - mean_) / typical_size_;
    const double allowed =
        excess_ + (temperature_ * (luck() - rent) - static_cast<double>(schedule_.cost() - before)) / fine_;
    const double excess = allowed < 0 ? kEndless : profile.excess(level_, allowed, nodes_);
    const bool accepted = excess <= allowed;
    if (accepted) excess_ = excess, mean_ = profile.mean(), peak_ = profile.peak();
    const bool respread = accepted ? schedule_.commit() : schedule_.roll_back();
    if (respread) mean_ = schedule_.profile().mean();
    return accepted;
  }

  // Copying a long sequence at every small gain would take longer than the search.
  void remember() {
    const auto rank = [&](Bytes peak, Cost cost) { return std::pair(std::max(peak, wish_.capacity), cost); };
    if (schedule_.cost() > wish_.most_cost || tried_ < next_copy_) return;
    if (rank(peak_, schedule_.cost()) >= rank(best_.peak, best_.cost)) return;
    best_ = {schedule_.sequence(), peak_, schedule_.cost()};
    next_copy_ = tried_ + schedule_.runs() / 256;
  }

  void lower_level(Bytes reached) { level_ = std::max(wish_.capacity, reached - 1 - reached / 50); }

  void steer(Bytes lowest) {
    if (lowest == kUnbounded) return;
    const bool met = lowest <= level_;
    if (schedule_.cost() > wish_.most_cost) {
      level_ = std::min(level_ + 1 + level_ / 200, kMostBytes);
    } else if (met) {
      lower_level(level_);
    }
    fine_ = std::clamp(fine_ * (met ? 0.9 : 1.1), least_fine_, most_fine_);
    temperature_ *= kCooling;
  }

  const Wish wish_;
  Random random_{1};
  Schedule schedule_;
  Moves moves_;
  Found best_;
  Work tried_ = 0, nodes_ = 0, next_copy_ = 0;
  Bytes level_, peak_ = schedule_.profile().peak();
  double temperature_, typical_size_, fine_, least_fine_, most_fine_;
  double excess_ = 0, mean_ = 0;
};

// Annealing is blind to clones that cost far less than its temperature. Those that the peak can do without go here.
Found trimmed(const Problem& problem, const Found& found, const Wish& wish) {
  Schedule schedule(problem, found.sequence);
  Random unused(0);
  Moves moves(problem, schedule, unused, wish.reorder);
  for (Cost before = kUnbounded; schedule.cost() < before;) {
    before = schedule.cost();
    std::vector<int> clones = schedule.clones();
    std::ranges::stable_sort(clones, std::greater{},
                             [&](int run) { return problem.tasks[schedule.task_of(run)].cost; });
    for (int clone : clones) {
      if (schedule.slot_of(clone) == kNone) continue;
      schedule.remove_clone(clone);
      moves.prune();
      schedule.profile().peak() <= std::max(found.peak, wish.capacity) ? schedule.commit() : schedule.roll_back();
    }
  }
  return {schedule.sequence(), schedule.profile().peak(), schedule.cost()};
}

}  // namespace

Found anneal(const Problem& problem, Column start, const Wish& wish, const Control::KeepGoing& keep_going) {
  Control control(keep_going);
  const Found best = Annealer(problem, start, wish).run(control);
  return wish.moves ? trimmed(problem, best, wish) : best;
}

}  // namespace memplan::recompute
