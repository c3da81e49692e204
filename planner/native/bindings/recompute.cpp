// The binding of the search for recomputation.
#include "bindings/bindings.hpp"
#include "recompute/search.hpp"

namespace memplan {
namespace {

using namespace recompute;

nb::tuple py_recompute(In cost, In size, In binding, In reads, In writes, In inplace, In edges, In updaters,
                       In sequence, Bytes capacity, Cost most_cost, bool reorder, Work moves, double heat,
                       const nb::callable& keep_going) {
  require(0 < cost.size() && sequence.size() <= 1 << 22 && 0 < size.size(), "the problem is empty or too large");
  require(0 <= capacity && capacity <= kMostBytes && 0 <= most_cost, "a limit is out of bounds");
  require(0 <= moves && moves <= Work{1} << 50 && 0 < heat && heat <= 1, "the moves or the heat are out of bounds");
  const Problem problem({column(cost), column(size), column(binding), column(reads), column(writes), column(inplace),
                         column(edges), column(updaters)});
  problem.check_sequence(column(sequence));
  std::exception_ptr failure;
  const Control::KeepGoing callback = Callback{keep_going, failure};
  Found found =
      without_gil(anneal, problem, column(sequence), Wish{capacity, most_cost, reorder, moves, heat}, callback);
  if (failure) std::rethrow_exception(failure);
  return nb::make_tuple(to_numpy(std::move(found.sequence)), found.peak, found.cost);
}

}  // namespace

void bind_recomputing(nb::module_& module) {
  using namespace nb::literals;
  module.def("recompute", &py_recompute, "cost"_a, "size"_a, "binding"_a, "reads"_a, "writes"_a, "inplace"_a, "edges"_a,
             "updaters"_a, "sequence"_a, "capacity"_a, "most_cost"_a, "reorder"_a, "moves"_a, "heat"_a, "keep_going"_a);
}

}  // namespace memplan
