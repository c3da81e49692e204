#include "common/handovers.hpp"

#include <map>

namespace memplan {

std::vector<std::int64_t> handovers(Column begin, Column end, bool twice) {
  constexpr int kNobody = -1;
  const int spans = count(begin);
  std::map<Bytes, int> holder{{-kUnbounded, kNobody}};  // by where each run of bytes starts
  std::vector<std::int64_t> pairs;
  for (int born = 0; born < spans * (1 + twice); ++born) {
    const Bytes low = begin[born % spans], high = end[born % spans];
    auto run = std::prev(holder.upper_bound(low));
    int last = kNobody;
    while (run != holder.end() && run->first < high) {
      last = run->second;
      if (last != kNobody) pairs.insert(pairs.end(), {last, born});
      run = run->first > low ? holder.erase(run) : std::next(run);
    }
    holder.insert_or_assign(holder.try_emplace(run, high, last), low, born < spans ? born : kNobody);
  }
  return pairs;
}

}  // namespace memplan
