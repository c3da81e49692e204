"""A fault's message has the input's own words and names, and its other fields have the ids."""

from dataclasses import replace

import memplan
from arena_plans import corruptions, moved
from places import SAMPLES


def colliding_model():
    plan = memplan.plan(memplan.load(SAMPLES / "tflite/small_cnn.tflite"), effort=0)
    task = plan.graph.tasks[0]
    return moved(plan, task.writes[0], plan.placements["t0"].offset), task


def test_a_models_fault_speaks_of_operators_and_names_its_tensors():
    plan, task = colliding_model()
    fault = memplan.verify(plan)[0]
    assert fault.registers == ("t0", task.writes[0]) and fault.memory == "default"
    assert fault.message == (
        f"operator '{task.id}' writes 'conv0' over 'image' at bytes {fault.bytes[0]} to {fault.bytes[1]} "
        "of the arena, but the result starts at the same byte as 'image', and must start at least 16,177 B below it"
    )


def test_a_corruption_in_a_model_does_so_too():
    plan, task = colliding_model()
    found = corruptions(plan)[0]
    assert (found.register, found.culprit) == ("t0", task.writes[0])
    assert str(found).startswith(
        f"operator '{task.id}' found 'image' corrupt at byte {found.address:,} of the arena: "
        f"operator '{task.id}' wrote 'conv0' there"
    )


def test_a_fault_in_a_oneflow_plan_shows_no_id():
    plan = memplan.load_plan(SAMPLES / "oneflow/tiny_mlp_infer.plan.pb.gz")
    spots = {name: spot._replace(offset=0) for name, spot in plan.placements.items()}
    faults = [fault for fault in memplan.verify(replace(plan, placements=spots)) if fault.kind == "clobber"]
    assert faults and all(name.isdigit() for fault in faults for name in fault.registers + fault.tasks)
    assert not any(f"'{name}'" in fault.message for fault in faults for name in fault.registers + fault.tasks)
    assert any("of memory cuda:0, but" in fault.message for fault in faults)


def test_two_registers_with_one_name_are_told_apart_by_their_ids():
    registers = [{"id": name, "name": "h", "bytes": 8} for name in "ab"]
    tasks = [{"id": "t", "reads": ["a"], "writes": ["b"]}]
    plan = memplan.plan(memplan.load({"registers": registers, "tasks": tasks, "inputs": ["a"], "outputs": ["b"]}))
    fault = memplan.verify(moved(plan, "b", plan.placements["a"].offset))[0]
    assert fault.message.startswith("task 't' writes 'h' (id b) over 'h' (id a) at bytes")
