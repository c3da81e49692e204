// The Python module, with the bindings of the packer and the path queries.
#include "bindings/bindings.hpp"
#include "common/handovers.hpp"
#include "common/paths.hpp"
#include "order/starts.hpp"
#include "pack/buffers.hpp"
#include "pack/colours.hpp"
#include "verify/collisions.hpp"
#include "verify/overwrites.hpp"
#include "verify/reachability.hpp"

namespace memplan {
namespace {

void check_ranges(Column from, Column to, std::int64_t least, std::int64_t most) {
  require(from.size() == to.size(), "lengths differ");
  for (int i = 0; i < count(from); ++i) {
    require(least <= from[i] && from[i] < to[i] && to[i] <= most, "a range is empty or out of bounds");
  }
}

void check_ranges(Column from, Column to) { check_ranges(from, to, -kUnbounded, kUnbounded); }

nb::tuple py_pack(In size, In alignment, In pin, In hint, In owner, In lower, In upper, In begin, In end,
                  Bytes capacity, double effort, int threads, const nb::callable& keep_going) {
  const Buffers buffers{column(size),  column(alignment), column(pin),   column(hint), column(owner),
                        column(lower), column(upper),     column(begin), column(end)};
  std::exception_ptr failure;
  const Control::KeepGoing callback = Callback{keep_going, failure};
  Packing packing = without_gil(pack_buffers, buffers, Request{capacity, 0, effort, threads}, callback);
  if (failure) std::rethrow_exception(failure);
  return nb::make_tuple(to_numpy(std::move(packing.offsets)), packing.height, packing.floor);
}

nb::tuple py_sections(In lower, In upper) {
  check_ranges(column(lower), column(upper));
  const Sections found = without_gil(find_sections, column(lower), column(upper));
  return nb::make_tuple(to_numpy({found.first.begin(), found.first.end()}),
                        to_numpy({found.stop.begin(), found.stop.end()}));
}

template <Values (*function)(Column, Column)>
Out py_on_sections(In first, In stop) {
  check_ranges(column(first), column(stop), 0, kMostValues);
  return to_numpy(without_gil(function, column(first), column(stop)));
}

Out py_collisions(In lower, In upper, In begin, In end, int most) {
  check_ranges(column(lower), column(upper));
  check_ranges(column(begin), column(end));
  require(lower.size() == begin.size(), "lengths differ");
  return to_numpy(without_gil(collisions, column(lower), column(upper), column(begin), column(end), most), 2);
}

Out py_handovers(In begin, In end, bool twice) {
  check_ranges(column(begin), column(end));
  return to_numpy(without_gil(handovers, column(begin), column(end), twice), 2);
}

Out py_overwrites(In begin, In end, In chain, In is_same) {
  check_ranges(column(begin), column(end));
  require(chain.size() == begin.size() && is_same.size() == begin.size(), "lengths differ");
  return to_numpy(without_gil(overwrites, column(begin), column(end), column(chain), column(is_same)), 2);
}

Out py_order_of_starts(nb::ndarray<const double, nb::c_contig, nb::device::cpu> cost, In waits, In queues, In lengths) {
  require(cost.size() <= kMostValues, "an array is too long");
  const std::span costs(cost.data(), cost.size());
  return to_numpy(without_gil(order_of_starts, costs, column(waits), column(queues), column(lengths)));
}

template <Values (*function)(Column, Column)>
Out py_on_edges(In edges, In queries) {
  const Column pairs = column(edges);
  require(pairs.size() % 2 == 0 && queries.size() % 2 == 0, "expected pairs");
  for (int e = 0; e < count(pairs); e += 2) {
    require(0 <= pairs[e] && pairs[e] < pairs[e + 1] && pairs[e + 1] < kMostValues, "an edge runs backwards");
  }
  return to_numpy(without_gil(function, pairs, column(queries)));
}

}  // namespace
}  // namespace memplan

NB_MODULE(_native, module) {
  using namespace memplan;
  using namespace nb::literals;
  module.def("pack", &py_pack, "size"_a, "alignment"_a, "pin"_a, "hint"_a, "owner"_a, "lower"_a, "upper"_a, "begin"_a,
             "end"_a, "capacity"_a, "effort"_a, "threads"_a, "keep_going"_a);
  module.def("sections", &py_sections);
  module.def("running_depth", &py_on_sections<running_depth>);
  module.def("first_fit_colours", &py_on_sections<first_fit_colours>);
  module.def("collisions", &py_collisions);
  module.def("handovers", &py_handovers);
  module.def("overwrites", &py_overwrites);
  module.def("order_of_starts", &py_order_of_starts);
  module.def("detours", &py_on_edges<detours>);
  module.def("reachable", &py_on_edges<reachable>);
  bind_ordering(module);
  bind_recomputing(module);
}
