"""Branches and loops, laid out once in program order so that every path through them is safe."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from memplan.formats.builder import GraphBuilder
from memplan.formats.operators import Operator
from memplan.model.dtypes import tensor_bytes
from memplan.model.graph import Gap, Graph, Register, Task
from memplan.model.source import Bindings
from memplan.util.errors import InputError, listed, located, quoted
from memplan.util.limits import MAX_NESTING


@contextmanager
def malformed(place: str) -> Iterator[None]:
    """For walking a framework's JSON: a missing key or a value of the wrong kind is the file's fault."""
    with located(place):
        try:
            yield
        except KeyError as error:
            raise InputError(f"{quoted(error.args[0])} is missing or unknown") from None
        except (TypeError, ValueError, IndexError, AttributeError, OverflowError) as error:
            raise InputError(f"it is not laid out as expected ({str(error)[:200]})") from None


@contextmanager
def limited_nesting() -> Iterator[None]:
    """Caught this far out, the message is spared the place of every level."""
    try:
        yield
    except RecursionError:
        raise InputError(f"it is nested too deeply: the limit is {MAX_NESTING} levels") from None


class InliningBuilder(GraphBuilder):
    """A result of a branch, or a value that a loop carries, is one register that each path copies into."""

    def __init__(self, operators: Mapping[str, Operator], bindings: Bindings) -> None:
        super().__init__(operators, bindings)
        self.has_regions = False
        self.may_alias: set[str] = set()  # operators whose operands are not shared, since a result may lie in them
        self._depth = 0

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Around the program, and around each body within another."""
        if self._depth > MAX_NESTING:
            raise RecursionError
        self._depth += 1
        yield
        self._depth -= 1

    def root(self, name: str) -> str:
        while (base := self.registers[name].view_of) is not None:
            name = base
        return name

    def forbid_sharing(self, names: Iterable[str]) -> None:
        """For bytes that something may refer to in a way that the file does not show."""
        for name in names:
            self.change(self.root(name), enable_mem_sharing=False)

    def copy_to_new(self, op: str, source: str, target: str, **keys: Any) -> None:
        """Declares `target` with the size and layout of `source`, and fills it."""
        self.has_regions = True
        like = self.registers[source]
        if target in self.registers:
            raise InputError(f"tensor {quoted(target)} is defined twice")
        if target in self.bindings.sizes:
            self.declare(target, None, dtype=like.dtype, memory=like.memory)
        else:
            layout: dict[str, Any] = {key: getattr(like, key) for key in ("shape", "dtype", "strides", "type")}
            self.registers[target] = Register(id=target, bytes=like.bytes, memory=like.memory, **layout)
            if like.shape is not None and like.strides and self._packed_bytes(like) > like.bytes:
                self.change(target, bytes=self._packed_bytes(like), strides=None)
        self.add_task(op, [source], [target], **keys)

    def join_branch(self, op: str, source: str, target: str, **keys: Any) -> None:
        """Copies a later branch's result to where the first one put its own. The larger of them sets the size."""
        old, new = self.registers[target], self.registers[source]
        if (old.shape, old.dtype) != (new.shape, new.dtype) or new.bytes > old.bytes:
            size = max(old.bytes, new.bytes, self._packed_bytes(new))
            self.change(target, bytes=size, shape=None, strides=None)
        self.add_task(op, [source], updates=(target,), **keys)

    def carry_values(self, op: str, start: int, carried: Sequence[str], yielded: Sequence[str], **keys: Any) -> None:
        """Puts an iteration's results in the carried values, which are idle from their last use until then.

        The task at position `start`, or a later one, must read them all at the point where the loop may be left.
        """
        if len(carried) != len(yielded):
            raise InputError(f"the loop carries {len(carried)} values, but its body yields {len(yielded)}")
        moves = {}
        for target, source in zip(carried, yielded, strict=True):
            self._check_fits(source, target)
            if self.root(source) == target and self._same_elements(source, target):
                continue
            moves[target] = source
            if self.root(source) in carried:  # as in a swap: another copy would overwrite it first
                moves[target] = f"{target}.next"
                self.copy_to_new(op, source, moves[target], **keys)
        last_use = {name: task.order_in_graph for task in self.tasks[start:] for name in self._storages_used(task)}
        born = {name: task.order_in_graph for task in self.tasks[start:] for name in task.writes}
        for target, source in moves.items():
            idle, filled = last_use[target] + 1, born.get(source, -1)
            if filled >= idle and self._may_write_into(source, target):
                # Its writer puts it there, and nothing is copied.
                self.change(source, view_of=target, may_overwrite=(), copy_of=())
                self.tasks[filled] = replace(self.tasks[filled], updates=(*self.tasks[filled].updates, target))
            else:
                filled = len(self.tasks)
                self.add_task(op, [source], updates=(target,), **keys)
            self.change(target, gaps=(Gap(idle, filled),) if idle < filled else ())

    def close_loop(self, op: str, start: int, **keys: Any) -> None:
        """Whatever the tasks from position `start` on use but did not make, the next iteration needs again."""
        self.has_regions = True
        body = self.tasks[start:]
        made = {name for task in body for name in task.writes}
        needed = [name for task in body for name in self._storages_used(task) if name not in made]
        self.add_task(op, needed, attrs={"loop_tasks": len(body)}, **keys)

    def finish(self, inputs: Iterable[str], outputs: Iterable[str], **keys: Any) -> Graph:
        """An input that is changed where it lies is also an output: the caller looks there for the new value."""
        inputs = list(inputs)
        changed = {self.root(name) for task in self.tasks for name in task.updates}
        notes = list(keys.pop("notes", ()))
        if self.may_alias:
            notes.append(
                f"The inputs of {listed(sorted(self.may_alias))} never share their bytes, "
                "because such an operator may return a view of one."
            )
        if kept := [name for name in inputs if name in changed]:
            notes.append(
                f"The model may change these inputs in place, so their bytes are never reused: {listed(kept)}."
            )
        if self.has_regions:
            # No pass and no runtime may move a task into a region or out of one.
            earlier = [(), *((task.id,) for task in self.tasks)]
            self.tasks = [replace(task, effects=True, after=earlier[at]) for at, task in enumerate(self.tasks)]
        return super().finish(inputs, [*outputs, *kept], notes=tuple(notes), **keys)

    def _storages_used(self, task: Task) -> list[str]:
        return [self.root(name) for name in task.reads + task.writes + task.updates]

    def _same_elements(self, view: str, base: str) -> bool:
        one, other = self.registers[view], self.registers[base]
        return (one.bytes, one.shape, one.strides) == (other.bytes, other.shape, other.strides)

    def _may_write_into(self, source: str, target: str) -> bool:
        new = self.registers[source]
        ordinary = new.view_of is None and new.enable_mem_sharing and not new.gaps and new.type == "dense"
        alike = (new.dtype, new.memory) == (self.registers[target].dtype, self.registers[target].memory)
        return ordinary and alike and self._same_elements(source, target)

    def _check_fits(self, source: str, target: str) -> None:
        old, new = self.registers[target], self.registers[source]
        fits = new.bytes <= old.bytes if old.shape is None else new.shape == old.shape
        if not fits and target not in self.bindings.sizes:
            raise InputError(
                f"tensor {quoted(target)} cannot be sized (its shape changes from one iteration to the next); "
                "give its largest size with --size TENSOR=BYTES"
            )

    @staticmethod
    def _packed_bytes(register: Register) -> int:
        """A copy of an expanded view takes more bytes than the view spans."""
        if register.shape is None or register.dtype is None:
            return register.bytes
        return tensor_bytes(register.shape, register.dtype)
