"""`memplan verify --against`: what the real TFLite Micro interpreter measured."""

from collections.abc import Iterator

from memplan.model.measurements import AlternateMemoryRun, InterpreterComparison, Measurement
from memplan.util.errors import counted, listed
from memplan_viz.text.terminal import Output, plain_table


def interpreter_entry(result: InterpreterComparison) -> dict[str, object]:
    return {
        "invokes": len(result.original.digests),
        "identical": result.difference is None,
        "outputs_vary": _outputs_vary(result),
        "original": _measurement_entry(result.original),
        "planned": _measurement_entry(result.planned) if result.planned else None,
        "tensors_compared": result.tensors.compared,
        "tensors_left_out": result.tensors.left_out,
        "why_no_tensors": result.tensors.why_not,
        "alternate_memory": _alternate_entry(result.alternate) if result.alternate else None,
    }


def interpreter_output(result: InterpreterComparison) -> Output:
    runs = {"original": result.original, "planned": result.planned}
    rows = ((label, run.head, run.tail, run.smallest_arena or "") for label, run in runs.items() if run)
    yield plain_table(["measured bytes", ">head", ">tail", ">smallest arena"], rows)
    if result.difference is None:
        yield f"Outputs are identical over {len(result.original.digests)} runs with random inputs."
        if not _outputs_vary(result):
            yield "But the outputs did not vary with the input, so that is weak evidence."
    yield from (*_tensor_lines(result), *_alternate_lines(result.alternate))
    yield "The table is for this computer and the reference kernels. It does not give a chip's arena."


def mismatch_lines(name: str | None, against: str | None, result: InterpreterComparison) -> list[str]:
    return [
        f"{name} is a different model from {against}: {result.mismatch}.",
        "Give --against the file from which this one was planned.",
    ]


def _tensor_lines(result: InterpreterComparison) -> Iterator[str]:
    tensors = result.tensors
    if tensors.why_not:
        yield f"Intermediate tensors were not compared: {tensors.why_not}."
    elif tensors.compared and not tensors.difference:
        yield f"Compared {counted(tensors.compared, 'intermediate tensor')}, and found no difference."
    if tensors.why_not and "" in result.original.digests[0]:
        yield "Nor were the outputs that a kernel resizes, since the interpreter cannot return them."
    if tensors.left_out:
        yield f"Not compared, because no run of the original wrote them in full: {listed(tensors.left_out)}."


def _alternate_lines(alternate: AlternateMemoryRun | None) -> Iterator[str]:
    if alternate and alternate.why_not:
        yield f"Alternate decompression memory could not be tried: {alternate.why_not}."
    elif alternate and alternate.original and alternate.planned and not alternate.difference:
        yield (
            f"With {alternate.bytes:,} B of alternate decompression memory the outputs are identical. The head is then "
            f"{alternate.original.head:,} B for the original, and {alternate.planned.head:,} B for the planned model."
        )


def _alternate_entry(alternate: AlternateMemoryRun) -> dict[str, object]:
    return {
        "bytes": alternate.bytes,
        "identical": None if alternate.why_not else alternate.difference is None,
        "why_not_tried": alternate.why_not,
        "original_head_bytes": alternate.original.head if alternate.original else None,
        "planned_head_bytes": alternate.planned.head if alternate.planned else None,
    }


def _outputs_vary(result: InterpreterComparison) -> bool:
    return len(set(map(tuple, result.original.digests))) > 1


def _measurement_entry(run: Measurement) -> dict[str, int | None]:
    return {"head_bytes": run.head, "tail_bytes": run.tail, "smallest_arena_bytes": run.smallest_arena}
