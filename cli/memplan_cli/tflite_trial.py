"""`memplan verify --against`: what the real TFLite Micro interpreter measured."""

from collections.abc import Iterator

from memplan.errors import InputError, counted, listed, located
from memplan.formats.files import display_name, read_origin
from memplan.formats.source import Source
from memplan.formats.tflite.measuring import AlternateTrial, Measured, Trial, run_both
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
        "tensors_compared": trial.tensors.compared,
        "tensors_left_out": trial.tensors.left_out,
        "why_no_tensors": trial.tensors.why_not,
        "alternate_memory": _alternate_entry(trial.alternate) if trial.alternate else None,
    }


def print_text(trial: Trial) -> None:
    runs = {"original": trial.original, "planned": trial.planned}
    rows = ((label, run.head, run.tail, run.smallest_arena or "") for label, run in runs.items() if run)
    show(plain_table(["measured bytes", ">head", ">tail", ">smallest arena"], rows))
    if trial.difference is None:
        say(f"Outputs are identical over {len(trial.original.digests)} invokes with random inputs.")
        if not _outputs_vary(trial):
            say("They were also the same for every input, so this shows little.")
    for line in (*_tensor_lines(trial), *_alternate_lines(trial.alternate)):
        say(line)
    say("These are the reference kernels on this machine; on a 32-bit target the tail differs.")


def _tensor_lines(trial: Trial) -> Iterator[str]:
    tensors = trial.tensors
    if tensors.why_not:
        yield f"Intermediate tensors were not compared: {tensors.why_not}."
    elif tensors.compared and not tensors.difference:
        yield f"Compared {counted(tensors.compared, 'intermediate tensor')}, and found no difference."
    if tensors.why_not and "" in trial.original.digests[0]:
        yield "Nor were the outputs that a kernel resizes, since the interpreter cannot return them."
    if tensors.left_out:
        yield f"Not compared, because no invoke of the original wrote them in full: {listed(tensors.left_out)}."


def _alternate_lines(alternate: AlternateTrial | None) -> Iterator[str]:
    if alternate and alternate.why_not:
        yield f"Alternate decompression memory could not be tried: {alternate.why_not}."
    elif alternate and alternate.original and alternate.planned and not alternate.difference:
        yield (
            f"With {alternate.bytes:,} B of alternate decompression memory the outputs are identical. The head is then "
            f"{alternate.original.head:,} B for the original, and {alternate.planned.head:,} B for the planned model."
        )


def _alternate_entry(alternate: AlternateTrial) -> dict[str, object]:
    return {
        "bytes": alternate.bytes,
        "identical": None if alternate.why_not else alternate.difference is None,
        "why_not_tried": alternate.why_not,
        "original_head_bytes": alternate.original.head if alternate.original else None,
        "planned_head_bytes": alternate.planned.head if alternate.planned else None,
    }


def _outputs_vary(trial: Trial) -> bool:
    return len(set(map(tuple, trial.original.digests))) > 1


def _figures(run: Measured) -> dict[str, int | None]:
    return {"head_bytes": run.head, "tail_bytes": run.tail, "smallest_arena_bytes": run.smallest_arena}
