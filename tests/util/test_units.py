"""Sizes as people and linker scripts write them."""

import json

import pytest

import memplan
from gate_models import chain, save
from memplan.util.units import parse_size

LINKER = {"64K": 65536, "64k": 65536, " 64 K ": 65536, "1M": 2**20, "1.5M": 3 * 2**19, "2G": 2**31}
HEXADECIMAL = {"0x10000": 65536, "0X1b": 27, "0x1E": 30, "0x40K": 65536}
RELEASED = {"4096": 4096, "010": 10, "64KB": 64000, "64kib": 65536, "1.5 GB": 15 * 10**8, "12 bytes": 12, "3.0": 3}


@pytest.mark.parametrize(("text", "size"), (LINKER | HEXADECIMAL | RELEASED).items())
def test_a_size_is_read(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["K", "0x", "0x1.8", "0xg", "-4K", "64KK", "1E", "1e3", "64K - 4", "1,024", "0.5"])
def test_anything_else_is_refused(text):
    with pytest.raises(memplan.InputError, match=r"not a size; .*64K, 0x10000|is the unit missing"):
        parse_size(text)


@pytest.mark.parametrize("text", ["4K", "0x1000"])
def test_flags_the_configuration_and_the_library_read_the_same_sizes(cli, tmp_path, text):
    model = save(tmp_path / "model.json", chain([2048, 2048]))
    assert cli("plan", model, "--capacity", text).exit_code == 0
    assert cli("plan", model, "--capacity", text, "--align", text).exit_code == 1
    assert memplan.plan(memplan.load(model), capacity=text).options.capacity == {"default": 4096}
    assert memplan.pack([0, 0], [1, 1], [2048, 2049], capacity=text).status == "infeasible"

    config = tmp_path / "memplan.toml"
    config.write_text(f'tolerance = "{text}"\n[[models]]\npath = "model.json"\ncapacity = "{text}"\n')
    updated = cli("check", "--config", config, "--update", "--json")
    assert json.loads(updated.stdout)["models"][0]["capacity"] == {"default": 4096}
    for growth, status in ((4096, 0), (4160, 1)):
        save(model, chain([2048, 2048 + growth]))
        assert cli("check", "--config", config, "--capacity", "1M").exit_code == status
