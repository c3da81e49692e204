"""What `memplan init` prints."""

from memplan.gate.results import Setup
from memplan.util.errors import counted, listed, log_text
from memplan_viz.text.diff import Listing, terminal_table
from memplan_viz.text.gate import failure_lines, overview
from memplan_viz.text.terminal import Output


def setup_output(setup: Setup) -> Output:
    results, file = setup.checked.models, setup.file
    title, headers, rows = overview(results)
    # The first column would say "updated". The lines below say what is wrong.
    yield from (terminal_table(Listing(title, headers[1:], [row[1:] for row in rows])), "")
    yield from (log_text(f"Warning: {r.label}: {r.cannot_run}.") for r in results if r.cannot_run)
    if not setup.checked.passed:
        yield from map(log_text, failure_lines(results))
        yield log_text(f"Since not every model passes, {file} was not {'written' if setup.is_new else 'changed'}.")
        return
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
