"""Runs the calls of compiled graphs, and works out which of them form one step.

One capacity bounds all the graphs of a step, but torch does not say which will follow. So a step is expected to go as
the last one that began alike. Where it does not, each call drops all but its inputs, and runs its forward pass again
when its backward pass comes. By then the whole step is known, and the next one follows a plan for all of it.
"""

import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import product
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from memplan.torch.backend import kernels
from memplan.torch.backend.codegen import CallCode
from memplan.torch.backend.eager_code import warn_of_saved_tensors
from memplan.torch.backend.plans import Planner, lean_code, run_function
from memplan.torch.backend.program import Program
from memplan.torch.backend.settings import Settings
from memplan.torch.backend.steps import Ending, Signature, Step, likely_ending, symbol_values
from memplan.util.errors import InputError

_MOST_REMEMBERED = 256


def _version(value: Any) -> int:
    return value._version if isinstance(value, torch.Tensor) and not value.is_inference() else 0


def _storage(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _detached(value: Any) -> Any:
    """A tensor of the caller's may come to hold autograd's node, which holds this call. Nothing would free either."""
    return value.detach() if isinstance(value, torch.Tensor) else value


def _is_same_view(one: torch.Tensor, other: torch.Tensor) -> bool:
    layouts = {(t.dtype, t.shape, t.stride(), t.storage_offset()) for t in (one, other)}
    return len(layouts) == 1 and _storage(one) == _storage(other)


class Call:
    """One run of a graph's forward pass. It lives as long as autograd holds its token."""

    def __init__(self, signature: Signature, inputs: list[Any]) -> None:
        self.signature, self.program = signature, signature.program
        self.weights = {id(value): at for at, value in enumerate(inputs) if _is_weight(value)}
        self.inputs = [value if _is_weight(value) else _detached(value) for value in inputs]
        for index in self.program.mutated_inputs:
            self.inputs[index] = self.inputs[index].clone()
        self._input_versions = list(map(_version, self.inputs))
        self._states = {device: kernels.generator_state(device) for device in self.program.generators}
        self.next_node = torch.autograd._get_sequence_nr()  # autograd has numbered this call's node already
        self.step: Step | None = None  # whose plan it follows
        self.code: CallCode | None = None
        self._kept: list[Any] | None = None
        self._watched: list[tuple[Any, int]] = []  # the kept values and the outputs that lie in them, with versions
        self.outputs: dict[int, tuple[weakref.ref[torch.Tensor], StorageWeakRef]] = {}

    def forward(self, code: CallCode | None) -> list[Any]:
        function = code.forward if code else lean_code(self.program)
        outputs, kept = run_function(function, self.signature, self.inputs, [])
        if code:
            self.code, self._kept = code, list(map(_detached, kept))
            self._watched = [(value, _version(value)) for value in self._kept]
        tensors = ((at, value) for at, value in enumerate(outputs) if isinstance(value, torch.Tensor))
        self.outputs = {at: (weakref.ref(value), _storage(value)) for at, value in tensors}
        return list(outputs)

    def watch(self, returned: Iterable[torch.Tensor]) -> None:
        """The caller may get other tensors than the outputs: on the same storages, with versions of their own."""
        kept = {_storage(value) for value in self._kept or () if isinstance(value, torch.Tensor)}
        by_storage = {_storage(tensor): tensor for tensor in returned}
        self._watched += [(tensor.detach(), _version(tensor)) for key, tensor in by_storage.items() if key in kept]
        for at, (tensor, storage) in self.outputs.items():
            if tensor() is None and storage in by_storage:
                self.outputs[at] = weakref.ref(by_storage[storage]), storage

    def set_aside(self, changing: torch.Tensor, copy: torch.Tensor) -> None:
        """A later graph is about to change that tensor, and this one may yet have to read it as it was."""
        for index, value in enumerate(self.inputs):
            is_same = isinstance(value, torch.Tensor) and _is_same_view(value, changing)
            if is_same and _version(value) == self._input_versions[index]:
                self.inputs[index], self._input_versions[index] = copy, _version(copy)

    def drop_kept(self) -> None:
        self.step = None
        if self.program.may_repeat:
            self.code, self._kept, self._watched = None, None, []

    def ending(self, tangents: Sequence[Any]) -> Ending:
        kept = {_storage(v) for v in (*(self._kept or ()), *self.inputs) if isinstance(v, torch.Tensor)}
        held = (
            at
            for at, (tensor, storage) in self.outputs.items()
            if tensor() is not None or not (storage.expired() or storage in kept)
        )
        return Ending(frozenset(held), frozenset(at for at, tangent in enumerate(tangents) if tangent is not None))

    def backward(self, tangents: list[Any], is_retained: bool) -> list[Any]:
        assert self.code is not None
        given, is_changed = self._kept, any(_version(value) != version for value, version in self._watched)
        if not is_retained:
            self._kept, self._watched = None, []
        if given is None or is_changed:
            del given
            given, is_retained = self._repeat_forward(self.code), False
        function = self.code.preserving_backward() if is_retained else self.code.backward
        self._require_unchanged(function.inputs_read)
        given = [*given, *tangents]
        tangents.clear()
        return list(run_function(function, self.signature, self.inputs, given)[0])

    def _repeat_forward(self, code: CallCode) -> list[Any]:
        if not self.program.may_repeat:
            raise RuntimeError("an output that the backward pass needs has been modified by an inplace operation")
        self._require_unchanged(code.forward.inputs_read)
        with ExitStack() as stack:
            for device, state in self._states.items():
                stack.enter_context(kernels.generator_set_to(device, state))
            return list(run_function(code.forward, self.signature, self.inputs, [])[1])

    def _require_unchanged(self, indices: Iterable[int]) -> None:
        for index in indices:
            if _version(value := self.inputs[index]) != self._input_versions[index]:
                raise RuntimeError(  # as autograd's own check does
                    f"an input of shape {list(value.shape)} has been modified by an inplace operation since the "
                    "forward pass, and memplan's backward pass needs it; change a copy of it"
                )


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.requires_grad and value.is_leaf


def _signature(program: Program, inputs: Sequence[Any], earlier: Sequence[Call]) -> Signature:
    tensors = {at: value for at, value in enumerate(inputs) if isinstance(value, torch.Tensor)}
    activations = tuple(at for at, tensor in tensors.items() if not tensor.is_leaf)
    own = [tensors[at] for at in activations if tensors[at]._base is None or not tensors[at]._base.is_leaf]
    sizes = {_storage(tensor): tensor.untyped_storage().nbytes() for tensor in own}
    shared = []
    for index, call in enumerate(earlier):
        shared += [(index, call.weights[key]) for key in map(id, tensors.values()) if key in call.weights]
        counted = [_storage(call.inputs[at]) for at in call.signature.activations]
        for storage in (*counted, *(storage for _, storage in call.outputs.values())):
            sizes.pop(storage, None)
    held = sum(sizes.values()) + sum(tensors[at].nbytes for at in program.mutated_inputs)
    return Signature(program, symbol_values(program, inputs), activations, held, tuple(shared))


class StepRunner:
    def __init__(self, settings: Settings) -> None:
        self._planner, self._has_capacity = Planner(settings), settings.capacity is not None
        self._pending: list[weakref.ref[Call]] = []  # the calls since the last backward pass
        self._history: dict[tuple[Signature, ...], Step] = {}  # the latest last

    def infer(self, program: Program, values: list[Any]) -> list[Any]:
        signature = Signature(program, symbol_values(program, values))
        code = self._planner.plan(Step((signature,), likely_ending(program)))[0]
        return list(run_function(code.forward, signature, values, [])[0])

    def forward(self, program: Program, values: list[Any]) -> list[Any]:
        earlier = self._pending_calls()
        call = Call(_signature(program, values, earlier), values)
        for other, index in product(earlier, program.mutated_inputs):
            if not values[index].is_leaf:
                other.set_aside(values[index], call.inputs[index])
        call.step = self._expected_step([*earlier, call])
        if earlier and not call.step and self._has_capacity:
            warn_of_saved_tensors(values, earlier[-1].next_node)
        values.clear()
        code = self._planner.plan(call.step)[len(earlier)] if call.step else None
        if code is None:
            for other in earlier:
                other.drop_kept()
            if not program.may_repeat:
                code = self._planner.plan(Step((call.signature._replace(shared=()),), likely_ending(program)))[0]
        outputs = call.forward(code)
        self._pending = [weakref.ref(one) for one in (*earlier, call)]
        token = torch.empty(0, device="cpu")
        token.untyped_storage().memplan_call = call
        return [*outputs, token]

    def note_returned(self, program: Program, returned: Iterable[torch.Tensor]) -> None:
        if self._pending and (call := self._pending[-1]()) and call.program is program:
            call.watch(returned)

    def backward(self, values: list[Any]) -> list[Any]:
        storage = values.pop(0).untyped_storage()
        if (call := getattr(storage, "memplan_call", None)) is None:
            raise InputError("the memplan backend cannot run under hooks that replace the tensors that autograd saves")
        token, storage = StorageWeakRef(storage), None
        if call in (calls := self._pending_calls()):
            self._close_step(calls, call.ending(values) if call is calls[-1] else likely_ending(calls[-1].program))
        if call.code is None:  # its step could not be planned, and the caller has gone on
            self._close_step([call], call.ending(values))
        del calls
        return list(call.backward(values, is_retained=not token.expired()))

    def _pending_calls(self) -> list[Call]:
        return [call for reference in self._pending if (call := reference()) is not None]

    def _expected_step(self, calls: Sequence[Call]) -> Step | None:
        signatures = tuple(call.signature for call in calls)
        if len(calls) > 1:
            step = calls[0].step
            is_followed = step and step.calls[: len(calls)] == signatures and all(c.step is step for c in calls[:-1])
            return step if is_followed else None
        if step := next((step for step in reversed(self._history.values()) if step.calls[0] == signatures[0]), None):
            return step
        # With new shapes, a step is still likely to call the graphs that it did, and to end as it did.
        program = calls[0].program
        alike = next((step for step in reversed(self._history.values()) if step.calls[0].program is program), None)
        expects_more_calls = len(alike.calls) > 1 if alike else program.ends_in_break
        if expects_more_calls:
            return None
        return Step(signatures, alike.ending if alike else likely_ending(program))

    def _close_step(self, calls: Sequence[Call], ending: Ending) -> None:
        self._pending = []
        step, planned = Step(tuple(call.signature for call in calls), ending), calls[-1].step
        if planned and planned.calls == step.calls and planned.ending.covers(ending):
            step = planned
        is_followed = planned and (step is planned or len(planned.calls) > len(calls))
        if not is_followed:
            self._planner.plan(step)  # the next step's, and the one that says whether the capacity can be met
            for index, call in enumerate(calls):
                call.drop_kept()
                call.code = call.code or self._planner.plan_repeat(step, index)
        self._history.pop(step.calls, None)
        self._history[step.calls] = step
        if len(self._history) > _MOST_REMEMBERED:
            del self._history[next(iter(self._history))]
