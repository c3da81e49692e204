"""The charts as a browser sets them in a column of 830 px: all text can be read, and none is clipped or covered."""

import os

import pytest

import memplan
from browsers import BROWSERS, script, tab_in
from drawn_plans import NAMES, PADDLE_LENET, QUICK, SMALL_CNN, drawn_plan, tight_capacity, unsafe_plan
from memplan_viz.dot import graphviz_runner
from pipeline_programs import mlp_training
from places import CORPUS, SAMPLES, needs_corpus
from report_cases import awkward_graph, saved

VIEWS = ("lifetimes", "arena", "graph", "conflicts")
MODELS = ("*/*.tflite", "oneflow/*.pb.gz", "paddle/*.json*", "paddle/*.pdmodel", "executorch/*.gz", "torch/*.pt2")
TABLES = "intervals/*/*.csv"

PROBLEMS = script("chart_problems.js")


@pytest.fixture(scope="module", params=BROWSERS)
def tab(request):
    with tab_in(request.param) as page:
        yield page


def problems(tab, charts):
    return {name: found[:3] for name, svg in charts.items() if (found := tab.evaluate(PROBLEMS, svg))}


def charts_of(plan, name, views=VIEWS, **options):
    return {f"{name} {view}": memplan.report(plan, view=view, **options).text for view in views}


@pytest.fixture(scope="module")
def made():
    """What one browser has been shown is kept for the next."""
    return {}


def test_the_check_sees_each_kind_of_problem(tab):
    texts = '<text y="20">one</text><text x="5" y="24">two</text><text x="820" y="60">edge</text>'
    texts += '<text y="99" font-size="9">small</text>'
    found = tab.evaluate(
        PROBLEMS, f'<svg width="830" height="1601" viewBox="0 0 830 1601" font-size="12">{texts}</svg>'
    )
    assert found == ["1601 px tall", "two overlaps one", "edge is clipped", "small is 9 px"]


def picture(cli, folder, *arguments):
    assert cli(*arguments, "--effort", 0.001, "-o", folder / "picture.svg").exit_code in (0, 1)
    return (folder / "picture.svg").read_text(encoding="utf-8")


def hard_charts(cli, folder):
    charts = charts_of(unsafe_plan(), "unsafe") | charts_of(awkward_graph(), "awkward", capacity=10)
    for name in NAMES:
        charts |= charts_of(drawn_plan(name), name, capacity=tight_capacity(drawn_plan(name)))
    charts |= charts_of(SAMPLES / "torch" / "training_step.json", "captured", ["training"], target="torch", **QUICK)
    charts |= charts_of(SMALL_CNN, "tiled", ["tiling"], target="cortex-m4", tile=True, **QUICK)
    for stages, microbatches in ((2, 2), (16, 32), (40, 60)):
        program = saved(folder, mlp_training(stages, stages))
        charts[f"schedule {stages}"] = picture(
            cli, folder, "pipeline", program, "--microbatches", microbatches, "--capacity", 100
        )
        charts[f"runtime {stages}"] = picture(cli, folder, "graph", program)
    return charts | {"runtime lenet": picture(cli, folder, "graph", PADDLE_LENET, "--stages", 8)}


def test_hard_cases(tab, made, cli, tmp_path):
    made["hard"] = made.get("hard") or hard_charts(cli, tmp_path)
    assert problems(tab, made["hard"]) == {}


def test_the_graphviz_inside_the_wheel(tab, made, monkeypatch):
    commands = graphviz_runner._commands()
    assert len(commands) == 2, "the other tests should have had a system dot"
    monkeypatch.setattr(graphviz_runner, "_commands", lambda: commands[1:])
    made["wheel"] = made.get("wheel") or charts_of(drawn_plan("memories"), "memories", ["graph"])
    assert problems(tab, made["wheel"]) == {}


def corpus_charts(cli, folder):
    charts = {}
    for path in sorted(path for pattern in (*MODELS, TABLES) for path in CORPUS.glob(pattern)):
        if path.suffix == ".csv" and path.stat().st_size > 200_000 and not os.environ.get("MEMPLAN_WHOLE_CORPUS"):
            continue  # the largest three take as long as all the others
        graph = memplan.load(path, dims={"batch": 2} if "dynbatch" in path.name else None)
        plan, name = memplan.plan(graph, effort=0.001, threads=1), f"{path.parent.name}/{path.name}"
        is_training = "train" in path.name and path.suffix != ".csv"
        charts |= charts_of(plan, name, (*VIEWS, *["training"] * is_training))
        if is_training:
            charts[f"{name} runtime"] = picture(cli, folder, "graph", path)
    return charts


@needs_corpus
def test_every_default_chart_of_the_corpus(tab, made, cli, tmp_path):
    made["corpus"] = made.get("corpus") or corpus_charts(cli, tmp_path)
    assert len(made["corpus"]) > 300
    assert problems(tab, made["corpus"]) == {}
