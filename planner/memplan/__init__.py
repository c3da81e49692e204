"""A static memory planner that proves its plans safe. Only the names in `__all__` are public."""

# Each name is imported when it is first used, so that `memplan --help` does not wait for NumPy.
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from memplan.api.public import *  # noqa: F403

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name == "__all__" or not name.startswith("_"):
            public = import_module("memplan.api.public")
            if name in ("__all__", *public.__all__):
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
