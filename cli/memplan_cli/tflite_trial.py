"""`memplan verify --against`: what the real TFLite Micro interpreter measured."""

from memplan.errors import InputError, located
from memplan.formats.files import display_name, read_origin
from memplan.formats.source import Source
from memplan.formats.tflite.measuring import Measured, Trial, run_both
from memplan_cli.output import say, show
from memplan_viz.terminal import plain_table


def run(source: Source, against: str) -> Trial:
    if source.content.origin is None:
        raise InputError("--against needs a file")
    with located(display_name(against)):
        original = read_origin(against)
    return run_both(source.content.origin, original)


def json_entry(trial: Trial) -> dict[str, object]:
    return {
        "invokes": len(trial.original.digests),
        "identical": trial.difference is None,
        "outputs_vary": _outputs_vary(trial),
        "original": _figures(trial.original),
        "planned": _figures(trial.planned) if trial.planned else None,
    }


def print_text(trial: Trial) -> None:
    runs = {"original": trial.original, "planned": trial.planned}
    rows = ((label, run.head, run.tail, run.smallest_arena or "") for label, run in runs.items() if run)
    show(plain_table(["measured bytes", ">head", ">tail", ">smallest arena"], rows))
    if trial.difference is None:
        say(f"Outputs are identical over {len(trial.original.digests)} invokes with random inputs.")
        if not _outputs_vary(trial):
            say("They were also the same for every input, so this shows little.")
    say("These are the reference kernels on this machine; on a 32-bit target the tail differs.")


def _outputs_vary(trial: Trial) -> bool:
    return len(set(map(tuple, trial.original.digests))) > 1


def _figures(run: Measured) -> dict[str, int | None]:
    return {"head_bytes": run.head, "tail_bytes": run.tail, "smallest_arena_bytes": run.smallest_arena}
