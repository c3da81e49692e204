"""A file as a git revision has it, reached through the links and submodules of that revision."""

import os
import re
import shlex
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from memplan.formats.files import read_origin
from memplan.model.graph import Origin
from memplan.util.errors import InputError, located, quoted

# A hook sets these for the repository's root, and git is run here in other folders too.
_SET_BY_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
_LINK, _SUBMODULE, _FOLDER = "120000", "160000", "040000"  # git's modes
_MOST_LINKS = 40  # as in Linux


class _Tree(NamedTuple):
    """One commit of the repository or of a submodule."""

    root: Path  # where its files stood; a submodule's folder may be gone by now
    git_dir: Path
    commit: str

    def git(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        folder = next(path for path in (self.root, *self.root.parents) if path.is_dir())
        return git(folder, f"--git-dir={self.git_dir}", f"--work-tree={folder}", *arguments)

    def read(self, *arguments: str) -> bytes:
        if (answer := self.git(*arguments)).returncode:
            raise InputError(f"git cannot read it: {git_error(answer)}")
        return answer.stdout

    def name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def entry(self, path: Path) -> tuple[str | None, str]:
        """Its mode, or None if the commit lacks it, and its object."""
        listing = self.read("--literal-pathspecs", "ls-tree", "-z", "--full-tree", self.commit, "--", self.name(path))
        fields = listing.partition(b"\t")[0].decode().split()
        return (fields[0], fields[2]) if fields else (None, "")


def git(folder: Path, *arguments: str, seconds: float | None = None) -> subprocess.CompletedProcess[bytes]:
    environment = {name: value for name, value in os.environ.items() if name not in _SET_BY_HOOKS}
    environment |= {} if seconds is None else {"GIT_TERMINAL_PROMPT": "0"}  # nobody waits to type a password
    command = ["git", *arguments]
    try:
        return subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds
        )
    except OSError as error:
        raise InputError(f"git cannot be run: {error.strerror}") from None


def git_names(folder: Path, *arguments: str) -> list[str] | None:
    """The entries that a command with -z lists, or None if it fails."""
    listing = git(folder, *arguments)
    return None if listing.returncode else list(filter(None, os.fsdecode(listing.stdout).split("\0")))


def is_ignored(path: Path) -> bool:
    return path.parent.is_dir() and not git(path.parent, "check-ignore", "--quiet", "--", f"./{path.name}").returncode


def file_at(revision: str, path: Path) -> Origin | None:
    """None if the revision has no such file."""
    whole = _in_repository(path.absolute())
    root = _repository_of(whole)
    trees = [_Tree(root, _git_dir(root), commit_of(revision, root))]
    with located(label := f"{path} at {revision}"):
        if (found := _resolve_at_revision(whole, trees)) is None:
            return None
        place, tree = found
        if tree is None:
            return replace(_read_untracked(place, path), name=label)
        data = tree.read("cat-file", "--filters", f"{tree.commit}:{tree.name(place)}")  # filters fetch from git-LFS
        with tempfile.TemporaryDirectory() as folder:
            (copy := Path(folder, place.name)).write_bytes(data)
            return replace(read_origin(copy, is_temporary=True), name=label, path=place)


def _in_repository(path: Path) -> Path:
    """The same file, with the links resolved that lie before any repository, or that git is told to ignore."""
    here, rest, is_inside = Path(path.anchor), list(path.parts[1:]), False
    while rest:
        is_inside = is_inside or (here / ".git").exists()
        step = here / rest[0]
        if is_inside and step.is_symlink() and not is_ignored(step):
            break
        here, rest = Path(os.path.realpath(step)), rest[1:]
        is_inside = any((folder / ".git").exists() for folder in here.parents)
    return here.joinpath(*rest)


def _repository_of(path: Path) -> Path:
    """The one whose revision is meant. A submodule has revisions of its own only for a command that is run in it."""
    folders = (folder for folder in path.parents if Path(os.path.realpath(folder)) == folder)
    roots = [folder for folder in folders if (folder / ".git").exists()]
    if not roots:
        raise InputError(f"git cannot look it up, because {path} is not in a git repository")
    for root in roots[:-1]:
        is_submodule = git(root, "rev-parse", "--show-superproject-working-tree").stdout.strip()
        if Path.cwd().is_relative_to(root) or not is_submodule:
            return root
    return roots[-1]


def _resolve_at_revision(path: Path, trees: list[_Tree]) -> tuple[Path, _Tree | None] | None:
    """Where `path` led at the revision, and the tree that holds the file, if any does. Submodules join `trees`."""
    here, rest, links = Path(path.anchor), list(path.parts[1:]), 0
    while rest:
        here = Path(os.path.normpath(here / rest.pop(0)))
        tree = next((tree for tree in reversed(trees) if tree.root in here.parents), None)
        mode, name = tree.entry(here) if tree else (None, "")
        if tree and mode is None:
            if not (links and _is_never_tracked(here, tree)):
                return None
            tree = None
        if tree and mode == _SUBMODULE:
            trees.append(_open_submodule(tree, here, name))
        elif mode == _LINK or (tree is None and here.is_symlink()):
            if (links := links + 1) > _MOST_LINKS:
                raise InputError("its symbolic links form a loop")
            target = here.parent / (os.fsdecode(tree.read("cat-file", "blob", name)) if tree else here.readlink())
            here, rest = Path(target.anchor), [*target.parts[1:], *rest]
        elif not rest and mode != _FOLDER:
            return here, tree
    return None


def _is_never_tracked(path: Path, tree: _Tree) -> bool:
    """A link may lead to a build's output, or into .git, where git-annex keeps files."""
    inside = path.relative_to(tree.root)
    return inside.parts[0] == ".git" or is_ignored(path)


def _read_untracked(place: Path, model: Path) -> Origin:
    """Git knows only where the link led. The file there must stand in for what it held then."""
    if not place.is_file():
        raise InputError(f"it was a link to {place}, which git does not hold and which is gone; use a baseline")
    if place.samefile(model):
        raise InputError(
            f"it was a link to {place}, which git does not hold, so it could only be compared with itself; "
            "use a baseline"
        )
    return read_origin(place)


def _open_submodule(parent: _Tree, root: Path, commit: str) -> _Tree:
    """Git keeps a submodule's commits under the parent's .git even once it has been moved or removed."""
    listing = parent.git(
        "config", "-z", f"--blob={parent.commit}:.gitmodules", "--get-regexp", r"^submodule\..*\.path$"
    )
    settings = (entry.partition("\n") for entry in os.fsdecode(listing.stdout).split("\0"))
    names = [key[len("submodule.") : -len(".path")] for key, _, value in settings if value == parent.name(root)]
    git_dirs = [_git_dir(root)] if (root / ".git").exists() else []
    for git_dir in (*git_dirs, *(parent.git_dir / "modules" / name for name in names)):
        if not (tree := _Tree(root, git_dir, commit)).git("cat-file", "-e", f"{commit}^{{commit}}").returncode:
            return tree
    raise InputError(
        f"the submodule {quoted(parent.name(root))} was then at commit {commit[:12]}, which is not here; "
        "run `git submodule update --init --recursive`, and fetch that commit in it"
    )


def _git_dir(root: Path) -> Path:
    if (found := git(root, "rev-parse", "--absolute-git-dir")).returncode:
        raise InputError(f"git cannot open {root}: {git_error(found)}")
    return Path(os.fsdecode(found.stdout.removesuffix(b"\n")))


def commit_of(revision: str, folder: Path) -> str:
    if not revision or revision.startswith("-") or "\0" in revision:
        raise InputError(f"{quoted(revision)} is not a git revision")
    found = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}")
    if not found.returncode:
        return found.stdout.decode().strip()
    if found.stderr:
        raise InputError(f"git cannot look up {quoted(revision)}: {git_error(found)}")
    raise InputError(f"git has no revision {quoted(revision)}; {how_to_fetch(revision, folder)}")


def how_to_fetch(revision: str, folder: Path) -> str:
    """In a clone of one branch, a plain `git fetch origin main` makes no origin/main."""
    remotes, depth = git(folder, "remote").stdout.decode(errors="replace").split(), is_shallow(folder)
    name = re.split(r"[~^@]", revision)[0]
    remote = next((remote for remote in remotes if name.startswith(f"{remote}/")), "origin")
    branch = name.removeprefix(f"{remote}/")
    if remote not in remotes or re.fullmatch(r"HEAD|[0-9a-f]{7,64}|", branch):
        return "the clone is shallow, so run `git fetch --unshallow`" if depth else "check its spelling"
    command = ["git", "fetch", *(["--unshallow"] if depth else []), remote, f"{branch}:refs/remotes/{remote}/{branch}"]
    naming = f", and name it as {remote}/{revision}" if branch == name else ""
    return f"if it is a branch of {remote}, run `{shlex.join(command)}`{naming}"


def is_shallow(folder: Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository").stdout.strip() == b"true"


def git_error(process: subprocess.CompletedProcess[bytes]) -> str:
    return " ".join(process.stderr.decode(errors="replace").split())
