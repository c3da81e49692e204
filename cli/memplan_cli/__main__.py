"""The command as a process of its own, which may be set up for speed in ways that a library must leave alone."""

import atexit
import gc
import os
import sys
from contextlib import suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # the numbers of these options in malloc.h


def run() -> None:
    # memplan multiplies no matrices, and OpenBLAS would start a thread for each core as NumPy is imported.
    # It stays out of os.environ, which is what a user's program is given.
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.putenv("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # imports make many objects, and hardly any garbage
    _return_large_blocks()
    statuses: list[object] = []
    atexit.register(_leave_at_once, statuses)  # the first to be registered is the last to run
    from memplan_cli.main import main

    try:
        main(prog_name="memplan")
    except SystemExit as end:
        statuses.append(end.code)
        raise


def _leave_at_once(statuses: list[object]) -> None:
    """Python would still take all modules and objects apart, one by one."""
    if statuses and isinstance(status := statuses[0], int):
        with suppress(OSError, AttributeError, ValueError):  # then it may report the stream in its usual way
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(status)


def _return_large_blocks() -> None:
    """Once a large block has been freed, glibc keeps all such blocks in its heap, and the holes between them too."""
    if sys.platform == "linux":
        import ctypes

        if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
            set_option(_MMAP_THRESHOLD, 1 << 20)
            set_option(_TRIM_THRESHOLD, 1 << 24)  # or smaller blocks would come and go from the system all the time


if __name__ == "__main__":
    run()
