"""What a task saves if an operand dies there: by running in place, or by lying partly over it."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from memplan.model.options import Options
from memplan.passes.inplace import may_take, sole_operands
from memplan.passes.overlap import chances_of
from memplan.storage import Storage, Usage

_Operands = Callable[[int], set[str]]


class Offer(NamedTuple):
    result: Storage
    source: Storage
    saving: int
    is_overlap: bool = False  # a task takes one such offer at most


def offers(usage: Usage, options: Options) -> list[Offer]:
    """In the order in which the planner considers them."""
    operands = cache(partial(sole_operands, usage))
    found = list(_in_place(usage, operands)) if options.inplace else []
    if options.overlap and options.mode == "offsets":
        found += sorted(_overlapping(usage, operands), key=lambda offer: (-offer.result.size, -offer.saving))
    return found


def _in_place(usage: Usage, operands: _Operands) -> Iterator[Offer]:
    for result in usage.storages:
        for name in result.register.may_overwrite if result.may_share else ():
            source = usage.aliases[name].storage
            pins = {source.register.pinned_offset, result.register.pinned_offset} - {None}
            if len(pins) < 2 and name in operands(result.users[0]) and may_take(usage, result, name):
                yield Offer(result, source, result.size)


def _overlapping(usage: Usage, operands: _Operands) -> Iterator[Offer]:
    for result in usage.storages:
        if result.register.may_overlap and result.writer is not None:
            for chance in chances_of(usage, result, operands(result.writer)):
                yield Offer(result, chance.source, chance.saving, is_overlap=True)
