"""The public interface as plain data. Run this file to add what is new to tests/stored/interface.json."""

import inspect
import json

import click

import memplan
from memplan_cli.main import main
from places import ROOT

PINNED = ROOT / "tests" / "stored" / "interface.json"
_MADE_BY_USERS = {"Arena", "Executor", "PlanCache", "StepAllocator", "TensorMeta"}  # no other constructor is public
# Attributes of exported types that the manual does not name, and that are therefore no promise.
_UNDOCUMENTED = {
    "Assessment": "as_json bounds_total cannot_run caveats details extra_bytes headline may_add_bytes notes obstacle"
    " node_order planned_total_bytes settings unmet_flags warnings",
    "MemoryChange": "kept_alive packing_delta runtime_delta",
    "ModelResult": "accepts_growth base cannot_run is_orphan label messages only_version unfit_file updated",
}


def interface():
    """One line for each promise, so that anything added leaves the old lines true."""
    return sorted({*_library(), *_command_line()})


def _library():
    for name in memplan.__all__:
        value = getattr(memplan, name)
        yield name
        if not inspect.isclass(value):
            yield from _parameters(name, value)
        elif issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
        else:
            yield from _members(name, value)
    plan = memplan.plan(memplan.load(ROOT / "sample_plans" / "pipeline.json"))
    parts = (plan.summary, plan.placements["x"], plan.ctrl_registers[0], plan.memories["default"])
    for part in (*parts, plan.graph.registers[0], plan.graph.tasks[0]):
        yield from (f"{type(part).__name__}.{field}" for field in type(part).__annotations__)


def _members(name, kind):
    if name in _MADE_BY_USERS:
        yield from _parameters(name, kind)
    for member in {*vars(kind), *inspect.get_annotations(kind)} - set(_UNDOCUMENTED.get(name, "").split()):
        if not member.startswith("_") or member in ("__enter__", "__getitem__", "__call__"):
            yield f"{name}.{member}"
            if inspect.isfunction(getattr(kind, member, None)):
                yield from _parameters(f"{name}.{member}", getattr(kind, member))


def _parameters(name, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{name} requires {[p.name for p in parameters if p.default is p.empty and 'VAR' not in p.kind.name]}"
    for position, parameter in enumerate(parameters):
        place = f" at {position}" if "POSITIONAL" in parameter.kind.name else ""
        default = "" if parameter.default is parameter.empty else f" = {parameter.default!r}"
        yield f"{name} takes {parameter.name}{place}{default}"


def _command_line():
    context = click.Context(main)
    for name in main.list_commands(context):
        parameters = main.get_command(context, name).params
        required = [p.opts[-1] if isinstance(p, click.Option) else "ARG" for p in parameters if p.required]
        yield f"memplan {name} requires {required}"
        for option in (p for p in parameters if isinstance(p, click.Option)):
            form = "" if option.is_flag else " VALUE..." if option.multiple else " VALUE"
            for flag in option.opts + option.secondary_opts:
                yield f"memplan {name} {flag}{form}"
                yield from (f"memplan {name} {flag} {choice}" for choice in getattr(option.type, "choices", ()))


if __name__ == "__main__":
    PINNED.write_text(json.dumps(sorted({*json.loads(PINNED.read_text()), *interface()}), indent=0) + "\n")
