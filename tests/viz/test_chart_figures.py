"""Every size that a chart states, and the height of what it draws, against the library's own answers."""

import json
import re
from collections import defaultdict
from xml.etree import ElementTree

import pytest

import memplan
from drawn_plans import LENET, NAMES, PADDLE_LENET, QUICK, SMALL_CNN, drawn_plan, tight_capacity, two_memory_stages
from memplan.model.wording import Names
from memplan.util.units import format_size, round_up
from pipeline_programs import mlp_training
from places import SAMPLES
from report_cases import saved

SIZE = re.compile(r"(?<![\d,.])(?:[\d,]+ B|\d+\.\d\d [KMGTPE]iB)\b")
TIP = re.compile(r"(.*): ([\d,]+) B[^;]*?(?:, and ([\d,]+) B of padding)?; at byte ([\d,]+),")


class Chart:
    """A test takes out the texts that it checks, and in the end no size may be left."""

    def __init__(self, svg):
        self.root = ElementTree.fromstring(svg)
        self.unchecked = {node for node in self.root.findall(".//{*}text") if SIZE.search(node.text or "")}

    def all(self, *roles):
        return [node for node in self.root if node.get("class") in roles]

    def take(self, *roles):
        self.unchecked -= set(nodes := self.all(*roles))
        return nodes

    def sizes(self, role):
        return SIZE.findall(" ".join(node.text for node in self.take(role)))

    def axes(self):
        """For each byte axis from the top, a function from a height in the picture to bytes, and a pixel's bytes."""
        ticks = []
        for node in self.take("bytes"):
            ticks += [[]] * (node.text == "0 B")
            ticks[-1].append((float(node.get("y")) - 0.35 * 11, parsed(node.text)))
        return [Axis(own) for own in ticks]

    def finish(self):
        assert [node.text for node in self.unchecked] == []


class Axis:
    def __init__(self, ticks):
        (self.zero, _), (y, size) = ticks[0], ticks[-1]
        self.pixel = size / (self.zero - y)
        assert all(self.shows(y, size) for y, size in ticks)

    def shows(self, y, size):
        return abs((self.zero - y) * self.pixel - size) <= 0.02 * self.pixel + 0.006 * size


def parsed(text):
    number, unit = text.split()
    return float(number) * 1024 ** "BKMGT".index(unit[0])


def top_of(path):
    return min(float(y) for y in re.findall(r"M[\d.]+ ([\d.]+)", path.get("d")))


def tip(node):
    return node.find("{*}title").text


def exact_and_rounded(size):
    return [f"{size:,} B", format_size(size)][: 1 + (size >= 1024)]


def drawn(plan, view, **options):
    found = memplan.report(plan, view=view, capacity=tight_capacity(plan), **options)
    chart = Chart(found.text)
    [name] = found.verdict.excess_bytes
    expected = exact_and_rounded(found.verdict.capacity[name]) + exact_and_rounded(found.verdict.excess_bytes[name])
    assert chart.all("verdict")[0].text.startswith("Does not fit in ")
    assert (f"of memory {name}:" in chart.all("verdict")[0].text) == (len(plan.memories) > 1)
    assert chart.sizes("verdict") == expected
    return found, chart


def check_headings(chart, peaks, memories):
    assert chart.sizes("memory") == [format_size(size) for p in peaks for size in (p.arena_bytes, p.live_bytes)]
    text = " ".join(node.text for node in chart.all("memory"))
    if list(memories) == ["default"]:
        assert text.startswith(("The arena is", "The head is")) and "default" not in chart.all("title")[0].text
    else:
        assert all(f"Memory {peak.memory}: the " in text for peak in peaks)


def shown_name(found, register):
    return Names(found.plan.graph).register(register.id)


def own_bytes(found):
    """Name and bytes, of the registers that are no views. Names may repeat."""
    registers = {register.id: register for register in found.plan.graph.registers}
    own = (life for life in found.lifetimes if not registers[life.id].view_of)
    return [(shown_name(found, life), life.bytes * registers[life.id].register_num) for life in own]


def lifetimes_in_tips(found, bars):
    """Each tip must name a register with just that size, padding and offset."""
    unit, drawn_lives = found.plan.graph.alignment, []
    lives = {(shown_name(found, life), f"{life.bytes:,}", f"{life.offset:,}"): life for life in found.lifetimes}
    for bar in bars:
        name, size, padding, offset = TIP.match(tip(bar)).groups()
        drawn_lives.append(life := lives[name, size, offset])
        assert bool(padding) == (round_up(life.bytes, unit) > life.bytes)
    assert bars
    return drawn_lives


def left_for_arena(found, name):
    return found.verdict.capacity[name] - (found.verdict.needed_bytes[name] - found.plan.memories[name].bytes)


@pytest.mark.parametrize("name", NAMES)
def test_lifetimes(name):
    found, chart = drawn(drawn_plan(name), "lifetimes", show_all=True)
    peaks, sizes, placements = list(found.peaks.values()), own_bytes(found), found.plan.placements
    check_headings(chart, peaks, found.peaks)
    lifetimes_in_tips(found, chart.all("bar"))
    blocks = defaultdict(int)
    for life in found.lifetimes:
        key = f"block {placements[life.id].mem_shared_id}"
        blocks[key] = max(blocks[key], round_up(life.bytes, found.plan.graph.alignment))
    rows = chart.all("register", "block")
    stated = list(zip(map(tip, rows), chart.sizes("size"), strict=True))
    assert set(stated) <= {(key, format_size(size)) for key, size in (*blocks.items(), *sizes)}
    if name != "blocks":
        assert sorted(stated) == sorted((key, format_size(size)) for key, size in sizes if size)
        assert {tip(row) for row in rows if row.get("font-weight")} == {
            shown_name(found, live) for p in peaks for live in p.live
        }
    limits = [left_for_arena(found, peak.memory) for peak in peaks]
    assert chart.sizes("limit") == list(map(format_size, limits))
    drawn_together = zip(chart.axes(), chart.all("curve"), chart.all("capacity"), peaks, limits, strict=True)
    for axis, curve, line, peak, limit in drawn_together:
        assert axis.shows(top_of(curve), peak.live_bytes)
        assert axis.shows(top_of(line), limit)
    assert len(chart.all("excess")) == (peaks[0].live_bytes > limits[0])
    chart.finish()


def test_what_is_not_drawn_by_itself_is_in_a_group():
    plan = memplan.plan(memplan.load(PADDLE_LENET), **QUICK)
    found = memplan.report(plan, view="lifetimes")
    chart, sizes, [peak] = Chart(found.text), [own for own in own_bytes(found) if own[1]], found.peaks.values()
    rows, groups = list(map(tip, chart.all("register"))), list(map(tip, chart.all("group")[::2]))
    assert len(rows) + sum(int(group.rsplit(": ")[-1].split()[0]) for group in groups) == len(sizes) > 46
    assert max(sizes, key=lambda entry: entry[1])[0] in rows
    assert {shown_name(found, live) for live in peak.live[:3]} <= set(rows)


def test_a_group_gives_the_most_that_is_live_at_once():
    sizes = [9000] * 40 + [100, 200, 300] * 10
    graph = {
        "registers": [{"id": f"r{i}", "bytes": size} for i, size in enumerate(sizes)],
        "tasks": [
            {"id": f"t{i}", "op": "large" if size > 300 else "small", "reads": [f"r{i - 1}"][:i], "writes": [f"r{i}"]}
            for i, size in enumerate(sizes)
        ],
    }
    chart = Chart(memplan.report(graph, view="lifetimes").text)
    assert [node.text for node in chart.all("group")[::2]] == ["large (5)", "small (30)"]
    assert chart.sizes("size")[-2:] == [format_size(18_000), "500 B"]


@pytest.mark.parametrize("name", NAMES)
def test_arena(name):
    found, chart = drawn(drawn_plan(name), "arena")
    peaks, runtime = list(found.peaks.values()), found.plan.runtime
    check_headings(chart, peaks, found.peaks)
    axes, bars = chart.axes(), chart.all("bar")
    maps = dict(zip(found.peaks, axes[1::2], strict=True))
    assert all(a.shows(top_of(c), p.live_bytes) for a, c, p in zip(axes[::2], chart.all("curve"), peaks, strict=True))
    for bar, life in zip(bars, lifetimes_in_tips(found, bars), strict=True):
        bottom = float(bar.get("y")) + float(bar.get("height"))
        assert maps[life.memory].shows(bottom, life.offset) or name in ("overlap", "parts")  # some bytes only
    keys = [found.verdict.capacity[peak.memory] for peak in peaks]
    if runtime.tail_bytes:
        scratch = sum(live.bytes for live in peaks[0].live if live.why.startswith("scratch"))
        keys = [runtime.tail_bytes, runtime.head_bytes, scratch, *keys]
        assert chart.sizes("runtime") == SIZE.findall(runtime.headline)
        assert maps["default"].shows(float(chart.all("tail")[0].get("y")), runtime.total_bytes)
    assert chart.sizes("key") == list(map(format_size, keys))
    assert maps[peaks[0].memory].shows(top_of(chart.all("capacity")[not runtime.tail_bytes]), keys[-len(peaks)])
    assert bool(chart.all("whole")) == (name == "parts")
    chart.finish()


@pytest.mark.parametrize("name", NAMES)
def test_conflicts(name):
    found, chart = drawn(drawn_plan(name), "conflicts", show_all=True)
    shared = {life.memory for life in found.lifetimes if found.plan.placements[life.id].mem_shared_id >= 0}
    check_headings(chart, [peak for peak in found.peaks.values() if peak.memory in shared], found.peaks)
    assert chart.sizes("size") == [format_size(life.bytes) for life in lifetimes_in_tips(found, chart.all("node"))]
    assert chart.sizes("omitted") == [format_size(p.arena_bytes) for m, p in found.peaks.items() if m not in shared]
    chart.finish()


def live_bytes_by_task(found, memory):
    """From the lifetimes alone, so only for a plan in which each register is whole and none lies on another."""
    position = {task.id: index for index, task in enumerate(found.plan.graph.tasks)}
    curve = dict.fromkeys(position, 0)
    for life in (life for life in found.lifetimes if life.memory == memory):
        for task in list(position)[position.get(life.first_task, 0) : position[life.last_task] + 1]:
            curve[task] += round_up(life.bytes, found.plan.graph.alignment)
    return curve


def test_each_task_of_a_pipeline_has_its_own_memorys_live_bytes():
    found, chart = drawn(drawn_plan("pipeline"), "graph", show_all=True)
    check_headings(chart, list(found.peaks.values())[:1], found.peaks)
    curves = {memory: live_bytes_by_task(found, memory) for memory in found.peaks}
    tasks, registers = found.plan.graph.tasks, {register.id: register for register in found.plan.graph.registers}
    groups = chart.root.findall(".//{*}g")
    boxes = {int(group.get("id")[5:]): group for group in groups if group.get("id", "").startswith("step-")}
    assert len(boxes) == len(tasks)
    for step, task in enumerate(tasks, min(boxes)):
        facts, memory = boxes[step].findall(".//{*}text")[-1], f"stage:{task.chain_id}"
        assert facts.text == f"position {task.order_in_graph} · {format_size(curves[memory][task.id])} live in {memory}"
        chart.unchecked.remove(facts)
    passed, writers = defaultdict(int), {name: task.id for task in tasks for name in task.writes}
    for task in tasks:
        for name in writers.keys() & {*task.reads, *task.updates}:
            passed[writers[name], task.id] += registers[name].bytes
    assert sorted(node.text.strip() for node in chart.unchecked) == sorted(map(format_size, passed.values()))


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (PADDLE_LENET, {"stages": 8, "microbatches": 8, "capacity": {"stage:0": "60KiB"}}),
        (two_memory_stages(), {"microbatches": 4, "capacity": 3000}),
        (mlp_training(8, 2), {"microbatches": 4, "schedule": "zb-h1", "recompute": True}),
    ],
)
def test_schedule(program, options):
    result = memplan.pipeline(program, **options, **QUICK)
    found = memplan.report(result.plan, view="schedule")
    chart, memories = Chart(found.text), [name for stage in result.stages for name in stage.memories]
    assert sorted(memories) == sorted(found.peaks)
    captions = dict(zip(memories, chart.take("memory"), strict=True))
    for stage in result.stages:
        parts = {"weights": stage.weight_bytes, "gradients": stage.gradient_bytes}
        parts |= {"optimizer": stage.optimizer_bytes, "activations": stage.activation_bytes}
        text = " ".join(captions[name].text for name in stage.memories)
        for word, size in parts.items():
            stated = map(parsed, re.findall(f"{word} ({SIZE.pattern})", text))
            assert sum(stated) == pytest.approx(size, rel=0.005)
    axes = dict(zip(memories, chart.axes(), strict=True))
    for name, curve in zip(memories, chart.all("curve"), strict=True):
        assert SIZE.search(captions[name].text)[0] == format_size(found.peaks[name].arena_bytes)
        assert axes[name].shows(top_of(curve), found.peaks[name].live_bytes)
    lines = [top_of(line) for line in chart.all("capacity")]
    for name in found.verdict.excess_bytes:
        assert any(axes[name].shows(y, found.verdict.capacity[name]) for y in lines)
    assert bool(lines) == ("capacity" in options)
    passes = chart.all("forward", "backward")
    assert len(passes) >= 2 * result.microbatches * len(result.stages)
    assert min(float(box.get("width")) for box in passes) >= 2
    recomputed = sum(float(re.search(r"takes (\S+)", tip(box))[1]) for box in chart.all("recomputation"))
    assert recomputed == pytest.approx(result.plan.summary.extra_cost, rel=0.001)
    assert bool(recomputed) == ("recompute" in options)
    assert f"idle {result.bubble:.1%} of the time" in chart.all("facts")[0].text
    chart.take("verdict")  # the same sentences as in every other chart
    chart.finish()


def legend(chart):
    return dict(node.text.split(", ") for node in chart.take("key") if SIZE.search(node.text))


def test_a_captured_step_has_the_peak_and_the_parts_that_its_target_gives():
    found = memplan.report(SAMPLES / "torch" / "training_step.json", view="training", target="torch", **QUICK)
    chart, runtime = Chart(found.text), found.plan.runtime
    words = ("weights", "optimizer state", "inputs", "activations", "gradients", "temporaries")
    assert legend(chart) == dict(
        zip(words, map(format_size, runtime.details["peak_by_category"].values()), strict=True)
    )
    assert chart.sizes("memory") == [format_size(runtime.total_bytes)]
    assert chart.axes()[0].shows(top_of(chart.all("temporaries")[0]), runtime.total_bytes)
    assert [node.text for node in chart.all("phase")] == ["forward", "backward", "optimizer"]
    chart.finish()


def test_a_step_that_states_no_categories_is_sorted_by_roles():
    found = memplan.report(SAMPLES / "training_step.json", view="training", dims={"batch": 32})
    chart, peak = Chart(found.text), found.peaks["default"]
    sizes = {live.id: live.bytes for live in peak.live}
    assert {name: legend(chart)[name] for name in ("weights", "gradients", "inputs", "temporaries")} == {
        "weights": format_size(sizes["w1"] + sizes["w2"]),
        "gradients": format_size(sizes["d_w1"]),
        "inputs": format_size(sizes["x"]),
        "temporaries": format_size(sizes["d_h"]),
    }
    assert chart.sizes("memory") == [format_size(peak.live_bytes)]


def test_the_variables_of_oneflow_are_weights_and_optimizer_state():
    found = memplan.report(drawn_plan("memories"), view="training")
    sizes, live = legend(Chart(found.text)), found.peaks["cuda:0"].live
    for category, ending in (("weights", r"\.(weight|bias)/out"), ("optimizer state", "-momentum/out")):
        assert parsed(sizes[category]) == pytest.approx(
            sum(r.bytes for r in live if re.search(ending, r.name)), rel=0.01
        )


def test_tiling():
    found = memplan.report(SMALL_CNN, view="tiling", target="cortex-m4", tile=True, **QUICK)
    chart = Chart(found.text)
    [axis], dots = chart.axes(), [node for node in chart.all("point") if node.tag.endswith("rect")]
    for dot, point in zip(dots, found.tiling, strict=True):
        assert axis.shows(float(dot.get("y")) + float(dot.get("height")) / 2, point.total_bytes)
    stated = SIZE.findall(" ".join(node.text or "" for node in chart.take("point")))
    assert stated == [format_size(size) for p in found.tiling for size in (p.total_bytes, p.copied_bytes) if size > 0]
    chart.finish()


def test_the_runtime_graph_has_its_stages_in_order_and_names_what_is_sent(cli, tmp_path):
    program = mlp_training(4, 4)
    for register in program["registers"]:
        register["name"] = f"tensor_{register['id']}"
    told = cli("graph", saved(tmp_path, program), "--json", "-o", tmp_path / "graph.svg").stdout
    nodes, chart = json.loads(told), Chart((tmp_path / "graph.svg").read_text(encoding="utf-8"))
    stages = sorted(chart.all("stage"), key=lambda node: float(node.get("y")))
    assert [node.text for node in stages] == [f"stage {stage}" for stage in range(4)]
    assert chart.sizes("facts") == [format_size(stage["state_bytes"]) for stage in nodes["stages"]]
    sent = [variable for variable in nodes["variables"] if ">" in variable["id"]]
    assert len(sent) == len(chart.all("sent")) == 6
    assert all(variable["name"] == f"tensor_{variable['id'].split()[0]}" for variable in sent)
    bundles = defaultdict(int)
    for variable in nodes["variables"]:
        bundles[str([variable[key] for key in ("kind", "upstream", "downstream")])] += variable["bytes"]
    workspaces = [task["workspace_bytes"] for task in nodes["tasks"] if task["workspace_bytes"]]
    assert sorted(chart.sizes("size")) == sorted(map(format_size, [*bundles.values(), *workspaces]))
    chart.finish()


def test_a_ladder_over_several_memories_gives_what_the_capacity_bounds(cli, tmp_path):
    capacity = max(drawn_plan("memories").needed_bytes.values())
    found = memplan.report(LENET, capacity=capacity, **QUICK)
    last = found.plan.ladder[-1]
    assert last.fits and last.memory == "cuda:0" and last.memory_bytes <= capacity < last.arena_bytes
    section = found.text.split('id="ladder"')[1].split("</section>")[0]
    assert f"{last.memory_bytes:,} B" in section and f"{last.arena_bytes:,} B" not in section
    cli("fit", LENET, "--capacity", capacity, "--effort", 0.01, "-o", tmp_path / "plan.json")
    assert re.search(
        rf"{last.memory_bytes:,} B +\S+ MiB +in cuda:0 .* fits", cli("explain", tmp_path / "plan.json").stdout
    )
