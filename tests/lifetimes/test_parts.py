"""Parts of a register: what is planned, what the verifier and a run accept, and the floor."""

import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import memplan
from memplan.model.graph import Copy
from memplan.verifier import check_plan, check_rewrite
from mixed_seeds import judgements, mixed_plan, moved_register, outcomes
from part_graphs import chain_of, computed, concatenation, copied, least_arena, strips, tiny_graph


def planned(document, **options):
    return memplan.plan(memplan.load(document), **options)


def edited(document, name, **keys):
    return document | {"registers": [r | keys if r["id"] == name else r for r in document["registers"]]}


def at(plan, **offsets):
    placements = {name: spot._replace(offset=offsets.get(name, spot.offset)) for name, spot in plan.placements.items()}
    memories = {name: memory._replace(bytes=1 << 16) for name, memory in plan.memories.items()}
    return replace(plan, placements=placements, memories=memories)


def lost(plan):
    return {fault.registers[0] for fault in check_plan(plan).faults if fault.kind == "clobber"}


def test_operands_are_written_into_their_concatenation():
    plan = planned(concatenation())
    both, a, b = (plan.placements[name].offset for name in ("both", "a", "b"))
    assert (plan.summary.arena_bytes, plan.summary.optimal, a - both, b - both) == (192, True, 0, 64)
    assert plan.assumptions == (
        "your kernels for 'make_both' can copy bytes onto themselves, which memmove allows and memcpy does not",
    )


@pytest.mark.parametrize("options", [{"inplace": False}, {"mode": "blocks"}])
def test_parts_need_offsets_and_running_in_place(options):
    plan = planned(concatenation(), **options)
    assert plan.summary.arena_bytes >= 256 and not plan.assumptions


def test_parts_are_not_used_where_they_save_nothing():
    assert not planned(edited(concatenation(), "y", bytes=1000)).assumptions


def test_rows_that_no_task_still_reads_are_reused():
    plan = planned(strips())
    assert (plan.summary.arena_bytes, plan.summary.optimal) == (4096 + 1024 + 128, True)


def test_concatenations_of_the_same_operands_share_one_buffer():
    steps = [computed("f0", 64, "x")]
    for count in range(1, 6):
        features = {f"f{index}": 64 * index for index in range(count)}
        steps += [copied(f"all{count}", 64 * count, **features), computed(f"f{count}", 64, f"all{count}")]
    assert planned(chain_of(*steps, inputs={"x": 8})).summary.arena_bytes == 6 * 64


def test_slices_come_first_where_that_is_smaller():
    thirds = [copied(name, 128, whole=-128 * index) for index, name in enumerate("abc")]
    ends = computed("ab", 128, "a", "b", may_overwrite=["a"]), copied("both", 256, ab=0, c=128)
    assert planned(chain_of(computed("whole", 384, "x"), *thirds, *ends, inputs={"x": 8})).summary.arena_bytes == 392


def test_a_part_is_not_overwritten_in_place_while_its_whole_is_needed():
    steps = computed("a", 64, "x"), computed("b", 64, "x"), copied("both", 128, a=0, b=64)
    later = computed("relu", 64, "a", may_overwrite=["a"]), computed("y", 8, "both", "relu")
    plan = planned(chain_of(*steps, *later, inputs={"x": 8}))
    assert lost(at(plan, x=1000, y=2000, both=0, a=0, b=64, relu=0)) == {"both"}


def test_the_verifier_follows_each_piece():
    plan = at(planned(strips(count=2, halo=0)), x=9000, y=9000, image=0, in0=0, in1=1024, result=4096)
    assert not lost(at(plan, out0=4096, out1=0)), "the first rows are dead by then"
    assert lost(at(plan, out0=4096, out1=1)) == {"in1"}
    assert lost(at(plan, out0=1024, out1=5120)) == {"image"}
    assert "image" in lost(at(plan, out0=4096, out1=5120, in0=1)), "a copy that is shifted overwrites its source"


@pytest.mark.parametrize("order", [1, -1])
def test_a_task_may_not_overwrite_what_it_leaves_in_place(order):
    results = [
        {"id": "same", "bytes": 8, "copy_of": [{"register": "x"}]},
        {"id": "new", "bytes": 8, "may_overwrite": ["x"]},
    ]
    task = {"id": "t", "reads": ["x"], "writes": ["same", "new"], "order_in_graph": 0}
    registers = [{"id": "x", "bytes": 8}, *results[::order]]
    plan = planned({"inputs": ["x"], "outputs": ["same", "new"], "registers": registers, "tasks": [task]})
    assert plan.summary.arena_bytes == 16
    assert lost(at(plan, x=0, same=0, new=0)) == {"same"}


@pytest.mark.parametrize(
    ("document", "options", "reason"),
    [
        (concatenation(), {"mode": "blocks"}, "it needs --mode offsets"),
        (concatenation(execution="dataflow"), {}, "it needs sequential execution"),
        (concatenation(alignment=128), {}, "'b' would start at an offset that is not a multiple of 128 B"),
        (edited(concatenation(), "a", memory="sram"), {}, "'a' is in another memory"),
        (edited(concatenation(), "b", enable_mem_sharing=False), {}, "'b' may not share its bytes"),
        (edited(concatenation(), "a", pinned_offset=0), {}, "it or 'a' is pinned"),
    ],
)
def test_a_claim_that_cannot_count_gets_a_note(document, options, reason):
    assert planned(document, **options).graph.notes == (f"copy_of is not used for 'both', because {reason}.",)


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        ([{"register": "x"}], "its writer does not read"),
        ([{"register": "a", "offset": 128}], "none of its bytes"),
        ([{"register": "a"}, {"register": "b", "offset": 63}], "on the bytes of another operand"),
    ],
)
def test_an_impossible_claim_is_refused(claims, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.load(edited(concatenation(), "both", copy_of=claims))


def test_a_pass_may_drop_a_claim_but_not_change_one():
    graph = memplan.load(concatenation())

    def with_claims(*claims):
        return replace(graph, registers=tuple(replace(r, copy_of=claims) if r.copy_of else r for r in graph.registers))

    assert not check_rewrite(graph, with_claims(Copy("a", 0)))
    assert (
        "has a copy_of that it did not have before"
        in check_rewrite(graph, with_claims(Copy("a", 64), Copy("b", 0)))[0].message
    )


def test_the_executor_gives_the_values_of_a_run_that_shares_nothing():
    def cut(begin):
        return lambda image, out: np.copyto(out, image[begin : begin + len(out)])

    kernels = {f"make_in{index}": cut(max(index * 1024 - 128, 0)) for index in range(4)}
    kernels |= {f"make_out{index}": lambda rows, out: np.add(rows[:1024], rows[-1024:], out=out) for index in range(4)}
    kernels["make_image"] = lambda x, out: np.copyto(out, np.random.default_rng(0).integers(0, 256, 4096, np.uint8))
    kernels["make_result"] = lambda *arrays: np.concatenate(arrays[:-1], out=arrays[-1])
    kernels["make_y"] = lambda result, out: np.copyto(out, result[::512])
    found = []
    for inplace in (True, False):
        arena = memplan.Arena(planned(strips() | {"outputs": ["result"]}, inplace=inplace), device="cpu")
        memplan.Executor(arena, kernels).run()
        found.append((arena.plan.summary.arena_bytes, bytes(arena["result"])))
    assert found[0][0] < found[1][0] and found[0][1] == found[1][1]


def test_the_floor_is_never_above_the_best_layout():
    tally = Counter()
    for seed in range(150):
        document = tiny_graph(seed)
        summary, best = planned(document, effort=0.01).summary, least_arena(document)
        assert summary.lower_bound_bytes <= best <= summary.arena_bytes, seed
        tally.update(tight=summary.lower_bound_bytes == best, reached=summary.arena_bytes == best)
    assert min(tally.values()) > 100, tally


def test_mixed_graphs_with_copies_keep_every_value():
    found = Counter(outcome for seed in range(150) for outcome in outcomes(seed, copies=True))
    assert found["seeds with no wrong value"] == 150, found
    assert found.keys() >= {"reorder", "overlap", "fuse", "recompute"}


def test_the_verifier_and_a_run_find_every_wrong_value():
    tally = Counter()
    for seed in range(60):
        (graph, plan), rng = mixed_plan(seed, copies=True), random.Random(seed)
        assert not any(judgements(graph, plan, seed)), seed
        for _ in range(3):
            is_wrong, is_refused, is_corrupt = judgements(graph, moved_register(plan, rng), seed)
            assert is_wrong <= is_corrupt <= is_refused, seed
            tally[is_refused] += 1
    assert min(tally.values()) > 30, tally


def test_the_floor_holds_a_register_that_repeats_its_operand():
    twice = computed("twice", 128, "a", copy_of=[{"register": "a"}, {"register": "a", "offset": 64}])
    summary = planned(chain_of(computed("a", 64, "x"), twice, inputs={"x": 8})).summary
    assert (summary.arena_bytes, summary.optimal) == (128, True)


@pytest.mark.parametrize("grain", ["coarse", "fine"])
def test_a_runtime_graph_keeps_only_claims_that_still_hold(cli, tmp_path, grain):
    (path := tmp_path / "strips.json").write_text(json.dumps(strips()))
    assert cli("graph", path, "--grain", grain, "--stages", "2", "-o", tmp_path / "staged.json").exit_code == 0
    assert memplan.verify(memplan.plan(memplan.load(tmp_path / "staged.json"))) == []
