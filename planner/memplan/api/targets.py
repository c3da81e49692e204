"""The targets that `--target` can name."""

from typing import Any

from memplan.runtimes.registry import all_targets


def list_targets() -> list[dict[str, Any]]:
    keys = ("name", "aliases", "formats", "versions", "checked")
    return [{key: getattr(target, key) for key in keys} for target in all_targets()]
