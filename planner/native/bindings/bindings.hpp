// What the Python bindings share: flat arrays in, flat arrays out, and the GIL released in between.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <exception>

#include "common/basics.hpp"

namespace nb = nanobind;

namespace memplan {

using In = nb::ndarray<const std::int64_t, nb::c_contig, nb::device::cpu>;
using Out = nb::ndarray<nb::numpy, std::int64_t>;
using Values = std::vector<std::int64_t>;

constexpr std::int64_t kMostValues = 1 << 28;  // so that every index, and a few times it, fits an int

inline Column column(const In& array) {
  require(array.size() <= kMostValues, "an array is too long");
  return {array.data(), array.size()};
}

inline Out to_numpy(Values values, std::size_t width = 1) {
  auto* owned = new Values(std::move(values));
  nb::capsule owner(owned, [](void* pointer) noexcept { delete static_cast<Values*>(pointer); });
  if (width == 1) return Out(owned->data(), {owned->size()}, owner);
  return Out(owned->data(), {owned->size() / width, width}, owner);
}

template <class Function, class... Arguments>
auto without_gil(Function function, const Arguments&... arguments) {
  nb::gil_scoped_release released;
  return function(arguments...);
}

// An exception in the callback, such as a second Ctrl-C, ends the search and is raised once all threads are done.
struct Callback {
  const nb::callable& function;
  std::exception_ptr& failure;

  bool operator()(Bytes height, Bytes floor) const {
    nb::gil_scoped_acquire held;
    try {
      return nb::cast<bool>(function(height, floor));
    } catch (...) {
      failure = std::current_exception();
      return false;
    }
  }
};

void bind_ordering(nb::module_& module);
void bind_recomputing(nb::module_& module);

}  // namespace memplan
