"""A mutated file is planned or refused with its name; it never ends in a traceback."""

import json
import os
import random
import re

import pytest

from oneflow_edits import ONEFLOW, content
from places import ROOT, SAMPLES

ROUNDS = int(os.environ.get("MEMPLAN_FUZZ_ROUNDS", "40"))
ODD_VALUES = [None, -1, 0, 3, 2**62, 1.5, True, "", "a", "x", "t0", [], [[]], ["a"], [0], {}, {"a": 1}]


def mutated_bytes(rng, data):
    for _ in range(rng.choice([1, 1, 3])):
        numbers = list(re.finditer(rb"\d+", data))
        if rng.random() < 0.5 and data[:1] != b"\n":
            number = rng.choice(numbers)
            other = rng.choice([b"-1", b"0", b"7", b"%d" % 2**62, rng.choice(numbers)[0]])
            data = data[: number.start()] + other + data[number.end() :]
        else:
            at = rng.randrange(len(data))
            data = data[:at] + rng.randbytes(rng.choice([0, 1, 1])) + data[at + 1 :]
    return data


def mutated_json(rng, data):
    document = holder = json.loads(data)
    while True:
        key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
        if rng.random() < 0.1 or not isinstance(holder[key], dict | list) or not holder[key]:
            holder[key] = rng.choice(ODD_VALUES)
            return json.dumps(document).encode()
        holder = holder[key]


@pytest.mark.parametrize(
    ("path", "mutate", "suffix"),
    [
        (ROOT / "tests/stored/format_1/plan.json", mutated_json, "json"),
        (ROOT / "tests/stored/format_1/plan.json", mutated_bytes, "csv"),
        (SAMPLES / "buffers.csv", mutated_bytes, "csv"),
        (ONEFLOW / "tiny_mlp_infer.plan.pb.gz", mutated_bytes, "pb"),
        (ONEFLOW / "tiny_mlp_infer.plan.txt.gz", mutated_bytes, "txt"),
    ],
)
def test_mutations(cli, tmp_path, path, mutate, suffix):
    rng, original, codes = random.Random(0), content(path), set()
    for _ in range(ROUNDS):
        (tmp_path / "damaged").write_bytes(mutate(rng, original))
        for arguments in (["plan", "--effort", "0.001", "-o", tmp_path / f"out.{suffix}"], ["verify"]):
            result = cli(*arguments, tmp_path / "damaged")
            assert "please report" not in result.stderr
            assert result.exit_code != 2 or str(tmp_path) in result.stderr
            codes.add(result.exit_code)
    assert {0, 2} <= codes <= {0, 1, 2}
