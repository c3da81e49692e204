// The packer's door: buffers as flat columns, in bytes and in the caller's own time.
#pragma once

#include "pack/strategy.hpp"

namespace memplan {

struct Buffers {
  Column size, alignment, pin, hint;       // one value for each buffer
  Column owner, lower, upper, begin, end;  // one for each rectangle, by rising owner
};

// Throws std::invalid_argument for columns that break their rules. Pins must not collide.
Packing pack_buffers(const Buffers& buffers, Request request, const Control::KeepGoing& keep_going);

}  // namespace memplan
