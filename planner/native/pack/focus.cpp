// The skyline places long items first, and leaves its holes where they end. Here time counts for more where the load
// is near the peak, so the holes fall elsewhere. If the packing then stands too high in a few places only, a window
// around each is packed as a problem of its own. Otherwise those places are heated, and it is built again.
#include "pack/focus.hpp"

namespace memplan {
namespace {

constexpr double kHalvings = 72;   // of a section's weight, as its load falls from the peak to nothing
constexpr double kFeedback = 100;  // likewise after each build, as the packing there falls from the highest
constexpr int kHottest = 20 * kOctave, kColdest = 10 * kOctave;
constexpr int kBucket = 256;  // sections whose height is taken together
constexpr int kWindowItems = 2000;
constexpr int kMostLive = 400;  // among more, a window would be mostly pins
constexpr double kWindowEffort = 0.02, kWidestGap = 0.04;

// Exact at whole octaves, and straight between them.
std::int64_t exp2_fixed(int power) { return (std::int64_t{kOctave + power % kOctave} << power / kOctave) / kOctave; }

int octaves(Bytes difference, Bytes whole, double halvings) {
  return static_cast<int>(static_cast<double>(difference) / static_cast<double>(whole) * halvings * kOctave);
}

int live_at(const Problem& problem, int section) {
  const auto is_live = [&](const Item& item) { return item.first <= section && section < item.stop; };
  return static_cast<int>(std::ranges::count_if(problem.items, is_live));
}

int highest_item(const Problem& problem, const Offsets& offsets, Bytes height) {
  int index = 0;
  while (offsets[index] + problem.items[index].size < height) ++index;
  return index;
}

}  // namespace

Focus::Focus(const Problem& problem) : problem_(problem), skyline_(problem) {
  const std::vector<Bytes> loads = problem.loads();
  peak_ = std::ranges::max(loads);
  for (Bytes load : loads) heat_.push_back(kHottest - octaves(peak_ - load, peak_, kHalvings));
}

Priorities Focus::priorities() const {
  std::vector<std::int64_t> before{0};  // the weight of all sections before each
  for (int heat : heat_) before.push_back(before.back() + exp2_fixed(std::max(heat, 0)) + exp2_fixed(kColdest));
  Priorities result;
  result.reserve(problem_.size());
  for (const Item& item : problem_.items) {
    result.push_back(log2_fixed(before[item.stop] - before[item.first]) + log2_fixed(item.size) / 48);
  }
  return result;
}

void Focus::start(Standing& standing, Work& work) {
  skyline_.build(priorities(), latest_, work, nullptr);
  standing.offsets = latest_, standing.height = problem_.height(latest_);
}

bool Focus::improve(Standing& standing, int threads, Control& control, Work& work) {
  const Bytes gap = standing.height - standing.goal;
  int offenders = 0;
  for (int i = 0; i < problem_.size(); ++i) offenders += standing.offsets[i] + problem_.items[i].size > standing.goal;
  const Item& highest = problem_.items[highest_item(problem_, standing.offsets, standing.height)];
  work += 8 * problem_.size();
  const bool is_local = offenders < problem_.size() / 500 && failures_ < 6;
  if (is_local && live_at(problem_, highest.first) <= kMostLive) {
    repack_window(standing, threads, control, work);
  } else if (static_cast<double>(gap) <= kWidestGap * static_cast<double>(standing.goal)) {
    rebuild(standing, control, work);
  } else {
    return false;
  }
  return true;
}

void Focus::rebuild(Standing& standing, Control& control, Work& work) {
  const Bytes height = problem_.height(latest_), low = height - height / 16;
  std::vector<Bytes> top(problem_.sections / kBucket + 1, low);
  for (int i = 0; i < problem_.size(); ++i) {
    const Item& item = problem_.items[i];
    if (latest_[i] + item.size <= low) continue;
    for (int bucket = item.first / kBucket; bucket <= item.stop / kBucket; ++bucket, ++work) {
      top[bucket] = std::max(top[bucket], latest_[i] + item.size);
    }
  }
  for (int section = 0; section < count(heat_); ++section) {
    heat_[section] = std::max(heat_[section] - octaves(height - top[section / kBucket], height, kFeedback), 0);
  }
  const int cooled = kHottest - std::ranges::max(heat_);
  for (int& heat : heat_) heat += cooled;
  if (!skyline_.build(priorities(), latest_, work, &control)) return;
  const Bytes found = problem_.height(latest_);
  if (found < standing.height) standing.offsets = latest_, standing.height = found, failures_ = 0;
}

// Each failure makes the next window wider, and gives it more effort.
void Focus::repack_window(Standing& standing, int threads, Control& control, Work& work) {
  const int centre = highest_item(problem_, standing.offsets, standing.height);
  const int reach = kWindowItems * (4 + failures_) / 8, last = problem_.size() - 1;
  const int first = problem_.items[std::max(centre - reach, 0)].first;
  const int stop = centre + reach < last ? problem_.items[centre + reach].first + 1 : problem_.sections;
  Problem window;
  for (int index = 0; index <= last && problem_.items[index].first < stop; ++index) {
    Item item = problem_.items[index];
    if (item.stop <= first) continue;
    if (item.first < first || item.stop > stop) item.pin = standing.offsets[index];
    window.add(problem_, item, index, first, stop);
  }
  window.finish();
  const Bytes target = standing.goal + (standing.height - standing.goal) / 4;
  Control quiet([&](Bytes, Bytes) { return !control.must_stop(); });
  const Packing found = pack(window, {target, 0, kWindowEffort * (1 << failures_), threads}, quiet);
  work += found.work * 5 / 4 + 4 * problem_.size();
  failures_ = found.height < standing.height ? 0 : failures_ + 1;
  if (failures_) return;
  for (int k = 0; k < window.size(); ++k) standing.offsets[window.source[k]] = found.offsets[k];
  standing.height = problem_.height(standing.offsets);
}

}  // namespace memplan
