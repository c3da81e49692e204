"""Registers, tasks and the graph that they form. docs/reference/files.md gives each field's meaning."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from memplan.model.columns import Columnar, Columns, columns_of
from memplan.model.registry import imported_late
from memplan.util.bulk import quick_record
from memplan.util.large_files import LargeFile, whole

REGISTER_TYPES = ("dense", "selected_rows", "other")
DEFAULT_MEMORY = "default"
THREADS = "threads"  # in the attrs of a captured PyTorch step, and of no other graph
TRAFFIC_PRICE = "flops_per_byte"  # in a graph's attrs: what moving a byte costs, where costs are estimated
FLOPS_PER_BYTE = 8  # for PyTorch; a processor does about so many in the time that it takes to move a byte
SCRATCH = "scratch"  # in the attrs of a register that a target has added for a kernel's own use


class Gap(NamedTuple):
    """From rank `lower` up to, but not including, `upper`, only bytes `begin` up to `end` are in use."""

    lower: int
    upper: int
    begin: int = 0
    end: int = 0


class Overlap(NamedTuple):
    register: str
    min_distance: int


class Copy(NamedTuple):
    """The writer copies byte i of `register` to byte i + `offset` of the result, and reads it for nothing else."""

    register: str
    offset: int = 0  # negative for a slice that leaves out the start


@quick_record
class Register:
    """Bytes that one task writes and others use."""

    id: str
    name: str | None = None
    bytes: int  # one copy, unrounded
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    strides: tuple[int, ...] | None = None  # in elements
    type: str = "dense"
    stop_gradient: bool | None = None
    memory: str = DEFAULT_MEMORY
    external: bool = False
    persistable: bool = False
    enable_mem_sharing: bool = True
    register_num: int = 1
    min_register_num: int | None = None  # the range in which --buffers may choose register_num
    max_register_num: int | None = None
    view_of: str | None = None
    view_offset: int = 0  # in bytes
    may_overwrite: tuple[str, ...] = ()
    may_overlap: tuple[Overlap, ...] = ()
    copy_of: tuple[Copy, ...] = ()
    alignment: int = 1
    pinned_offset: int | None = None
    hint: int | None = None
    gaps: tuple[Gap, ...] = ()
    guard: bool = False  # protects the placement that came with the file, and nothing else
    ordering: bool = False  # holds the order of tasks that came with the file, and nothing else
    attrs: Mapping[str, Any] | None = None


@quick_record
class Task:
    """One step of the work."""

    id: str
    op: str | None = None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    updates: tuple[str, ...] = ()
    statistics: tuple[str, ...] = ()  # those of `updates` that no result depends on, so that a clone leaves them out
    after: tuple[str, ...] = ()
    chain_id: int = 0
    order_in_graph: int
    runs: int = 1  # times in one iteration
    effects: bool = False
    layer: str | None = None
    kind: str | None = None
    cost: float | None = None
    role: str | None = None
    stage: int | None = None
    clone_of: str | None = None
    members: tuple[str, ...] = ()  # of a fusion: the tasks that it replaces, in order
    attrs: Mapping[str, Any] | None = None


def is_scratch(register: Register) -> bool:
    return bool(register.attrs and register.attrs.get(SCRATCH))


@dataclass(frozen=True)
class Origin:
    """The file behind a graph. Writing a plan back into a framework's format needs its bytes."""

    name: str  # for messages
    path: Path | None
    data: bytes = field(repr=False)
    format_id: str | None = None  # known once it has been read
    wrapper: "Origin | None" = None  # the file as it was read, where `data` is a model that lay inside it
    rewritten: bytes | None = field(default=None, repr=False)  # the model that a pass has made from `data`
    on_disk: LargeFile | None = None  # the whole file, where `data` is only its start
    gets_order: bool = field(default=False, compare=False)  # the plan is being made to be written back into it

    @property
    def content(self) -> bytes | LargeFile:
        return self.on_disk or self.data

    def sha256(self) -> str:
        import hashlib

        digest = hashlib.sha256()
        for chunk in whole(self.content).chunks():
            digest.update(chunk)
        return digest.hexdigest()


@dataclass(frozen=True, slots=True, weakref_slot=True, kw_only=True)
class Graph(Columnar):
    """Tasks and the registers that they pass to each other. `memplan.load` makes one."""

    name: str | None = None
    execution: str = "sequential"
    mode: str | None = None
    alignment: int = 1
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    exclusive_chains: tuple[tuple[int, ...], ...] = ()
    notes: tuple[str, ...] = ()
    attrs: Mapping[str, Any] | None = None
    registers: tuple[Register, ...] = field(repr=False)
    tasks: tuple[Task, ...] = field(repr=False)  # by rising order_in_graph
    dims: Mapping[str, int] = field(default_factory=dict)  # what its named dimensions were bound to
    origin: Origin | None = field(default=None, compare=False, repr=False)
    # True for a graph file. In a model, our own loader states what may run in place, and the user need not hear of it.
    _stated_by_user: bool = field(default=False, compare=False, repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a graph file, which every command reads."""
        imported_late("memplan.api.saving:save_graph")(self, path)  # the formats are built on this module

    def _states(self, key: str) -> bool:
        """Whether any register or task has this key. For a pass's declaration, which may not import this module."""
        return any(columns.states(key) for columns in (register_columns(self), task_columns(self)))


def register_columns(graph: Graph) -> Columns[Register]:
    return columns_of(graph, "registers", Register)


def task_columns(graph: Graph) -> Columns[Task]:
    return columns_of(graph, "tasks", Task)
