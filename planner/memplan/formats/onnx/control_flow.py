"""Shape rules for the operators that run subgraphs."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx import TensorProto

from memplan.formats.onnx.blocks import OnnxNode
from memplan.formats.onnx.sequences import sequence
from memplan.formats.onnx.sizing import BodyRule, OnnxSizer, Sizes
from memplan.formats.onnx.values import OnnxValue, Operands, has_axes, int_value, join_values, known_constant
from memplan.util.errors import InputError

_UNLIMITED = 2**31 - 1  # exporters write the largest integer for a `while` loop


def _require_all(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    if None in operands:
        raise InputError(f"{step.label} lacks an input")
    return [operand for operand in operands if operand]


def _if(sizer: OnnxSizer, step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    if len(_require_all(step, operands)) != 1 or len({len(body.outputs) for body in step.bodies}) != 1:
        raise InputError(f"{step.label} needs one condition, and branches with equally many outputs")
    condition = int_value(operands[0])
    branches = step.bodies if condition is None else [step.bodies[not condition]]
    return [join_values(values) for values in zip(*(sizer.run(branch, ()) for branch in branches), strict=True)]


def _stack_results(
    step: OnnxNode, item: OnnxValue, times: int | None, *, exact: bool = True, axis: int = 0
) -> OnnxValue:
    """A value from each iteration, along a new axis. Unless `exact`, `times` is only the most."""
    why = item.why if item.bytes is None else f"the number of iterations of {step.label} depends on data"
    most = None if times is None or item.bytes is None else times * item.bytes
    if item.shape is None or not -len(item.shape) - 1 <= axis <= len(item.shape):
        return OnnxValue(item.element, most_bytes=most, why=why)
    axis %= len(item.shape) + 1
    shape = (*item.shape[:axis], times if exact else None, *item.shape[axis:])
    cases = () if times is None else tuple((*case[:axis], times, *case[axis:]) for case in item.largest_shapes)
    value = OnnxValue(item.element, shape, cases=cases if None in shape else (), why=why)
    return value if value.bytes is not None else replace(value, most_bytes=most)


def _loop(sizer: OnnxSizer, step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    (body,) = step.bodies
    limit, condition = [*operands, None, None][:2]
    state = _require_all(step, operands[2:])
    if len(body.outputs) <= len(state):
        raise InputError(f"the body of {step.label} must return a condition and {len(state)} carried values")
    trips = int_value(limit)
    if limit and limit.value_range and limit.count == 1:
        trips = int(limit.value_range[1].item())
    trips = None if trips is None or trips >= _UNLIMITED else max(trips, 0)
    general = [value.without_contents() for value in state]
    (goes_on, *outputs), found = sizer.try_run(body, _loop_inputs(None, condition, general))
    steady = outputs[: len(state)] == general
    # A bound may give way to a shape once the number of the iteration is known.
    complete = all(v.bytes is not None and (v.extents is not None or not v.is_tensor) for v in found.values.values())
    if not (steady and complete and (trips is not None or len(outputs) == len(state))):
        ends_early = bool(limit) and int_value(limit) is None
        followed = _follow_iterations(sizer, step, trips, condition, state, ends_early)
        if followed is not None:
            return followed
    if not steady:
        general = _widen(step, general, outputs)
        (goes_on, *outputs), found = sizer.try_run(body, _loop_inputs(None, condition, general))
        while (wider := _widen(step, general, outputs)) != general:
            general = wider
            (goes_on, *outputs), found = sizer.try_run(body, _loop_inputs(None, condition, general))
    sizer.accept(found)
    exact = bool((condition is None or int_value(condition)) and int_value(goes_on)) and int_value(limit) is not None
    final = [join_values([found.values[name], output]) for name, output in zip(body.inputs[2:], outputs, strict=False)]
    final = [value.without_contents() for value in final]
    return [*final, *(_stack_results(step, item, trips, exact=exact) for item in outputs[len(state) :])]


def _loop_inputs(iteration: int | None, condition: OnnxValue | None, state: Sequence[OnnxValue]) -> list[OnnxValue]:
    counter = OnnxValue(TensorProto.INT64, ()) if iteration is None else known_constant(iteration)
    running = known_constant([True] if condition and condition.shape == (1,) else True, TensorProto.BOOL)
    return [counter, running, *state]


def _widen(step: OnnxNode, state: Sequence[OnnxValue], outputs: Sequence[OnnxValue]) -> list[OnnxValue]:
    """Forget whatever an iteration changes."""
    why = f"its shape changes from one iteration of {step.label} to the next"
    return [
        before if before == after else replace(join_values([before, after]), cases=(), most_bytes=None, why=why)
        for before, after in zip(state, outputs, strict=False)
    ]


def _follow_iterations(
    sizer: OnnxSizer,
    step: OnnxNode,
    trips: int | None,
    condition: OnnxValue | None,
    state: list[OnnxValue],
    ends_early: bool,
) -> list[OnnxValue] | None:
    """Size a loop iteration by iteration. None if its end is not in sight."""
    runs: list[Sizes] = []
    states, scanned = [state], []
    goes_on = 1 if condition is None else int_value(condition)
    while goes_on != 0 and len(runs) != trips:
        ends_early |= goes_on is None
        if sizer.exhausted or (trips is None and (goes_on is None or condition is None)):
            return None
        (flag, *outputs), found = sizer.try_run(step.bodies[0], _loop_inputs(len(runs), condition, states[-1]))
        if trips is None and flag.contents and not runs and _never_changes(sizer, step, condition, state):
            return None
        runs.append(found)
        states.append(outputs[: len(state)])
        scanned.append(outputs[len(state) :])
        # Without a first condition ONNX ignores the body's, but onnxruntime does not: allow for both.
        goes_on = int_value(flag) or None if condition is None else int_value(flag)
    if not runs:
        return None
    for found in runs:
        sizer.accept(found)
    widest = [join_values(history) for history in zip(*states, strict=True)]
    for name, value in zip(step.results, widest, strict=False):
        if name:  # the result holds the carried value between iterations
            sizer.sizes.record(name, value)
    stacks = [
        _stack_results(step, join_values(items), len(runs), exact=not ends_early)
        for items in zip(*scanned, strict=True)
    ]
    return [*(widest if ends_early else states[-1]), *stacks]


def _never_changes(sizer: OnnxSizer, step: OnnxNode, condition: OnnxValue | None, state: Sequence[OnnxValue]) -> bool:
    """Whether the condition is true whatever the iteration and the carried values are."""
    unknown = [OnnxValue(value.element, is_tensor=value.is_tensor) for value in state]
    return bool(int_value(sizer.try_run(step.bodies[0], _loop_inputs(None, condition, unknown))[0][0]))


def _without_axis(value: OnnxValue, axis: int) -> tuple[int | None, OnnxValue]:
    if value.shape is None or not has_axes(value.shape, axis):
        return None, OnnxValue(value.element, why="it is a slice of a tensor whose shape is not known")
    cases = tuple(case[:axis] + case[axis:][1:] for case in value.cases)
    shape = value.shape[:axis] + value.shape[axis:][1:]
    most = max((case[axis] for case in value.largest_shapes), default=None)
    return most, OnnxValue(value.element, shape, cases=cases if None in shape else (), why=value.why)


def _scan(sizer: OnnxSizer, step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    batched = sizer.opsets.get("", 0) < 9  # then the first operand holds lengths, and all have a batch axis
    values = _require_all(step, operands[batched:])
    carried = len(values) - step.attribute("num_scan_inputs", 0)
    if not 0 <= carried < len(values):
        raise InputError(f"{step.label} has {len(values)} inputs, which does not suit its num_scan_inputs")
    batch = values[0].shape[0] if values[0].shape else None
    if batched:
        values = [_without_axis(value, 0)[1] for value in values]
    axes = step.attribute("scan_input_axes", []) + [0] * len(values)
    slices = [_without_axis(value, axis) for value, axis in zip(values[carried:], axes, strict=False)]
    times, shape = slices[0][0], values[carried].shape
    exact = times is not None and shape is not None and shape[axes[0]] is not None
    state = [value.without_contents() for value in values[:carried]]
    outputs = sizer.run(step.bodies[0], [*state, *(item for _, item in slices)])
    for before, after in zip(state, outputs, strict=False):
        if before.extents is not None and after.extents not in (None, before.extents):
            raise InputError(f"{step.label} changes the shape of its state, which ONNX forbids")
    axes = step.attribute("scan_output_axes", []) + [0] * len(outputs)
    stacks = (
        _stack_results(step, item, times, exact=exact, axis=a) for item, a in zip(outputs[carried:], axes, strict=False)
    )
    results = [*state, *stacks]
    return [_stack_results(step, result, batch) for result in results] if batched else results


def _sequence_map(sizer: OnnxSizer, step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    values = _require_all(step, operands)
    lengths = {None if value.items is None else len(value.items) for value in values if not value.is_tensor}
    if len(lengths) == 1 and (length := lengths.pop()) is not None:
        calls = ([value if value.items is None else value.items[index] for value in values] for index in range(length))
        runs = [sizer.run(step.bodies[0], inputs) for inputs in calls]
        return [sequence([run[position] for run in runs]) for position in range(len(step.bodies[0].outputs))]
    why = f"the items that {step.label} maps are not known"
    outputs = sizer.run(step.bodies[0], [value if value.is_tensor else OnnxValue(why=why) for value in values])
    return [replace(sequence(None), why=why) for _ in outputs]


CONTROL_FLOW: Mapping[str, BodyRule] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
