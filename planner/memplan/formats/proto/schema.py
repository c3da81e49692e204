"""The part of a message layout that we need, and the interface that both encodings offer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

INT, BOOL, STRING = "int", "bool", "string"
FLOAT, DOUBLE = "float", "double"  # in the binary encoding only
UNKNOWN_ENUM = -1  # what a name that the schema lacks reads as

# Field values for a new message: a scalar, a nested mapping, or a list of either for a repeated field.
Content = Mapping[str, Any]


class Field(NamedTuple):
    number: int
    kind: str  # INT, BOOL, STRING, FLOAT, DOUBLE or the name of a message
    repeated: bool = False
    enum: Mapping[str, int] | None = None


Schema = Mapping[str, Mapping[str, Field]]


class Node(Protocol):
    """One message. Whether an edit shows before the document is serialised is left open."""

    @property
    def place(self) -> str:
        """Where it stands in the file, for messages."""

    def has(self, name: str) -> bool: ...
    def get(self, name: str, default: Any = None) -> Any: ...
    def values(self, name: str) -> list[Any]: ...
    def children(self, name: str) -> Sequence["Node"]: ...

    def child(self, *path: str) -> "Node":
        """The first message down `path`; an empty one if there is none."""

    def set(self, name: str, value: int | bool | str) -> None: ...
    def add(self, name: str, value: int | Content) -> None: ...
    def remove(self, name: str, indices: Sequence[int]) -> None: ...


class Document(Protocol):
    @property
    def root(self) -> Node: ...
    def serialize(self) -> bytes: ...
