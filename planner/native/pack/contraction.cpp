// The lane for problems in which every section is full. There, items that end hand their bytes to those that start,
// and a few of them often fill a rectangle together. Each such group is contracted to one item, again and again, and
// what is left is packed. A group that fills a rectangle by chance may spoil the packing, so those are taken last.
#include <map>

#include "pack/lanes.hpp"
#include "pack/search.hpp"
#include "pack/strategy.hpp"

namespace memplan {
namespace {

constexpr int kLargestGroup = 6;
constexpr int kMostSteps = 400;  // of the search for one group
constexpr int kMostDoubt = 16;

class Contraction {
 public:
  Contraction(const Problem& problem, Random& random, Work& work)
      : random_(random), work_(work), starting_(problem.sections + 1), ending_(problem.sections + 1) {
    for (const Item& item : problem.items) add(item);
  }

  void run(Work limit) {
    for (int doubt = 0; doubt <= kMostDoubt && work_ < limit;) {
      const bool stacked = stack_equal_lifetimes();
      doubt = contract_groups(stacked ? 0 : doubt) || stacked ? 0 : doubt + 1;
    }
  }

  Problem rest() const {
    Problem problem;
    for (int block = 0; block < count(blocks_); ++block) {
      if (is_outermost(block)) problem.items.push_back(blocks_[block].item), problem.source.push_back(block);
    }
    problem.finish();
    return problem;
  }

  // The offsets of all blocks, of which the first are the problem's items.
  Offsets expand(const Problem& rest, const Offsets& packed) const {
    Offsets offsets(blocks_.size());
    for (int k = 0; k < rest.size(); ++k) offsets[rest.source[k]] = packed[k];
    for (int block = count(blocks_); block--;) {
      if (!is_outermost(block)) offsets[block] = offsets[blocks_[block].parent] + blocks_[block].offset;
    }
    return offsets;
  }

 private:
  struct Block {
    Item item;
    int parent = -1;
    Bytes offset = 0;  // in its parent
  };

  bool is_outermost(int block) const { return blocks_[block].parent < 0; }

  void add(const Item& item) {
    starting_[item.first].push_back(count(blocks_)), ending_[item.stop].push_back(count(blocks_));
    blocks_.push_back({item});
  }

  void contract(const std::vector<int>& members, const Offsets& offsets) {
    Item whole{blocks_[members[0]].item.first, 0, 0};
    for (int k = 0; k < count(members); ++k) {
      Block& block = blocks_[members[k]];
      const Item& item = block.item;
      block.parent = count(blocks_), block.offset = offsets[k];
      std::erase(starting_[item.first], members[k]), std::erase(ending_[item.stop], members[k]);
      work_ += 20 + count(starting_[item.first]) + count(ending_[item.stop]);
      whole = {std::min(whole.first, item.first), std::max(whole.stop, item.stop),
               std::max(whole.size, offsets[k] + item.size)};
    }
    add(whole);
  }

  bool stack_equal_lifetimes() {
    const int before = count(blocks_);
    std::map<std::pair<int, int>, int> top;
    for (int block = 0; block < before; ++block, work_ += 2) {
      if (!is_outermost(block)) continue;
      work_ += 100;
      const auto [place, is_new] = top.try_emplace({blocks_[block].item.first, blocks_[block].item.stop}, block);
      if (is_new) continue;
      contract({place->second, block}, {0, blocks_[place->second].item.size});
      place->second = count(blocks_) - 1;
    }
    return count(blocks_) > before;
  }

  // After one doubtful group, the sure ones have their turn again.
  bool contract_groups(int most_doubt) {
    const int before = count(blocks_), first = random_.below(before);
    for (int k = 0; k < before && !(most_doubt && count(blocks_) > before); ++k) {
      const int seed = (first + k) % before;
      if (!is_outermost(seed)) continue;
      group_.assign(1, seed), steps_ = 0;
      grow(blocks_[seed].item.stop, most_doubt);
      work_ += 10 + 60 * steps_;
    }
    return count(blocks_) > before;
  }

  // The bytes of the group that start at a boundary between sections, less those that end there.
  Bytes balance(int boundary) const {
    Bytes sum = 0;
    for (int block : group_) {
      const Item& item = blocks_[block].item;
      sum += item.first == boundary ? item.size : item.stop == boundary ? -item.size : 0;
    }
    return sum;
  }

  // The boundaries within the group's span at which a member starts or ends.
  std::vector<int> seams() const {
    std::vector<int> found;
    for (int block : group_) found.insert(found.end(), {blocks_[block].item.first, blocks_[block].item.stop});
    std::ranges::sort(found);
    const int first = found.front(), stop = found.back();
    std::erase_if(found, [&](int boundary) { return boundary == first || boundary == stop; });
    return found;
  }

  // Two items of one size meet by chance the likelier, the more others start or end there.
  int doubt(const std::vector<int>& seams) const {
    int others = 0;
    for (int seam : seams) {
      if (std::ranges::count(seams, seam) == 2) others += count(starting_[seam]) + count(ending_[seam]) - 2;
    }
    return others / 2;
  }

  // Adds an item that helps to balance the seam. True once the group has been contracted.
  bool grow(int seam, int most_doubt) {
    for (int block : balance(seam) < 0 ? starting_[seam] : ending_[seam]) {
      if (++steps_ > kMostSteps) return false;
      if (std::ranges::count(group_, block)) continue;
      group_.push_back(block);
      const std::vector<int> inner = seams();
      const auto open = std::ranges::find_if(inner, [&](int boundary) { return balance(boundary) != 0; });
      if (open == inner.end() ? doubt(inner) <= most_doubt && try_to_contract()
                              : count(group_) < kLargestGroup && grow(*open, most_doubt)) {
        return true;
      }
      group_.pop_back();
    }
    return false;
  }

  // The group's load is the same throughout, but it may still need more than that.
  bool try_to_contract() {
    Problem part;
    for (int block : group_) part.items.push_back(blocks_[block].item), part.source.push_back(block);
    part.finish();
    const std::unique_ptr<Search> search = make_search(part, part.floor(), 0);
    search->aim(part.floor());
    work_ += 5000;
    if (search->run(work_, work_ + 100'000) != Verdict::kFound) return false;
    contract(part.source, search->offsets());
    return true;
  }

  Random& random_;
  Work& work_;
  std::vector<Block> blocks_;                        // a parent comes after its members
  std::vector<std::vector<int>> starting_, ending_;  // the outermost blocks, by boundary
  std::vector<int> group_;
  int steps_ = 0;
};

class ContractionLane final : public Lane {
 public:
  ContractionLane(const Problem& problem, int slot) : problem_(problem), random_(500 + slot) {}

  void run(const Standing& standing, Work, Control& control, Findings& findings) override {
    constexpr Work kWorkPerItem = 200'000;
    constexpr double kEffort = 0.005;
    Contraction contraction(problem_, random_, findings.work);
    contraction.run(kWorkPerItem * problem_.size());
    const Problem rest = contraction.rest();
    if (2 * rest.size() > problem_.size()) {  // it does not suit this problem, so it is charged until it has few turns
      findings.work *= 2;
      return;
    }
    Control quiet([&](Bytes, Bytes) { return !control.must_stop(); });
    const Packing found = pack(rest, {standing.goal, 0, kEffort, 1, false}, quiet);
    findings.work += found.work;
    findings.offsets = contraction.expand(rest, found.offsets), findings.height = found.height;
    findings.offsets.resize(problem_.size());
  }

 private:
  const Problem& problem_;
  Random random_;
};

}  // namespace

std::unique_ptr<Lane> make_contraction_lane(const Problem& problem, int slot) {
  return std::make_unique<ContractionLane>(problem, slot);
}

}  // namespace memplan
