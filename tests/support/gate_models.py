"""Small graphs, edits of them, and scratch repositories, for the tests of diff and check."""

import json
import random
import subprocess


def chain(sizes, names=None):
    """Each layer reads the one before. The first size is the input's."""
    names = names or [f"layer{index}" for index in range(len(sizes))]
    outs = [f"{name}.out" for name in names]
    return {
        "inputs": outs[:1],
        "outputs": outs[-1:],
        "registers": [{"id": out, "bytes": size} for out, size in zip(outs, sizes, strict=True)],
        "tasks": [
            {"id": name, "op": "dense", "reads": [read], "writes": [write]}
            for name, read, write in zip(names[1:], outs, outs[1:], strict=False)
        ],
    }


def renumbered(document, seed):
    """The same graph or plan, with its ids dealt out afresh among its own and its lists shuffled."""
    rng = random.Random(seed)
    document = json.loads(json.dumps(document))

    def deal(entries):
        ids = [entry["id"] for entry in entries]
        return dict(zip(ids, rng.sample(ids, len(ids)), strict=True))

    def rename(entry, names, *keys):
        for key in set(keys) & set(entry):
            entry[key] = [names[name] for name in entry[key]] if isinstance(entry[key], list) else names[entry[key]]

    registers, tasks = deal(document["registers"]), deal(document["tasks"])
    rename(document, registers, "inputs", "outputs")
    for entry in document["registers"]:
        rename(entry, registers, "id", "view_of", "may_overwrite", "overwrites")
        entry.pop("name", None)
    for entry in document["tasks"]:
        rename(entry, registers, "reads", "writes", "updates")
        rename(entry, tasks, "id", "after")
        entry.pop("layer", None)
    for entry in document.get("ctrl_registers", ()):
        rename(entry, tasks, "from", "to")
    rng.shuffle(document["registers"])
    rng.shuffle(document["tasks"])
    return document


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def git(*arguments):
    settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *settings, *arguments], check=True, capture_output=True, text=True).stdout


def commit():
    git("add", "-A")
    git("commit", "-m", "Change the models")


def enter_repository(folder, monkeypatch):
    monkeypatch.chdir(folder)
    for name in ("GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE", "GIT_DIR", "GIT_INDEX_FILE"):
        monkeypatch.delenv(name, raising=False)
    git("init", "-b", "main")
    return folder
