"""Which results lie in an operand's storage. The archive does not say, so this goes by operator and by layout."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from memplan.formats.operators import UNKNOWN, Operator, Pairs, operator_table
from memplan.formats.torch.layouts import TensorLayout
from memplan.formats.torch.nodes import TorchNode

# These return a view where they can, and otherwise a copy.
_RESHAPES = ("reshape", "reshape_as", "flatten")
_SAME_OR_COPY = ("to", "type_as", "contiguous", "ravel")
_DROPOUTS = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
# These may return their operand, by rules that the archive does not show.
_MAY_ALIAS = (
    *("resolve_conj", "resolve_neg", "conj_physical", "sum_to_size", "to_dense", "pin_memory", "set_", "resize_"),
    *("resize_as_", "coalesce", "values", "indices", "_values", "_indices", "diff", "_make_dual", "_unpack_dual"),
    *("_autocast_to_reduced_precision", "_autocast_to_full_precision", "_cast_Float", "_cast_Half", "dequantize"),
    *("crow_indices", "col_indices", "ccol_indices", "row_indices", "_fw_primal", "_nested_get_values", "set_data"),
    *("data", "flatten_dense_tensors", "unflatten_dense_tensors"),
)
_MAY_ALIAS_IF_UNARY = ("einsum", "cartesian_prod")
_NORMS = ("batch_norm", "native_batch_norm", "cudnn_batch_norm", "_native_batch_norm_legit", "instance_norm")
_OUT_OVERLOADS = frozenset(("out", "output", "grad_input"))

# The layouts that an operand and a result may have.
LayoutPairs = Callable[[str, str], list[tuple[TensorLayout, TensorLayout]]]


class Aliases(NamedTuple):
    operator: Operator
    within: dict[str, str]  # results, and the operand whose storage each is in
    updated: list[str]
    doubtful: list[str]  # operands that a result may or may not refer to


def aliases_of(node: TorchNode, results: list[list[str]], layout_pairs: LayoutPairs) -> Aliases:
    operands = [name for names in node.operands for name in names]
    operator = _operator(node)
    if not node.is_aten:  # a custom operator may change any operand
        return Aliases(operator, {}, operands if operator.effects else [], [])
    within = dict(pair_operands(operator.stores, node.operands, results))
    updated = [name for position, _ in operator.stores for name in _at(node.operands, position)]
    if node.constants.get("training") is False or node.constants.get("use_input_stats") is False:
        updated = list(within.values())  # a norm in inference leaves its statistics alone
    outputs = [name for names in results for name in names]
    if not _OUT_OVERLOADS.isdisjoint((node.overload, *node.overload.split("_"))) and node.keyword_tensors:
        updated += node.keyword_tensors[-len(outputs) :]
        within |= dict(zip(reversed(outputs), reversed(node.keyword_tensors), strict=False))
        return Aliases(operator._replace(inplace=()), within, updated, [])
    if node.op in _MAY_ALIAS or (node.op in _MAY_ALIAS_IF_UNARY and len(operands) == 1):
        return Aliases(operator._replace(inplace=()), {}, updated, operands)
    doubtful = []
    for result, operand in pair_operands(operator.views, node.operands, results):
        verdict = _is_view(node, layout_pairs(operand, result))
        if verdict:
            within[result] = operand
        elif verdict is None:
            doubtful.append(operand)
    return Aliases(operator, within, updated, doubtful)


def running_statistics(node: TorchNode) -> list[str]:
    """Those of a norm that normalises by the batch's own."""
    training = node.constants.get("training") is True or node.constants.get("use_input_stats") is True
    if node.is_aten and (node.op == "_batch_norm_with_update" or (node.op in _NORMS and training)):
        return _at(node.operands, 3) + _at(node.operands, 4)
    return []


def pair_operands(pairs: Pairs, operands: list[list[str]], results: list[list[str]]) -> Iterator[tuple[str, str]]:
    """Results with their operands. Lists pair up one by one, and a single operand goes with every result."""
    for operand, result in pairs:
        sources, targets = _at(operands, operand), _at(results, result)
        yield from zip(targets, sources * len(targets) if len(sources) == 1 else sources, strict=False)


def _at(slots: list[list[str]], position: int) -> list[str]:
    return slots[position] if -len(slots) <= position < len(slots) else []


def _operator(node: TorchNode) -> Operator:
    if not node.is_aten:
        return Operator() if node.op.startswith(("_operator.", "math.", "torch.sym_")) else UNKNOWN
    table = operator_table(__package__)
    operator = table.get(f"{node.op}.{node.overload}") or table.get(node.op)
    if operator is None and node.op.endswith("_") and not node.op.endswith("__"):
        plain = table.get(node.op[:-1], UNKNOWN)
        return Operator(kind=plain.kind, stores=((0, 0),), effects=plain.effects)
    if operator and node.op in _DROPOUTS and _drops_nothing(node):
        return operator._replace(effects=False)
    if operator and node.constants.get("dropout_p"):
        return operator._replace(effects=True)
    return operator or UNKNOWN


def drops_out(node: TorchNode) -> bool:
    is_dropout = node.op in (*_DROPOUTS, "native_dropout") and not _drops_nothing(node)
    return node.is_aten and (is_dropout or bool(node.constants.get("dropout_p")))


def _drops_nothing(node: TorchNode) -> bool:
    return node.constants.get("train") is False or node.constants.get("p") == 0


def _is_view(node: TorchNode, layouts: list[tuple[TensorLayout, TensorLayout]]) -> bool | None:
    """None if it cannot be told, or depends on data."""
    if node.op in _DROPOUTS:
        return _drops_nothing(node)
    if node.op not in _RESHAPES + _SAME_OR_COPY:
        return True
    if node.constants.get("copy") is True:
        return False
    verdicts = {_needs_no_copy(node, operand, result) for operand, result in layouts}
    return verdicts.pop() if len(verdicts) == 1 else None


def _needs_no_copy(node: TorchNode, operand: TensorLayout, result: TensorLayout) -> bool | None:
    if (operand.dtype, operand.memory) != (result.dtype, result.memory) or 0 in result.shape:
        return False
    same = operand.runs == result.runs
    if same and operand.start == result.start:
        return True
    # Traced as a copy, but at these sizes, such as a batch of 1, torch can do without one.
    return None if same or (node.op in _RESHAPES and operand.can_be_viewed_as(result.shape)) else False
