"""Shape rules for onnxruntime's attention operators and their caches of keys and values."""

from collections.abc import Mapping

from memplan.formats.onnx.blocks import OnnxNode, Rule
from memplan.formats.onnx.values import OnnxValue, Operands, int_value, operand_at, optional_operand


def _plus(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other


def _attention(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    """The weights hold the projections of queries, keys and values side by side. One cache holds keys and values."""
    is_quantized = step.op.endswith("QAttention")
    tokens, weights = operand_at(operands, 0).shape, operand_at(operands, 1).extents
    if tokens is None or len(tokens) != 3 or not weights:
        return None
    element, heads = operand_at(operands, 3 if is_quantized else 0).element, step.attribute("num_heads", 0)
    width = (step.attribute("qkv_hidden_sizes", []) or [weights[-1] // 3])[-1]
    if width < 0 or heads < 1:
        return None
    past = cache.shape if (cache := optional_operand(operands, 8 if is_quantized else 4)) else (0,) * 5
    output = OnnxValue(element, (*tokens[:2], width))
    if past is None or len(past) != 5 or step.attribute("past_present_share_buffer", 0):
        return [output]
    return [output, OnnxValue(element, (2, tokens[0], heads, _plus(past[3], tokens[1]), width // heads))]


def _multi_head(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    query, key, value = (operand_at(operands, position).shape or () for position in range(3))
    element, heads = operand_at(operands, 0).element, step.attribute("num_heads", 0)
    if len(query) != 3 or len(key) != len(value) or len(key) not in (3, 4) or heads < 1:
        return None
    key_width, value_width = key[-1], value[-1]
    if key_width is None or value_width is None:
        return None
    if len(key) == 3:  # with four axes, they are split into heads already
        key_width, value_width = key_width // heads, value_width // heads
    output = OnnxValue(element, (*query[:2], heads * value_width))
    past = cache.shape if (cache := optional_operand(operands, 6)) else (0,) * 4
    if past is None or len(past) != 4 or any(operands[8:]):  # the last operands are for a cache of fixed length
        return [output]
    total = _plus(past[2], key[-2])
    caches = [OnnxValue(element, (query[0], heads, total, width)) for width in (key_width, value_width)]
    return [output, *caches, OnnxValue(shape=(query[0], heads, query[1], total))]  # only the file knows its type


def _group_query(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    """The new cache is as long as the old one or as the whole sequence, whichever is longer."""
    query, heads = operand_at(operands, 0), step.attribute("num_heads", 0)
    cache_heads = step.attribute("kv_num_heads", 0)
    if query.shape is None or len(query.shape) != 3 or query.shape[2] is None or min(heads, cache_heads) < 1:
        return None
    batch, tokens, _ = query.shape
    width = query.shape[2] // (heads if any(operands[1:2]) else heads + 2 * cache_heads)  # packed, without a key
    total = int_value(operand_at(operands, 6))
    total = None if total is None or total < 0 else total
    empty = OnnxValue(query.element, (batch, cache_heads, 0, width))
    caches = [_cache(step, optional_operand(operands, position) or empty, total) for position in (3, 4)]
    scores = OnnxValue(query.element, (batch, heads, tokens, total))
    return [OnnxValue(query.element, (batch, tokens, heads * width)), *caches, scores]


def _cache(step: OnnxNode, past: OnnxValue, total: int | None) -> OnnxValue:
    if past.shape is None or len(past.shape) != 4:
        return OnnxValue(past.element)
    if step.attribute("sliding_window_cache", 0):
        return OnnxValue(past.element, past.shape)
    batch, heads, length, width = past.shape
    length = None if length is None or total is None else max(length, total)
    return OnnxValue(past.element, (batch, heads, length, width), least=past.extents)


RULES: Mapping[str, Rule] = {
    "Attention": _attention,
    "GroupQueryAttention": _group_query,
    "MultiHeadAttention": _multi_head,
    "QAttention": _attention,
}
