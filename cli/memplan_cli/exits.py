"""Exit codes. Only an answer of "no" may exit with 1."""

import errno
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

EXIT_NO = 1
EXIT_INTERRUPTED = 130  # these two are what a shell reports for SIGINT and SIGPIPE
EXIT_CLOSED_PIPE = 141
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class UnusableInput(click.ClickException):
    exit_code = 2


def exit_unless(is_yes: bool) -> None:
    if not is_yes:
        raise SystemExit(EXIT_NO)


@contextmanager
def translate_exceptions() -> Iterator[None]:
    try:
        yield
    except (click.ClickException, click.exceptions.Exit, click.Abort):
        raise
    except KeyboardInterrupt:
        raise SystemExit(EXIT_INTERRUPTED) from None
    except MemoryError:
        raise UnusableInput("there is not enough memory for this input") from None
    except Exception as error:
        from memplan.util.errors import MemplanError  # late, for the sake of --help

        if isinstance(error, MemplanError):
            raise UnusableInput(str(error)) from None
        if _is_closed_pipe(error):
            _drop_output()
            raise SystemExit(EXIT_CLOSED_PIPE) from None
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            _drop_output()
            raise UnusableInput(f"the output cannot be written: {error.strerror}") from None
        if os.environ.get("MEMPLAN_TRACEBACK"):
            raise
        raise UnusableInput(f"this is a bug in memplan: {error!r:.300}. Set MEMPLAN_TRACEBACK=1 to see where") from None


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports a write to one as an invalid argument."""
    is_invalid_write = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (is_invalid_write and platform.system() == "Windows")


def _drop_output() -> None:
    """Python would try again at exit to write what is buffered, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
