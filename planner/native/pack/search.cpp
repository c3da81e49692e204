// Depth first, on an explicit stack. Each node picks a section in a valley and an item that could lie on its floor:
// either it does, or it floats. Many short runs that jump back find packings; ever longer complete runs prove.
#include "pack/search.hpp"

#include "pack/conflict.hpp"

namespace memplan {
namespace {

constexpr std::int64_t kMostCells = 1 << 20;
constexpr int kFailuresPerRun = 400;
constexpr int kJumpingShare = 9;  // work in jumping runs, for each unit in complete ones

std::int64_t luby(std::int64_t index) {
  for (;;) {
    const std::int64_t half = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(index)));
    if (index == 2 * half - 1) return half;
    index -= half - 1;
  }
}

template <class T>
class DepthFirst final : public Search {
 public:
  DepthFirst(const Problem& problem, std::uint64_t seed)
      : problem_(problem),
        state_(problem),
        conflict_(problem.size()),
        random_(seed),
        priority_(problem.size()),
        blame_(problem.sections, kUnitBlame) {
    frames_.reserve(std::size_t{4} * problem.size());
  }

  void aim(Bytes capacity) override {
    capacity_ = static_cast<T>(capacity);
    failures_left_ = 0;
    jumps_ran_out_ = false;
  }

  Verdict run(Work& work, Work limit) override { return advance(work, limit); }

  Offsets offsets() const override {
    Offsets result(problem_.size());
    for (int i = 0; i < problem_.size(); ++i) result[i] = state_.ground(i);
    return result;
  }

 private:
  static constexpr int kUnitBlame = 64;

  // Sections that waiting items join to each other, and to no others.
  struct Scope {
    int first, stop;
  };

  struct Frame {
    typename PartialPacking<T>::Mark mark;
    int item;
    Scope scope;
    int outer;    // the last frame with a wider scope
    int reasons;  // the height of the stack of reasons before it
    bool placed;  // or else rejected, with no branch left
  };

  struct Choice {
    int section;
    Scope scope;
    int outer;
  };

  MEMPLAN_VECTORISED Verdict advance(Work& work, Work limit) {
    Verdict verdict = Verdict::kOpen;
    while (verdict == Verdict::kOpen && work < limit) {
      verdict = step();
      const Work spent = (state_.take_work() + std::exchange(work_, 0)) * 3 / 2;
      work += spent;
      (jumping_ ? jumping_work_ : complete_work_) += spent;
    }
    return verdict == Verdict::kImpossible && problem_.shaped() ? Verdict::kGaveUp : verdict;
  }

  Verdict step() {
    if (failures_left_ <= 0 && !restart()) return Verdict::kImpossible;
    const Choice choice = choose();
    if (choice.section < 0) return Verdict::kFound;
    const int item = candidate(choice.section);
    const bool places = !(state_.level(item) & 1);
    frames_.push_back({state_.mark(), item, choice.scope, choice.outer, conflict_.reasons(), places});
    if (places ? state_.place(item) : state_.reject(item, choice.scope.first, choice.scope.stop)) return Verdict::kOpen;
    if (backtrack()) return Verdict::kOpen;
    failures_left_ = 0;
    jumps_ran_out_ = true;
    return jumping_ ? Verdict::kOpen : Verdict::kImpossible;
  }

  bool restart() {
    const bool likely_impossible = std::exchange(jumps_ran_out_, false);
    jumping_ = !likely_impossible && jumping_work_ <= kJumpingShare * complete_work_ + kHeadStart * problem_.size();
    failures_left_ = std::max(kFailuresPerRun, problem_.size()) * (jumping_ ? 1 : luby(++complete_runs_));
    heeds_slack_ = random_.below(3) > 0;
    const int weight = random_.below(9);
    for (int i = 0; i < problem_.size(); ++i) {
      priority_[i] = shape_priority(problem_.items[i], weight) + random_.below(kOctave / 3);
    }
    for (std::int64_t& blame : blame_) blame = kUnitBlame + (blame - kUnitBlame) * 7 / 8;
    frames_.clear();
    conflict_.drop_reasons(0);
    work_ += 10 * problem_.size();
    return state_.reset(capacity_);
  }

  // The top frame has failed. Undo frames up to the last placement that bears on that, and reject it instead.
  bool backtrack() {
    for (;;) {
      blame_[state_.failed_section()] += kUnitBlame;
      --failures_left_;
      if (!(jumping_ ? unwind_to_culprit() : unwind_in_scope())) return false;
      Frame& frame = frames_.back();
      frame.placed = false;
      if (state_.reject(frame.item, frame.scope.first, frame.scope.stop)) return true;
    }
  }

  // What was decided in another scope cannot be the cause.
  bool unwind_in_scope() {
    for (Scope failed = frames_.back().scope; !frames_.empty(); frames_.pop_back()) {
      const Frame& frame = frames_.back();
      if (!overlap(frame.scope.first, frame.scope.stop, failed.first, failed.stop)) continue;
      failed = frame.scope;
      if (frame.placed) return state_.undo(frame.mark), true;
    }
    return false;
  }

  bool unwind_to_culprit() {
    conflict_.explain(state_);
    for (bool is_top = true; !frames_.empty(); frames_.pop_back(), is_top = false) {
      const Frame& frame = frames_.back();
      const bool failed_by_itself = is_top && (!frame.placed || state_.failed_reach() < 0);
      state_.undo(frame.mark);
      const bool matters = conflict_.is_loosened(state_) || failed_by_itself;
      work_ += 10 + 2 * conflict_.size();
      if (matters) conflict_.take_in_reasons(frame.reasons, state_);
      conflict_.drop_reasons(frame.reasons);
      if (matters && frame.placed) return conflict_.keep_as_reason(frame.item, state_.level(frame.item)), true;
    }
    return false;
  }

  // One scope is finished before another is begun.
  Choice choose() {
    for (int outer = count(frames_) - 1;; outer = frames_[outer].outer) {
      const Scope range = outer < 0 ? Scope{0, problem_.sections} : frames_[outer].scope;
      const int section = best_section(range);
      if (section < 0 && outer >= 0) continue;
      if (section < 0) return {section, range, outer};
      Scope scope{section, section + 1};
      while (state_.joined(scope.first)) --scope.first;
      while (state_.joined(scope.stop)) ++scope.stop;
      const bool same = outer >= 0 && scope.first == range.first && scope.stop == range.stop;
      return {section, scope, same ? frames_[outer].outer : outer};
    }
  }

  // Of the sections in valleys, the one with the fewest candidates and least slack, for how often it has failed.
  int best_section(Scope range) {
    const Board<T>& board = state_.board();
    int best = -1, floating = -1;
    double best_cost = std::numeric_limits<double>::max();
    work_ += 30 + 2 * (range.stop - range.first);
    for (int first = range.first, stop; first < range.stop; first = stop) {
      const T height = board.lowest(first) / 2;
      for (stop = first + 1; state_.joined(stop) && board.lowest(stop) / 2 == height;) ++stop;
      if (board.lowest(first) == Board<T>::kEmpty || !is_valley(first, stop, height)) continue;
      for (int section = first; section < stop; ++section) {
        if (board.lowest(section) & 1) {
          if (floating < 0 || height < board.lowest(floating) / 2) floating = section;
          continue;
        }
        const Bytes slack = std::max<Bytes>(Bytes{capacity_} - height - board.load(section), 0) + capacity_ / 32 + 1;
        // No sums, so that no compiler can fuse an operation and change a result.
        const double cost = (heeds_slack_ ? static_cast<double>(slack) : 1.0) *
                            static_cast<double>(board.ties(section)) / static_cast<double>(blame_[section]);
        if (cost < best_cost) best_cost = cost, best = section;
      }
    }
    // Lifting a floating item needs no branch, so it comes first. But two of them can lift each other in tiny steps.
    return floating >= 0 && (best < 0 || ++lifts_ % 8) ? floating : best;
  }

  bool is_valley(int first, int stop, T height) const {
    return wall(first, first - 1) >= height && wall(stop, stop) >= height;
  }

  // The height of `section`, seen across the boundary before the section `boundary`.
  T wall(int boundary, int section) const {
    return state_.joined(boundary) ? state_.board().lowest(section) / 2 : Board<T>::kEmpty;
  }

  // An item that reaches the valley's walls leaves no sliver, and one that ends level with them widens the next valley.
  int candidate(int section) {
    const Board<T>& board = state_.board();
    const T lowest = board.lowest(section);
    int best = -1, best_priority = -1;
    for (int row = 0; row < board.rows(); ++row) {
      if (board.level(row, section) != lowest) continue;
      const int index = board.owner(row, section);
      const Item& item = problem_.items[index];
      int priority = priority_[index];
      for (T side : {wall(item.first, item.first - 1), wall(item.stop, item.stop)}) {
        priority += kOctave * (2 * (side != lowest / 2) + 3 * (side == lowest / 2 + item.size));
      }
      if (priority > best_priority) best = index, best_priority = priority;
    }
    work_ += board.rows();
    return best;
  }

  static constexpr Work kHeadStart = 5000;  // for each item, before the first complete run

  const Problem& problem_;
  PartialPacking<T> state_;
  Conflict<T> conflict_;
  Random random_;
  std::vector<int> priority_;
  std::vector<std::int64_t> blame_;  // for each section, its recent failures
  std::vector<Frame> frames_;
  T capacity_ = 0;
  bool jumping_ = true, jumps_ran_out_ = false, heeds_slack_ = false;
  unsigned lifts_ = 0;
  std::int64_t failures_left_ = 0, complete_runs_ = 0;
  Work work_ = 0, jumping_work_ = 0, complete_work_ = 0;
};

}  // namespace

bool is_searchable(const Problem& problem, Bytes ceiling) {
  if (problem.size() > kMostSearched || ceiling > kMostBytes / 4) return false;
  std::vector<int> live(problem.sections + 1);
  for (const Item& item : problem.items) ++live[item.first], --live[item.stop];
  std::partial_sum(live.begin(), live.end(), live.begin());
  return std::int64_t{*std::max_element(live.begin(), live.end())} * problem.sections <= kMostCells;
}

std::unique_ptr<Search> make_search(const Problem& problem, Bytes ceiling, std::uint64_t seed) {
  if (ceiling < (1 << 29)) return std::make_unique<DepthFirst<std::int32_t>>(problem, seed);
  return std::make_unique<DepthFirst<std::int64_t>>(problem, seed);
}

}  // namespace memplan
