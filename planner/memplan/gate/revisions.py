"""A file as a git revision has it."""

import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from memplan.errors import InputError, located, quoted
from memplan.formats.files import read_origin
from memplan.model.graph import Origin

# A hook sets these for the repository's root, and git is run here in the model's folder.
_SET_BY_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")


def git(folder: Path, *arguments: str) -> subprocess.CompletedProcess[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS}
    command = ["git", *arguments]
    try:
        return subprocess.run(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise InputError(f"git cannot be run: {error.strerror}") from None


def file_at(revision: str, path: Path) -> Origin | None:
    """None if the revision has no such file."""
    real = path.resolve()
    name = f"{_commit(revision, real.parent)}:./{real.name}"
    if git(real.parent, "cat-file", "-e", name).returncode:
        return None
    with located(label := f"{path} at {revision}"):
        shown = git(real.parent, "cat-file", "--filters", name)  # the filters fetch what git-LFS holds
        if shown.returncode:
            raise InputError(f"git cannot read it: {_complaint(shown)}")
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, real.name)).write_bytes(shown.stdout)
            return replace(read_origin(copy), name=label, path=real)


def _commit(revision: str, folder: Path) -> str:
    if not revision or revision.startswith("-") or "\0" in revision:
        raise InputError(f"{quoted(revision)} is not a git revision")
    found = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if not found.returncode:
        return found.stdout.decode().strip()
    if found.stderr:
        raise InputError(f"git cannot look up {quoted(revision)}: {_complaint(found)}")
    raise InputError(f"git has no revision {quoted(revision)}; in CI, fetch it and name it as origin/NAME")


def _complaint(process: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(process.stderr.decode(errors="replace").split())
