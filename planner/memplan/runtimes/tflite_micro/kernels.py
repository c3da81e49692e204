"""The builds of TFLite Micro that memplan knows. Scratch, the tail and overlap all depend on which one runs a model."""

from typing import NamedTuple


class Kernels(NamedTuple):
    library: str  # "reference", "cmsis-nn" or "esp-nn"; an operator that a library lacks runs the reference kernel
    variant: str = ""  # of CMSIS-NN: "c", "dsp" or "mve". Of ESP-NN: "generic" or "s3"
    pointer_bytes: int = 4


HOST = Kernels("reference", pointer_bytes=8)
REFERENCE = Kernels("reference")
CMSIS_C, CMSIS_DSP, CMSIS_MVE = (Kernels("cmsis-nn", variant) for variant in ("c", "dsp", "mve"))
ESP_GENERIC, ESP_S3 = (Kernels("esp-nn", variant) for variant in ("generic", "s3"))
