"""The commit that a change started from: the one that the user names, or that of a pull or merge request in CI."""

import json
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from memplan.gate.revisions import commit_of, git, git_error, how_to_fetch, is_shallow
from memplan.util.activity import activity
from memplan.util.errors import InputError, quoted

_FETCH_SECONDS = 120


class Base(NamedTuple):
    name: str  # of the branch or revision, to show
    commit: str
    warning: str | None = None


def branch_of_request() -> str | None:
    """The branch that this CI job's pull or merge request would be merged into."""
    return os.environ.get("GITHUB_BASE_REF") or os.environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME") or None


def base_of_revision(revision: str, folder: Path) -> Base:
    return _where_it_forked(revision, commit_of(revision, folder), folder)


def base_of_request(branch: str, folder: Path) -> Base:
    """CI services make shallow clones, so the commit is fetched if it is missing."""
    if commit := _merged_into(folder) or _gitlab_base():
        return Base(branch, _fetch(commit, folder))
    with suppress(InputError):
        return _where_it_forked(branch, commit_of(f"refs/remotes/origin/{branch}", folder), folder)
    if commit := _github_base():
        return _where_it_forked(branch, _fetch(commit, folder), folder)
    raise InputError(f"the clone lacks that branch; {how_to_fetch(f'origin/{branch}', folder)}")


def _merged_into(folder: Path) -> str | None:
    """GitHub checks out a trial merge, whose first parent is the base. A shallow clone still has the parent's id."""
    if not re.fullmatch(r"refs/pull/\d+/merge", os.environ.get("GITHUB_REF", "")):
        return None
    if commit_of("HEAD", folder) != os.environ.get("GITHUB_SHA"):
        return None
    header = git(folder, "cat-file", "commit", "HEAD").stdout.partition(b"\n\n")[0].decode(errors="replace")
    parents = re.findall(r"^parent (\w+)$", header, re.MULTILINE)
    return parents[0] if len(parents) == 2 else None


def _gitlab_base() -> str | None:
    """The first is set only where the job runs on a trial merge. The second is where the branches forked."""
    return os.environ.get("CI_MERGE_REQUEST_TARGET_BRANCH_SHA") or os.environ.get("CI_MERGE_REQUEST_DIFF_BASE_SHA")


def _github_base() -> str | None:
    try:
        return str(json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]["base"]["sha"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _where_it_forked(name: str, tip: str, folder: Path) -> Base:
    """What has reached the base branch since then is no part of this change."""
    if not (found := git(folder, "merge-base", tip, "HEAD")).returncode:
        return Base(name, found.stdout.decode().strip())
    warning = (
        f"Git cannot find where this change left {quoted(name)}, so the baselines were compared with that revision as "
        "it is, and a difference may come from either side. If the clone is shallow, run `git fetch --unshallow`."
    )
    return Base(name, tip, warning)


def _fetch(commit: str, folder: Path) -> str:
    if not re.fullmatch(r"[0-9a-f]{40,64}", commit):
        raise InputError(f"the CI service names it as {quoted(commit)}, which is not the id of a commit")
    with suppress(InputError):
        return commit_of(commit, folder)
    depth = ["--depth=1"] if is_shallow(folder) else []  # it would make a whole clone shallow
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", *depth)
    try:
        with activity("fetching the base branch"):
            fetched = git(folder, "fetch", *options, "origin", commit, seconds=_FETCH_SECONDS)
        if not fetched.returncode:
            return commit_of(commit, folder)
        cause = git_error(fetched)
    except subprocess.TimeoutExpired:
        cause = f"no answer in {_FETCH_SECONDS} s"
    advice = "clone the whole history (fetch-depth: 0 on GitHub, GIT_DEPTH: 0 on GitLab)"
    raise InputError(f"the clone lacks its commit {commit[:12]}, and git cannot fetch it ({cause}); {advice}")
