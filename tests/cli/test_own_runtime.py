"""What the author of a runtime is told, and what a C program can learn from the header."""

import csv
import json
import re
import shutil
import subprocess

import pytest

import memplan
from places import SAMPLES

CNN = SAMPLES / "tflite/small_cnn.tflite"
CUSTOM = ("--target", "custom", "--effort", "0")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def graph_of(sizes, *tasks, **keys):
    registers = [{"id": name, "bytes": size} for name, size in sizes.items()]
    entries = [{"id": name, "reads": list(reads), "writes": list(writes)} for name, reads, writes in tasks]
    return {"registers": registers, "tasks": entries, **keys}


def printed_by_c(plan, folder, body):
    plan.save(folder / "net.h")
    (folder / "main.c").write_text(f'#include <stdio.h>\n#include "net.h"\nint main(void) {{\n{body}\nreturn 0; }}\n')
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-pedantic", "main.c"], cwd=folder, check=True)
    return subprocess.run([folder / "a.out"], capture_output=True, text=True, check=True).stdout.split()


@needs_cc
@pytest.mark.parametrize(("execution", "edges"), [("sequential", ["1>2"]), ("dataflow", ["0>2", "1>2"])])
def test_the_header_lists_the_waits_for_inputs(tmp_path, execution, edges):
    tasks = ("left", "", "a"), ("right", "", "b"), ("join", "ab", "y")
    document = graph_of(dict.fromkeys("aby", 4), *tasks, outputs=["y"], execution=execution)
    document["tasks"][1]["chain_id"] = 1
    body = '#define SHOW(from, to) printf("%d>%d ", from, to);\nNET_EDGES(SHOW)'
    assert printed_by_c(memplan.plan(memplan.load(document)), tmp_path, body) == edges
    assert "on top of those in NET_EDGES" in (tmp_path / "net.h").read_text()


@needs_cc
def test_named_tasks_follow_a_new_order_and_keep_their_names(tmp_path):
    """The ids "t.1" and "t/1" reduce to one word, and change places."""
    tasks = ("t.1", "", "a"), ("t/1", "", "b"), ("shrink", "b", "c"), ("end", "ac", "y")
    graph = memplan.load(graph_of({"a": 100, "b": 200, "c": 10, "y": 1}, *tasks, outputs=["y"]))
    body = "#define SHOW(position, chain, name) puts(#name);\nNET_NAMED_TASKS(SHOW)"
    assert printed_by_c(memplan.plan(graph), tmp_path, body) == ["t_1", "t_1__2", "shrink", "end"]
    assert printed_by_c(memplan.plan(graph, reorder=True), tmp_path, body) == ["t_1__2", "shrink", "t_1", "end"]


@needs_cc
def test_tensors_are_offered_by_index(tmp_path):
    plan = memplan.plan(memplan.load(CNN), target="custom")
    body = 'printf("%d %d %d", NET_ID_OFFSET_t4, NET_OFFSET_conv1, NET_ID_BYTES_t4);'
    assert printed_by_c(plan, tmp_path, body) == [*[str(plan.placements["t4"].offset)] * 2, "18432"]


def test_views_are_named_even_without_inplace(cli, tmp_path):
    line = "Check that your code for 'RESHAPE' moves no data"
    assert line in cli("plan", CNN, *CUSTOM, "--no-inplace", "-o", tmp_path / "net.h").stdout
    assert line in (tmp_path / "net.h").read_text()
    assert line not in cli("plan", CNN).stdout


def test_kernels_that_run_in_place_are_named():
    document = graph_of({"a": 8, "b": 8}, ("make", "", "a"), ("relu", "a", "b"), outputs=["b"])
    document["registers"][1]["may_overwrite"] = ["a"]
    (assumed,) = memplan.plan(memplan.load(document), target="custom").assumptions
    assert assumed.startswith("your kernels for 'relu' can write their result over an input")
    assert not memplan.plan(memplan.load(document), target="custom", inplace=False).assumptions


def test_a_model_is_compared_with_no_reuse(cli):
    assert "that it needs if no two tensors share bytes" in cli("plan", CNN, *CUSTOM).stdout


def test_a_tiled_header_is_for_the_model_that_the_same_command_writes(cli, tmp_path):
    summary = cli("plan", CNN, *CUSTOM, "--tile", "-o", tmp_path / "net.h").stdout
    assert "resolver" not in summary and "your runtime needs kernels for CONCATENATION" in summary
    assert "the 36,864 B (36.00 KiB) that it needs before the passes" in summary
    header = (tmp_path / "net.h").read_text()
    assert "unsafe for the original program" in header
    assert "-o tiled.tflite" in summary and "-o tiled.tflite" in header
    assert "same command" not in cli("plan", CNN, *CUSTOM, "--tile", "-o", tmp_path / "tiled.tflite").stdout
    tiled = memplan.load(tmp_path / "tiled.tflite")
    sizes = {name: int(size) for name, size in re.findall(r"NET_ID_BYTES_(\w+) (\d+)", header)}
    assert sizes == {register.id: register.bytes for register in tiled.registers if not register.external}
    assert re.findall(r"X\(\d+, 0\) /\* (\S+)", header) == [task.id for task in tiled.tasks]


def test_forgotten_outputs_get_a_note(tmp_path):
    document = graph_of(dict.fromkeys("abc", 4), ("one", "", "ab"), ("two", "a", "c"))
    graph = memplan.load(document)
    (note,) = graph.notes
    assert note.startswith("The graph names no \"outputs\", and no task reads 'b', 'c'.")
    assert not memplan.load(document | {"outputs": []}).notes
    graph.save(tmp_path / "saved.json")
    assert memplan.load(tmp_path / "saved.json").notes == (note,)
    assert not memplan.load(json.loads((tmp_path / "saved.json").read_text()) | {"outputs": ["c"]}).notes


def test_a_result_that_is_read_under_another_name_is_not_forgotten():
    tasks = ("make", "", "a"), ("fill", "", "f"), ("use", "v", "y"), ("reshape", "y", "z")
    document = graph_of(dict.fromkeys("afvyz", 4), *tasks)
    for row, base in ((1, "a"), (2, "a"), (4, "y")):
        document["registers"][row]["view_of"] = base
    document["tasks"][1]["after"], document["tasks"][2]["after"] = ["make"], ["fill"]
    assert "no task reads 'z'." in memplan.load(document).notes[0]


def test_our_own_csv_verifies_without_a_warning(cli, tmp_path):
    cli("plan", CNN, *CUSTOM, "-o", path := tmp_path / "cnn.csv")
    (view,) = (row for row in csv.DictReader(path.read_text().splitlines()) if row["view_of"])
    assert (view["size"], view["tensor_bytes"]) == ("0", "16")
    assert "not read" not in cli("verify", path).stdout
    path.write_text(path.read_text().replace("tensor_bytes", "colour"))
    assert "the column 'colour' is not read" in cli("verify", path).stdout


@pytest.mark.parametrize(
    ("place", "key", "meant"),
    [
        ("", "tensors", "registers"),
        ("", "ops", "tasks"),
        ("registers", "size", "bytes"),
        ("tasks", "thread", "chain_id"),
        ("tasks", "inputs", "reads"),
        ("tasks", "outputs", "writes"),
    ],
)
def test_another_tools_word_suggests_our_key(place, key, meant):
    document = graph_of({"a": 4}, ("make", "", "a"))
    (document[place][0] if place else document)[key] = 1
    with pytest.raises(memplan.InputError, match=f"unknown key '{key}'; did you mean '{meant}'"):
        memplan.load(document)


def test_mistakes_with_a_header_say_what_to_do(cli, tmp_path):
    assert "use .h" in cli("plan", SAMPLES / "pipeline.json", "-o", tmp_path / "net.hpp").stderr
    assert "use the suffix .h" in cli("plan", CNN, *CUSTOM, "-o", tmp_path / "net.hpp").stdout
    cli("plan", CNN, *CUSTOM, "-o", tmp_path / "net.h")
    result = cli("verify", tmp_path / "net.h")
    assert result.exit_code == 2 and "cannot be verified" in result.stderr and "TFL3" not in result.stderr
