"""What a reader is given, and what it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from memplan.formats.table_graph import graph_of_table
from memplan.model.faults import Fault
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.model.table import Table


@dataclass(frozen=True)
class Bindings:
    """What the user says of sizes that the file leaves open."""

    dims: Mapping[str, int] = field(default_factory=dict)  # --dim
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)  # --shape, by tensor
    sizes: Mapping[str, int] = field(default_factory=dict)  # --size, in bytes, by tensor


@dataclass(frozen=True)
class Stored:
    """A placement that a file came with."""

    maker: str
    plan: Plan
    faults: tuple[Fault, ...] = ()  # in what the format records beyond our own model, such as block sizes
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    name: str | None
    content: Graph | Table
    read_stored: Callable[[], Stored] | None = None  # planning afresh must not depend on an old placement
    is_plan: bool = False  # one of memplan's own

    def graph(self) -> Graph:
        return graph_of_table(self.content) if isinstance(self.content, Table) else self.content
