"""A node of an exported graph, with its arguments sorted into tensors, symbols, graphs and constants."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from memplan.formats import json_values as check

_KEYWORD = 2
_ATEN = "torch.ops.aten."


class TorchNode(NamedTuple):
    op: str  # "add" for an ATen operator, and the dotted name for any other
    overload: str
    is_aten: bool
    operands: list[list[str]]  # the tensors in each argument
    keyword_tensors: list[str]
    results: list[list[str]]
    symbols_read: list[str]
    symbols_made: list[str]
    constants: dict[str, Any]
    graphs: list[Any]
    layer: str | None


def read_node(entry: Any, scope: "Scope") -> TorchNode:
    target = check.text(entry["target"])
    op, overload = target.removeprefix("torch.ops."), ""
    if is_aten := target.startswith(_ATEN):
        op, _, overload = target.removeprefix(_ATEN).partition(".")
    arguments = [item["arg"] for item in entry["inputs"]]
    operands = [scope.used(argument) for argument in arguments]
    by_keyword = (names for item, names in zip(entry["inputs"], operands, strict=True) if item.get("kind") == _KEYWORD)
    return TorchNode(
        op=op,
        overload=overload,
        is_aten=is_aten,
        operands=operands,
        keyword_tensors=[name for names in by_keyword for name in names],
        results=[list(tensors_in(output)) for output in entry["outputs"]],
        symbols_read=list(_symbols_in(arguments)),
        symbols_made=list(_symbols_in(entry["outputs"])),
        constants={item["name"]: next(iter(item["arg"].values())) for item in entry["inputs"]},
        graphs=[argument["as_graph"] for argument in arguments if "as_graph" in argument],
        layer=_layer((entry.get("metadata") or {}).get("nn_module_stack", "")),
    )


class Scope(NamedTuple):
    """One graph's names. A subgraph's registers have a prefix, since names repeat from graph to graph."""

    metas: Any
    prefix: str
    ids: dict[str, str]

    def used(self, argument: Any) -> list[str]:
        return [self.ids[name] for name in tensors_in(argument)]

    def define(self, name: str, register: str | None = None) -> str:
        if name in self.ids:
            raise ValueError(f"{name} is defined twice")
        self.ids[name] = register or self.prefix + name
        return self.ids[name]


def tensors_in(argument: Any) -> Iterator[str]:
    ((kind, content),) = argument.items()
    if kind == "as_tensor":
        yield check.text(content["name"])
    elif kind == "as_tensors":
        yield from (check.text(tensor["name"]) for tensor in content)
    elif kind == "as_nested_tensors":
        yield from (check.text(tensor["name"]) for tensors in content for tensor in tensors)
    elif kind == "as_optional_tensor":
        yield from tensors_in(content)
    elif kind in ("as_optional_tensors", "as_string_to_argument"):
        for item in content.values() if isinstance(content, dict) else content:
            yield from tensors_in(item)


def _symbols_in(arguments: list[Any]) -> Iterator[str]:
    for argument in arguments:
        for kind, content in argument.items():
            if kind.startswith("as_sym_"):
                items = content if isinstance(content, list) else [content]
                yield from (item["as_name"] for item in items if "as_name" in item)


def _layer(stack: str) -> str | None:
    """The stack lists `key,path,class` for each module, outermost first."""
    fields = stack.rpartition(";")[2].split(",")
    return fields[1] or None if len(fields) > 2 else None
