"""The words and names that people read. Ids are for programs, and mean little to the author of a model."""

import re
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import NamedTuple

from memplan.model.graph import DEFAULT_MEMORY, Graph, Register, Task, is_scratch, register_columns, task_columns
from memplan.model.table import Table
from memplan.util.errors import quoted

# A graph's other notes may bear on safety. These only explain, so the gate does not repeat them on every run.
STORED_SHAPES_NOTE = (
    "The model has dynamic dimensions. The plan uses the shapes stored in the file, as TFLite Micro does."
)
VELA_NOTE = "Arm Vela compiled this model's offsets into its ethos-u operators, so they are kept as they are."
EXPLANATORY_NOTES = (STORED_SHAPES_NOTE, VELA_NOTE)


class Nouns(NamedTuple):
    """What an input calls a register and a task. Each takes an "s" in the plural."""

    register: str
    task: str


MODEL = Nouns("tensor", "operator")
ONEFLOW = Nouns("regst", "task")
INTERVALS = Nouns("buffer", "time")
GRAPH_FILE = Nouns("register", "task")

_BY_FORMAT = {
    **dict.fromkeys(("tflite", "c-array", "executorch", "onnx", "paddle", "torch"), MODEL),
    **dict.fromkeys(("oneflow-binary", "oneflow-text"), ONEFLOW),
    "csv": INTERVALS,
}
SHOWN_AS = "shown_as"  # in a register's attrs: words to show, where a new `name` would rename its C macros
_IDS_ARE_NAMES = ("onnx", "torch")
# The patterns are compiled on first use, to keep the start quick.
_INDEX = r"(s\d+\.t|t|(.*/)?v|arg)\d+(~\d+)*"  # what the loaders call a tensor that has no name
_LABELLED_INDEX = r"\S+ v\d+"  # ExecuTorch's loader puts the operator before it
_TIME = r"step \d+"
# People read "@3" as micro-batch 3, so an id in which it means something else is shown in words.
_LATER_CALL = r"(.+#\d+[a-z:]*)@(\d+)"  # an operator of a TFLite subgraph that is called more than once
_TASK_GROUP = r"([a-z ]+)@(\d+)((?: #\d+)?(?:/workspace|/private)?)"  # of one stage, or its workspace
_ID_IN_TILE = r"(?<=. \()t\d+, (?=\w+ -?\d+:\d+(, \w+)?\)$)"  # as in "conv0 (t2, rows 0:16)"
_IN_SUBGRAPH = r"@\d+/"  # torch.export's loader numbers each subgraph


def nouns_of(content: Graph | Table) -> Nouns:
    """A graph or plan file does not record the format that it came from, but the ids that its loader made show it."""
    if isinstance(content, Table):
        return INTERVALS
    if content.origin and content.origin.format_id in _BY_FORMAT:
        return _BY_FORMAT[content.origin.format_id]
    tasks, registers = task_columns(content), register_columns(content)
    if not (len(tasks) and len(registers)):
        return GRAPH_FILE
    task, register = tasks.at(0), registers.at(0)
    if task.id.isdigit() and task.layer and register.id.isdigit() and register.name:
        return ONEFLOW
    if task.op:
        return MODEL if f"{task.op}#" in task.id else GRAPH_FILE
    return INTERVALS if task.effects and re.fullmatch(_TIME, task.id) else GRAPH_FILE


def memory_words(memory: str, memories: Collection[str]) -> str:
    """For a sentence: "the arena" if the only memory is the one that nobody named, or else as in "memory cpu"."""
    return "the arena" if is_only_default(memory, memories) else f"memory {memory}"


def is_only_default(memory: str, memories: Collection[str]) -> bool:
    """Then no sentence and no table names it."""
    return memory == DEFAULT_MEMORY and len(memories) <= 1


def with_stage_in_words(name: str) -> str:
    group = re.fullmatch(_TASK_GROUP, name)
    return f"stage {group[2]} {group[1]}{group[3]}" if group else name


class Names:
    """What to show for the registers and tasks of one graph. It is cheap to make, and indexes the graph only on need.

    A name is the user's text, so it has yet to be quoted or made printable. Names need not be unique.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nouns = graph, nouns_of(graph)

    def task(self, task: Task | str) -> str:
        """Given a task or its id. An id that the graph lacks is shown as it is."""
        if isinstance(task, str):
            if (self.nouns not in (ONEFLOW, INTERVALS) and "@" not in task) or task not in self._task_rows:
                return task
            task = task_columns(self.graph).at(self._task_rows[task])
        if self.nouns == INTERVALS:
            return f"time {task.order_in_graph}"
        if self.nouns == ONEFLOW:
            number, mark, clone = task.id.partition("~")
            if number.isdigit():
                name = task.layer or f"{task.op or 'task'} at position {task.order_in_graph}"
                return f"{name}{mark}{clone}"
        if "@" not in task.id:
            return task.id
        if task.members and task.stage is not None:
            return with_stage_in_words(task.id)
        call = re.fullmatch(_LATER_CALL, task.id) if self.nouns == MODEL else None
        return f"{call[1]} (call {call[2]})" if call else task.id

    def task_phrase(self, task: Task | str) -> str:
        """Ready for a message, as in "operator 'ADD#3'" or "time 5"."""
        name = self.task(task)
        return name if self.nouns == INTERVALS and name.startswith("time ") else f"{self.nouns.task} {quoted(name)}"

    @property
    def ctrl_noun(self) -> str:
        return "ctrl regst" if self.nouns == ONEFLOW else "ctrl register"

    def register(self, register: Register | str) -> str:
        """Given a register or its id: the input's own name, or else words such as "output of conv2d#3"."""
        if isinstance(register, str):
            if register not in self._register_rows:
                return register
            register = register_columns(self.graph).at(self._register_rows[register])
        if description := self._description(register):
            return description
        if register.name and register.name.endswith(")") and self.nouns == MODEL:
            return re.sub(_ID_IN_TILE, "", register.name)
        return register.name or self._id_in_words(register)

    def name_to_keep(self, register: Register) -> str | None:
        """Its name in a graph that will lack the tasks and registers from which the words for it are made."""
        shown = self.register(register)
        return register.name if shown == register.id else shown

    def _id_in_words(self, register: Register) -> str:
        attrs = register.attrs or {}
        source = attrs.get("copy_of", attrs.get("replica_of"))
        if isinstance(source, str) and register.id.startswith((f"{source}@", f"{source} ")):
            return self.register(source)  # its copy in another stage, or on the way there
        if "@" not in register.id:
            return register.id
        if attrs.get("workspace"):
            return with_stage_in_words(register.id)
        return re.sub(_IN_SUBGRAPH, "/", register.id) if self.nouns == MODEL else register.id

    def _description(self, register: Register) -> str | None:
        if isinstance(kept := (register.attrs or {}).get(SHOWN_AS), str):
            return kept
        if is_scratch(register) and (writer := self._writers.get(register.id)) is not None:
            return f"scratch of {self._task_at(writer)}"
        if not self._is_nameless(register):
            return None
        if (writer := self._writers.get(register.id)) is not None:
            results = task_columns(self.graph)["writes"][writer]
            several = sum(not self._is_scratch(name) for name in results) > 1
            return f"output {f'{results.index(register.id)} ' * several}of {self._task_at(writer)}"
        if register.id in self.graph.inputs:
            return f"input {self.graph.inputs.index(register.id)}"
        if (user := self._first_users.get(register.id)) is None:
            return None
        kind = "weights" if register.external else "state" if register.persistable else "operand"
        return f"{kind} of {self._task_at(user)}"

    def _is_nameless(self, register: Register) -> bool:
        if self.nouns == ONEFLOW:
            return not register.name and register.id.isdigit()
        if self.nouns != MODEL or (self.graph.origin and self.graph.origin.format_id in _IDS_ARE_NAMES):
            return False
        has_label = not register.name or re.fullmatch(_LABELLED_INDEX, register.name)
        return bool(has_label and re.fullmatch(_INDEX, register.id))

    def _task_at(self, position: int) -> str:
        return self.task(task_columns(self.graph).at(position))

    def _is_scratch(self, name: str) -> bool:
        return is_scratch(register_columns(self.graph).at(self._register_rows[name]))

    @cached_property
    def _register_rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(register_columns(self.graph)["id"])}

    @cached_property
    def _task_rows(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(task_columns(self.graph)["id"])}

    @cached_property
    def _writers(self) -> dict[str, int]:
        return {name: row for row, names in enumerate(task_columns(self.graph)["writes"]) for name in names}

    @cached_property
    def _first_users(self) -> dict[str, int]:
        tasks, users = task_columns(self.graph), dict[str, int]()
        for row, (reads, updates) in enumerate(zip(tasks["reads"], tasks["updates"], strict=True)):
            for name in (*reads, *updates):
                users.setdefault(name, row)
        return users


class _ModelOutlineNames(Names):
    """A baseline keeps a model's names as its ids, and calls a numbered operator after a layer or tensor: "add(v7)"."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.nouns = graph, MODEL

    def task(self, task: Task | str) -> str:
        return re.sub(rf"\(({_INDEX}|{_LABELLED_INDEX})\)$", "", super().task(task))

    def _is_nameless(self, register: Register) -> bool:
        return bool(re.fullmatch(f"{_INDEX}|{_LABELLED_INDEX}", register.id))


def names_in_comparison(graph: Graph) -> Names:
    """Either side of a comparison may be a baseline."""
    may_be_outline = graph.origin is None and graph.execution == "sequential"
    if may_be_outline and any(task.op and task.id.startswith(f"{task.op}(") for task in graph.tasks):
        return _ModelOutlineNames(graph)
    return Names(graph)


def kernels_to_add(operators: Iterable[str], target: str | None) -> str:
    """Only TFLite Micro has a resolver."""
    names = ", ".join(operators)
    return f"your runtime needs kernels for {names}" if target == "custom" else f"add {names} to the resolver"
