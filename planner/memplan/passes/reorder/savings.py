"""What a task saves if an operand dies there: by running in place, or by lying partly over it."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from memplan.lifetimes.inplace import may_run_in_place, sole_operands
from memplan.lifetimes.overlap import candidates_of
from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.options import Options

_Operands = Callable[[int], set[str]]


class Saving(NamedTuple):
    result: Storage
    source: Storage
    saving: int
    is_overlap: bool = False  # a task takes one such offer at most


def find_savings(storage_map: StorageMap, options: Options) -> list[Saving]:
    """In the order in which the planner considers them."""
    operands = cache(partial(sole_operands, storage_map))
    found = list(_in_place(storage_map, operands)) if options.inplace else []
    if options.overlap and options.mode == "offsets":
        found += sorted(_overlapping(storage_map, operands), key=lambda offer: (-offer.result.size, -offer.saving))
    return found


def _in_place(storage_map: StorageMap, operands: _Operands) -> Iterator[Saving]:
    for result in storage_map.storages:
        for name in result.register.may_overwrite if result.may_share else ():
            source = storage_map.aliases[name].storage
            pins = {source.register.pinned_offset, result.register.pinned_offset} - {None}
            if len(pins) < 2 and name in operands(result.users[0]) and may_run_in_place(storage_map, result, name):
                yield Saving(result, source, result.size)


def _overlapping(storage_map: StorageMap, operands: _Operands) -> Iterator[Saving]:
    for result in storage_map.storages:
        if result.register.may_overlap and result.writer is not None:
            for chance in candidates_of(storage_map, result, operands(result.writer)):
                yield Saving(result, chance.source, chance.saving, is_overlap=True)
