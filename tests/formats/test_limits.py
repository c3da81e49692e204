"""At a limit a file still opens, and one step past it is refused."""

import gzip
import json
import sys

import pytest

import memplan
from memplan.util import limits
from oversized import (
    functions,
    graph_file,
    gzipped,
    nested_branches,
    nested_lists,
)
from places import ROOT


def test_nesting_and_rank_up_to_the_limit(tmp_path):
    def load(data):
        (tmp_path / "file").write_bytes(data.encode() if isinstance(data, str) else data)
        return memplan.load(tmp_path / "file")

    makers = [
        (limits.MAX_NESTING, lambda depth: graph_file(attrs={"a": json.loads(nested_lists(depth - 1))})),
        (limits.MAX_NESTING, lambda depth: nested_branches(tmp_path, depth).read_bytes()),
        (limits.MAX_NESTING, lambda depth: functions(depth, 1)),
        (limits.MAX_RANK, lambda rank: graph_file({"shape": [1] * rank, "dtype": "int8"})),
    ]
    for limit, make in makers:
        memplan.plan(load(make(limit))).save(tmp_path / "plan.json")
        with pytest.raises(memplan.InputError, match=f" {limit}"):
            load(make(limit + 1))


def test_no_depth_near_the_end_of_the_stack_escapes(tmp_path):
    for depth in range(sys.getrecursionlimit() - 200, sys.getrecursionlimit(), 2):
        (tmp_path / "deep").write_text(f'{{"tasks": [], "registers": [{{"id": {nested_lists(depth)}}}]}}')
        with pytest.raises(memplan.InputError):
            memplan.load(tmp_path / "deep")


def test_a_stored_placement_must_end_within_the_limit(cli, tmp_path):
    register = {"bytes": 32, "register_num": 2**62, "offset": 0}
    (tmp_path / "plan.json").write_text(graph_file(register, memories={"default": {"bytes": 32}}))
    result = cli("report", tmp_path / "plan.json", "-o", tmp_path / "plan.html")
    assert result.exit_code == 2
    assert "register 'x' ends past the limit of 2^62 bytes" in result.stderr


def test_a_large_gzip_file_is_read_whole(tmp_path):
    (tmp_path / "large").write_bytes(gzipped(b"{", b" ", 65) + gzip.compress(graph_file()[1:].encode()))
    assert [register.id for register in memplan.load(tmp_path / "large").registers] == ["x"]


def test_the_manual_states_each_limit():
    page = (ROOT / "docs/reference/files.md").read_text(encoding="utf-8")
    for name, value in vars(limits).items():
        if name.startswith("MAX_"):
            spellings = (f"{value:,}", f"{round(value / 2**30)} GiB", f"{value:g}".replace("+", ""))
            assert any(f"{spelling} |" in page for spelling in spellings), name
