"""Which results may lie partly over an operand that dies at their writer, and which in a plan do."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from memplan.lifetimes.inplace import sole_operands
from memplan.lifetimes.storages import Storage, StorageMap
from memplan.model.graph import Copy, register_columns
from memplan.model.options import Options
from memplan.model.plans import Plan
from memplan.util.units import round_up


class OverlapCandidate(NamedTuple):
    """A result may lie partly over a source that dies at its writer."""

    result: Storage
    source: Storage
    distance: int  # from the result's start up to the source's; negative if the operand is a view well inside it

    @property
    def saving(self) -> int:
        return min(self.result.size - self.distance, self.source.size, self.result.size)


class CoveredOperand(NamedTuple):
    """While its last user runs, the first `bytes` of the source pass to the result."""

    result: Storage
    source: Storage
    bytes: int


def overlap_candidates(
    storage_map: StorageMap, overwrites: Mapping[str, str], options: Options
) -> list[OverlapCandidate]:
    """The packer takes those that pay. Of a task's results, only the largest that has any candidates is offered."""
    if (
        not options.overlap
        or options.mode == "blocks"
        or not register_columns(storage_map.graph).rows_with("may_overlap")
    ):
        return []
    taken = storage_map.storages_of(overwrites.values())
    by_writer: dict[int, list[Storage]] = {}
    for storage in storage_map.storages:
        if storage.register.may_overlap and storage.writer is not None and storage.register.id not in overwrites:
            by_writer.setdefault(storage.writer, []).append(storage)
    candidates = []
    for writer, results in sorted(by_writer.items()):
        sources = {name: storage_map.aliases[name].storage for name in sole_operands(storage_map, writer)}
        operands = {name for name, source in sources.items() if source not in taken and source.users[-1] == writer}
        offers = (candidates_of(storage_map, result, operands) for result in sorted(results, key=lambda r: -r.size))
        candidates += next(filter(None, offers), [])
    return candidates


def _may_overlap(storage: Storage) -> bool:
    return storage.may_share and not storage.register.gaps


def candidates_of(storage_map: StorageMap, result: Storage, operands: set[str]) -> list[OverlapCandidate]:
    """Those that the result has if `operands` die at its writer."""
    candidates = []
    for name, least in dict(sorted(result.register.may_overlap)).items():  # of two claims, the stricter
        source, start = storage_map.aliases[name]
        distance = round_up(least - start, storage_map.graph.alignment)
        if (
            name in operands
            and _may_overlap(source)
            and _may_overlap(result)
            and (source.region, source.register.memory) == (result.region, result.register.memory)
            and not source.lasting
            and distance < result.size
        ):
            candidates.append(OverlapCandidate(result, source, distance))
    return candidates


def covered_operands(plan: Plan, storage_map: StorageMap) -> dict[Storage, CoveredOperand]:
    """By source. Whether the distances suffice is the verifier's business."""
    found = sorted(_coverings(plan, storage_map), key=lambda covered: covered.bytes)
    return {covered.source: covered for covered in found}


def _coverings(plan: Plan, storage_map: StorageMap) -> Iterator[CoveredOperand]:
    overwritten = {storage_map.aliases.get(spot.overwrites) for spot in plan.placements.values() if spot.overwrites}
    taken = {alias.storage for alias in overwritten if alias}
    for result in storage_map.storages:
        for overlap in result.register.may_overlap:
            source, start = storage_map.aliases[overlap.register]
            lower, upper = (plan.placements.get(storage.register.id) for storage in (result, source))
            dies_here = source.users[-1:] == [result.writer] and source.writer != result.writer
            if lower and upper and dies_here and source not in taken:
                onto_itself = Copy(overlap.register, upper.offset + start - lower.offset)
                if source.lasting and onto_itself in result.register.copy_of:
                    continue  # it leaves the source as it is, which can then be kept
                reach = min(lower.offset + result.size - upper.offset, source.size)
                if reach > max(lower.offset - upper.offset, 0) and source.register.memory == result.register.memory:
                    yield CoveredOperand(result, source, reach)
