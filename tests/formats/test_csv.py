import json
from dataclasses import replace

import pytest

import memplan
from memplan.formats.csv import intervals
from places import SAMPLES

CLEAN = "id,lower,upper,size\na,0,2,1024\nb,1,3,2000000\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Buffers, as of today\n\n" + CLEAN + ",,,\n\n",
        ',Size,"ID",Upper,Start,comment\n0,1024.0,a,2,0,x\n1,"2,000,000",b,3,1\n',
        "id,begin,end,size\na,0,1,1.024E+03\nb,1,2,2000000.00\n",
        CLEAN.encode("utf-16"),
        ("résumé\n" + CLEAN).encode("cp1252"),
    ],
)
def test_files_as_people_save_them(tmp_path, text):
    (tmp_path / "clean.csv").write_text(CLEAN)
    (tmp_path / "saved.dat").write_bytes(text if isinstance(text, bytes) else text.encode())
    saved = memplan.load(tmp_path / "saved.dat")
    assert bool(saved.notes) == ("comment" in str(text))  # a column that is not read is named
    assert replace(saved, notes=()) == memplan.load(tmp_path / "clean.csv")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "c,0,1,-4\n", ["line 4", "'size'", "negative"]),
        (CLEAN + "\nc,0,1\n", ["line 5", "'size'", "empty"]),
        (CLEAN + "c,0,1,4,9\n", ["line 4", "5 cells"]),
        (CLEAN + "Total,1,5,2001024\n", ["line 4", "sum of the rows"]),
        (CLEAN + "c,2,2,4\n", ["line 4", "[2, 2) is empty"]),
        (CLEAN + "a,0,1,4\n", ["line 4", "line 2"]),
        (CLEAN + "c,0,1,1.5\n", ["line 4", "whole number"]),
        (CLEAN + "c,0,1,1.000\n", ["line 4", "thousands or decimals"]),
        (CLEAN + "c,0,1,1.23457E+11\n", ["line 4", "lost digits"]),
        (CLEAN + f"c,0,1,{2**64}\n", ["line 4", "2^62"]),
        ("id,lower,size\na,0,1\n", ["line 1", "'upper'"]),
        ("id,lower,upper,end,size\n", ["'upper'", "'end'"]),
        ("id,lower,upper,size,alignmnet\n", ["'alignmnet'", "'alignment'?"]),
        ("id,lower,upper,size\n", ["no buffers"]),
        ("id,lower,upper,size,gaps\na,1,4,4,0-9\n", ["line 2", "cover all of the buffer's lifetime"]),
        ("id,lower,upper,size,offset,pinned_offset\na,0,4,4,0,64\n", ["line 2", "pinned_offset is 64"]),
        ("id,lower,upper,size,gaps\na,0,4,4,1-2@2:9\n", ["line 2", "2:9, but the size is 4 B"]),
        ("id,lower,upper,size,gaps\na,0,4,4,soon\n", ["line 2", "not a gap"]),
        ("id,lower,upper,size,offset\na,0,2,4,0\nb,1,3,4,2\n", ["'a'", "'b'", "collide"]),
    ],
)
def test_bad_rows_name_the_line_and_the_cause(cli, text, words):
    result = cli("plan", "-", stdin=text)
    assert result.exit_code == 2
    for word in ["<stdin>", *words]:
        assert word in result.stderr


def test_rows_are_written_back_with_their_other_columns(cli, tmp_path):
    assert cli("plan", "-", "-o", tmp_path / "out.csv", stdin='id;start;end;size;note\na;0;1;4;"x;y"\n').exit_code == 0
    assert (tmp_path / "out.csv").read_text() == 'id;start;end;size;note;offset\na;0;1;4;"x;y";0\n'


@pytest.mark.parametrize(
    ("rows", "code", "word"),
    [
        ("a,0,2,4,0,,\nb,2,3,4,0,,", 0, "safe. It needs an arena of 4 B"),
        ("a,0,2,4,0,,\nb,1,3,4,2,,", 1, "'a' and 'b' both use bytes 2 to 4 at time 1"),
        ("a,0,2,4,2,4,", 1, "alignment"),
        ("a,0,5,4,0,,1-3\nb,1,3,4,0,,", 0, "safe"),
        ("a,0,5,4,0,,1-3@3:4\nb,1,3,4,0,,", 1, "bytes 3 to 4"),
        ("a,0,2,4,0,,\nb,1,3,4,,,", 2, "no offset to verify for 'b'"),
    ],
)
def test_verify(cli, rows, code, word):
    result = cli("verify", "-", stdin=f"id,lower,upper,size,offset,alignment,gaps\n{rows}")
    assert result.exit_code == code
    assert word in result.output


def test_hints_are_taken_only_if_they_are_sound(cli, tmp_path):
    for hints, offsets in (((2, 0), ["2", "0"]), ((0, 4), ["0", "4"]), ((1, 1), ["0", "4"])):
        text = "id,lower,upper,size,hint\na,0,2,4,{}\nb,0,2,2,{}\n".format(*hints)
        cli("plan", "-", "-o", tmp_path / "out.csv", stdin=text)
        assert [line.split(",")[-1] for line in (tmp_path / "out.csv").read_text().split()[1:]] == offsets


@pytest.mark.parametrize("options", [[], ["--mode", "blocks"], ["--align", "1000"]])
def test_a_table_and_its_graph_get_the_same_plan(cli, tmp_path, options):
    summaries = [
        cli("plan", SAMPLES / "buffers.csv", "--json", "--effort", "0.02", "-o", tmp_path / name, *options).stdout
        for name in ("out.csv", "out.json")
    ]
    assert summaries[0] == summaries[1]
    offsets = [int(line.split(",")[5]) for line in (tmp_path / "out.csv").read_text().splitlines()[1:]]
    assert offsets == [register["offset"] for register in json.loads((tmp_path / "out.json").read_text())["registers"]]
    assert memplan.verify(tmp_path / "out.csv") == memplan.verify(tmp_path / "out.json") == []


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "rows",
    [
        ["id,lower,upper,size", "a,0,2,4", "b/1,-1,3,0", "7,1,2,008"],
        ["size;end;ID;start;alignment;hint", "4;0;a;0;2;-1", "8;5;b;0;4;16"],
        ["id\tlower\tupper\tsize\toffset", "a\t0\t2\t4\t8"],
    ],
)
def test_plain_rows_are_read_and_written_as_any_others(cli, tmp_path, monkeypatch, rows, ending):
    (tmp_path / "in.csv").write_bytes(data := ending.join(rows).encode())
    assert intervals._contents(data).plain
    results = []
    for plain_rows in (intervals.plain_rows, lambda *_: None):
        monkeypatch.setattr(intervals, "plain_rows", plain_rows)
        assert cli("plan", tmp_path / "in.csv", "-o", tmp_path / "out.csv").exit_code == 0
        results.append((memplan.load(tmp_path / "in.csv"), (tmp_path / "out.csv").read_bytes()))
    assert results[0] == results[1]
