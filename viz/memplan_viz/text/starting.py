"""What `memplan init` prints."""

from memplan.gate.results import ModelResult, Setup
from memplan.model.plans import Assessment
from memplan.util.errors import counted, listed, log_text
from memplan_viz.text.diff import Listing, terminal_table
from memplan_viz.text.gate import failure_lines, overview, warning_lines
from memplan_viz.text.terminal import Output


def setup_output(setup: Setup) -> Output:
    results, file = setup.checked.models, setup.file
    title, headers, rows = overview(results)
    # The first column would say "updated". The lines below say what is wrong.
    yield from (terminal_table(Listing(title, headers[1:], [row[1:] for row in rows])), "")
    yield from (log_text(f"Warning: {line}") for line in warning_lines(results))
    if not setup.checked.passed:
        yield from map(log_text, failure_lines(results))
        yield log_text(f"Since not every model passes, {file} was not {'written' if setup.is_new else 'changed'}.")
        return
    if replanned := [result.label for result in results if _needs_more_as_it_stands(result)]:
        yield log_text(
            f"The bytes of {listed(replanned, 3)} hold only for what `memplan plan -o` writes. If you ship the files "
            f"as they are, set `as_is = true` in {file}, and run `memplan check --update`."
        )
    baselines = f"{counted(len(results), 'baseline')} in {setup.baselines}/"
    if not setup.paths:
        yield log_text(f"Wrote {baselines}. There was nothing to add to {file}. Commit the new files.")
        return
    yield log_text(f"Wrote {file}, and {baselines}." if setup.is_new else f"Added to {file}, and wrote {baselines}.")
    if patterns := [path for path in setup.paths if "*" in path]:
        yield log_text(f"Any new file that matches {listed(patterns)} will be checked too.")
    if files := [path for path in setup.paths if "*" not in path]:
        yield log_text(f"Listed by name: {listed(files)}.")
    yield "Commit the configuration and the baselines, and run `memplan check` in CI."


def _needs_more_as_it_stands(result: ModelResult) -> bool:
    runtime = result.plan.runtime if result.plan else Assessment()
    return (runtime.original_total_bytes or 0) > runtime.total_bytes == runtime.planned_total_bytes
