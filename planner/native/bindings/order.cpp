// The binding of the search for a task order.
#include "order/order.hpp"

#include "bindings/bindings.hpp"

namespace memplan {
namespace {

nb::tuple py_reorder(int tasks, In floors, In edges, In buffers, In uses, In savings, In extras, double effort,
                     const nb::callable& keep_going, bool restores) {
  const ordering::Tables tables{tasks,        column(floors),  column(edges), column(buffers),
                                column(uses), column(savings), column(extras)};
  std::exception_ptr failure;
  const Control::KeepGoing callback = Callback{keep_going, failure};
  const ordering::Reordering found = without_gil(ordering::reorder, tables, effort, restores, callback);
  if (failure) std::rethrow_exception(failure);
  return nb::make_tuple(to_numpy({found.order.begin(), found.order.end()}), to_numpy(found.before),
                        to_numpy(found.after));
}

}  // namespace

void bind_ordering(nb::module_& module) {
  using namespace nb::literals;
  module.def("reorder", &py_reorder, "tasks"_a, "floors"_a, "edges"_a, "buffers"_a, "uses"_a, "savings"_a, "extras"_a,
             "effort"_a, "keep_going"_a, "restores"_a = true);
}

}  // namespace memplan
