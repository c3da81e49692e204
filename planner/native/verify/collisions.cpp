#include "verify/collisions.hpp"

#include <map>

namespace memplan {

std::vector<std::int64_t> collisions(Column lower, Column upper, Column begin, Column end, int most) {
  using Live = std::map<Bytes, std::pair<Bytes, int>>;  // from each live rectangle's begin to its end and index
  Live live;
  std::vector<Live::iterator> entry(lower.size(), live.end());
  const std::vector<int> leaving = order_by(upper);
  std::vector<std::int64_t> pairs;
  int gone = 0;
  for (int index : order_by(lower)) {
    for (; upper[leaving[gone]] <= lower[index]; ++gone) {
      if (entry[leaving[gone]] != live.end()) live.erase(entry[leaving[gone]]);
    }
    const auto above = live.lower_bound(end[index]);
    if (above == live.begin() || std::prev(above)->second.first <= begin[index]) {
      entry[index] = live.emplace_hint(above, begin[index], std::pair{end[index], index});
      continue;
    }
    pairs.insert(pairs.end(), {std::prev(above)->second.second, index});
    if (count(pairs) >= 2 * most) break;
  }
  return pairs;
}

}  // namespace memplan
