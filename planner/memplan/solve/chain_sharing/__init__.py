"""Sharing across chains where the graph already orders them, so that no chain has to wait for another."""

from dataclasses import replace

from memplan.lifetimes.storages import map_storages
from memplan.model.columns import evolve
from memplan.model.plans import CtrlRegister, Plan, placement_columns
from memplan.solve.budget import Budget
from memplan.solve.chain_sharing.repacking import repack_memory
from memplan.solve.ctrl import ctrl_registers


def share_without_waits(apart: Plan, joined: Plan, budget: Budget) -> Plan:
    """Never larger than the plan with the chains `apart`. The plan with merged chains, `joined`, gives the floor."""
    if _arena_bytes(joined) <= _arena_bytes(apart) and _waits_between_chains(joined) <= _waits_between_chains(apart):
        return joined
    storage_map = map_storages(apart.graph, apart.options.keep_inputs, merge_chains=True)
    if any(storage.register.gaps for storage in storage_map.storages):  # they count only within one chain
        return _summarise(apart, min(joined, apart, key=lambda plan: plan.summary.lower_bound_bytes))
    best = apart
    for memory in apart.memories:
        best = repack_memory(best, joined, storage_map, memory, budget)
    if best is not apart:
        best = evolve(best, ctrl_registers=ctrl_registers(storage_map, placement_columns(best).offset))
    return _summarise(best, joined)


def _arena_bytes(plan: Plan) -> int:
    return sum(memory.bytes for memory in plan.memories.values())


def _waits_between_chains(plan: Plan) -> set[CtrlRegister]:
    chain = {task.id: task.chain_id for task in plan.graph.tasks}
    return {ctrl for ctrl in plan.ctrl_registers if chain[ctrl.source] != chain[ctrl.target]}


def _summarise(plan: Plan, joined: Plan) -> Plan:
    arena, bound = _arena_bytes(plan), joined.summary
    summary = replace(
        bound,
        arena_bytes=arena,
        shared_bytes=arena - (bound.arena_bytes - bound.shared_bytes),
        unshared_bytes=max(arena, bound.unshared_bytes),
        optimal=arena == bound.lower_bound_bytes,
        ctrl_registers=len(plan.ctrl_registers),
    )
    return replace(plan, summary=summary)
