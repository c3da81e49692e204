"""The C++ lines that register a model's operators with MicroMutableOpResolver."""

import re

from memplan.formats.tflite.kernels import builtin_names, kernel_types
from memplan.formats.tflite.model import Model, Root

# Every other builtin's method is its name with each word capitalised.
_BUILTIN_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
_SIGNAL_METHODS = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer "
    "Irfft OverlapAdd PCAN Rfft Stacker Window"
)
_CUSTOM_METHODS = {
    "CIRCULAR_BUFFER": "CircularBuffer",
    "TFLM_DECODE": "Decode",
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "ethos-u": "EthosU",
    **{f"Signal{method}": method for method in _SIGNAL_METHODS.split()},
}
_CUSTOM = 32
_LONGEST_IDENTIFIER = 60


def resolver_lines(model: Model) -> list[str]:
    """The runtime looks up the operators of every subgraph, called or not, but no code that none of them uses."""
    codes = model.root.children(Root.OPERATOR_CODES)
    lines = set()
    for code in (codes[index] for index in {operation.table.number(0, "I") for operation in model.operations}):
        number, name = max(code.number(0, "b"), code.number(3, "i")), code.vector(1)
        lines.add(_custom_line(code.file.data[name.start : name.stop]) if number == _CUSTOM else _builtin_line(number))
    added = sorted(line for line in lines if not line.startswith("//"))
    # The resolver holds an array of that length, and C++ has no empty arrays.
    return [f"tflite::MicroMutableOpResolver<{max(len(added), 1)}> resolver;", *added, *sorted(lines - set(added))]


def _builtin_line(number: int) -> str:
    op = builtin_names().get(number, f"the builtin operator {number}")
    if op not in kernel_types():
        return f"// TFLite Micro has no kernel for {op}."
    return f"resolver.Add{_BUILTIN_METHODS.get(op) or op.title().replace('_', '')}();"


def _custom_line(name: bytes) -> str:
    text = name.decode("latin-1")  # one character for each byte, which is how the runtime compares names
    if text in _CUSTOM_METHODS:
        return f"resolver.Add{_CUSTOM_METHODS[text]}();"
    # An octal escape ends after three digits. A hexadecimal one would swallow the letters after it.
    literal = re.sub(r"[^\w .:-]", lambda found: f"\\{ord(found[0]):03o}", text, flags=re.ASCII)
    function = re.sub(r"[^A-Za-z0-9]+", "_", text[:_LONGEST_IDENTIFIER]).strip("_").upper() or "CUSTOM"
    return f'resolver.AddCustom("{literal}", Register_{function}());  // your own kernel'
