"""Our plan, written into the OneFlow Plan that it was made from."""

from dataclasses import replace
from pathlib import Path

from memplan.formats import original_of
from memplan.formats.oneflow.blocks import BlockEditor, write_copies, write_shared
from memplan.formats.oneflow.document import PlanDocument, parse_plan
from memplan.formats.oneflow.ordering import all_waits, write_ctrl_regsts, write_ranks
from memplan.formats.oneflow.reading import read_graph
from memplan.formats.oneflow.stored import read_source
from memplan.lifetimes.guards import without_guards, without_ordering
from memplan.model.graph import Graph, Register
from memplan.model.plans import NOT_SHARED, Plan
from memplan.model.source import Bindings
from memplan.model.wording import Names
from memplan.util.errors import OutputError, located, quoted
from memplan.verifier import check_source

_IN_PLACE = "inplace_consumed_regst_desc_id"


def write_back(plan: Plan, path: Path) -> bytes:
    origin = original_of(plan)
    with located(origin.name):
        data = _edit_plan(plan, parse_plan(origin))
    # Regsts that may not share stay where they were, so a fault among them is still there.
    written = replace(origin, name=str(path), data=data, rewritten=None)
    if faults := check_source(read_source(written, Bindings())).faults:
        raise OutputError(f"the Plan would be unsafe, so it was not written: {faults[0]}")
    return data


def _edit_plan(plan: Plan, target: PlanDocument) -> bytes:
    given = without_guards(read_graph(target))
    _check_expressible(plan, target, given.alignment)
    _check_same_work(plan.graph, given)
    kept = {register.id for register in plan.graph.registers}
    stale = [regst for regst in target.regsts.values() if str(regst.id) not in kept]
    waits = all_waits(plan, target, given)
    copies = {register.id: register.register_num for register in given.registers}
    recounted = [r for r in plan.graph.registers if r.register_num != copies.get(r.id, r.register_num)]
    if target.legacy:
        _write_colours(plan, target)
        write_ctrl_regsts(waits, target, stale, None)
    else:
        blocks = _write_blocks(plan, target, recounted)
        blocks.dropped.update(regst.node.get("mem_block_id") for regst in stale)
        write_ctrl_regsts(waits, target, stale, blocks)
        blocks.finish()
    _write_counts(recounted, target)
    write_ranks(plan.graph, target, given)
    return target.document.serialize()


def _check_expressible(plan: Plan, target: PlanDocument, alignment: int) -> None:
    if plan.graph.execution != "pipelined":
        raise OutputError(
            f"OneFlow overlaps its iterations, so a {plan.graph.execution} plan would be unsafe in it; "
            "leave out --execution"
        )
    if plan.graph.alignment % alignment:
        raise OutputError(f"OneFlow needs an alignment that is a multiple of {alignment}; change or leave out --align")
    if target.legacy and plan.options.mode != "blocks":
        raise OutputError("a Plan in OneFlow's format of 2018 cannot hold offsets; plan it with --mode blocks")
    if far := [ctrl for ctrl in plan.ctrl_registers if ctrl.lag > 1]:
        waiting = quoted(Names(plan.graph).task(far[0].target))
        raise OutputError(
            f"task {waiting} must wait for a task of {far[0].lag} iterations earlier, "
            "but a ctrl regst reaches back only one"
        )


def _check_same_work(graph: Graph, given: Graph) -> None:
    new, old = (
        {task.id: (task.chain_id, {*task.reads}, {*task.writes}, {*task.updates}) for task in tasks}
        for tasks in (without_ordering(without_guards(each)).tasks for each in (graph, given))
    )
    for name in new | old:
        if new.get(name) != old.get(name):
            raise OutputError(
                f"the plan changes task {quoted(Names(given).task(name))}, "
                "but only a new order and new offsets can be written into a OneFlow Plan; write it as .json"
            )


def _write_colours(plan: Plan, target: PlanDocument) -> None:
    for name, placement in plan.placements.items():
        node = target.regsts[int(name)].node
        if node.get("mem_shared_id", NOT_SHARED) != placement.mem_shared_id:
            node.set("mem_shared_id", placement.mem_shared_id)


def _write_blocks(plan: Plan, target: PlanDocument, recounted: list[Register]) -> BlockEditor:
    moved = {name for name, spot in plan.placements.items() if spot.mem_shared_id != NOT_SHARED}
    moved.update(register.id for register in recounted)
    staying = (target.regsts[int(name)] for name in plan.placements if name not in moved)
    blocks = BlockEditor(target, {regst.node.get("mem_block_id") for regst in staying})
    write_shared(plan, target, blocks)
    for register in recounted:
        shares = plan.placements[register.id].mem_shared_id != NOT_SHARED
        write_copies(register, target.regsts[int(register.id)], shares, blocks)
    for register in plan.graph.registers:
        if register.id in moved and register.may_overwrite and plan.placements[register.id].overwrites is None:
            target.regsts[int(register.id)].node.remove(_IN_PLACE, [0])
    return blocks


def _write_counts(recounted: list[Register], target: PlanDocument) -> None:
    """A task whose regsts all have one copy may get a lighter actor, which cannot handle more."""
    users: set[int] = set()
    for register in recounted:
        regst = target.regsts[int(register.id)]
        regst.node.set("register_num", register.register_num)
        users.update((regst.producer, *regst.consumers))
    for task in (target.tasks[user] for user in sorted(users)):
        if not target.legacy and task.has("all_register_num_eq_one_hint"):
            task.set("all_register_num_eq_one_hint", False)
