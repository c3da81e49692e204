// The lanes that work on one window of time after another.
#include "pack/lanes.hpp"
#include "pack/search.hpp"

namespace memplan {
namespace {

struct Window {
  int first, stop;
};

// The part of a packing that is solved again: the items inside `window` that reach `lowest_top`, between two heights.
struct Cut {
  Window window;
  Bytes lowest_top, base, target;
};

// Items by rising start, with the latest stop in each run of them, to find those in a window without a full scan.
class Timeline {
 public:
  explicit Timeline(const Problem& problem) : problem_(problem), latest_(problem.size() / kRun + 1) {
    for (int i = 0; i < problem.size(); ++i) latest_[i / kRun] = std::max(latest_[i / kRun], problem.items[i].stop);
  }

  std::vector<int> live_in(Window window, Work& work) const {
    std::vector<int> found;
    for (int begin = 0; begin < problem_.size() && problem_.items[begin].first < window.stop; begin += kRun, ++work) {
      if (latest_[begin / kRun] <= window.first) continue;
      for (int i = begin; i < std::min(begin + kRun, problem_.size()); ++i) {
        if (overlap(problem_.items[i].first, problem_.items[i].stop, window.first, window.stop)) found.push_back(i);
      }
      work += 3 * kRun;
    }
    return found;
  }

  // A window in which about `items` items start, around the item with that index.
  Window around(int index, int items) const {
    const int begin = std::max(index - items / 2, 0), end = index + items / 2 + 1;
    return {problem_.items[begin].first, end < problem_.size() ? problem_.items[end].first + 1 : problem_.sections};
  }

 private:
  static constexpr int kRun = 64;
  const Problem& problem_;
  std::vector<int> latest_;
};

Verdict search_once(const Problem& problem, Bytes capacity, Random& random, Work allowance, Work& work,
                    Offsets& offsets) {
  work += 100 * problem.size();
  if (problem.floor() > capacity) return Verdict::kImpossible;
  if (!is_searchable(problem, capacity)) return Verdict::kOpen;
  work += 600 * problem.size();
  const std::unique_ptr<Search> search = make_search(problem, capacity, random.next());
  search->aim(capacity);
  const Verdict verdict = search->run(work, work + allowance);
  if (verdict == Verdict::kFound) offsets = search->offsets();
  return verdict;
}

class RepairLane final : public Lane {
 public:
  RepairLane(const Problem& problem, int slot) : problem_(problem), timeline_(problem), random_(300 + slot) {}

  void run(const Standing& standing, Work quota, Control& control, Findings& findings) override {
    offsets_ = standing.offsets;
    while (findings.work < quota && !control.must_stop()) {
      const Bytes height = problem_.height(offsets_);
      if (height <= standing.goal) return;
      const Bytes target = height - std::max<Bytes>((height - standing.goal) >> caution_, 1);
      std::vector<int> offenders;
      for (int i = 0; i < problem_.size(); ++i) {
        if (top(i) > target) offenders.push_back(i);
      }
      findings.work += 4 * problem_.size();
      repair_all(offenders, target, quota, control, findings);
    }
  }

 private:
  // Each target closes 1 / 2^caution of the gap.
  static constexpr int kLeastCaution = 2, kMostCaution = 8;
  static constexpr Work kWorkPerItem = 30'000;

  Bytes top(int index) const { return offsets_[index] + problem_.items[index].size; }

  // In random order, so that lanes which run at the same time seldom pick the same window.
  void repair_all(std::vector<int>& offenders, Bytes target, Work quota, Control& control, Findings& findings) {
    while (!offenders.empty() && findings.work < quota && !control.must_stop()) {
      std::swap(offenders[random_.below(count(offenders))], offenders.back());
      const int offender = offenders.back();
      offenders.pop_back();
      if (top(offender) <= target) continue;
      if (!repair(offender, target, findings)) {
        if (++failures_ % 3 == 0) caution_ = caution_ == kMostCaution ? kLeastCaution : caution_ + 1;
        return;
      }
      failures_ = 0;
    }
  }

  bool repair(int offender, Bytes target, Findings& findings) {
    const int most = 100 << random_.below(5);
    const Item& item = problem_.items[offender];
    const int centre = std::clamp(offender + random_.below(most / 2) - most / 4, 0, problem_.size() - 1);
    Window window = timeline_.around(centre, most);
    window = {std::min(window.first, item.first), std::max(window.stop, item.stop)};
    const std::vector<int> live = timeline_.live_in(window, findings.work);
    const Cut cut = cut_for(live, window, most, target);
    const Problem part = extract(live, cut);
    findings.work += 30 * count(live);
    Offsets found;
    if (search_once(part, target - cut.base, random_, kWorkPerItem * most, findings.work, found) != Verdict::kFound) {
      return false;
    }
    Patch& patch = findings.patches.emplace_back(Patch{window.first, window.stop, {}});
    for (int k = 0; k < part.size(); ++k) {
      if (part.items[k].pin != kUnset) continue;
      offsets_[part.source[k]] = cut.base + found[k];
      patch.moves.emplace_back(part.source[k], cut.base + found[k]);
    }
    return true;
  }

  // The items that stay are pins, with only what lies between the base and the target.
  Problem extract(const std::vector<int>& live, const Cut& cut) const {
    Problem part;
    for (int index : live) {
      Item item = problem_.items[index];
      if (!is_movable(item, cut.window) || top(index) < cut.lowest_top) {
        const Bytes from = std::max(offsets_[index], cut.base), to = std::min(top(index), cut.target);
        if (from >= to) continue;
        if (to - from < item.size) item.parts = 0;
        item.pin = from - cut.base, item.size = to - from;
      }
      part.add(problem_, item, index, cut.window.first, cut.window.stop);
    }
    part.finish();
    return part;
  }

  static bool is_movable(const Item& item, Window window) {
    return item.pin == kUnset && window.first <= item.first && item.stop <= window.stop;
  }

  // A long offender makes a wide window. Then only its highest items move.
  Cut cut_for(const std::vector<int>& live, Window window, int most, Bytes target) const {
    std::vector<std::pair<Bytes, Bytes>> movable;  // top and offset
    for (int index : live) {
      if (is_movable(problem_.items[index], window)) movable.emplace_back(top(index), offsets_[index]);
    }
    if (count(movable) <= most) return {window, 0, 0, target};
    std::nth_element(movable.begin(), movable.end() - most, movable.end());
    Bytes base = problem_.aligned ? 0 : target;
    for (const auto& [_, offset] : std::span(movable).last(most)) base = std::min(base, offset);
    return {window, (movable.end() - most)->first, base, target};
  }

  const Problem& problem_;
  Timeline timeline_;
  Random random_;
  Offsets offsets_;
  int caution_ = kLeastCaution, failures_ = 0;
};

// Leaving items out, or cutting them to a window, only makes packing easier. So what is left gives a true floor.
class ProofLane final : public Lane {
 public:
  ProofLane(const Problem& problem, int slot) : problem_(problem), timeline_(problem), random_(400 + slot) {
    const std::vector<Bytes> load = problem.loads();
    const std::vector<int> rising = order_by(load);
    fullest_.assign(rising.rbegin(), rising.rend() - 1);
  }

  void run(const Standing& standing, Work quota, Control&, Findings& findings) override {
    findings.floor = standing.floor;
    while (findings.work < quota && findings.floor < standing.height) {
      const int centre = fullest_[random_.below(std::min(count(fullest_), 1 << random_.below(8)))];
      const int reach = 2 << random_.below(4);
      const Window window{std::max(centre - 1 - random_.below(reach), 0), centre + 2 + random_.below(reach)};
      const Problem part = largest_in(window, findings.work);
      Offsets offsets(part.size());
      for (const Piece& piece : split(part, offsets)) raise_floor(piece, standing.height, findings);
    }
  }

 private:
  Problem largest_in(Window window, Work& work) {
    constexpr int kMostItems = 1000;
    std::vector<int> live = timeline_.live_in(window, work);
    std::vector<Bytes> sizes;
    for (int index : live) sizes.push_back(-problem_.items[index].size);
    std::vector<int> order = order_by(sizes);
    order.resize(std::min(count(order), kMostItems));
    Problem part;
    for (int k : order) part.add(problem_, problem_.items[live[k]], live[k], window.first, window.stop);
    part.finish();
    work += 100 * count(live) + 1000;
    return part;
  }

  void raise_floor(const Piece& piece, Bytes height, Findings& findings) {
    constexpr Work kAllowance = 500'000;
    Offsets unused;
    for (Bytes stride = 1; findings.floor < height; stride = std::min(2 * stride, height - findings.floor)) {
      const Bytes capacity = findings.floor + stride - 1;
      const Verdict verdict =
          search_once(piece.problem, capacity - piece.base, random_, kAllowance, findings.work, unused);
      if (verdict != Verdict::kImpossible) return;
      findings.floor = capacity + 1;
    }
  }

  const Problem& problem_;
  Timeline timeline_;
  Random random_;
  std::vector<int> fullest_;  // sections by falling load
};

}  // namespace

std::unique_ptr<Lane> make_repair_lane(const Problem& problem, int slot) {
  return std::make_unique<RepairLane>(problem, slot);
}

std::unique_ptr<Lane> make_proof_lane(const Problem& problem, int slot) {
  return std::make_unique<ProofLane>(problem, slot);
}

}  // namespace memplan
