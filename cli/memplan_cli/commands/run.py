"""`memplan run`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from memplan_cli.command import Command, Heading
from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, as_is_option, fitting_options, json_option, option, quiet_option

if TYPE_CHECKING:
    from memplan.api.verifying import Trial


@click.command(cls=Command, short_help="Run a plan in a real arena, to catch any corruption.")
@click.argument("path", type=PATH, metavar="INPUT")
@option(
    Heading.TRIAL,
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"]),
    default="auto",
    show_default=True,
    help="Run on the CPU with NumPy, or on a GPU with CuPy. auto takes a GPU if it can use one, and cuda fails if not.",
)
@option(
    Heading.TRIAL,
    "--iterations",
    type=click.IntRange(1),
    metavar="N",
    help="Run the graph N times in each order.  [default: 3, or more if it takes more to reach a shared copy of a "
    "register]",
)
@option(
    Heading.TRIAL,
    "--orders",
    type=click.IntRange(0),
    metavar="N",
    default=4,
    show_default=True,
    help="Also run the tasks in N random orders that are chosen to expose a missing wait.",
)
@option(
    Heading.TRIAL,
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    show_default=True,
    help="Seed the random orders, and the random inputs of --compare.",
)
@option(Heading.TRIAL, "--no-verify", is_flag=True, help="Run the plan even if `memplan verify` would reject it.")
@option(
    Heading.TRIAL,
    "--scale",
    is_flag=True,
    help="Shrink the arena so that a huge plan can run. The same tensors still share bytes.",
)
@option(
    Heading.TRIAL,
    "--compare",
    is_flag=True,
    help="Also evaluate an ONNX model twice, in the arena and with nothing shared, and compare the results.",
)
@fitting_options
@as_is_option
@json_option
@quiet_option
def run(path: str, as_json: bool, **options: Any) -> None:
    """Allocate the arena of INPUT's plan, and test the plan in it.

    Each task writes a known pattern into its results, and checks the patterns in its inputs. The tasks run in the
    planned order, in other orders that --execution allows, and with a thread or CUDA stream for each chain.

    The exit status is 1 if a tensor is corrupted, the plan is unsafe or needs more than --capacity, or --compare finds
    a difference.

    \b
    Examples:
      memplan run plan.json
      memplan run plan.json --no-verify --device cuda
      memplan run model.onnx --compare
    """
    from dataclasses import asdict

    from memplan.api.verifying import run_file
    from memplan_cli.output import progress_line, say, say_if_quiet, say_json
    from memplan_viz.text.answer import verdict_lines
    from memplan_viz.text.quiet import safety_warnings
    from memplan_viz.text.terminal import excess_lines, runtime_entry, runtime_lines

    with progress_line() as options["progress"]:
        trial = run_file(path, **options)
    arena = sum(memory.bytes for memory in trial.plan.memories.values())
    if as_json:
        entry = {"clean": trial.clean, "fits": trial.verdict.fits, "device": trial.device.name, "arena_bytes": arena}
        found = {
            key: asdict(part) if part else None
            for key, part in (("run", trial.outcome), ("comparison", trial.comparison))
        }
        say_json({**entry, "faults": trial.faults, **found, **runtime_entry(trial.plan.runtime)})
    else:
        say(
            *_trial_lines(trial, arena, options["scale"]),
            *verdict_lines(trial.verdict, trial.plan.runtime),
            *runtime_lines(trial.plan.runtime),
        )
    findings = () if trial.clean else _trial_lines(trial, arena, options["scale"])
    say_if_quiet((*findings, *excess_lines(trial.verdict)), safety_warnings(trial.plan, trial.verdict))
    exit_unless(trial.clean and trial.verdict.fits)


def _trial_lines(trial: "Trial", arena: int, is_scaled: bool) -> Iterator[str]:
    from memplan.util.errors import counted
    from memplan.util.units import size_text
    from memplan_viz.text.terminal import first_lines

    device = f"Device: {trial.device.name}{f' (chosen by auto: {trial.device.why})' if trial.device.why else ''}."
    if (outcome := trial.outcome) is None:
        yield f"{trial.name}: not run, because the plan has {counted(len(trial.faults), 'fault')}."
        yield from (*first_lines(trial.faults), device)
        return
    problems = [*outcome.misplacements, *outcome.corruptions]
    answer = f"corrupt, with {counted(len(problems), 'finding')}" if problems else "ran clean"
    shrunk = f", shrunk to {size_text(outcome.allocated_bytes)}" if is_scaled else ""
    yield from (f"{trial.name}: {answer}, in an arena of {size_text(arena)}{shrunk}.", *first_lines(problems))
    kinds = ", ".join(dict.fromkeys(order.split()[0] for order in outcome.orders))
    yield device
    yield f"Ran {counted(outcome.iterations, 'iteration')} in each of {len(outcome.orders)} orders ({kinds})."
    if outcome.scarce_threads:
        threads = counted(outcome.scarce_threads, "thread")
        yield f"The chains shared {threads}, because of this system's limit on threads or on address space."
    traffic = f"Wrote {size_text(outcome.written_bytes)} and checked {size_text(outcome.checked_bytes)}"
    yield f"{traffic} in {outcome.seconds:.2f} s."
    if compared := trial.comparison:
        answer = "differs from" if compared.differences else "is bit-identical to"
        yield f"The model, with {counted(compared.tensors, 'tensor')} in the arena, {answer} a run that shares nothing."
        yield from first_lines(compared.differences)
        if compared.left_out:
            tensors = counted(compared.left_out, "tensor")
            yield f"The comparison leaves out {tensors} in subgraphs, which were checked with patterns only."
