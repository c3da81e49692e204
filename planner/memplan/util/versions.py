"""The versions of installed packages."""

import os
import sys
from contextlib import suppress


def installed_version(package: str) -> str:
    """Mostly it stands in the name of a folder. Importing `importlib.metadata` takes longer than a small plan."""
    for folder in sys.path:
        with suppress(OSError):
            for name in os.listdir(folder or "."):  # noqa: PTH208 (a Path for each entry would be slow)
                if name.startswith(f"{package}-") and name.endswith(".dist-info"):
                    return name.removeprefix(f"{package}-").removesuffix(".dist-info")
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version(package)
    except PackageNotFoundError:  # plans are safe without OR-Tools
        return "not installed"
