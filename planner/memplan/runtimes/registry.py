"""Every target, and the runtime that an input gets without one."""

from functools import cache
from pkgutil import resolve_name

from memplan.model.graph import Origin
from memplan.model.options import one_of
from memplan.runtimes import Runtime
from memplan.util.errors import InputError, listed, quoted

# One that has no name is the default for its formats.
_RUNTIMES = (
    "memplan.runtimes:CUSTOM",
    "memplan.runtimes.tflite_micro:HEAD_ONLY",
)


@cache
def _all_runtimes() -> list[Runtime]:
    return list(map(resolve_name, _RUNTIMES))


def runtime_for(origin: Origin | None, target: str | None) -> Runtime:
    format_id = origin.format_id if origin else None
    if target is None:
        return next((r for r in _all_runtimes() if r.name is None and format_id in r.formats), Runtime())
    targets = {runtime.name: runtime for runtime in _all_runtimes() if runtime.name}
    runtime = targets[one_of("target", target, targets)]
    if runtime.formats and format_id not in runtime.formats:
        raise InputError(f"the target {quoted(target)} runs only files of the format {listed(runtime.formats)}")
    return runtime
