"""What passes are told of a OneFlow Plan, and what becomes of their results."""

from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import pairwise

import networkx as nx
import pytest

import memplan
from memplan.formats.oneflow import schema
from memplan.formats.proto.binary import message_class
from memplan.lifetimes.guards import without_guards, without_ordering
from oneflow_edits import ONEFLOW, as_version_1, content, sample_text
from random_orders import shuffled

LENET = ONEFLOW / "lenet_train.plan.pb.gz"


@cache
def lenet():
    return memplan.load(LENET)


def edited(tmp_path, edit):
    message = message_class(schema.MODERN, "Plan").FromString(content(LENET))
    edit(message)
    (tmp_path / "job.pb").write_bytes(message.SerializeToString())
    return memplan.load(tmp_path / "job.pb")


def regst_edges(graph):
    writers = {name: task.id for task in graph.tasks for name in task.writes}
    return nx.DiGraph((writers[name], task.id) for task in graph.tasks for name in task.reads + task.updates)


def largest_chain(graph):
    [(chain, _)] = Counter(task.chain_id for task in graph.tasks).most_common(1)
    return [task for task in graph.tasks if task.chain_id == chain]


def test_optimizers_update_their_variables_and_copies_have_effects():
    writers = {name: task.op for task in lenet().tasks for name in task.writes}
    optimizers = [task for task in lenet().tasks if task.op == "momentum_update"]
    assert [[writers[name] for name in task.updates] for task in optimizers] == [["variable"] * 2] * 10
    assert {task.role for task in optimizers} == {"optimizer"}
    facts = {task.op: (task.kind, task.effects) for task in lenet().tasks}
    assert facts["relu"] == ("elementwise", False)
    assert facts["conv2d"] == ("opaque", False)
    assert facts["copy_h2d"] == facts[None] == ("opaque", True)
    assert {task.role for task in lenet().tasks if task.op == "conv2d"} == {"forward"}
    assert {task.role for task in lenet().tasks if task.op == "conv_filter_grad"} == {"backward"}


def test_ordering_regsts_are_those_that_make_a_chain_linear():
    graph = without_guards(lenet())
    neighbours = {(one.id, other.id) for one, other in pairwise(largest_chain(graph))}
    dropped = set(regst_edges(graph).edges) - set(regst_edges(without_ordering(graph)).edges)
    assert dropped
    assert dropped < neighbours <= set(regst_edges(graph).edges)


def test_an_order_that_the_operator_asked_for_is_not_dropped(tmp_path):
    name = next(register.id for register in lenet().registers if register.ordering)
    [first] = [task for task in lenet().tasks if name in task.writes]
    [second] = [task for task in lenet().tasks if name in task.reads]

    def ask(message):
        [table] = message.job_id2op_attribute_ref_table
        [entry] = [entry for entry in table.value.op_name2op_attribute if entry.key.decode() == second.layer]
        entry.value.op_conf.ctrl_in_op_name.append(first.layer.encode())

    assert not next(register for register in edited(tmp_path, ask).registers if register.id == name).ordering


def test_the_range_of_copies_comes_from_the_regst(tmp_path):
    name = int(next(task for task in lenet().tasks if task.op == "conv2d").writes[0])

    def widen(message):
        for entry in (entry for task in message.task for entry in task.produced_regst_desc):
            entry.value.min_register_num = entry.value.max_register_num = entry.value.register_num
            entry.value.max_register_num += 3 * (entry.value.regst_desc_id == name)

    ranges = {r.id: (r.min_register_num, r.max_register_num) for r in edited(tmp_path, widen).registers}
    assert {key: span for key, span in ranges.items() if span != (None, None)} == {str(name): (1, 4)}


def chain_orders(graph):
    orders = {}
    for task in graph.tasks:
        orders.setdefault(task.chain_id, []).append(task.id)
    return orders


def written(plan, path):
    plan.save(path)
    assert memplan.verify(path) == []
    return memplan.load_plan(path)


@pytest.mark.parametrize("seed", range(3))
def test_a_new_order_is_written_with_its_ordering_regsts(tmp_path, seed):
    graph = shuffled(without_ordering(without_guards(lenet())), seed)
    assert chain_orders(graph) != chain_orders(lenet())
    plan = memplan.plan(graph)
    back = written(plan, tmp_path / "out.pb")
    assert [task.id for task in back.graph.tasks] == [task.id for task in graph.tasks]
    assert back.summary.shared_bytes == plan.summary.shared_bytes
    edges = regst_edges(without_guards(back.graph))
    assert all(edges.has_edge(one.id, other.id) for one, other in pairwise(largest_chain(graph)))
    # The new links are known for what they are, and every update is still ordered by regsts.
    bare = without_ordering(without_guards(back.graph))
    assert [(t.reads, t.updates, t.effects) for t in bare.tasks] == [
        (t.reads, t.updates, t.effects) for t in graph.tasks
    ]


def test_reordering_lowers_the_bytes_of_the_written_plan(cli, tmp_path):
    assert cli("plan", LENET, "--reorder", "-o", tmp_path / "out.pb").exit_code == 0
    assert cli("verify", tmp_path / "out.pb").exit_code == 0
    assert memplan.load_plan(tmp_path / "out.pb").summary.shared_bytes < memplan.plan(lenet()).summary.shared_bytes


@pytest.mark.parametrize("layout", [str, as_version_1], ids=["0.9", "1.0"])
def test_a_new_order_in_text(tmp_path, layout):
    (tmp_path / "job.txt").write_text(layout(sample_text("resnet18_infer")))
    given = memplan.load(tmp_path / "job.txt")
    graph = shuffled(without_ordering(without_guards(given)), 1)
    back = written(memplan.plan(graph), tmp_path / "out.txt")
    assert chain_orders(back.graph) == chain_orders(graph) != chain_orders(given)


def test_a_graph_with_other_operands_is_refused(tmp_path):
    graph = without_ordering(without_guards(lenet()))
    tasks = tuple(replace(task, reads=task.reads + task.updates, updates=()) for task in graph.tasks)
    with pytest.raises(memplan.OutputError, match="the plan changes task 'System-Train-TrainStep-Assign'"):
        memplan.plan(replace(graph, tasks=tasks)).save(tmp_path / "out.pb")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("capacity", [None, {"cuda:0": 1}], ids=["free", "with waits"])
def test_chains_in_one_block_are_verified_by_their_edges(tmp_path, capacity):
    plan = memplan.plan(lenet(), across_chains=True, capacity=capacity)
    back = written(plan, tmp_path / "out.pb")
    assert back.summary.shared_bytes == plan.summary.shared_bytes
    assert back.graph.exclusive_chains == ()


def test_more_copies_get_a_block_of_their_own(tmp_path):
    graph = lenet()
    in_place = next(register for register in graph.registers if register.may_overwrite)
    names = {in_place.id, next(task for task in graph.tasks if task.op == "max_pool_2d").writes[0]}
    registers = tuple(replace(r, register_num=3) if r.id in names else r for r in graph.registers)
    back = written(memplan.plan(replace(graph, registers=registers)), tmp_path / "out.pb")
    assert {r.id for r in back.graph.registers if r.register_num == 3} == names
    message = message_class(schema.MODERN, "Plan").FromString(content(tmp_path / "out.pb"))
    sizes = {block.mem_block_id: block.mem_size for block in message.block_chunk_list.mem_block}
    for task in message.task:
        for regst in (entry.value for entry in task.produced_regst_desc if str(entry.value.regst_desc_id) in names):
            assert sizes[regst.separated_header_mem_block_id] == 3 * 64
            assert not task.all_register_num_eq_one_hint
            assert not regst.HasField("inplace_consumed_regst_desc_id") or regst.inplace_consumed_regst_desc_id == -1
