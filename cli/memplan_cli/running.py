"""What `memplan run` tries, and how it tells of it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import click

from memplan.arena.devices import Device, NoRoomError, choose_device
from memplan.arena.rehearsal import Outcome, rehearse
from memplan.arena.turns import DeadlockError
from memplan.arena.views import Arena
from memplan.errors import InputError, counted, located
from memplan.formats.onnx.evaluation import Comparison, compare_runs, model_of
from memplan.loading import check_source
from memplan.model.options import capacity_by_memory
from memplan_cli.inputs import plan_of_input
from memplan_cli.output import say
from memplan_viz.terminal import excess_lines, size_text

_LINES_SHOWN = 20


@dataclass
class Trial:
    name: str | None
    device: Device
    arena_bytes: int
    over_capacity: list[str]
    scaled: bool
    faults: list[str] = field(default_factory=list)  # that kept it from running
    outcome: Outcome | None = None
    comparison: Comparison | None = None

    @property
    def clean(self) -> bool:
        if self.outcome is None or self.outcome.corruptions or self.outcome.misplacements:
            return False
        return not (self.comparison and self.comparison.differences)


def trial_of(
    path: str, *, device: str, no_verify: bool, compare: bool, as_is: bool, capacity: dict[str, str], **options: Any
) -> Trial:
    settings = {name: options.pop(name) for name in ("iterations", "orders", "seed", "scale")}
    if compare and settings["scale"]:
        raise InputError("--compare needs every tensor at its real size, so it cannot go with --scale")
    chosen = choose_device(device)
    plan, source = plan_of_input(path, as_is, **options)
    sizes = {name: memory.bytes for name, memory in plan.memories.items()}
    over = excess_lines(sizes, capacity_by_memory(capacity, sizes))
    trial = Trial(source.name, chosen, sum(sizes.values()), over, settings["scale"])
    if (as_is or source.is_plan) and not no_verify:  # a fresh plan has been verified already
        trial.faults = list(map(str, check_source(source).faults))
    with located(source.name):
        model = model_of(plan.graph) if compare else None
        try:
            if not trial.faults:
                trial.outcome = rehearse(plan, chosen, **settings)
        except DeadlockError as error:
            trial.faults = [str(error)]
        except NoRoomError as error:
            raise InputError(f"{error}; --scale runs it shrunk, with the same overlaps") from None
        if model is not None and trial.outcome and not trial.outcome.misplacements:
            trial.comparison = compare_runs(model, Arena(plan, device=chosen.name, verify=False), settings["seed"])
    return trial


def print_trial(trial: Trial, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(_as_json(trial)))
        return
    say(f"Device: {trial.device.name}{f' (chosen by auto: {trial.device.why})' if trial.device.why else ''}.")
    if trial.outcome is None:
        say(f"{trial.name}: not run, for {counted(len(trial.faults), 'fault')}.")
        _say_some(trial.faults)
    else:
        _print_outcome(trial, trial.outcome)
    if trial.comparison:
        _print_comparison(trial.comparison)
    for line in trial.over_capacity:
        say(line)


def _print_outcome(trial: Trial, outcome: Outcome) -> None:
    problems = [*outcome.misplacements, *map(str, outcome.corruptions)]
    verdict = f"corrupt, with {counted(len(problems), 'finding')}" if problems else "ran clean"
    shrunk = f", shrunk to {size_text(outcome.allocated_bytes)}" if trial.scaled else ""
    say(f"{trial.name}: {verdict}, in an arena of {size_text(trial.arena_bytes)}{shrunk}.")
    _say_some(problems)
    kinds = ", ".join(dict.fromkeys(order.split()[0] for order in outcome.orders))
    say(f"Ran {counted(outcome.iterations, 'iteration')} in each of {len(outcome.orders)} orders ({kinds}).")
    if outcome.scarce_threads:
        threads = counted(outcome.scarce_threads, "thread")
        say(f"The chains shared {threads}, because of this system's limit on threads or on address space.")
    traffic = f"Wrote {size_text(outcome.written_bytes)} and checked {size_text(outcome.checked_bytes)}"
    say(f"{traffic} in {outcome.seconds:.2f} s.")


def _print_comparison(comparison: Comparison) -> None:
    verdict = "differs from" if comparison.differences else "is bit-identical to"
    say(f"The model, with {counted(comparison.tensors, 'tensor')} in the arena, {verdict} a run that shares nothing.")
    _say_some(comparison.differences)
    if comparison.left_out:
        say(f"Tried with patterns only: {counted(comparison.left_out, 'register')} outside the model's main graph.")


def _say_some(lines: Sequence[str]) -> None:
    for line in lines[:_LINES_SHOWN]:
        say(f"  {line}")
    if len(lines) > _LINES_SHOWN:
        say("  ... --json lists more.")


def _as_json(trial: Trial) -> dict[str, Any]:
    return {
        "clean": trial.clean,
        "fits": not trial.over_capacity,
        "device": trial.device.name,
        "arena_bytes": trial.arena_bytes,
        "faults": trial.faults,
        "run": asdict(trial.outcome) if trial.outcome else None,
        "comparison": asdict(trial.comparison) if trial.comparison else None,
    }
