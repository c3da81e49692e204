"""TFLite Micro: its targets, and the runtime that a model gets without one. The rules are imported only when used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from memplan.formats import tflite
from memplan.model.graph import Graph
from memplan.model.plans import Plan
from memplan.runtimes import PlaceAgain, Runtime
from memplan.runtimes.tflite_micro import kernels
from memplan.runtimes.tflite_micro.kernels import Kernels


@dataclass(frozen=True)
class MicroRuntime(Runtime):
    name: str | None = None
    kernels: Kernels | None = None  # without them only the head is known, and no scratch
    versions: str = ""
    checked: str = ""
    aliases: tuple[str, ...] = ()
    formats = (tflite.FORMAT.id,)

    def named(self, name: str) -> Runtime:
        return replace(self, name=name)

    def adjust(self, graph: Graph) -> Graph:
        from memplan.runtimes.tflite_micro.builds import build_for

        return build_for(graph, self.name, self.kernels).adjust(graph)

    def reserved_bytes(self, graph: Graph) -> Mapping[str, int]:
        from memplan.runtimes.tflite_micro.builds import build_for

        return build_for(graph, self.name, self.kernels).reserved_bytes() if self.kernels else {}

    def assess(self, plan: Plan) -> Plan:
        from memplan.runtimes.tflite_micro.builds import build_for
        from memplan.runtimes.tflite_micro.candidates import assess_file

        return assess_file(plan, build_for(plan.graph, self.name, self.kernels))

    def candidates(self, plan: Plan, place_again: PlaceAgain) -> Sequence[Plan]:
        from memplan.runtimes.tflite_micro.builds import build_for
        from memplan.runtimes.tflite_micro.candidates import find_candidates

        return find_candidates(plan, build_for(plan.graph, self.name, self.kernels), place_again)


_PACKAGE = "the Python package tflite-micro 0.dev20261023182759"
_TFLM = "TFLite Micro 90b983c2"
_CMSIS, _ESP = f"{_TFLM}, CMSIS-NN 4ab83cc3", "esp-tflite-micro 99f49e14, ESP-NN d45b843c"

HEAD_ONLY = MicroRuntime()
HOST = MicroRuntime("host", kernels.HOST, f"{_PACKAGE}, reference kernels, on this computer", "run in that package")
REFERENCE = MicroRuntime(
    "reference", kernels.REFERENCE, f"{_TFLM}, reference kernels, on any 32-bit chip", "run in QEMU"
)
CORTEX_M0 = MicroRuntime(
    "cortex-m0",
    kernels.CMSIS_C,
    f"{_CMSIS}, plain C",
    "run in QEMU",
    ("cortex-m0plus", "cortex-m0+", "cortex-m3", "cortex-m23"),
)
CORTEX_M4 = MicroRuntime(
    "cortex-m4",
    kernels.CMSIS_DSP,
    f"{_CMSIS}, DSP",
    "run in QEMU",
    ("cortex-m4f", "cortex-m7", "cortex-m33", "cortex-m35p"),
)
CORTEX_M55 = MicroRuntime(
    "cortex-m55", kernels.CMSIS_MVE, f"{_CMSIS}, MVE", "run in QEMU", ("cortex-m52", "cortex-m85")
)
ESP32 = MicroRuntime(
    "esp32",
    kernels.ESP_GENERIC,
    f"{_ESP}, generic C",
    "compiled for Arm and run in QEMU",
    ("esp32-s2", "esp32-c2", "esp32-c3", "esp32-c5", "esp32-c6", "esp32-h2"),
)
ESP32_S3 = MicroRuntime(
    "esp32-s3", kernels.ESP_S3, f"{_ESP}, S3 assembly", "against its source code only, and never run"
)
