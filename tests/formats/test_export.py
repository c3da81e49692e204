import csv
import shutil
import subprocess

import pytest

import memplan
from places import SAMPLES
from random_graphs import EXECUTIONS, random_graph


@pytest.mark.parametrize("execution", EXECUTIONS)
def test_the_csv_has_every_offset_and_verifies_by_itself(tmp_path, execution):
    for seed in range(40):
        document = random_graph(seed, execution)
        for register in document["registers"]:
            register.pop("memory", None)
        plan = memplan.plan(memplan.load(document), effort=0.01)
        plan.save(tmp_path / "out.csv")
        rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
        assert {row["id"]: int(row["offset"]) for row in rows} == {k: v.offset for k, v in plan.placements.items()}
        waits = {(row["writer"], wait) for row in rows for wait in row["writer_waits_for"].split()}
        assert waits == {(ctrl.target, f"{ctrl.source}@{ctrl.lag}") for ctrl in plan.ctrl_registers}
        assert memplan.verify(tmp_path / "out.csv") == [], seed


def test_gaps_survive_the_export(tmp_path):
    memplan.plan(memplan.load(SAMPLES / "buffers.csv")).save(tmp_path / "plan.json")
    memplan.load_plan(tmp_path / "plan.json").save(tmp_path / "out.csv")
    assert "@0:1024" in (tmp_path / "out.csv").read_text()
    assert memplan.verify(tmp_path / "out.csv") == []


def test_a_table_of_several_memories_is_not_taken_for_one_arena(cli, tmp_path):
    assert cli("plan", SAMPLES / "two_towers.json", "-o", tmp_path / "out.csv").exit_code == 0
    assert "give each memory a file of its own" in cli("verify", tmp_path / "out.csv").stderr


NAMES = ["a.b", "a/b", "*/ #error x /*", "=cmd()", "??/\n\\", "漢"]
AWKWARD = {"registers": [{"id": name, "bytes": 4} for name in NAMES], "tasks": [{"id": "*/", "writes": NAMES}]}


def test_no_cell_is_a_formula(tmp_path):
    memplan.plan(memplan.load(AWKWARD)).save(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as stream:
        cells = [cell for row in csv.reader(stream) for cell in row]
    assert "'=cmd()" in cells
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_header_compiles_and_holds_the_plan(tmp_path):
    awkward, net = memplan.plan(memplan.load(AWKWARD)), memplan.plan(memplan.load(SAMPLES / "pipeline.json"))
    awkward.save(tmp_path / "3 odd.h")
    net.save(tmp_path / "net.h")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "3 odd.h"\n#include "net.h"\n'
        '#define SHOW(from, to, lag) printf(" %d>%d@%d", from, to, lag);\n'
        'int main(void) { printf("%d %d %d", NET_ARENA_BYTES, NET_OFFSET_h2, ODD_OFFSET_a_b__2);\n'
        "NET_CTRL_REGISTERS(SHOW) ODD_CTRL_REGISTERS(SHOW) return 0; }\n"
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-pedantic", "main.c"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, check=True).stdout
    assert printed == f"14592 8192 {awkward.placements['a/b'].offset} 4>0@1 5>2@1"
