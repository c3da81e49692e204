"""A C array that is planned and written back compiles, and the compiled bytes give the original's outputs."""

import re
import subprocess

import numpy as np
import pytest
from tflite_micro.python.tflite_micro import runtime

from places import SAMPLES
from tflite_models import Net, awkward, serialised

CNN = (SAMPLES / "tflite/small_cnn.tflite").read_bytes()
DUMP = """\
#include <stdint.h>
#include <stdio.h>
{declarations}
int main(void) {{ return (uintptr_t){name} % 16 || fwrite({name}, 1, {name}_len, stdout) != {name}_len; }}
"""
HEADER = """\
// Weights © their owner.
#ifndef NET_H
#define NET_H
#define NET_ALIGN __attribute__((aligned(16)))
#define NET_BYTES {length}
static const {type} net[NET_BYTES] NET_ALIGN = {{
{elements}
}};
static const unsigned int net_len = {length};
#endif
"""
HEADERS = {
    "unsigned char": "0x{:02X}".format,
    "signed char": lambda byte: str(byte - 256 * (byte > 127)),
    "char": "(char)0x{:x}".format,
}
COMPILERS = pytest.mark.parametrize("compiler", [["gcc", "-xc", "-std=c11"], ["g++", "-xc++", "-std=c++11"]], ids=str)


def compiled_bytes(compiler, folder, name, declarations, *sources):
    (folder / "main.c").write_text(DUMP.format(name=name, declarations=declarations))
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([*compiler, *strict, "main.c", *sources, "-o", "dump"], cwd=folder, check=True)
    return subprocess.run([folder / "dump"], check=True, capture_output=True).stdout


def linked_bytes(compiler, source, name):
    externs = f"extern const unsigned char {name}[];\nextern const unsigned int {name}_len;"
    return compiled_bytes(compiler, source.parent, name, externs, source)


def outputs(model, arena=1 << 20):
    interpreter, numbers = runtime.Interpreter.from_bytes(model, arena_size=arena), np.random.default_rng(0)
    details, results = interpreter.get_input_details(0), []
    for _ in range(4):
        interpreter.set_input(numbers.uniform(-120, 120, details["shape"]).astype(details["dtype"]), 0)
        interpreter.invoke()
        results.append(interpreter.get_output(0).tobytes())
    return results


def plan(cli, *arguments):
    result = cli("plan", *arguments)
    assert result.exit_code == 0, result.output


@COMPILERS
@pytest.mark.parametrize("element_type", HEADERS)
def test_a_header_written_back(cli, tmp_path, compiler, element_type):
    model = serialised(awkward())
    elements = ",\n".join(", ".join(map(HEADERS[element_type], model[at : at + 9])) for at in range(0, len(model), 9))
    (tmp_path / "in.h").write_text(HEADER.format(type=element_type, length=len(model), elements=elements), "utf-8")
    plan(cli, tmp_path / "in.h", "-o", tmp_path / "net.h")
    dumped = compiled_bytes(compiler, tmp_path, "net", '#include "net.h"')
    assert b"OfflineMemoryAllocation" in dumped
    assert outputs(dumped) == outputs(model)


def test_the_sample_runs_in_the_arena_that_its_comment_states(cli, tmp_path):
    out = tmp_path / "out.cc"
    plan(cli, SAMPLES / "tflite/small_cnn_data.cc", "--target", "host", "--overlap", "-o", out)
    arena = int(re.search(r"kTensorArenaSize = (\d+);", out.read_text())[1])
    assert outputs(linked_bytes(["g++", "-xc++"], out, "g_small_cnn_data"), arena) == outputs(CNN)


@COMPILERS
@pytest.mark.parametrize("name", ["net.c", "net.hpp"])
def test_a_new_array(cli, tmp_path, compiler, name):
    plan(cli, SAMPLES / "tflite/small_cnn.tflite", "--overlap", "-o", tmp_path / name)
    if name == "net.c":
        dumped = linked_bytes(compiler, tmp_path / name, "g_net")
    else:
        dumped = compiled_bytes(compiler, tmp_path, "g_net", f'#include "{name}"')
    assert dumped != CNN and outputs(dumped) == outputs(CNN)


@COMPILERS
def test_an_operators_name_stays_in_the_comment(cli, tmp_path, compiler):
    net = Net()
    (tmp_path / "in.tflite").write_bytes(serialised(net.returning(net.op("*/ oops /*??/\n", net.input((1, 4))))))
    for name in ("net.c", "net.tflite"):
        plan(cli, tmp_path / "in.tflite", "--target", "host", "-o", tmp_path / name)
    assert "oops" in (tmp_path / "net.c").read_text()
    assert linked_bytes(compiler, tmp_path / "net.c", "g_net") == (tmp_path / "net.tflite").read_bytes()
