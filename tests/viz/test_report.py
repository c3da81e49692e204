import json
import os
import re
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import memplan
from drawn_plans import PADDLE_LENET, QUICK, SMALL_CNN, drawn_plan, unsafe_plan
from memplan_viz.dot import graphviz_runner
from mixed_seeds import mixed_plan
from places import CASES, MEMPLAN, SAMPLES
from report_cases import AWKWARD_NAMES, awkward_graph, line_of_tasks, saved

VIEWS = ("lifetimes", "arena", "graph", "conflicts")
LENET = SAMPLES / "oneflow" / "lenet_train.plan.pb.gz"
TOWERS = SAMPLES / "two_towers.json"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.scripts, self.words = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.cdata_elem != "style":
            (self.scripts if self.cdata_elem else self.words).append(data)

    @property
    def data(self):
        return json.loads(self.scripts[0])


@pytest.fixture
def report(cli, tmp_path):
    def run(*arguments, name="report.html", status=0):
        result = cli("report", *arguments, "-o", tmp_path / name)
        assert result.exit_code == status, result.output
        return tmp_path / name

    return run


def svg_texts(path):
    return [node.text for node in ElementTree.parse(path).findall(".//{*}text")]


def test_the_page_holds_the_figures_and_refers_to_nothing_else(report):
    page = Page(report(LENET, "--capacity", "1GiB"))
    for phrase in ("Verified safe", "Against OneFlow's plan", "to spare", "CP-SAT colouring", "tasks nearest the peak"):
        assert phrase in page.text
    links = [value for _, attrs in page.tags for key, value in attrs.items() if key.endswith(("href", "src"))]
    assert links == ["data:,"]
    plan = memplan.plan(memplan.load(LENET))
    assert {m["name"]: m["arena"] for m in page.data["memories"]} == {k: m.bytes for k, m in plan.memories.items()}


def test_as_is_shows_the_frameworks_own_placement(report):
    page = Page(report(LENET, "--as-is"))
    assert "as OneFlow placed it" in page.text
    assert "optimal" not in page.text


def test_a_runtime_of_ones_own_is_not_compared_with_tflite_micros_plan(report):
    assert "Against the runtime's plan" in Page(report(SMALL_CNN, "--overlap")).text
    assert "the runtime's plan" not in Page(report(SMALL_CNN, "--target", "custom")).text


def test_an_unsafe_plan_is_drawn_and_called_unsafe(cli, report, tmp_path):
    cli("plan", saved(tmp_path, line_of_tasks([8, 8])), "-o", tmp_path / "plan.json")
    plan = json.loads((tmp_path / "plan.json").read_text())
    for register in plan["registers"]:
        register["offset"] = 0
    text = Page(report(saved(tmp_path, plan), status=1)).text
    assert "This plan is unsafe" in text
    assert "Verified safe" not in text


def test_a_missed_capacity_still_gives_the_page(report, tmp_path):
    assert "6 B over" in Page(report(saved(tmp_path, line_of_tasks([8, 8])), "--capacity", "10", status=1)).text


def test_a_failed_check_gives_a_page_that_says_so_and_what_to_do(cli, tmp_path):
    def page(*options):
        assert cli("check", *options, "--report", tmp_path / "pages").exit_code == 1
        [path] = (tmp_path / "pages").iterdir()
        text = Page(path).text
        path.unlink()
        assert "Verified safe" not in text
        return text

    text = page(PADDLE_LENET, "--capacity", "450KiB", "--effort", 0.01)
    assert "✕ Does not fit" in text and "460,800 B" in text
    assert text.index("It fits if memplan fit is given --recompute") < text.index("Against no reuse")
    cli("plan", saved(tmp_path, line_of_tasks([8, 8])), "-o", tmp_path / "old.json")
    text = page(saved(tmp_path, line_of_tasks([8, 9])), "--baseline", tmp_path / "old.json")
    assert "✕ Fails its check" in text and "grew by 1 B" in text


def test_what_nothing_can_make_fit_names_the_largest_registers(report, tmp_path):
    text = Page(report(saved(tmp_path, line_of_tasks([8, 90, 70])), "--capacity", 10, status=1)).text
    assert "No pass that memplan fit tried makes it fit" in text
    assert "at t2 (position 2), where these registers are the largest: r1 (90 B), r2 (70 B)" in text


def test_what_changed_names_layers_and_other_options(cli, report, tmp_path):
    graph = line_of_tasks([8, 8, 8])
    cli("plan", saved(tmp_path, graph), "-o", tmp_path / "old.json")
    graph["registers"][1]["bytes"], graph["tasks"][1]["layer"] = 99, "the.layer"
    same = Page(report(saved(tmp_path, graph), "--baseline", tmp_path / "old.json")).text
    assert "r1 the.layer resized" in same and "other options" not in same
    other = Page(report(saved(tmp_path, graph), "--mode", "blocks", "--baseline", tmp_path / "old.json")).text
    assert "other options, which may account for any of this: mode was 'offsets', now 'blocks'" in other


def test_a_targets_arena_is_split_into_head_scratch_and_tail():
    found = memplan.report(SMALL_CNN, target="cortex-m4", **QUICK)
    section, runtime = found.text.split('id="anatomy"')[1].split("</section>")[0], found.plan.runtime
    head, scratch, spare, tail = (int(size.replace(",", "")) for size in re.findall(r'title="([\d,]+) B"', section))
    assert scratch == sum(live.bytes for live in found.peaks["default"].live if "scratch" in live.why) > 0
    assert (head + scratch, tail, head + scratch + spare + tail) == (
        runtime.head_bytes,
        runtime.tail_bytes,
        runtime.total_bytes,
    )


@pytest.mark.parametrize("view", VIEWS)
def test_a_chart_of_an_unsafe_plan_says_so_and_marks_a_collision_far_from_the_peak(tmp_path, view):
    found = memplan.report(unsafe_plan(), view=view)
    assert "This plan is unsafe" in found.text and "Verified safe" not in found.text
    assert re.search(r'class="(node )?collision"', found.text)
    assert view == "arena" or re.search(r">[rt]151<", found.text)
    assert view == "arena" or "is unsafe" in memplan.report(unsafe_plan(), tmp_path / "chart.dot", view=view).text


@pytest.mark.parametrize("view", ["lifetimes", "conflicts", "graph"])
def test_all_draws_everything(report, tmp_path, view):
    path, letter = saved(tmp_path, line_of_tasks(range(1, 121))), "t" if view == "graph" else "r"
    names = {f"{letter}{index}" for index in range(120)}
    assert 10 < len(names & set(svg_texts(report(path, "--view", view, name="chart.svg")))) < 50
    assert names <= set(svg_texts(report(path, "--view", view, "--all", name="chart.svg")))


@pytest.mark.parametrize("view", ["lifetimes", "conflicts", "schedule"])
@pytest.mark.parametrize("which", [0, -1], ids=["system", "wheel"])
def test_graphviz_renders_the_dot_with_the_same_texts(tmp_path, monkeypatch, view, which):
    def texts(svg):
        return sorted(node.text for node in ElementTree.fromstring(svg).findall(".//{*}text") if node.text)

    command = graphviz_runner._commands()[which]
    monkeypatch.setattr(graphviz_runner, "_commands", lambda: [command])
    plan = drawn_plan("pipeline") if view == "schedule" else awkward_graph()
    source = memplan.report(plan, tmp_path / "chart.dot", view=view).text
    rendered = [text.replace("\xa0", " ") for text in texts(graphviz_runner.svg_of_dot(source))]
    assert rendered == texts(memplan.report(plan, view=view).text)


def test_pipeline_draws_the_schedule_that_report_draws(cli, report, tmp_path):
    call = ("pipeline", PADDLE_LENET, "--stages", 2, "--microbatches", 2, "--effort", 0.01, "-o")
    assert cli(*call, tmp_path / "direct.svg").exit_code == cli(*call, tmp_path / "plan.json").exit_code == 0
    direct, later = (
        svg_texts(tmp_path / "direct.svg"),
        svg_texts(report(tmp_path / "plan.json", "--view", "schedule", name="later.svg")),
    )
    assert direct[0].startswith("lenet_train.json.gz: the 1f1b schedule") and direct[1:] == later[1:]
    assert cli(*call, tmp_path / "plan.json", "--all").exit_code == 2


def test_what_grew_comes_first(report, tmp_path):
    old = saved(tmp_path, line_of_tasks([10, 20, 900, 40]), "old.json")
    page = Page(report(saved(tmp_path, line_of_tasks([15, 990, 100, 40])), "--baseline", old))
    assert [attrs["data-find"] for _, attrs in page.tags if "data-find" in attrs] == ["r1", "r0", "r2"]
    assert page.data["baseline"]["memories"][0]["arena"] == 940


def test_a_saved_plan_is_a_baseline_for_other_dimensions(cli, report, tmp_path):
    cli("plan", SAMPLES / "training_step.json", "--dim", "batch=1", "-o", tmp_path / "old.json")
    path = report(SAMPLES / "training_step.json", "--dim", "batch=9", "--baseline", tmp_path / "old.json")
    assert "The arena grew by" in Page(path).text


def test_names_stay_text_in_the_page(report, tmp_path):
    path = saved(tmp_path, awkward_graph())
    page = Page(report(path, "--baseline", saved(tmp_path, line_of_tasks([1]), "old.json")))
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("script"), tags.count("svg"), tags.count("lambda")) == (2, 1, 0)
    assert page.data["memories"][0]["registers"]["name"][:5] == AWKWARD_NAMES[:5]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dot_on_path", [True, False])
def test_names_stay_text_in_valid_svg(report, tmp_path, monkeypatch, view, dot_on_path):
    if not dot_on_path:
        monkeypatch.setenv("PATH", str(tmp_path))
    texts = svg_texts(report(saved(tmp_path, awkward_graph()), "--view", view, name="chart.svg"))
    assert {"conv:0", "卷积层/输出", "<lambda>", "backslash\\", "&amp; \\N \\n", "{{ 7 * 7 }}"} <= set(texts)


def test_the_lifetime_chart_has_a_row_for_each_block_and_an_arrow_for_each_ctrl_register(report, tmp_path):
    graph = line_of_tasks([8] * 6, execution="pipelined", mode="blocks")
    path = report(saved(tmp_path, graph), name="chart.svg")
    assert [text for text in svg_texts(path) if text.startswith("block ")] == [
        "block 0, 3 registers",
        "block 1, 3 registers",
    ]
    assert path.read_text().count('class="ctrl"') == len(memplan.plan(memplan.load(graph)).ctrl_registers) > 0


def test_conflicts_join_registers_that_are_live_together(report, tmp_path):
    dot = report(saved(tmp_path, line_of_tasks([8] * 4)), "--view", "conflicts", name="chart.dot").read_text()
    assert sorted(re.findall(r"r(\d) -- r(\d)", dot)) == [("0", "1"), ("1", "2"), ("2", "3")]


def test_no_edge_of_the_conflict_graph_passes_a_box():
    chart = ElementTree.fromstring(memplan.report(drawn_plan("memories"), view="conflicts").text)
    right = max(float(box.get("x")) + float(box.get("width")) for box in chart.findall("{*}rect[@class='node']"))
    edges = [re.findall(r"[\d.]+", edge.get("d")) for edge in chart.findall("{*}path[@class='conflict']")]
    assert len(edges) > 15
    assert all(float(x) >= right for edge in edges for x in edge[::2])  # a curve stays among its control points


def test_a_large_task_graph_is_cut_to_the_neighbourhood_of_the_peak(report, tmp_path):
    path = saved(tmp_path, line_of_tasks([1] * 300 + [99] + [1] * 300))
    steps = re.findall(r'id="step-(\d+)"', report(path, "--view", "graph", name="chart.dot").read_text())
    assert len(steps) == 24
    assert all(abs(int(step) - 300) <= 12 for step in steps)


@pytest.mark.parametrize("name", ["empty_and_scalar.json", "zero_size.csv", "view_keeps_its_base.json"])
def test_edge_cases_draw(name):
    plan = memplan.plan(memplan.load(CASES / name))
    boxes = ElementTree.fromstring(plan._repr_svg_()).findall(".//{*}rect[@class='bar']")
    assert len(boxes) == sum(bool(r.bytes and not r.view_of and not r.external) for r in plan.graph.registers)


def test_mixed_plans_draw_within_the_column_even_with_every_register_on_the_same_bytes():
    for seed in range(30):
        plan = mixed_plan(seed // 2, copies=True)[1]
        if seed % 2:
            plan = replace(plan, placements={name: at._replace(offset=0) for name, at in plan.placements.items()})
        for view in ("lifetimes", "arena", "conflicts"):
            found = memplan.report(plan, view=view)
            chart = ElementTree.fromstring(found.text)
            assert chart.get("width") == "830" and int(chart.get("height")) <= 1600
            assert ("Verified safe" in found.text) == (found.safe and found.fits)


def test_graphviz_is_stopped_when_it_takes_too_long():
    edges = "".join(f"{i}->{i + 1};{i}->{i * 37 % 900};" for i in range(900))
    with pytest.raises(memplan.OutputError, match=r"did not finish in 0\.2 s"):
        graphviz_runner.svg_of_dot(f"digraph {{{edges}}}", timeout=0.2)


def test_without_graphviz_the_page_says_so_and_the_task_graph_is_refused(report, monkeypatch):
    monkeypatch.setattr(graphviz_runner, "_commands", list)
    assert "pip install pygraphviz" in Page(report(TOWERS)).text
    assert not report(TOWERS, "--view", "graph", name="chart.svg", status=2).exists()
    assert report(TOWERS, name="chart.svg").exists()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.png", ()),
        ("a.html", ("--view", "graph")),
        ("a.dot", ("--view", "arena")),
        ("a.svg", ("--baseline", LENET)),
        ("a.html", ("--all",)),
        *(("a.svg", ("--view", view)) for view in ("schedule", "training", "tiling")),
    ],
)
def test_a_call_that_makes_no_sense_writes_nothing(report, name, options):
    assert not report(TOWERS, *options, name=name, status=2).exists()


def test_an_input_is_never_overwritten(report, tmp_path):
    path = saved(tmp_path, line_of_tasks([1]), "report.html")
    report(path, status=2)
    report(TOWERS, "--baseline", path, status=2)
    assert json.loads(path.read_text()) == line_of_tasks([1])


@pytest.mark.parametrize("name", ["report.html", "chart.svg"])
def test_the_same_plan_gives_the_same_bytes(report, tmp_path, name):
    again = tmp_path / f"again-{name}"
    command = [*MEMPLAN, "report", TOWERS, "-o", again]
    subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": "7"}, check=True, capture_output=True)
    assert report(TOWERS, name=name).read_bytes() == again.read_bytes()


def test_the_page_of_a_model_names_the_tensors_that_changed_and_says_what_to_check():
    model = SAMPLES / "executorch" / "unet.pte"
    graph = memplan.load(model)
    grown = tuple(replace(r, bytes=2 * r.bytes, shape=None, copy_of=()) for r in graph.registers)
    old, new = (memplan.plan(one, effort=0) for one in (graph, replace(graph, registers=grown, origin=None)))
    page = memplan.report(new, baseline=old).text
    changed = re.findall(r'data-find="([^"]*)"', page.partition('id="changes"')[2].partition("</section>")[0])
    assert "<th>Tensor<" in page and any(name.startswith("output of convolution.out#") for name in changed)
    assert not any(re.search(r"\bv\d+", name) for name in changed)
    page = memplan.report(SAMPLES / "oneflow" / "mlp_train_gradacc.plan.pb.gz", as_is=True).text
    assert "Check that chains 0 and 1 never run at once" in page.partition("Before you use this plan")[2]
