"""Runs the user's own kernels over an arena."""

from collections.abc import Callable, Mapping
from functools import partial

from memplan.arena.byte_ranges import ByteRange
from memplan.arena.devices import Array
from memplan.arena.lanes import runner_of
from memplan.arena.schedule import FEED, TAKE, TASK, ActorStep, schedule_of, used_by
from memplan.arena.views import Arena, typed_view
from memplan.model.graph import Task
from memplan.model.options import check_function, mapping_option, whole_number
from memplan.util.errors import InputError, listed, quoted, suggestion

Kernel = Callable[..., object]
Hook = Callable[[str, Array, int], object]  # is given a register's id, its array, and the iteration


class Executor:
    """Calls `kernel(*reads, *updates, *writes)` for each task, in an order that the plan allows.

    `kernels` are found by task id, or else by op. A kernel writes into its last arguments, as a ufunc does; a task
    that only makes views needs none. `externals` holds an array, on the arena's device, for each external register.
    """

    def __init__(
        self, arena: Arena, kernels: Mapping[str, Kernel], *, externals: Mapping[str, Array] | None = None
    ) -> None:
        if not isinstance(arena, Arena):
            raise InputError(f"Executor takes a memplan.Arena, not {quoted(arena)}")
        kernels, externals = mapping_option("kernels", kernels), mapping_option("externals", externals)
        self._arena = arena
        self._schedule = schedule_of(arena.plan, arena._spans)
        self._kernels = self._kernels_by_task({str(key): kernel for key, kernel in kernels.items()})
        self._externals = self._external_arrays({str(name): array for name, array in externals.items()})
        self._operands = [self._operands_of(actor.task) for actor in self._schedule.actors]
        self._runner = runner_of(self._schedule, arena._device)

    def run(self, *, iterations: int = 1, feed: Hook | None = None, take: Hook | None = None) -> None:
        """Return when all iterations have finished.

        `feed(name, array, iteration)` fills each input once its bytes are free, and `take(name, array, iteration)`
        copies each output away before it is lost. For one iteration, `arena[name]` before and after does as well.
        """
        check_function("feed", feed)
        check_function("take", take)
        if whole_number("iterations", iterations) > 1 and feed is None and (lost := self._lost_inputs()):
            raise InputError(
                f"the inputs {listed(lost)} are overwritten during an iteration; pass `feed` to refill them"
            )
        self._runner.run(partial(self._act, {FEED: feed, TAKE: take}), iterations)

    def _act(self, hooks: Mapping[str, Hook | None], index: int, iteration: int) -> None:
        step = self._schedule.steps[index]
        kind, task, _ = self._schedule.actors[step.actor]
        if kind == TASK and task.id in self._kernels:
            try:
                self._kernels[task.id](*self._arrays(step, iteration))
            except Exception as error:
                error.add_note(f"in task {quoted(task.id)}, iteration {iteration}")
                raise
        elif hook := hooks.get(kind):
            for (span, _), array in zip(self._operands[step.actor], self._arrays(step, iteration), strict=True):
                if kind == FEED or span.register.id in self._arena.plan.graph.outputs:
                    hook(span.register.id, array, iteration)

    def _arrays(self, step: ActorStep, iteration: int) -> list[Array]:
        return [
            copies[self._schedule.epoch(span.root.id, step, iteration) % len(copies)]
            for span, copies in self._operands[step.actor]
        ]

    def _operands_of(self, task: Task) -> list[tuple[ByteRange, list[Array]]]:
        spans = [self._schedule.spans[name] for name in used_by(task)]
        return [(span, self._copies(span)) for span in spans if not span.register.guard]

    def _copies(self, span: ByteRange) -> list[Array]:
        if span.root.external:
            return [self._externals[span.register.id]]
        return [self._arena.array(span.register.id, copy_index=index) for index in range(span.copies)]

    def _kernels_by_task(self, kernels: Mapping[str, Kernel]) -> dict[str, Kernel]:
        found, missing = {}, {}
        for task in self._arena.plan.graph.tasks:
            key = task.id if task.id in kernels or task.op is None else task.op
            only_views = all(self._schedule.spans[name].register.view_of is not None for name in task.writes)
            if key in kernels:
                if not callable(kernels[key]):
                    raise InputError(f"the kernel for {quoted(key)} must be a function, not {quoted(kernels[key])}")
                found[task.id] = kernels[key]
            elif task.updates or not task.writes or not only_views:
                missing[key] = task
        if missing:
            raise InputError(f"there is no kernel for {listed(missing)}{suggestion(next(iter(missing)), kernels)}")
        return found

    def _external_arrays(self, given: Mapping[str, Array]) -> dict[str, Array]:
        spans, xp = self._schedule.spans, self._arena.xp
        if unknown := [name for name in given if name not in spans or not spans[name].root.external]:
            raise InputError(f"externals: {listed(unknown)} is not an external register")
        if missing := [name for name in self._schedule.users if spans[name].root.external and name not in given]:
            raise InputError(f"externals: there is no array for {listed(missing)}")
        arrays = {}
        for name, span in spans.items():
            if span.root.id not in given or not span.root.external:
                continue
            array, register = given[span.root.id], span.register
            if not isinstance(array, xp.ndarray) or array.nbytes != span.root.bytes:
                raise InputError(
                    f"externals: {quoted(span.root.id)} must be a {xp.__name__} array of {span.root.bytes} B"
                )
            if register is span.root:
                arrays[name] = array
            elif array.flags.c_contiguous:
                raw = array.reshape(-1).view("uint8")
                arrays[name] = typed_view(xp, raw[span.offset : span.offset + register.bytes], register)
            else:
                raise InputError(f"externals: {quoted(span.root.id)} has views, so its array must be contiguous")
        return arrays

    def _lost_inputs(self) -> list[str]:
        plan = self._arena.plan
        kept = plan.options.keep_inputs or plan.graph.execution == "pipelined"
        spans = [self._schedule.spans[name] for name in plan.graph.inputs]
        return [s.root.id for s in spans if not s.root.external and (s.copies > 1 or not (kept or s.root.persistable))]
