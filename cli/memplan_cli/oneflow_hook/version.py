"""The one version of OneFlow that the hook fits."""

import subprocess
from pathlib import Path

from memplan.util.errors import InputError, quoted

SUPPORTED = "0.9.0"
_MARK = "oneflow-version="
# It reads the version without importing OneFlow, which takes seconds. The hook checks again what is really loaded.
_PROBE = f"""
import importlib.util, os, runpy
spec = importlib.util.find_spec("oneflow")
folder = os.path.dirname(spec.origin) if spec and spec.origin else None
print("{_MARK}" + (runpy.run_path(os.path.join(folder, "version.py"))["__version__"] if folder else ""))
"""


def require_supported_oneflow(python: str) -> None:
    advice = "name the Python that has OneFlow, and then the script"
    if Path(python).is_dir():
        raise InputError(f"{python}: this is a folder; name the Python in it, such as {Path(python, 'bin', 'python')}")
    try:
        probe = subprocess.run([python, "-c", _PROBE], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except OSError as error:
        raise InputError(f"{python}: it cannot be run ({error.strerror}); {advice}") from None
    _, found, version = probe.stdout.decode(errors="replace").strip().rpartition(_MARK)
    if not found:
        said = "".join(f": {line}" for line in probe.stderr.decode(errors="replace").splitlines()[-1:])
        raise InputError(f"{python}: it is no Python that can give its version of OneFlow{said}")
    if not version:
        raise InputError(f"{python}: this Python has no OneFlow; name the one that has OneFlow {SUPPORTED}")
    if version != SUPPORTED:
        raise InputError(
            f"{python}: this Python has OneFlow {quoted(version)}, and memplan can replace the Plans only of "
            f"{SUPPORTED} as released on PyPI. The script was not run"
        )
