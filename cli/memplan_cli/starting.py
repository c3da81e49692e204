"""The work of `memplan init`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from memplan.errors import InputError, OutputError, listed
from memplan.formats.config import BASELINES, FILE_NAME, PYPROJECT, parse_config, read_config
from memplan.formats.files import write_whole
from memplan.gate.judging import Request, judge
from memplan.gate.orphans import judge_orphans
from memplan.gate.projects import relative_path, targets_of
from memplan.gate.starting import config_text, dims_of, find_models
from memplan.gate.verdicts import exit_status
from memplan.model.options import EACH_MEMORY
from memplan_cli.inputs import given
from memplan_cli.output import say, show
from memplan_viz.diff_text import terminal_table
from memplan_viz.escaping import log_text
from memplan_viz.gate_text import overview


def run_init(named: Sequence[str], options: dict[str, Any]) -> int:
    for file in (Path(FILE_NAME), Path(PYPROJECT)):
        if file.exists() and (file.name == FILE_NAME or read_config(file)):
            raise OutputError(f"{file}: memplan is set up there already; edit it, then run `memplan check --update`")
    if options.pop("time_limit") is not None:
        raise InputError("a time limit would make the result depend on the machine; use --effort")
    paths = list(dict.fromkeys(Path(relative_path(path or ".", ".")).as_posix() for path in named))
    paths = paths or find_models(Path())
    if not paths:
        raise InputError("no model was found under this folder; name one, as in `memplan init model.onnx`")
    text = config_text(_entries(paths, given(options)))
    targets = targets_of(config := parse_config(text, Path(FILE_NAME)))
    results = [judge(target, Request(update=True)) for target in targets]
    show(terminal_table(overview(results)))
    say()
    if status := exit_status(results):
        for result in results:
            for line in (*filter(None, [result.error]), *result.failures):
                say(log_text(f"- {result.target.label}: {line}"))
        say(f"{FILE_NAME} was not written.")
        return status
    write_whole(Path(FILE_NAME), text.encode())
    for orphan in judge_orphans(config, targets, update=False):
        say(log_text(f"- {orphan.target.path}: {orphan.error}"))
    say(f"Wrote {FILE_NAME} and {BASELINES}/. Commit both, and run `memplan check` in CI.")
    return 0


def _entries(paths: Sequence[str], options: dict[str, Any]) -> list[dict[str, Any]]:
    dims = options.pop("dims", {})
    options.pop("threads", None)
    if list(options.get("capacity", ())) == [EACH_MEMORY]:
        options["capacity"] = options["capacity"][EACH_MEMORY]
    entries, errors = [], []
    for path in paths:
        try:
            own = dims_of(path, dims, options.get("shapes", {}), options.get("sizes", {}))
            entries.append(given({"path": path, "dims": own}) | options)
        except InputError as error:
            errors.append(log_text(f"- {error}"))
    if errors:
        raise InputError("\n".join(["nothing was written; mend these, or name the models that you want:", *errors]))
    if unused := [name for name in dims if not any(name in entry.get("dims", ()) for entry in entries)]:
        raise InputError(f"--dim: no model has a dimension named {listed(unused)}")
    return entries
