"""A .pte file as a source."""

from dataclasses import replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

from memplan.formats.executorch import FORMAT
from memplan.formats.executorch.branches import is_joined
from memplan.formats.executorch.graph import Lowered, lower_program
from memplan.formats.executorch.parsing import parse_program
from memplan.formats.executorch.stored import read_stored
from memplan.model.faults import Fault
from memplan.model.graph import Origin
from memplan.model.source import Bindings, Source, StoredPlan
from memplan.util.large_files import Content
from memplan.verifier import check_stored


class ProgramFile:
    """What the reader, the target and the writer all need to know of a file. Its graphs have no origin."""

    def __init__(self, content: Content) -> None:
        self.program = parse_program(content)

    @cached_property
    def lowered(self) -> Lowered:
        return lower_program(self.program)

    @cached_property
    def stored(self) -> StoredPlan:
        return read_stored(self.program)

    @cached_property
    def faults(self) -> list[Fault]:
        return check_stored(self.stored).faults

    @cached_property
    def misleading_faults(self) -> list[Fault]:
        """Those that put the graph in doubt, since only the file's plan shows which tensors are views or state.

        ExecuTorch 1.4.1 gives all bodies of branches and loops the same bytes, so one may overwrite the result of
        another. Such a result is known from its move, and a new plan mends the fault.
        """
        joined = {register.id for register in self.stored.plan.graph.registers if is_joined(register)}
        return [fault for fault in self.faults if fault.kind != "clobber" or fault.registers[0] not in joined]


_OPEN: WeakKeyDictionary[Origin, ProgramFile] = WeakKeyDictionary()


def program_file(origin: Origin) -> ProgramFile:
    if origin not in _OPEN:
        _OPEN[origin] = ProgramFile(origin.content)
    return _OPEN[origin]


def read_source(origin: Origin, bindings: Bindings) -> Source:
    bindings.refuse_any(FORMAT.title)
    graph = replace(program_file(origin).lowered.graph, origin=origin)
    return Source(origin.name, graph, partial(stored_plan, origin), has_offline_plan=True)


def stored_plan(origin: Origin) -> StoredPlan:
    stored = program_file(origin).stored
    return replace(stored, plan=replace(stored.plan, graph=replace(stored.plan.graph, origin=origin)))
