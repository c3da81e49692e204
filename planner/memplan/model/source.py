"""What a reader is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from memplan.model.faults import Fault
from memplan.model.graph import Graph
from memplan.model.options import Size, items_option, named_values, size_option, whole_number
from memplan.model.plans import Plan
from memplan.model.table import Table, graph_of_table
from memplan.util.bulk import paused_gc
from memplan.util.errors import InputError, listed, located, quoted

Dims = Mapping[str, int] | None
Shapes = Mapping[str, Sequence[int]] | None
Sizes = Mapping[str, Size] | None


@dataclass(frozen=True)
class Bindings:
    """What the user says of sizes that the file leaves open."""

    dims: Mapping[str, int] = field(default_factory=dict)  # --dim
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # --shape, by tensor
    sizes: Mapping[str, int] = field(default_factory=dict)  # --size, in bytes, by tensor

    def refuse_any(self, subject: str) -> None:
        if named := [*self.dims, *self.shapes, *self.sizes]:
            raise InputError(f"{subject} gives all its sizes, so --dim, --shape and --size cannot set {listed(named)}")


def check_bindings(dims: Dims = None, shapes: Shapes = None, sizes: Sizes = None) -> Bindings:
    return Bindings(
        {name: whole_number(f"the dimension {quoted(name)}", n) for name, n in named_values("dims", dims).items()},
        {name: _check_shape(name, shape) for name, shape in named_values("shapes", shapes).items()},
        {name: size_option(f"the size of {quoted(name)}", n) for name, n in named_values("sizes", sizes).items()},
    )


def _check_shape(name: str, shape: object) -> tuple[int, ...]:
    extents = items_option(f"the shape of {quoted(name)}", shape)
    return tuple(whole_number(f"a dimension of {quoted(name)}", extent) for extent in extents)


@dataclass(frozen=True, eq=False, repr=False)
class StoredPlan:
    """A placement that a file came with."""

    maker: str
    plan: Plan
    faults: tuple[Fault, ...] = ()  # in what the format records beyond our own model, such as block sizes
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """What an input holds."""

    name: str | None
    content: Graph | Table
    read_stored: Callable[[], StoredPlan] | None = None  # planning afresh must not depend on an old placement
    is_plan: bool = False  # one of memplan's own
    has_offline_plan: bool = False  # a model whose runtime will follow offsets that the file holds

    def graph(self) -> Graph:
        return graph_of_table(self.content) if isinstance(self.content, Table) else self.content

    def stored_plan(self) -> StoredPlan:
        with paused_gc(), located(self.name):
            if isinstance(self.content, Table):
                raise InputError(
                    "an interval CSV is not a plan; `memplan plan` makes one from it, "
                    "and keeps any offsets that it gives"
                )
            if self.read_stored is None:
                raise InputError("this file holds no memory plan yet; make one with `memplan plan`")
            return self.read_stored()

    def stored_plan_if_any(self) -> StoredPlan | None:
        """A damaged old placement is no obstacle to a new one."""
        try:
            return self.stored_plan()
        except InputError:
            return None
