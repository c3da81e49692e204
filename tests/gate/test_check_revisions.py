"""`check --against` finds each model as the revision had it, through links and submodules."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from gate_models import chain, commit, enter_repository, git, save

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="links need special rights")
SMALL, LARGE = chain([8, 8]), chain([8, 92])
FROM_A_FOLDER = ("-c", "protocol.file.allow=always")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    return enter_repository(tmp_path / "project", monkeypatch)


@pytest.fixture
def verdict(cli):
    """The exit status, and the bytes at main or else the error."""

    def check(path, *options):
        result = cli("check", path, "--against", "main", "--json", *options)
        (model,) = json.loads(result.stdout)["models"]
        return result.exit_code, model["diff"]["old_bytes"] if model["diff"] else model["error"]

    return check


def link(name, target):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).unlink(missing_ok=True)
    Path(name).symlink_to(target)


def commit_in(folder):
    git("-C", folder, "add", "-A")
    git("-C", folder, "commit", "-m", "Change the models")


def add_submodules(nested):
    """Returns the path of a model in the innermost one. Its own main has the large model, and ours the small one."""
    save(Path("../inner/m.json"), SMALL)
    git("init", "-b", "main", "../inner")
    commit_in("../inner")
    if nested:
        git("init", "-b", "main", "../outer")
        git("-C", "../outer", *FROM_A_FOLDER, "submodule", "add", Path("../inner").resolve(), "deep")
        commit_in("../outer")
    git(*FROM_A_FOLDER, "submodule", "add", Path("../outer" if nested else "../inner").resolve(), "sub")
    git(*FROM_A_FOLDER, "submodule", "update", "--init", "--recursive")
    commit()
    model = save(Path("sub/deep/m.json" if nested else "sub/m.json"), LARGE)
    git("-C", model.parent, "checkout", "-B", "main")
    commit_in(model.parent)
    return model


@pytest.mark.parametrize(
    ("links", "change", "path"),
    [
        ({"m.json": "v1/m.json"}, ("m.json", "v2/m.json"), "m.json"),
        ({"now": "v1"}, ("now", "v2"), "now/m.json"),
        ({"a/m.json": "../b/m.json", "b/m.json": "../now/m.json", "now": "v1"}, ("now", "v2"), "a/m.json"),
        ({"m.json": "{root}/v1/m.json"}, ("m.json", "v2/m.json"), "m.json"),
        ({"m.json": "../project/v1/m.json"}, ("m.json", "v2/m.json"), "m.json"),
        ({"a/up": "../v1", "m.json": "a/up/../v1/m.json"}, ("m.json", "v2/m.json"), "m.json"),
        ({}, ("v1/m.json", "../v2/m.json"), "v1/m.json"),
        ({":[m]*.json": "v1/m.json"}, (":[m]*.json", "v2/m.json"), ":[m]*.json"),
    ],
)
def test_links_are_followed_as_they_stood(verdict, repository, links, change, path):
    save(Path("v1/m.json"), SMALL)
    save(Path("v2/m.json"), LARGE)
    for name, target in links.items():
        link(name, target.format(root=repository))
    commit()
    assert verdict(path) == (0, 16)
    link(*change)
    assert verdict(path) == (1, 16)
    link("../alias", "project")
    assert verdict(f"../alias/{path}") == (1, 16)


def test_a_link_that_became_a_file_is_compared_with_its_old_target(verdict):
    link("m.json", save(Path("v1/m.json"), SMALL))
    commit()
    shutil.rmtree("v1")
    Path("m.json").unlink()
    assert verdict(save(Path("m.json"), LARGE)) == (1, 16)


@pytest.mark.parametrize("store", ["../store", "ignored", ".git/annex"])
def test_a_file_that_git_does_not_hold_is_never_compared_with_itself(verdict, store):
    Path(".gitignore").write_text("ignored\n")
    link("m.json", old := save(Path(store, "old.json"), SMALL))
    commit()
    status, error = verdict("m.json", "--allow-new")
    assert (status, "compared with itself" in error) == (2, True)
    link("m.json", save(Path(store, "new.json"), LARGE))
    assert verdict("m.json") == (1, 16)
    old.unlink()
    status, error = verdict("m.json", "--allow-new")
    assert (status, "is gone" in error) == (2, True)


def test_an_ignored_model_is_not_new_for_ever(verdict):
    Path(".gitignore").write_text("build\n")
    commit()
    model = save(Path("build/m.json"), LARGE)
    assert verdict(model, "--allow-new")[0] == 2
    assert verdict(model, "--allow-new", "--capacity", 100) == (0, None)


def test_a_loop_of_links_is_an_error(verdict):
    link("m.json", "m.json")
    commit()
    Path("m.json").unlink()
    assert verdict(save(Path("m.json"), SMALL)) == (2, "m.json at main: its symbolic links form a loop")


@pytest.mark.parametrize("nested", [False, True])
def test_a_submodule_is_read_at_the_commit_that_the_revision_records(verdict, monkeypatch, nested):
    model = add_submodules(nested)
    assert verdict(model) == (1, 16)
    monkeypatch.chdir(model.parent)
    assert verdict("m.json") == (0, 100)


def test_a_submodule_that_was_replaced_by_a_folder_is_still_read(verdict):
    model = add_submodules(nested=False)
    git("rm", "-f", "sub")
    assert verdict(save(model, LARGE)) == (1, 16)
    shutil.rmtree(".git/modules")
    status, error = verdict(model, "--allow-new")
    assert (status, "git submodule update" in error) == (2, True)


def test_a_repository_that_is_no_submodule_has_its_own_revisions(verdict):
    git("init", "-b", "main", "other")
    model = save(Path("other/m.json"), SMALL)
    commit_in("other")
    assert verdict(save(model, LARGE)) == (1, 16)


def test_models_that_are_out_of_sight_are_named(cli):
    add_submodules(nested=False)
    save(Path("a.json"), SMALL)
    save(Path("b.json"), SMALL)
    Path("memplan.toml").write_text('[[models]]\npath = "**/*.json"\n')
    commit()
    git("submodule", "deinit", "-f", "sub")
    Path("b.json").rename("b.JSON")
    assert cli("check", "--against", "main").stderr.splitlines() == [
        "Warning: 'main' has the model b.json, which is gone and so was not judged.",
        "Warning: The submodule sub is not checked out, so no model in it was judged.",
    ]
