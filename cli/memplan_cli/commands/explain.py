"""`memplan explain`."""

from typing import TYPE_CHECKING, Any

import click

from memplan_cli.command import Command, Heading
from memplan_cli.exits import exit_unless
from memplan_cli.options import PATH, as_is_option, fitting_options, json_option, option, quiet_option

if TYPE_CHECKING:
    from memplan.api.explaining import Peak


@click.command(cls=Command, short_help="Say what is live at the peak, and why.")
@click.argument("path", type=PATH, metavar="INPUT")
@option(
    Heading.SUBJECT,
    "--register",
    metavar="NAME",
    help="Describe the tensor or other register with this name or id, in place of the peak.",
)
@option(
    Heading.SUBJECT,
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    default=10,
    show_default=True,
    help="List the N largest tensors and layers.",
)
@fitting_options
@as_is_option
@json_option
@quiet_option
def explain(path: str, register: str | None, top: int, as_json: bool, **options: Any) -> None:
    """Explain the peak of INPUT: which tensors are live, what still needs them, and how much lowering it would save.

    The peak is the most bytes that are live at one time. A plan file keeps its layout, and any other input is planned
    first. The exit status is 1 if the layout is unsafe or needs more than --capacity.

    \b
    Examples:
      memplan explain model.tflite --capacity 256K
      memplan explain plan.json --register conv1/output
    """
    from memplan.api import explaining
    from memplan_cli.output import progress_line, say, say_if_quiet, say_json
    from memplan_viz.text.quiet import safety_warnings
    from memplan_viz.text.terminal import excess_lines, fault_lines, runtime_entry, runtime_lines
    from memplan_viz.text.tiling import tiling_lines

    with progress_line() as options["progress"]:
        found = explaining.explain(path, **options)
    chosen = None if register is None else explaining.find_register(found, register)
    entry = {"safe": found.safe, "fits": found.fits, **runtime_entry(found.plan.runtime)}
    if not as_json:
        remarks = runtime_lines(found.plan.runtime)
        say(
            *fault_lines(found.faults),
            *explaining.explanation_lines(found, chosen, top),
            *(("", *remarks) if remarks else ()),
            *(tiling_lines(found.plan, found.tiling) if chosen is None else ()),
        )
    elif chosen:
        say_json(entry | {"register": explaining.register_entry(found, chosen)})
    else:
        entry["memories"] = {memory: _peak_entry(peak) for memory, peak in found.peaks.items()}
        entry |= {"tiling": [point._asdict() for point in found.tiling]} if found.tiling else {}
        say_json(entry | ({"ladder": [step._asdict() for step in found.plan.ladder]} if found.plan.ladder else {}))
    say_if_quiet((*fault_lines(found.faults), *excess_lines(found.verdict)), safety_warnings(found.plan, found.verdict))
    exit_unless(found.safe and found.fits)


def _peak_entry(peak: "Peak") -> dict[str, Any]:
    second = {"task": peak.next_task, "live_bytes": peak.next_live_bytes}
    shares = ("data_bytes", "padding_bytes", "other_chains_bytes", "fragmentation_bytes")
    return {
        "arena_bytes": peak.arena_bytes,
        "peak": {"task": peak.task, "live_bytes": peak.live_bytes},
        "next_peak": None if peak.next_live_bytes is None else second,
        **{share: getattr(peak, share) for share in shares},
        "live": [{"id": live.id, "bytes": live.bytes, "why": live.why} for live in peak.live],
        "layers": peak.layers,
    }
