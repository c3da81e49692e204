"""The names to show in a comparison. Those that it matches by stand in baselines and in JSON, and may be bare ids."""

from functools import cached_property

from memplan.analysis.compare.footprint import Buffer, Footprint, NamedStep
from memplan.analysis.layers import register_name
from memplan.lifetimes.index import START
from memplan.model.wording import names_in_comparison


class ShownNames:
    def __init__(self, footprint: Footprint) -> None:
        self._footprint, self._names = footprint, names_in_comparison(footprint.plan.graph)
        self.nouns = self._names.nouns

    def register(self, name: str) -> str:
        register = self._buffers[name].register
        return name if (shown := self._names.register(register)) == register_name(register) else shown

    def layer(self, name: str) -> str:
        """A task with no layer stands for one, and so does a register with no writer."""
        if name in self._steps:
            return self._task(self._steps[name])
        return self.register(name) if name in self._buffers else name

    def moment(self, step: int) -> str:
        steps = self._footprint.steps
        return "the start" if step == START else self._task(steps[step]) if step < len(steps) else "the end"

    def is_input(self, layer: str) -> bool:
        buffer = self._buffers.get(layer)
        return buffer is not None and buffer.first == START and not buffer.register.persistable

    def _task(self, step: NamedStep) -> str:
        """A task that was named for an operand is shown as itself where that operand has no name."""
        task = step.task
        if step.name == task.id or task.layer:
            return self._names.task(task) if step.name == task.id else step.name
        operands = (*step.writes, *step.reads)
        is_named = any(f"({b.name})" in step.name and self.register(b.name) == b.name for b in operands)
        return step.name if is_named else self._names.task(task)

    @cached_property
    def _buffers(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in self._footprint.buffers}

    @cached_property
    def _steps(self) -> dict[str, NamedStep]:
        return {step.name: step for step in self._footprint.steps}
