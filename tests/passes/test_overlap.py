"""`--overlap` on graphs: the planner, the verifier, the oracle and the arena, each held against the others."""

import copy
import json
import random
from itertools import combinations, pairwise

import pytest
from ortools.sat.python import cp_model

import arena_plans
import memplan
from arithmetic import arithmetic_graph, results, results_in_arena
from arithmetic_graphs import WINDOW
from memplan.analysis.compare.footprint import footprint_of
from memplan.analysis.compare.outline import outline_of
from memplan.analysis.peaks import peak_of
from memplan.formats.memplan_json.plans import write_plan
from memplan.lifetimes.timeline import timeline_of
from memplan.model.options import options_for
from memplan.solve.budget import Budget, Clock
from memplan.solve.placing import place_graph
from oracle import Oracle, is_safe
from random_graphs import EXECUTIONS, random_graph, with_overlaps


def chain(sizes, distances, **keys):
    registers = [{"id": f"r{index}", "bytes": size} for index, size in enumerate(sizes)]
    for (source, result), distance in zip(pairwise(registers), distances, strict=True):
        result["may_overlap"] = [{"register": source["id"], "min_distance": distance}]
    tasks = [{"id": f"t{i}", "op": "conv", "reads": [f"r{i}"], "writes": [f"r{i + 1}"]} for i in range(len(distances))]
    return {"registers": registers, "tasks": tasks, "inputs": ["r0"], "outputs": [registers[-1]["id"]], **keys}


def planned(document, **options):
    return memplan.plan(memplan.load(document), **{"overlap": True, "effort": 0.01} | options)


def packed(document, merge_chains=False, **options):
    """With overlap even where it gains nothing, and the driver would take it back."""
    options = options_for(
        {"overlap": True, "across_chains": merge_chains, **options}, None, options.get("capacity", ())
    )
    return place_graph(memplan.load(document), options, Budget(0.002, 1, Clock(None)), merge_chains)


def as_file(plan):
    return json.loads(write_plan(plan))


def overlapping_pairs(document):
    oracle = Oracle(document)
    for register in document["registers"]:
        for claim in register.get("may_overlap", []) if "view_of" not in register else []:
            root = oracle.bases(claim["register"])[-1]
            in_turn = oracle.writer[register["id"]] not in oracle.users(root) or "overwrites" in register
            if "offset" in oracle.registers[root] and not in_turn and oracle.overlap(register["id"], root):
                yield register, oracle.address(claim["register"]) - claim["min_distance"]


def clobbers(document):
    return [fault for fault in memplan.verify(document) if fault.kind in ("clobber", "inplace")]


def test_it_is_off_unless_asked_for_and_says_what_it_assumes():
    document = chain([100, 100], [10])
    plain, overlapped = planned(document, overlap=False), planned(document)
    assert (plain.summary.arena_bytes, plain.assumptions) == (200, ())
    assert (overlapped.summary.arena_bytes, overlapped.summary.optimal) == (110, True)
    assert "you run 'conv' with the kernels that" in overlapped.assumptions[0]


@pytest.mark.parametrize(
    ("document", "options", "arena"),
    [
        (chain([100, 60], [0]), {}, 100),
        (chain([100, 100], [10]), {"align": 16}, 128),
        (chain([100, 100], [100]), {}, 200),
        (chain([100, 100], [10]), {"keep_inputs": True}, 200),
        (chain([100, 100], [10]), {"mode": "blocks"}, 200),
        (chain([100, 100], [10], outputs=["r0", "r1"]), {}, 200),
        (chain([100, 100], [10], execution="pipelined"), {}, 200),
        (chain([100] * 4, [30] * 3), {}, 190),
        (chain([100] * 9, [30] * 8), {}, 200),  # the whole staircase would take 340
        (chain([100, 100, 100, 20, 100, 100], [30, 30, 0, 85, 30]), {}, 160),
    ],
)
def test_the_arena_is_the_least_that_the_rule_allows(document, options, arena):
    summary = planned(document, **options).summary
    assert (summary.arena_bytes, summary.optimal) == (arena, True)


def test_the_distance_is_a_minimum_and_not_an_offset():
    document = chain([100, 100], [10])
    document["registers"][0]["pinned_offset"] = 37
    plan = planned(document)
    assert plan.summary.arena_bytes == 137
    document["registers"][1]["alignment"] = 25
    assert planned(document).placements["r1"].offset in (0, 25)


def test_a_long_staircase_is_laid_out_exactly_with_no_search():
    # Two steps down; then the small register lets the next one start at the top again.
    sizes, distances = [100, 100, 100, 20] * 500, [30, 30, 0, 85] * 500
    summary = planned(chain(sizes, distances[:-1]), effort=0).summary
    assert (summary.arena_bytes, summary.optimal) == (160, True)


def test_exclusive_chains_overlap_on_a_clock_that_runs_either_way():
    registers, tasks = [], []
    for number, name in enumerate("abc"):
        claims = [[], *([{"register": f"{name}_r{i}", "min_distance": 10 + number}] for i in range(2))]
        registers += [{"id": f"{name}_r{i}", "bytes": 100, "may_overlap": claims[i]} for i in range(3)]
        steps = [([], [0]), ([0], [1]), ([1], [2]), ([2], [])]
        for reads, writes in ([[f"{name}_r{i}" for i in side] for side in step] for step in steps):
            tasks.append({"id": f"t{len(tasks)}", "reads": reads, "writes": writes, "chain_id": number})
    summary = planned({"registers": registers, "tasks": tasks, "exclusive_chains": [[0, 1, 2]]}).summary
    assert (summary.arena_bytes, summary.lower_bound_bytes) == (124, 124)


def least_height(document):
    """For one sequential chain with no views, from the rule as the manual states it."""
    model, size = cp_model.CpModel(), {register["id"]: register["bytes"] for register in document["registers"]}
    at, height = {name: model.new_int_var(0, 999, "") for name in size}, model.new_int_var(0, 999, "")
    first = {"r0": -1} | {task["writes"][0]: step for step, task in enumerate(document["tasks"])}
    last = first | {name: step for step, task in enumerate(document["tasks"]) for name in task["reads"]}
    last[document["outputs"][0]] += 1
    needed = {
        (register["id"], claim["register"]): claim["min_distance"]
        for register in document["registers"]
        for claim in register.get("may_overlap", [])
        if last[claim["register"]] == first[register["id"]]
    }
    for one, other in combinations(size, 2):
        if first[other] <= last[one]:
            below = model.new_bool_var("")
            model.add(at[other] + min(needed.get((other, one), 999), size[other]) <= at[one]).only_enforce_if(below)
            model.add(at[one] + size[one] <= at[other]).only_enforce_if(~below)
    model.add_max_equality(height, [at[name] + size[name] for name in size])
    model.minimize(height)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    assert solver.solve(model) == cp_model.OPTIMAL
    return solver.value(height)


def test_the_floor_and_the_arena_meet_at_the_true_optimum():
    for seed in range(60):
        rng = random.Random(seed)
        document = chain([rng.randint(1, 20) for _ in range(7)], [0] * 6)
        for index, task in enumerate(document["tasks"]):
            task["reads"] = sorted({f"r{index}", *(f"r{rng.randint(0, index)}" for _ in range(rng.randint(0, 2)))})
            claims = [{"register": name, "min_distance": rng.choice([0, 1, 3, 8])} for name in task["reads"]]
            document["registers"][index + 1]["may_overlap"] = claims
        summary = planned(document, effort=0.2).summary
        assert summary.lower_bound_bytes == least_height(document) == summary.arena_bytes, seed


@pytest.mark.parametrize("merge_chains", [False, True])
@pytest.mark.parametrize("execution", EXECUTIONS)
def test_every_plan_is_safe_and_one_byte_too_close_is_not(execution, merge_chains):
    pairs = 0
    for seed in range(50):
        document = as_file(
            packed(with_overlaps(random_graph(seed, execution), seed), merge_chains, inplace=seed % 3 > 0)
        )
        assert memplan.verify(document) == [] and is_safe(document), seed
        assert document["summary"]["lower_bound_bytes"] <= document["summary"]["arena_bytes"]
        for ctrl in document["ctrl_registers"]:
            others = [c for c in document["ctrl_registers"] if c is not ctrl]
            assert clobbers(document | {"ctrl_registers": others}), (seed, ctrl)
        for register, highest in list(overlapping_pairs(document)):
            home, register["offset"] = register["offset"], highest + 1
            if (register, highest) in overlapping_pairs(document):
                assert clobbers(document) and not is_safe(document), seed
                pairs += 1
            register["offset"] = home
    assert pairs > 3


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_the_verifier_agrees_with_the_oracle_on_arbitrary_moves(execution):
    verdicts = []
    for seed in range(30):
        rng = random.Random(seed)
        original = as_file(packed(with_overlaps(random_graph(seed, execution), seed), inplace=False))
        for _ in range(8):
            document = copy.deepcopy(original)
            oracle = Oracle(document)
            result = rng.choice([r for r in document["registers"] if r.get("may_overlap") and "view_of" not in r])
            source = oracle.registers[oracle.bases(rng.choice(result["may_overlap"])["register"])[-1]]
            result["offset"] = max(source.get("offset", 0) - rng.randint(-2, 6), 0)
            verdicts.append(is_safe(document))
            assert verdicts[-1] == (not clobbers(document)), seed
    assert 10 < sum(verdicts) < len(verdicts) - 10


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_it_is_never_worse_and_real_arithmetic_gives_the_same_results(execution):
    gains = 0
    for seed in range(40):
        document = arithmetic_graph(seed, execution, tasks=10)
        registers = {register["id"]: register for register in document["registers"]}
        for task in (task for task in document["tasks"] if (task["op"], task["kind"]) == ("map", "elementwise")):
            task["op"], claims = "window", [{"register": name, "min_distance": WINDOW} for name in task["reads"]]
            for name in task["writes"]:
                registers[name] |= {"may_overwrite": [], "may_overlap": claims}
        graph = memplan.load(document)
        across_chains = seed % 2 == 0
        options = {"effort": 0.002, "across_chains": across_chains}
        plain, plan = (memplan.plan(graph, overlap=overlap, **options) for overlap in (False, True))
        assert plan.summary.arena_bytes <= plain.summary.arena_bytes, seed
        assert results_in_arena(graph, plan, seed) == results(graph), seed
        gains += plan.summary.arena_bytes < plain.summary.arena_bytes
    assert gains


def test_run_and_verify_notice_an_overlap_that_is_too_close(cli, tmp_path):
    document, path = as_file(planned(chain([100, 100], [10]))), tmp_path / "plan.json"
    for offset, status in ((0, 0), (1, 1)):
        document["registers"][1]["offset"] = offset
        path.write_text(json.dumps(document))
        assert cli("run", path, "--device", arena_plans.DEVICE).exit_code == status
        assert (verdict := cli("verify", path)).exit_code == status
    assert "starts only 9 B below 'r0', and must start at least 10 B below" in " ".join(verdict.output.split())


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_what_is_made_from_a_plan_counts_the_common_bytes_once(cli, tmp_path, execution):
    for seed in range(25):
        document = with_overlaps(random_graph(seed, execution), seed)
        for register in document["registers"]:
            register.pop("memory", None)
        plan = packed(document)
        plan.save(tmp_path / "out.csv")
        assert memplan.verify(tmp_path / "out.csv") == [], seed
        timeline = timeline_of(plan)
        parts = [part for span in timeline.memories["default"] for part in span.parts()]
        for one, other in combinations(parts, 2) if "exclusive_chains" not in document else []:
            meet = max(one.lower, other.lower) < min(one.upper, other.upper)
            assert not meet or max(one.begin, other.begin) >= min(one.end, other.end), seed
        for compared in (plan, outline_of(plan)):
            assert sum(footprint_of(compared).live_at_peak("default").values()) <= plan.summary.arena_bytes, seed
        plan.save(tmp_path / "plan.json")
        assert seed > 8 or cli("run", tmp_path / "plan.json", "--device", arena_plans.DEVICE).exit_code == 0, seed


def test_the_header_explain_and_diff_tell_of_it(cli, tmp_path):
    document = chain([100, 100], [10])
    planned(document, overlap=False).save(old := tmp_path / "old.json")
    (plan := planned(document)).save(new := tmp_path / "new.json")
    plan.save(tmp_path / "net.h")
    assert "with the kernels that the distances" in (tmp_path / "net.h").read_text()
    assert peak_of(timeline_of(plan), "default").bytes == 110
    assert "90 B of r0" in cli("explain", new, "--register", "r1").output
    assert "now overlapped by a result" in cli("diff", old, new).output
