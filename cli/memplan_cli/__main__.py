"""The command as a process of its own, which may be set up for speed in ways that a library must leave alone."""

import gc
import os


def run() -> None:
    # memplan multiplies no matrices, and OpenBLAS would start a thread for each core as NumPy is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # imports make many objects, and hardly any garbage
    from memplan_cli.main import main

    try:
        main(prog_name="memplan")
    finally:
        gc.freeze()  # or all would be searched for garbage once more on the way out


if __name__ == "__main__":
    run()
