// The counting behind `blocks` mode. Lifetimes are in sections.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// After each interval, the most of those so far that are live together.
std::vector<std::int64_t> running_depth(Column first, Column stop);

// Each interval in turn takes the lowest colour that is free for all of its lifetime.
std::vector<std::int64_t> first_fit_colours(Column first, Column stop);

}  // namespace memplan
