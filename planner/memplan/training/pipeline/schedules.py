"""The order in which each device works through its micro-batches."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from memplan.model.registry import SCHEDULES

FORWARD, BACKWARD, WEIGHTS = "F", "B", "W"  # W is the part of a backward pass that makes only weight gradients


class Slot(NamedTuple):
    kind: str
    microbatch: int
    chunk: int = 0  # among those of its device: chunk c of device d is part c * devices + d of the model


class PipelineShape(NamedTuple):
    devices: int
    microbatches: int
    chunks: int = 1


def device_orders(schedule: str, shape: PipelineShape) -> list[list[Slot]]:
    return [list(_ORDERS[schedule](device, shape)) for device in range(shape.devices)]


@lru_cache(maxsize=3)  # every device asks for the same
def _passes(kind: str, shape: PipelineShape) -> Sequence[Slot]:
    return tuple(Slot(kind, microbatch) for microbatch in range(shape.microbatches))


def _alternating(forwards: Sequence[Slot], backwards: Sequence[Slot], ahead: int) -> Iterator[Slot]:
    """`ahead` forwards fill the pipeline. Then each forward is followed by a backward, and the rest drain it."""
    yield from forwards[:ahead]
    for index, backward in enumerate(backwards):
        yield from forwards[ahead + index : ahead + index + 1]
        yield backward


def _gpipe(_: int, shape: PipelineShape) -> Iterator[Slot]:
    return _alternating(_passes(FORWARD, shape), _passes(BACKWARD, shape), shape.microbatches)


def _one_forward_one_backward(device: int, shape: PipelineShape) -> Iterator[Slot]:
    return _alternating(_passes(FORWARD, shape), _passes(BACKWARD, shape), shape.devices - 1 - device)


def _zero_bubble(device: int, shape: PipelineShape) -> Iterator[Slot]:
    """ZB-H1: device d puts each weight gradient off by d micro-batches, and so has work while the pipeline drains."""
    weights = _passes(WEIGHTS, shape)
    for slot in _one_forward_one_backward(device, shape):
        yield slot
        if slot.kind == BACKWARD and slot.microbatch >= device:
            yield weights[slot.microbatch - device]
    yield from weights[max(shape.microbatches - device, 0) :]


def _interleaved(device: int, shape: PipelineShape) -> Iterator[Slot]:
    """Each round of micro-batches goes through one chunk after the other."""
    rounds, chunks = _rounds(shape), range(shape.chunks)
    forwards = [Slot(FORWARD, batch, chunk) for group in rounds for chunk in chunks for batch in group]
    backwards = [Slot(BACKWARD, batch, chunk) for group in rounds for chunk in reversed(chunks) for batch in group]
    ahead = (shape.chunks - 1) * max(map(len, rounds)) + 2 * (shape.devices - 1 - device)
    return _alternating(forwards, backwards, ahead)


def _rounds(shape: PipelineShape) -> list[range]:
    """A remainder is spread over the rounds, since one with fewer micro-batches than devices can deadlock."""
    count = max(shape.microbatches // shape.devices, 1)
    return [range(*ends) for ends in pairwise(index * shape.microbatches // count for index in range(count + 1))]


_ORDERS = dict(zip(SCHEDULES, (_one_forward_one_backward, _gpipe, _interleaved, _zero_bubble), strict=True))
