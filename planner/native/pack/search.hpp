// The exact search: is there a packing within a given capacity?
#pragma once

#include <memory>

#include "pack/problem.hpp"

namespace memplan {

constexpr int kMostSearched = 4096;  // items

enum class Verdict {
  kFound,
  kImpossible,  // proved
  kGaveUp,      // exhausted, but for items with gaps that proves nothing
  kOpen,        // the work ran out; another `run` goes on from there
};

class Search {
 public:
  virtual ~Search() = default;

  // Start on a capacity. What was learnt about where the problem is hard is kept.
  virtual void aim(Bytes capacity) = 0;
  // Search until `work` reaches `limit`.
  virtual Verdict run(Work& work, Work limit) = 0;
  virtual Offsets offsets() const = 0;
};

// The search keeps a cell for each section and each buffer live in the fullest one, so size is limited.
// `ceiling` is the largest capacity that it will be aimed at.
bool is_searchable(const Problem& problem, Bytes ceiling);

std::unique_ptr<Search> make_search(const Problem& problem, Bytes ceiling, std::uint64_t seed);

}  // namespace memplan
