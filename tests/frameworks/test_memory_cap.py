"""Past a limit comes a refusal that needs little memory. Run by .ci/slow/limits."""

import json
import struct
import subprocess
import sys

import pytest

from memplan.util import limits
from oversized import (
    archive_that_declares,
    doubling_vectors,
    functions,
    graph_file,
    gzipped,
    nested_branches,
    nested_lists,
    wide_weight,
)

MEMORY_CAP = 512 << 20
# One process for all files. The cap is on what reading adds, since the libraries' own address space varies.
CAPPED = """
import json, resource, sys
import onnx.inliner, memplan.api.loading
with open("/proc/self/statm") as sizes:
    cap = int(sizes.read().split()[0]) * resource.getpagesize() + int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[2:]:
    try:
        print(json.dumps(str(memplan.load(path))))
    except memplan.InputError as error:
        print(json.dumps(str(error)))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the cap needs Linux")
def test_refusals_under_a_memory_cap(tmp_path):
    cases = [
        (b"{", "it holds 2.00 GiB or more"),
        (struct.pack("<Q", 99) + b'{"w"', "safetensors"),
        (gzipped(b"{", b" ", 8192), "it unpacks to 2.00 GiB or more"),
        (archive_that_declares(limits.MAX_ARCHIVED_BYTES + 1), "unpacks past the limit of 1.00 GiB"),
        (gzipped(b'{"tasks": ', b"[,", 191), "more than 200,000,000 values"),
        (gzipped(b"id,lower,upper,size\n", b"a,0,1,1\n", 153), "more than 20,000,000 lines"),
        (b"id,lower,upper,size" + b"," * 10**6 + b"\n" + b"a,0,1,1\n" * 10**4, "more than 16,384 columns"),
        (b'id,lower,upper,size\n"' + b"a" * 2**20, "field limit (131072)"),
        (nested_lists(10**6), "nested too deeply"),
        (b"task { " + b"unknown { " * 10**5, "never ends"),
        (nested_branches(tmp_path, 5000).read_bytes(), "the limit is 64 levels"),
        (doubling_vectors(tmp_path), "combines vectors"),
        (functions(40, 2), "more than 2,000,000 nodes"),
        (functions(16, 2, payload=2**20), "expand to 2.00 GiB or more"),
        (functions(5000, 1), "nested more than 64 deep"),
        (wide_weight(), "300,000 dimensions"),
        (graph_file({"shape": [2**31] * 3, "dtype": "int8"}), "more than 2^62 bytes"),
        (graph_file(tasks=[{"id": "t", "cost": 10**400}]), "past the limit of 1e+100"),
    ]
    paths = [tmp_path / f"case{index}" for index in range(len(cases))]
    for path, (data, _) in zip(paths, cases, strict=True):
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    for path in paths[:2]:
        with path.open("r+b") as sparse:
            sparse.truncate(limits.MAX_FILE_BYTES + 1)
    run = subprocess.run([sys.executable, "-c", CAPPED, str(MEMORY_CAP), *paths], capture_output=True, check=False)
    assert run.returncode == 0, run.stderr.decode()[-2000:]
    for path, (_, cause), line in zip(paths, cases, run.stdout.splitlines(), strict=True):
        assert json.loads(line).startswith(f"{path}: ")
        assert cause in json.loads(line)
        assert len(line) < 500
