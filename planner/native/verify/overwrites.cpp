#include "verify/overwrites.hpp"

#include <map>

namespace memplan {
namespace {

using Runs = std::map<Bytes, std::vector<int>>;  // the values that may lie on each run of bytes, by its start

Runs::iterator cut_at(Runs& runs, Bytes address) {
  const auto above = runs.upper_bound(address), around = std::prev(above);
  return around->first == address ? around : runs.emplace_hint(above, address, around->second);
}

}  // namespace

std::vector<std::int64_t> overwrites(Column begin, Column end, Column chain, Column is_same) {
  Runs runs{{-kUnbounded, {}}};
  std::vector<std::int64_t> pairs;
  for (int value = 0; value < count(begin); ++value) {
    const auto first = cut_at(runs, begin[value]), stop = cut_at(runs, end[value]);
    const bool hides_all = !is_same[value] && chain[value] < 0;
    for (auto run = first; run != stop; ++run) {
      std::vector<int>& holders = run->second;
      if (!is_same[value]) {
        for (int old : holders) pairs.insert(pairs.end(), {old, value});
        std::erase_if(holders, [&](int old) { return hides_all || chain[old] == chain[value]; });
      }
      holders.push_back(value);
    }
    if (hides_all) runs.erase(std::next(first), stop);
  }
  return pairs;
}

}  // namespace memplan
