"""C arrays. Each style is a function of the model's bytes, so it also gives the text that must be written back."""

import gzip
import json
import random
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest

import memplan
from memplan.formats.files import read_origin
from memplan.formats.registry import detect, unwrap
from memplan.model.graph import Origin
from places import SAMPLES
from tflite_models import awkward, chain, serialised

MODEL = serialised(awkward())  # our offsets beat the runtime's, so the written model is longer
ALIGN_MACRO = """\
#if defined(__GNUC__)
#define DATA_ALIGN_ATTRIBUTE __attribute__((aligned({})))
#else
#define DATA_ALIGN_ATTRIBUTE
#endif
"""


def rows(data, spell="0x{:02x}".format, per_line=12, gap=" ", indent="  ", end=""):
    cells = list(map(spell, data))
    lines = (f",{gap}".join(cells[at : at + per_line]) for at in range(0, len(cells), per_line))
    return indent + f",{end}\n{indent}".join(lines)


def signed(byte):
    return str(byte - 256 if byte > 127 else byte)


def xxd(data, declaration="unsigned char net[]", **layout):
    return f"{declaration} = {{\n{rows(data, **layout)}\n}};\nunsigned int net_len = {len(data)};\n"


STYLES = {
    "xxd": xxd,
    "xxd of standard input": lambda data: rows(data) + "\n",
    "crlf and a mark": lambda data: "\ufeff" + xxd(data).replace("\n", "\r\n"),
    "carriage returns": lambda data: "// net\r" + xxd(data).replace("\n", "\r"),
    "capitals": lambda data: xxd(data, spell="0x{:02X}".format, per_line=16, indent="\t", end=" "),
    "decimal": lambda data: xxd(data, spell=str, per_line=20, gap="", indent=""),
    "columns": lambda data: xxd(data, spell="{:3}".format).replace("{\n   ", "{\n"),
    "signed": lambda data: xxd(data, "const signed char net[]", spell=signed),
    "casts": lambda data: xxd(data, "const char net[]", spell=lambda b: f"{'(char)' * (b > 127)}0x{b:02x}"),
    "static_cast": lambda data: xxd(data, "const char net[]", spell="static_cast<char>({})".format),
    "std::byte": lambda data: xxd(data, "const std::byte net[]", spell="std::byte{{0x{:02x}}}".format),
    "characters": lambda data: xxd(data, "const char net[]", spell="'\\x{:02x}'".format),
    "suffixes": lambda data: xxd(data, spell="0x{:02x}U".format),
    "one line": lambda data: f'#include "net.h"\nalignas(16) const uint8_t net[] = {{{",".join(map(hex, data))}}};',
    "licence and macro": lambda data: (
        f'/* Copyright © "them". It\'s {{free}}; see http://example.com */\n// Size: {len(data)}\n'
        f"{ALIGN_MACRO.format(16)}const int kNetSize = {len(data)};\n"
        f"const unsigned char kNet[] DATA_ALIGN_ATTRIBUTE = {{\n{rows(data)},\n}};  // {len(data)} bytes\n"
    ),
    "bounds": lambda data: (
        f"extern const uint8_t net[{len(data)}];\nconst uint8_t net[ {len(data)}u ] PROGMEM =\n{{\n{rows(data)} }};\n"
        f'static_assert(sizeof(net) == {len(data)}, "whole");\nint first() {{ return net[0]; }}\n'
    ),
    "defined bound": lambda data: (
        f"#ifndef NET_H\n#define NET_H\n#define COUNT ({hex(len(data))}UL) // all\n"
        f"static const uint8_t net[COUNT] __attribute__((aligned(16))) = {{\n{rows(data)}\n}};\n#endif\n"
    ),
    "std::array": lambda data: (
        f"namespace app::ml {{\nalignas(16) constexpr std::array<std::uint8_t, {len(data)}> kNet{{{{\n{rows(data)}\n"
        f"}}}};\nconstexpr std::size_t kBytes{{{len(data)}}};\nsize_t GetNetLen() {{ return {len(data)}; }}\n}}\n"
    ),
    "attribute": lambda data: f"[[gnu::aligned(16)]] const uint8_t net[] = {{\n{rows(data)}\n}};\n",
    "sizeof": lambda data: f"uint8_t net[] = {{\n{rows(data)}\n}};\nconst size_t net_len = sizeof(net);\n",
    "among others": lambda data: (
        f'extern "C" {{\nconst char *labels[] = {{"a}}", "//b"}};\nconst char quote = \'"\';\n'
        f"uint8_t image[{len(MODEL)}] = {{1, 2, 3, 4, 5, 6, 7, 8, 9}};\nint image_len = {len(MODEL)};\n"
        f"int kArenaSize = {len(MODEL)};\n/* {xxd(MODEL)} */\n{xxd(data)}float mean[] = {{0.5f, 1.5f}};\n}}\n"
    ),
}


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planned")
    (folder / "in.tflite").write_bytes(MODEL)
    memplan.plan(memplan.load(folder / "in.tflite")).save(folder / "out.tflite")
    data = (folder / "out.tflite").read_bytes()
    assert len(data) > len(MODEL)
    return data


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text, name="net.cc"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return name


def model_in(name):
    return unwrap(read_origin(name)).data


def written(cli, text, *options, name="out.cc"):
    result = cli("plan", saved(text), "-o", name, *options)
    assert result.exit_code == 0, result.output
    return Path(name).read_bytes()


def warnings_on_saving(recwarn, text):
    memplan.plan(memplan.load(saved(text))).save("out.cc")
    return "\n".join(str(warning.message) for warning in recwarn)


@pytest.mark.parametrize("style", STYLES)
def test_only_the_bytes_and_their_length_change(cli, planned, style):
    assert written(cli, STYLES[style](MODEL)) == STYLES[style](planned).encode()
    assert model_in("net.cc") == MODEL


@pytest.mark.parametrize("suffix", [".cc", ".cpp", ".c", ".h", ".hpp", ".inc", ".CC"])
def test_each_suffix_writes_it_back(cli, planned, suffix):
    assert written(cli, xxd(MODEL), name=f"out{suffix}") == xxd(planned).encode()


def test_encodings_gzip_and_standard_input(cli, planned):
    assert written(cli, xxd(MODEL).encode("utf-16")) == xxd(planned).encode()
    comment = "// 模型\n".encode("gbk")
    assert written(cli, comment + xxd(MODEL).encode()) == comment + xxd(planned).encode()
    assert cli("plan", "-", "-o", "out.h.gz", stdin=gzip.compress(xxd(MODEL).encode())).exit_code == 0
    assert gzip.decompress(Path("out.h.gz").read_bytes()) == xxd(planned).encode()


def test_mixed_literals_are_read_as_a_compiler_would():
    text = "char net[] = {034, 0b11, ',', '\\n', 'T', 'F', 'L', '3', '}', '\\'', '\\377', -0x80, /* 1, */ 0,};"
    assert model_in(saved(text)) == b"\x1c\x03,\nTFL3}'\xff\x80\0"


def test_it_is_planned_as_its_tflite_is(cli, planned):
    assert written(cli, xxd(MODEL), name="out.tflite") == planned
    saved(MODEL, "net.tflite")
    for command in (
        ["plan", "--json"],
        ["fit", "--capacity", "1KiB", "--json"],
        ["plan", "--target", "host", "--json"],
    ):
        assert json.loads(cli(*command, "net.cc").stdout) == json.loads(cli(*command, "net.tflite").stdout)
    for command in (["verify"], ["explain"], ["diff", "net.tflite"], ["report", "-o", "r.html"], ["run"], ["graph"]):
        assert cli(*command, "net.cc").exit_code == 0
    origin = memplan.load("net.cc").origin
    assert (origin.data, origin.format_id, origin.wrapper.data) == (MODEL, "tflite", xxd(MODEL).encode())


def test_the_sample_holds_its_tflite():
    assert model_in(SAMPLES / "tflite/small_cnn_data.cc") == (SAMPLES / "tflite/small_cnn.tflite").read_bytes()


@pytest.mark.parametrize(
    ("name", "symbol"),
    [("model_data.cc", "g_model_data"), ("2-nets.v1.c", "g_2_nets"), ("g_x.cpp", "g_x"), ("é.hpp", "g_model")],
)
def test_a_tflite_makes_a_new_array(cli, planned, name, symbol):
    text = written(cli, MODEL, name=name).decode()
    assert model_in(name) == planned
    assert f"const unsigned char {symbol}[] = {{" in text and "\nalignas(16) " in text
    assert f"{symbol}_len = {len(planned)};" in text


def test_other_inputs_keep_the_header_of_macros(cli):
    assert b"#define OUT_ARENA_BYTES" in written(cli, MODEL, name="out.h")
    result = cli("plan", SAMPLES / "buffers.csv", "-o", "out.c")
    assert result.exit_code == 2
    assert "only a TFLite model can be written as a C array" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            xxd(MODEL) + xxd(MODEL, "char other[]"),
            "2 models, and memplan plans one at a time: 'net' on line 1, 'other'",
        ),
        ("#pragma once\nextern const unsigned char g_model[];\nextern const int n;", "only declares 'g_model'"),
        (xxd(bytes(range(99))), "no array of bytes in it is a TFLite model"),
        ('const char m[] = "\\x1c\\0\\0\\0TFL3\\x14";', "written as a string"),
        ('const char m[] = {\n#include "m.inc"\n};', "only includes 'm.inc'"),
        (xxd(MODEL)[:999], "line 1: the array has no closing brace"),
        (xxd(MODEL).replace("\n}", ",\n 256}"), f"line {xxd(MODEL).count(chr(10)) - 1}: in the array 'net', '256' is"),
        (xxd(MODEL).replace("\n}", ",, 1}"), "nothing between two commas"),
        (xxd(MODEL).replace("\n}", " 0x01}"), "0x01' is not a byte"),
        (xxd(MODEL).replace("\n}", ",\n#if A\n1,\n#endif\n}"), "has a preprocessor line"),
        (xxd(MODEL, "char net[100]"), "the declaration on line 1 says 100, so a compiler would"),
        (xxd(MODEL[:99]).replace("= 99", "= 5000"), "99 bytes are listed, but net_len on line 12 says 5,000"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(cli, text, message):
    result = cli("plan", saved(text))
    assert result.exit_code == 2
    assert "net.cc: " in result.stderr and message in result.stderr


def test_a_stale_length_is_named_and_corrected(cli, planned):
    assert written(cli, xxd(MODEL).replace(f"= {len(MODEL)}", "= 77")) == xxd(planned).encode()
    assert "but net_len on line" in memplan.load("net.cc").notes[-1]


@pytest.mark.parametrize(
    ("declaration", "warning"),
    [
        ("char net[]", "shows no alignment for the array 'net'"),
        ("alignas(8) char net[]", "to only 8 B"),
        (ALIGN_MACRO.format(4) + "char net[] DATA_ALIGN_ATTRIBUTE", "to only 4 B"),
        (ALIGN_MACRO.format(16) + "char net[]", "no alignment"),
        ("alignas(16) char other[4];\nchar net[]", "no alignment"),
        (ALIGN_MACRO.format(16) + "char net[] DATA_ALIGN_ATTRIBUTE", None),
        ("constexpr int kStep = 32;\nalignas(kStep) char net[]", None),
        ("char net[] __ALIGNED(0x10)", None),
        ("#pragma data_alignment=16\nchar net[]", None),
    ],
)
def test_a_weak_alignment_is_named(recwarn, declaration, warning):
    found = warnings_on_saving(recwarn, xxd(MODEL, declaration))
    assert warning in found if warning else "align" not in found


def test_what_could_not_be_corrected_is_named(recwarn, planned):
    array = xxd(MODEL, "char net[NET_BYTES]").replace(",\n", ", // row\n")
    found = warnings_on_saving(recwarn, f'#include "net.h"\nvoid f() {{ copy({len(MODEL)}); }}\n{array}')
    assert "such as 'net.h', states the old length" in found
    assert "length was 'NET_BYTES'" in found and "Line 2 of the input" in found and "comments between" in found
    assert Path("out.cc").read_text().endswith(f"copy({len(MODEL)}); }}\n{xxd(planned, f'char net[{len(planned)}]')}")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_the_settings_end_the_file_once(cli, newline):
    first = written(cli, xxd(MODEL).replace("\n", newline), "--target", "host")
    total = memplan.plan(memplan.load("net.cc"), target="host").runtime.total_bytes
    lines = [f"constexpr int kTensorArenaSize = {total};", "tflite::MicroMutableOpResolver<1> resolver;"]
    assert first.decode().endswith(newline.join([*lines, "resolver.AddFullyConnected();", "*/", ""]))
    assert written(cli, first, "--target", "host") == first
    assert written(cli, first + b"int later;\n", "--target", "reference").count(b"kTensorArenaSize") == 1
    assert written(cli, first).endswith(f"net_len = {len(model_in('out.cc'))};{newline}".encode())


def test_no_setting_can_end_the_comment():
    plan = memplan.plan(memplan.load(saved(MODEL, "net.tflite")), target="host")
    settings = ("*/ int a; /*/", "*\\", "/ int b;", "*??/", "/ int c;\n*/")
    replace(plan, runtime=replace(plan.runtime, settings=settings)).save("out.cc")
    comment = Path("out.cc").read_text().partition("/* memplan: ")[2]
    assert comment.index("*/") == len(comment) - 3
    assert not any(mark in comment for mark in ("/*", "\\\n", "??/"))


@pytest.mark.parametrize(
    ("text", "format_id"),
    [
        ("#define x[] = {\nid,lower,upper,size\na,0,1,4\n", "csv"),
        ('// extern a;\n{"name": "a[] = {"}', "memplan"),
        ("#include this\ntask { }", "oneflow-text"),
    ],
)
def test_other_text_is_not_taken_for_c(text, format_id):
    assert detect(text.encode()).id == format_id
    origin = Origin("x", None, text.encode())
    assert unwrap(origin) is origin


def test_the_gate_finds_it_and_compares_the_models(cli):
    saved(xxd(MODEL))
    saved("extern unsigned char net[];", "net.h")
    saved(xxd(bytes(99)), "image.c")
    assert cli("init").exit_code == 0
    assert Path("memplan.toml").read_text().count("[[models]]") == 1
    for command in (["init", "-q"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-qm", "a"]):
        subprocess.run(["git", *command], check=True)
    for model, code in ((MODEL, 0), (serialised(chain(640, 32)), 1)):
        saved(STYLES["capitals"](model))
        assert cli("check").exit_code == cli("check", "--against", "HEAD").exit_code == code


def test_megabytes_are_quick(cli):
    model = serialised(awkward(), trailing=random.Random(0).randbytes(2 << 20))
    text, start = xxd(model), time.process_time()
    written(cli, text)
    assert time.process_time() - start < 10
    assert model_in("out.cc").endswith(model[-(2 << 20) :])
