"""Starts a program with hook.c preloaded, and answers each Plan that the hook sends."""

import os
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from memplan.util.errors import InputError

EditPlan = Callable[[bytes], bytes]

_LIBRARY = "memplan_cli/oneflow_hook/libhook.so"
_LENGTH = struct.Struct("=Q")
_POLL_SECONDS = 0.05
_SECONDS_TO_STOP = 5
_LONGEST_SOCKET_PATH = 107


class Outcome(NamedTuple):
    status: int  # as a shell reports it
    plans: int  # that were replaced


def run_with_hook(command: Sequence[str], edit: EditPlan) -> Outcome:
    """The program's child processes get the hook too. If `edit` raises, the program is stopped."""
    library = _hook_library()
    with tempfile.TemporaryDirectory(prefix="memplan-") as folder, socket.socket(socket.AF_UNIX) as server:
        address, link = Path(folder, "socket"), Path(folder, library.name)
        if len(bytes(address)) > _LONGEST_SOCKET_PATH or not {" ", ":"}.isdisjoint(folder):
            raise InputError(f"{Path(folder).parent}: set TMPDIR to a short path with no space or colon in it")
        link.symlink_to(library)  # LD_PRELOAD splits at spaces and colons, which the library's own path may have
        server.bind(str(address))
        server.listen(socket.SOMAXCONN)
        server.settimeout(_POLL_SECONDS)
        preload = f"{os.environ.get('LD_PRELOAD', '')} {link}".strip()
        environment = os.environ | {"LD_PRELOAD": preload, "MEMPLAN_ONEFLOW_SOCKET": str(address)}
        with _running(command, environment) as program:
            plans = 0
            while (status := program.poll()) is None:
                plans += _answer_next(server, edit)
    return Outcome(status if status >= 0 else 128 - status, plans)


def _hook_library() -> Path:
    """In an editable install it does not lie beside this file."""
    library = Path(str(distribution("memplan").locate_file(_LIBRARY))).absolute()
    if not library.is_file():
        raise InputError(f"{library} is missing. It is built when memplan is installed, and only on Linux")
    return library


@contextmanager
def _running(command: Sequence[str], environment: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    """The program decides what a signal means, since it may want to save its state first."""
    program = subprocess.Popen(command, env=environment, close_fds=False)  # it keeps the files that we were given
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),  # the terminal sends it to both
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: program.terminate()),
    }
    try:
        yield program
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        program.terminate()  # nothing, if it has ended
        with suppress(subprocess.TimeoutExpired):
            program.wait(_SECONDS_TO_STOP)
        program.kill()


def _answer_next(server: socket.socket, edit: EditPlan) -> bool:
    """False if no whole Plan came. If its sender has died, the program's own status says so."""
    with suppress(TimeoutError, ConnectionError), server.accept()[0] as connection, connection.makefile("rb") as stream:
        if len(prefix := stream.read(_LENGTH.size)) == _LENGTH.size:
            (size,) = _LENGTH.unpack(prefix)
            if len(plan := stream.read(size)) == size:
                edited = edit(plan)
                connection.sendall(_LENGTH.pack(len(edited)) + edited)
                return True
    return False
