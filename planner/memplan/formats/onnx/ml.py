"""Shape rules for classical models (ai.onnx.ml). The package has none for most, and others are not onnxruntime's."""

from collections.abc import Mapping
from dataclasses import replace

from onnx import TensorProto

from memplan.formats.onnx.blocks import OnnxNode, Rule
from memplan.formats.onnx.contrib import like_first
from memplan.formats.onnx.values import OnnxValue, Operands, operand_at


def _length(step: OnnxNode, *names: str) -> int:
    """Of the lists under these names, of which a node has one."""
    return sum(len(a.ints) + len(a.floats) + len(a.strings) for a in step.attributes(*names))


def _score_matrix(operands: Operands, columns: int) -> OnnxValue:
    """A row for each sample. A vector is a single sample."""
    samples = operand_at(operands, 0).shape
    if samples is None or columns < 0:
        return OnnxValue(TensorProto.FLOAT)
    return OnnxValue(TensorProto.FLOAT, (samples[0] if len(samples) > 1 else 1, columns))


def _strings(like: OnnxValue, choices: list[bytes]) -> OnnxValue:
    """Each element may be the longest of the choices."""
    value = OnnxValue(TensorProto.STRING, like.shape)
    return value if like.count is None else replace(value, most_bytes=like.count * max(map(len, choices), default=0))


def _labels_and_scores(step: OnnxNode, scores: OnnxValue) -> list[OnnxValue]:
    labels = OnnxValue(TensorProto.INT64, scores.shape and scores.shape[:1])
    names = [name for a in step.attributes("classlabels_strings") for name in a.strings]
    return [_strings(labels, names) if names else labels, scores]


def _classes(step: OnnxNode) -> int:
    return _length(step, "classlabels_strings", "classlabels_ints", "classlabels_int64s")


def _tree_classifier(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    return _labels_and_scores(step, _score_matrix(operands, _classes(step)))


def _linear_classifier(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    """One line that parts two classes gives a score for each."""
    lines = _length(step, "intercepts")
    return _labels_and_scores(step, _score_matrix(operands, _classes(step) if lines < 2 else lines))


def _svm_classifier(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    """Without probabilities, support vectors give a score for each pair of classes."""
    columns = _classes(step)
    if sum(step.attribute("vectors_per_class", [])) > 0 and not _length(step, "prob_a"):
        columns = max(columns * (columns - 1) // 2, 2)
    return _labels_and_scores(step, _score_matrix(operands, columns))


def _as_floats(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    return [OnnxValue(TensorProto.FLOAT, operand_at(operands, 0).shape)]


def _extracted_features(_: OnnxNode, operands: Operands) -> list[OnnxValue]:
    whole, picked = operand_at(operands, 0), operand_at(operands, 1).count
    result = OnnxValue(whole.element, (*(whole.shape[:-1] or (1,)), picked) if whole.shape else None)
    if whole.element == TensorProto.STRING and (names := whole.array()) is not None:
        return [_strings(result, [name.encode() if isinstance(name, str) else name for name in names.flat])]
    return [result]


def _encoded_as_strings(step: OnnxNode, operands: Operands) -> list[OnnxValue] | None:
    """The package sizes a mapping to numbers."""
    first = operand_at(operands, 0)
    lists = ("values_strings",) if first.element == TensorProto.STRING else _STRING_LISTS
    names = [name for a in step.attributes(*lists) for name in a.strings]
    names += [name for a in step.attributes("values_tensor") for name in a.t.string_data]
    defaults = [name for a in step.node.attribute if a.name.startswith("default") for name in (a.s, *a.t.string_data)]
    return [_strings(first, [*names, *defaults, b"_Unused"])] if names else None


def _dict_vectorizer(step: OnnxNode, _: Operands) -> list[OnnxValue]:
    """Its element type is that of the map's values, which the result's declaration repeats."""
    return [OnnxValue(shape=(1, _length(step, "string_vocabulary", "int64_vocabulary")))]


def _zip_map(step: OnnxNode, operands: Operands) -> list[OnnxValue]:
    """A map for each row, counted as its keys and its float values."""
    shapes = operand_at(operands, 0).largest_shapes
    if not shapes or not all(shapes):
        return [OnnxValue(is_tensor=False)]
    keys = sum(sum(map(len, labels.strings)) + 8 * len(labels.ints) for labels in step.node.attribute)
    most = max((shape[0] if len(shape) > 1 else 1) * (keys + 4 * shape[-1]) for shape in shapes)
    return [OnnxValue(is_tensor=False, most_bytes=most)]


_STRING_LISTS = ("values_strings", "cats_strings", "classes_strings")
_RULES: Mapping[str, Rule] = {
    "ArrayFeatureExtractor": _extracted_features,
    "CategoryMapper": _encoded_as_strings,
    "DictVectorizer": _dict_vectorizer,
    "FeatureVectorizer": lambda step, operands: [_score_matrix(operands, sum(step.attribute("inputdimensions", [])))],
    "Imputer": like_first,
    "LabelEncoder": _encoded_as_strings,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": lambda step, operands: [_score_matrix(operands, step.attribute("targets", 1))],
    "Normalizer": _as_floats,
    "SVMClassifier": _svm_classifier,
    "SVMRegressor": lambda _, operands: [_score_matrix(operands, 1)],
    "Scaler": _as_floats,
    "TreeEnsembleClassifier": _tree_classifier,
    "TreeEnsembleRegressor": lambda step, operands: [_score_matrix(operands, step.attribute("n_targets", -1))],
    "ZipMap": _zip_map,
}
RULES = {f"ai.onnx.ml.{op}": rule for op, rule in _RULES.items()}
