"""Sizes that depend on data, and the real size of weights, in archives that need no torch to read."""

import itertools
import json
import random
import zipfile

import pytest

import memplan
from memplan.formats.torch.ranges import Range, largest_size, size_range
from memplan.formats.torch.symbols import evaluate
from places import FAULTS

SHRINKS, TIED = FAULTS / "shrinks_with_its_symbol.pt2", FAULTS / "tied_weights.pt2"


def registers(path, **bindings):
    return {register.id: register for register in memplan.load(path, **bindings).registers}


def formula(text):
    return {"as_expr": {"expr_str": text}}


def edited(path, folder, edit):
    """A copy of the archive. `edit` gets its members by their last name, with JSON parsed."""
    with zipfile.ZipFile(path) as archive:
        paths = {name.rpartition("/")[2]: name for name in archive.namelist()}
        members = {name: archive.read(full) for name, full in paths.items()}
    members |= {name: json.loads(data) for name, data in members.items() if name.endswith(".json")}
    edit(members)
    with zipfile.ZipFile(folder / "edited.pt2", "w") as archive:
        for name, content in members.items():
            archive.writestr(paths[name], content if isinstance(content, bytes) else json.dumps(content))
    return folder / "edited.pt2"


def metas(members):
    return members["model.json"]["graph_module"]["graph"]["tensor_values"]


def test_a_size_that_shrinks_with_its_symbol_is_taken_at_its_largest():
    found = registers(SHRINKS, dims={"u0": 100})
    assert (found["mul"].bytes, found["relu"].bytes) == (25_600, 25_600)
    assert found["mul"].may_overwrite == (), "its operand starts wherever the data says"
    assert found["relu"].may_overwrite == ("mul",)


def test_a_view_whose_offset_depends_on_data_covers_its_storage():
    found = registers(FAULTS / "offset_from_data.pt2", dims={"u0": 15})
    for name in ("narrow", "copy_"):
        assert (found[name].view_of, found[name].view_offset, found[name].bytes) == ("cache", 0, 512)


def test_dimensions_that_peak_at_different_values_give_bytes_but_no_shape(tmp_path):
    def edit(members):
        metas(members)["mul"] |= {
            "sizes": [formula("100 - u0"), formula("u0")],
            "strides": [formula("Max(1, u0)"), {"as_int": 1}],
        }

    found = registers(edited(SHRINKS, tmp_path, edit), dims={"u0": 100})
    assert (found["mul"].bytes, found["mul"].shape) == (50 * 50 * 4, None)


def test_a_size_with_no_limit_is_refused_until_its_shape_is_given(tmp_path):
    path = edited(SHRINKS, tmp_path, lambda members: members["model.json"]["range_constraints"]["u0"].pop("min_val"))
    with pytest.raises(memplan.InputError, match=r"tensor 'mul' cannot be sized.*no limit"):
        memplan.load(path, dims={"u0": 100})
    assert registers(path, shapes={"mul": (100, 64)})["relu"].bytes == 25_600


def test_the_shape_of_any_tensor_sizes_those_that_follow():
    assert registers(SHRINKS, shapes={"mul": (30, 64)})["relu"].shape == (30, 64)
    assert registers(SHRINKS, shapes={"mul": (30, 64)}, dims={"u0": 80})["relu"].shape == (30, 64)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ({"shapes": {"mul": (101, 64)}}, "'mul.0' cannot be 101"),
        ({"shapes": {"mul": (30, 63)}}, "'mul.1' cannot be 63"),
        ({"shapes": {"mul": (30, 64), "relu": (40, 64)}}, "'relu.0' cannot be 40"),
        ({"shapes": {"mul": (30, 64)}, "dims": {"u0": 50}}, "cannot be 30"),
        ({"shapes": {"mull": (30, 64)}}, "no tensor 'mull'; did you mean 'mul'"),
    ],
)
def test_a_shape_that_contradicts_the_program_is_refused(bindings, message):
    with pytest.raises(memplan.InputError, match=message):
        memplan.load(SHRINKS, **bindings)


def test_one_message_names_the_first_tensor_of_each_unbound_symbol(tmp_path):
    path = edited(SHRINKS, tmp_path, lambda members: metas(members)["sum_1"].update(sizes=[formula("u1")]))
    with pytest.raises(memplan.InputError, match=r"2 tensors cannot be sized.*\n.*'mul'.*u0.*\n.*'sum_1'.*u1"):
        memplan.load(path)


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["u0", "u1", str(rng.randint(-4, 9))])
    one, other = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    binary = [f"{name}({one}, {other})" for name in ("Add", "Mul", "Max", "Min", "FloorDiv", "CeilDiv", "Mod")]
    rounded = [f"TruncToInt({name}({one}, {other}))" for name in ("IntTrueDiv", "FloatTrueDiv")]
    return rng.choice([*binary, *rounded, f"({one} - {other})", f"Abs({one})", f"Pow({one}, 2)"])


def test_the_largest_size_is_the_one_that_trying_every_value_finds():
    rng, exact = random.Random(0), 0
    for _ in range(400):
        size = formula(random_formula(rng, 3))
        ranges = {name: Range(*sorted(rng.sample(range(-3, 9), 2))) for name in ("u0", "u1")}
        values = [0]
        for point in itertools.product(*(range(low, high + 1) for low, high in ranges.values())):
            try:
                values.append(evaluate(size, dict(zip(ranges, point, strict=True))))
            except memplan.InputError:
                continue
        assert size_range(size, ranges).high >= largest_size(size, ranges) >= max(values), (size, ranges)
        exact += largest_size(size, ranges) == max(values)
    assert exact > 380  # the others have a value at which they divide by zero


def test_tied_weights_are_counted_once():
    assert memplan.plan(memplan.load(TIED)).summary.external_bytes == 6400
    assert registers(TIED)["p_e_weight"].view_of == "p_h_weight"


@pytest.mark.parametrize(("offset", "size"), [(16, 6464), (1600, 12_800)])
def test_slices_of_one_storage_are_counted_by_what_they_span(tmp_path, offset, size):
    path = edited(TIED, tmp_path, lambda members: metas(members)["p_e_weight"]["storage_offset"].update(as_int=offset))
    assert memplan.plan(memplan.load(path)).summary.external_bytes == size


def test_weights_without_data_are_not_taken_to_be_tied(tmp_path):
    graph = memplan.load(edited(TIED, tmp_path, lambda members: members.update(weight_0=b"")))
    assert memplan.plan(graph).summary.external_bytes == 12_800
    assert "'e.weight' are never read" in graph.notes[0]


def test_a_quantised_weight_has_its_real_size_and_stays_out_of_the_arena():
    plan = memplan.plan(memplan.load(FAULTS / "int8_subclass_weight.pt2"))
    assert plan.summary.external_bytes == 4416
    assert not [name for name in plan.placements if name.startswith("access_subclass")]


def test_an_archive_of_schema_2_is_read():
    assert {name: r.bytes for name, r in registers(FAULTS / "schema_2.pt2").items()} == {"x": 128, "y": 128}


@pytest.mark.parametrize("version", [1, {"major": 9, "minor": 0}])
def test_an_archive_that_cannot_be_read_is_named_by_its_schema(tmp_path, version):
    path = edited(TIED, tmp_path, lambda members: members["model.json"].update(schema_version=version, graph_module={}))
    with pytest.raises(memplan.InputError, match=r"schema version [19] "):
        memplan.load(path)
