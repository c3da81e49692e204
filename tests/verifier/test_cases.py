import json

import pytest

from places import CASES

EXPECTED = [json.loads(line) for line in (CASES / "expected.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("case", EXPECTED, ids=[f"{case['file']} {case['options']}" for case in EXPECTED])
def test_case(cli, case):
    result = cli("plan", "-", "--json", *case["options"].split(), stdin=(CASES / case["file"]).read_bytes())
    assert result.exit_code == case["exit"]
    for word in case.get("mentions", []):
        assert word in result.output
    for key, value in case.get("summary", {}).items():
        assert json.loads(result.stdout)[key] == value
