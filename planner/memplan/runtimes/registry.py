"""Every target, and the runtime that an input gets without one."""

from functools import cache
from pkgutil import resolve_name

from memplan.formats import memplan_json
from memplan.model.graph import Origin
from memplan.runtimes import Runtime
from memplan.util.errors import InputError, listed, quoted, suggestion

# One that has no name is the default for its formats.
_RUNTIMES = (
    "memplan.runtimes.tflite_micro:HEAD_ONLY",
    "memplan.runtimes.tflite_micro:HOST",
    "memplan.runtimes.tflite_micro:REFERENCE",
    "memplan.runtimes.tflite_micro:CORTEX_M0",
    "memplan.runtimes.tflite_micro:CORTEX_M4",
    "memplan.runtimes.tflite_micro:CORTEX_M55",
    "memplan.runtimes.tflite_micro:ESP32",
    "memplan.runtimes.tflite_micro:ESP32_S3",
    "memplan.runtimes.executorch:DEFAULT",
    "memplan.runtimes.executorch:EXECUTORCH",
    "memplan.runtimes.onnxruntime:DEFAULT",
    "memplan.runtimes.onnxruntime:ONNXRUNTIME",
    "memplan.runtimes.pytorch:EAGER",
    "memplan.runtimes.oneflow:CPU",
    "memplan.runtimes:CUSTOM",
)


@cache
def _all_runtimes() -> list[Runtime]:
    return list(map(resolve_name, _RUNTIMES))


def all_targets() -> list[Runtime]:
    return [runtime for runtime in _all_runtimes() if runtime.name]


def runtime_for(origin: Origin | None, target: str | None) -> Runtime:
    format_id = origin.format_id if origin else None
    if target is None and format_id in (None, memplan_json.FORMAT.id):
        return Runtime()  # no framework runs it, so the others need not be imported
    if target is None:
        return next((r for r in _all_runtimes() if r.name is None and format_id in r.formats), Runtime())
    targets = {name: runtime for runtime in all_targets() for name in (runtime.name, *runtime.aliases) if name}
    if (runtime := targets.get(target)) is None:
        advice = suggestion(target, targets) or ";"
        if advice == ";" and format_id == "tflite":
            advice = "; for an Arm chip, name its core, such as cortex-m4 for an STM32F4, and"
        raise InputError(f"there is no target {quoted(target)}{advice} `memplan targets` lists them")
    if runtime.formats and format_id not in runtime.formats:
        raise InputError(
            f"the target {quoted(target)} runs only files of the format {listed(runtime.formats)}; leave out --target"
        )
    return runtime.named(target)
