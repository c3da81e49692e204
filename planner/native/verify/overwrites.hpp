// Which value directly replaces which. `direct_overwrites` in verifier/values.py states the rules.
#pragma once

#include "common/basics.hpp"

namespace memplan {

// Values are in order of birth. `chain` is the one that a value is confined to, or negative. Pairs of old and new.
std::vector<std::int64_t> overwrites(Column begin, Column end, Column chain, Column is_same);

}  // namespace memplan
