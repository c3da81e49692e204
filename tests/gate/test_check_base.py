"""Growth that a change accepts by updating a baseline is shown against the base branch, and fails nothing."""

import json
from pathlib import Path

import pytest

import memplan
from gate_models import chain, commit, enter_repository, git, save

MODEL, GROWTH = Path("models/a.json"), "grew by 500 B (+50.00%), from 1,000 to 1,500 B"


def accept(cli, size, model=MODEL):
    save(model, chain([8, 500, size, 8]))
    assert cli("check", "--update").exit_code == 0
    commit()


def head(revision="HEAD"):
    return git("rev-parse", revision).strip()


@pytest.fixture(autouse=True)
def origin(cli, tmp_path, monkeypatch):
    """On the branch `wider`, which accepts +50% for one model. Since it forked, main has accepted more for another."""
    (tmp_path / "origin").mkdir()
    enter_repository(tmp_path / "origin", monkeypatch)
    for name in "ab":
        save(Path(f"models/{name}.json"), chain([8, 500, 500, 8]))
    assert cli("init").exit_code == 0
    commit()
    git("branch", "wider")
    accept(cli, 100, Path("models/b.json"))
    git("switch", "wider")
    accept(cli, 700)
    accept(cli, 1000)
    return tmp_path / "origin"


@pytest.fixture
def clone(origin, tmp_path, monkeypatch):
    def enter(branch, *options):
        git("clone", "--single-branch", "--branch", branch, *options, origin.as_uri(), tmp_path / "clone")
        monkeypatch.chdir(tmp_path / "clone")

    return enter


def accepted(cli, *options):
    """The change in bytes for each model whose baseline differs, and the warnings."""
    result = cli("check", "--json", *options)
    answer = json.loads(result.stdout)
    assert (result.exit_code, {model["status"] for model in answer["models"]}) == (0, {"passed"})
    bases = {model["path"]: model["base"] for model in answer["models"] if model["base"]}
    return {path: base["diff"] and base["diff"]["delta_bytes"] for path, base in bases.items()}, answer["warnings"]


def test_every_summary_shows_it(cli, monkeypatch):
    assert "grew" not in cli("check").output
    assert accepted(cli, "--base", "main") == ({"models/a.json": 500}, [])
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "job.md")
    result = cli("check", "--base", "main", "--markdown", "comment.md", "--junit", "junit.xml")
    assert result.exit_code == 0
    for text in (result.stdout, Path("comment.md").read_text(), Path("job.md").read_text()):
        assert "2 models: 2 passed, but 1 grew, and this change accepts that" in text
        assert (GROWTH in text, "+500 (+50.00%)" in text, "layer2" in text) == (True, True, True)
    assert GROWTH in Path("junit.xml").read_text()
    assert "\n::warning file=models/a.json," in result.stdout
    assert GROWTH in " ".join(memplan.check(base="main").models[0].notes)


def test_only_what_the_baseline_holds_counts_as_accepted(cli):
    save(MODEL, chain([8, 500, 2000, 8]))
    result = cli("check", "--base", "main")
    assert (result.exit_code, GROWTH in result.stdout, "from 1,500 to 2,500 B" in result.stdout) == (1, True, True)
    assert "from 1,000 to 2,500 B" in cli("check", "--base", "main", "--update").stdout


def test_a_saving_and_a_new_model_are_no_growth(cli):
    accept(cli, 100)
    accept(cli, 100, Path("models/c.json"))
    assert accepted(cli, "--base", "main") == ({"models/a.json": -400, "models/c.json": None}, [])
    assert cli("check", "--base", "main").stdout.endswith("3 models: 3 passed.\n")


def test_growth_from_a_change_of_options_says_so(cli):
    Path("memplan.toml").write_text('align = 1024\n[[models]]\npath = "models/*.json"\n')
    assert "Its options changed too: align was" in cli("check", "--update", "--base", "HEAD").stdout


@pytest.mark.parametrize("revision", ["mian", "--all", ""])
def test_a_base_that_cannot_be_read_is_a_warning_in_every_summary(cli, revision):
    changes, (warning,) = accepted(cli, f"--base={revision}")
    assert (changes, f"is not shown, because {revision!r} cannot be read" in warning) == ({}, True)
    result = cli("check", f"--base={revision}", "--markdown", "-", "-q")
    assert ("is not shown" in result.stdout, warning in result.stderr) == (True, True)


def test_a_damaged_baseline_on_the_base_hides_no_other(cli):
    accept(cli, 600, Path("models/b.json"))
    git("switch", "-c", "damaged", "main~1")
    Path("memplan-baselines/models/b.json.json").write_text('{"memplan_baseline": 1')
    commit()
    git("merge", "-s", "ours", "wider", "--no-commit")
    git("checkout", "wider", "--", ".")
    commit()
    changes, (warning,) = accepted(cli, "--base", "HEAD^1")
    assert (changes, "models/b.json was not compared" in warning) == ({"models/a.json": 500}, True)


def test_a_base_needs_baselines(cli, monkeypatch):
    for options in (["--against", "main"], [MODEL, "--capacity", "1M"]):
        assert "--base compares baselines" in cli("check", "--base", "main", *options).stderr
        monkeypatch.setenv("GITHUB_BASE_REF", "main")
        assert cli("check", "--tolerance=999" if "--against" in options else "--json", *options).stderr == ""


@pytest.mark.parametrize("depth", [["--depth=1"], []])
def test_on_githubs_trial_merge(cli, clone, monkeypatch, depth):
    git("switch", "-c", "trial", "main")
    git("merge", "wider", "-m", "Merge")
    for name, value in {"BASE_REF": "main", "REF": "refs/pull/7/merge", "SHA": head()}.items():
        monkeypatch.setenv(f"GITHUB_{name}", value)
    clone("trial", *depth)
    assert accepted(cli) == ({"models/a.json": 500}, [])
    assert (Path(".git/shallow").exists(), git("status", "--porcelain")) == (bool(depth), "")


@pytest.mark.parametrize("depth", [["--depth=1"], []])
def test_on_github_with_the_branch_itself_checked_out(cli, clone, tmp_path, monkeypatch, depth):
    event = save(tmp_path / "event.json", {"pull_request": {"base": {"sha": head("main")}}})
    for name, value in {"BASE_REF": "main", "REF": "refs/pull/7/merge", "SHA": "0" * 40, "EVENT_PATH": event}.items():
        monkeypatch.setenv(f"GITHUB_{name}", str(value))
    clone("wider", *depth)
    changes, warnings = accepted(cli)
    assert changes == {"models/a.json": 500} | ({"models/b.json": 400} if depth else {})
    assert ["may come from either side" in warning for warning in warnings] == [True] * len(depth)
    assert Path(".git/shallow").exists() == bool(depth)


def test_on_gitlab_and_when_the_base_cannot_be_fetched(cli, clone, origin, monkeypatch):
    monkeypatch.setenv("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "main")
    monkeypatch.setenv("CI_MERGE_REQUEST_TARGET_BRANCH_SHA", "")
    monkeypatch.setenv("CI_MERGE_REQUEST_DIFF_BASE_SHA", head("main~1"))
    clone("wider", "--depth=1")
    git("remote", "set-url", "origin", (origin / "gone").as_uri())
    changes, (warning,) = accepted(cli)
    assert (changes, "git cannot fetch it" in warning, "GIT_DEPTH: 0" in warning) == ({}, True, True)
    git("remote", "set-url", "origin", origin.as_uri())
    assert accepted(cli) == ({"models/a.json": 500}, [])
