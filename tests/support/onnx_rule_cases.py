"""A small model for each type rule, shape rule and bound of our own. No result has a declared shape."""

import onnx
import onnx.parser

MS, ML = "com.microsoft.", "ai.onnx.ml."


def case(inputs, nodes, weights="", opset=21, ml=3):
    domains = f'"": {opset}, "ai.onnx.ml": {ml}, "com.microsoft": 1, "com.microsoft.nchwc": 1'
    weights = f"<{weights}>" if weights else ""
    return f"<ir_version: 10, opset_import: [{domains}]> g ({inputs}) => () {weights} {{ {nodes} }}"


def parsed(text):
    return onnx.parser.parse_model(text)


def operators_of(text):
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in parsed(text).graph.node}


_Q = "float s = {0.5}, uint8 z = {3}, int8 sz = {0}"
_TOKENS = "float[2, 3, 16] x"
_WINDOW = "kernel_shape = [3, 2], strides = [2, 2]"

NORMALIZATIONS = [
    *(
        case(f"{x}[2, 3, 8] x, {scale}[3, 8] g", f"{results} = {op}<axis = 1>(x, g)", opset=16)
        for op, results in (("SimplifiedLayerNormalization", "y, r"), ("LayerNormalization", "y, m, r"))
        for x, scale in (("float", "float"), ("float16", "float16"), ("double", "double"))
    ),
    *(
        case(f"{x}[2, 3, 8] x, {scale}[8] g", f"y = {op}(x, g)", opset=16)
        for op in ("SimplifiedLayerNormalization", "LayerNormalization")
        for x, scale in (("float16", "float"), ("float", "float16"))
    ),
    *(
        case(f"{t}[2, 3, 8] x, {t}[3, 8] skip, {t}[8] g", f"{results} = {MS}{op}(x, skip, g)")
        for op in ("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
        for t in ("float", "float16")
        for results in ('y, "", "", sum', "y, mean, r, sum")
    ),
    case("float[1, 4, 2, 2] x, float[2] g", "y = GroupNormalization<num_groups = 2>(x, g, g)", opset=18),
    case("float[1, 4, 2, 2] x, float[4] g", "y = GroupNormalization<num_groups = 2>(x, g, g)"),
    *(case("float[2, 4, 2, 3] x", "y = MeanVarianceNormalization(x)", opset=opset) for opset in (9, 13)),
    *(
        case(
            "int32[2, 3] ids, " + f"{t}[5, 4] w, {t}[4] g",
            f'y, n, sum = {MS}EmbedLayerNormalization(ids, "", w, w, "", g, g{mask})',
        )
        for t in ("float", "float16")
        for mask in ("", ", ids")
    ),
    case(
        "int32[2, 3] ids, uint8[5, 4] w, uint8[4] g",
        f"y, n = {MS}QEmbedLayerNormalization(ids, ids, w, w, w, g, g, ids, s, s, s, s, s, z, z, z, z, z)",
        _Q,
    ),
]

_EARLY = [
    "Affine",
    "MeanVarianceNormalization",
    "Scale<scale = 2.0>",
    "ThresholdedRelu",
    "ImageScaler<scale = 1.0, bias = [1.0, 1.0]>",
]
_EARLY += [f"{op}<alpha = 1.0, beta = 1.0>" for op in ("ParametricSoftplus", "ScaledTanh")]
ACTIVATIONS = [
    *(case("float[1, 2, 3, 4] x", f"y = {op}(x)", opset=8) for op in _EARLY),
    case(
        "float[3, 8] x, float[3, 2] p, uint8[2, 8, 8] a, uint8[2, 16, 8] b, float[2, 8] sa, float[2, 16] sb",
        f'y = {MS}QMoE<k = 1, activation_type = "swiglu", swiglu_fusion = 1, expert_weight_bits = 8>(x, p, b, sb, '
        f'"", a, sa)',
    ),
    *(
        case(f"{t}[2, 3, 8] x", f"y = {MS}{op}(x)")
        for op in ("Gelu", "FastGelu", "QuickGelu", "Trilu")
        for t in ("float", "float16")
    ),
    case("float[2, 3, 8] x, float[8] b", f"y = {MS}BiasGelu(x, b)"),
    case("float[2, 3, 3] x", f"y = {MS}Inverse(x)"),
    case("float[1, 3, 8] x, int64[1, 3] p, float[4, 2] c", f"y = {MS}RotaryEmbedding(x, p, c, c)"),
    case(
        "float[3, 8] x, float[3, 2] p, float[2, 8, 8] a, float[2, 16, 8] b",
        f'y = {MS}MoE<k = 1, activation_type = "swiglu", swiglu_fusion = 1>(x, p, b, "", a)',
    ),
]

PRODUCTS = [
    case("float[2, 8, 3] a, float[5, 8] b", f"y = {MS}FusedMatMul<transA = 1, transB = 1>(a, b)"),
    case("float[3, 2, 8] a, float[8, 2, 5] b", f"y = {MS}FusedMatMul<transBatchA = 1, transBatchB = 1>(a, b)"),
    case("float[8, 2, 3] a, float[2, 8, 5] b", f"y = {MS}FusedMatMul<transBatchA = 1, transA = 1>(a, b)"),
    case("float[8] a, float[2, 8, 5] b", f"y = {MS}FusedMatMul<transA = 1>(a, b)"),
    case("float[2, 3, 8] a, float[8] b", f"y = {MS}FusedMatMul(a, b)"),
    case("float[2, 3, 8] a, float[5, 8] b", f"y = {MS}TransposeMatMul<transB = 1>(a, b)"),
    case("float[3, 8] a, float[5, 8] b", f'y = {MS}FusedGemm<transB = 1, activation = "Relu">(a, b)'),
    case("float[2, 3, 8] a, uint8[8, 5] b", f"y = {MS}DynamicQuantizeMatMul(a, b, s, z)", _Q),
    case("uint8[2, 3, 8] a, uint8[8, 5] b", f"y = {MS}MatMulIntegerToFloat(a, b, s, s)", _Q),
    *(
        case(
            f"{t}[2, 3, 16] a, uint8[5, 1, 8] b, {t}[5] s",
            f"y = {MS}MatMulNBits<K = 16, N = 5, bits = 4, block_size = 16>(a, b, s)",
        )
        for t in ("float", "float16")
    ),
    case(
        "float[3, 16] a, uint8[40] b, float[5] s",
        f"y = {MS}MatMulBnb4<K = 16, N = 5, block_size = 16, quant_type = 1>(a, b, s)",
    ),
    *(
        case("uint8[3, 8] a, uint8[5, 8] b", f"y = {MS}QGemm<transB = 1>(a, s, z, b, s, z{rest})", _Q)
        for rest in ("", ', "", s, z')
    ),
    case(
        "float[5, 2, 3] x, uint8[1, 3, 16] w, uint8[1, 4, 16] r, float[1] s, uint8[1] z",
        f'y, h, c = {MS}DynamicQuantizeLSTM<hidden_size = 4>(x, w, r, "", "", "", "", "", s, z, s, z)',
    ),
]

QUANTIZED = [
    *(
        case("uint8[2, 1, 8] a, uint8[3, 1] b", f"y = {MS}{op}(a, s, z, b, s, z, s, z)", _Q)
        for op in ("QLinearAdd", "QLinearMul")
    ),
    *(
        case("uint8[2, 8] a", f"y = {MS}{op}(a, s, z, s, z)", _Q)
        for op in ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax<opset = 13>")
    ),
    case("bool[4, 1, 1] c, uint8[1, 8] a, uint8[3, 1] b", f"y = {MS}QLinearWhere(c, a, s, z, b, s, z, s, z)", _Q),
    case("uint8[2, 8] a, uint8[2, 3] b", f"y = {MS}QLinearConcat<axis = -1>(s, z, a, s, z, b, s, z)", _Q),
    *(
        case("uint8[1, 4, 8, 9] x", f"y = {MS}{op}channels_last = {last}>(x, s, z, s, z)", _Q)
        for op in (
            "QLinearGlobalAveragePool<",
            f"QLinearAveragePool<{_WINDOW}, ",
            f"QLinearAveragePool<{_WINDOW}, ceil_mode = 1, ",
        )
        for last in (0, 1)
    ),
    case("uint8[1, 8, 9, 4] x", f"y = {MS}NhwcMaxPool<{_WINDOW}, ceil_mode = 1>(x)"),
    case(
        "uint8[1, 8, 9, 2] x, uint8[4, 2, 3, 3] w",
        f"y = {MS}QLinearConv<channels_last = 1>(x, s, z, w, s, z, s, z)",
        _Q,
    ),
    *(
        case(
            "float[2, 3] x",
            f"q = {MS}QuantizeLinear(x, s{zero}) y = {MS}DequantizeLinear(q, s{zero})",
            _Q + ", uint16 wide = {1}",
        )
        for zero in ("", ", sz", ", wide")
    ),
    *(
        case(
            f"uint8[6, {width}] w, int64[2, 3] i, {t}[6, 2] s",
            f"y = {MS}GatherBlockQuantized<bits = {bits}, block_size = 16>(w, i, s)",
        )
        for bits, width, t in ((4, 16, "float"), (8, 32, "float16"))
    ),
]

IMAGES = [
    case("float[1, 2, 9, 9] x, float[4, 2, 3, 3] w", f'y = {MS}FusedConv<strides = [2, 2], activation = "Relu">(x, w)'),
    case("float[1, 2, 4, 4] x, float[1, 3, 5, 2] grid", f"y = {MS}GridSample(x, grid)"),
    case("float[2, 3, 4] x, int64[5, 2] i", f"y = {MS}GatherND(x, i)"),
    case(
        "float[1, 16, 9, 8] x, float[32, 16, 3, 3] w",
        f"""a = {MS}nchwc.ReorderInput(x) b = {MS}nchwc.Conv<kernel_shape = [3, 3]>(a, w)
        c = {MS}nchwc.MaxPool<{_WINDOW}>(b) d = {MS}nchwc.AveragePool<{_WINDOW}>(b)
        e = {MS}nchwc.GlobalMaxPool(c) f = {MS}nchwc.GlobalAveragePool(d)
        g = {MS}nchwc.Upsample<scales = [1, 1, 2, 3]>(c)
        h = {MS}nchwc.ReorderOutput<channels = 30>(g)
        i = {MS}nchwc.ReorderOutput<channels = 30, channels_last = 1>(g)""",
    ),
    case("float[1, 5, 3, 12] x", f"y = {MS}nchwc.ReorderInput<channels_last = 1>(x)"),
]

_GROUPED = f"{MS}GroupQueryAttention<num_heads = 4, kv_num_heads = 2"
ATTENTION = [
    case(
        "float[2, 3, 8] x, float[8, 14] w, float[14] b",
        f"y = {MS}Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6]>(x, w, b)",
    ),
    *(
        case(
            "float[2, 3, 8] x, float[8, 12] w, float[12] b, float[2, 2, 2, 5, 2] past",
            f"y, present = {MS}Attention<num_heads = 2, unidirectional = 1>(x, w, b{past})",
        )
        for past in ("", ', "", past')
    ),
    case(
        "uint8[2, 3, 8] x, uint8[8, 12] w, float[12] b, float[2, 2, 2, 5, 2] past",
        f'y, present = {MS}QAttention<num_heads = 2, unidirectional = 1>(x, w, b, s, s, "", z, z, past)',
        _Q,
    ),
    case(
        "float[2, 3, 8] q, float[2, 5, 8] k, float[2, 5, 6] v",
        f"y, nk, nv, qk = {MS}MultiHeadAttention<num_heads = 2>(q, k, v)",
        "float[?, ?, ?, ?] qk",
    ),
    case("float[2, 3, 8] q, float[2, 2, 5, 4] k", f"y = {MS}MultiHeadAttention<num_heads = 2>(q, k, k)"),
    case(
        "float[2, 3, 8] q, float[2, 2, 5, 4] past",
        f'y, nk, nv, qk = {MS}MultiHeadAttention<num_heads = 2>(q, q, q, "", "", "", past, past)',
        "float[?, ?, ?, ?] qk",
    ),
    *(
        case(
            f"{t}[1, 1, 32] q, {t}[1, 1, 16] k, {t}[1, 1, 64] packed, {t}[1, 2, {length}, 8] past",
            f"y, nk, nv = {_GROUPED}>({operands}, past, past, last, total)",
            "int32[1] last = {5}, int32 total = {6}",
        )
        for t, length in (("float", 5), ("float16", 5), ("float", 20))
        for operands in ("q, k, k", 'packed, "", ""')
    ),
    case(
        "float[1, 3, 32] q, float[1, 3, 16] k",
        f'y, nk, nv, qk = {_GROUPED}, qk_output = 1>(q, k, k, "", "", last, total)',
        "int32[1] last = {2}, int32 total = {3}",
    ),
    case(
        "float[1, 1, 32] q, float[1, 1, 16] k, float[1, 2, 20, 8] past",
        f"y, nk, nv, qk = {_GROUPED}, qk_output = 1>(q, k, k, past, past, last, total)",
        "int32[1] last = {5}, int32 total = {6}",
    ),
    case(
        "float[1, 1, 32] q, float[1, 1, 16] k, float[1, 2, 4, 8] past",
        f"y, nk, nv = {_GROUPED}, sliding_window_cache = 1, local_window_size = 4>(q, k, k, past, past, last, total)",
        "int32[1] last = {9}, int32 total = {10}",
    ),
]

_TREE = """nodes_falsenodeids = [2, 0, 0], nodes_featureids = [0, 0, 0], nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"],
    nodes_nodeids = [0, 1, 2], nodes_treeids = [0, 0, 0], nodes_truenodeids = [1, 0, 0], nodes_values = [0.0, 0.0,
    0.0]"""


def _leaves(kind):
    return f"{kind}_ids = [0, 1], {kind}_nodeids = [1, 2], {kind}_treeids = [0, 0], {kind}_weights = [1.0, 1.0]"


def _floats(count):
    return [1.0] * count


def _support_vectors(classes, probabilities):
    pairs = classes * (classes - 1) // 2
    return (
        f"classlabels_ints = {[*range(classes)]}, vectors_per_class = {[1] * classes}, rho = {_floats(pairs)}, "
        f"support_vectors = {_floats(2 * classes)}, coefficients = {_floats(classes * (classes - 1))}, "
        f"kernel_params = {_floats(3)}" + f", prob_a = {_floats(pairs)}, prob_b = {_floats(pairs)}" * probabilities
    )


_CLASSIFIERS = [
    f"TreeEnsembleClassifier<{_TREE}, {_leaves('class')}, classlabels_int64s = [0, 1, 2]>",
    f'TreeEnsembleClassifier<{_TREE}, {_leaves("class")}, classlabels_strings = ["no", "maybe"]>',
    f"LinearClassifier<coefficients = {_floats(2)}, intercepts = [1.0], classlabels_ints = [0, 1]>",
    f'LinearClassifier<coefficients = {_floats(6)}, intercepts = {_floats(3)}, classlabels_strings = ["a", "bb", "c"]>',
    f"SVMClassifier<coefficients = {_floats(8)}, rho = [1.0], kernel_params = {_floats(3)}, classlabels_ints = [0, "
    f"1, 2, 3]>",
    *(f"SVMClassifier<{_support_vectors(classes, probabilities)}>" for classes in (2, 4) for probabilities in (0, 1)),
]
_OTHER_MODELS = [
    f"TreeEnsembleRegressor<{_TREE}, {_leaves('target')}, n_targets = 3>",
    f"LinearRegressor<coefficients = {_floats(6)}, targets = 3>",
    f"SVMRegressor<coefficients = {_floats(2)}, rho = [1.0], kernel_params = {_floats(3)}>",
    'Normalizer<norm = "L1">',
    "Scaler<offset = [1.0], scale = [2.0]>",
    "Imputer<imputed_value_floats = [1.0]>",
]
CLASSICAL = [
    *(case(f"float[{shape}] x", f"y, p = {ML}{op}(x)", ml=1) for op in _CLASSIFIERS for shape in ("5, 2", "2")),
    *(case(f"float[{shape}] x", f"y = {ML}{op}(x)", ml=1) for op in _OTHER_MODELS for shape in ("5, 2", "2")),
    *(case("double[5, 2] x", f"y, p = {ML}{op}(x)") for op in (_CLASSIFIERS[0], _CLASSIFIERS[2], _CLASSIFIERS[5])),
    *(case("double[5, 2] x", f"y = {ML}{op}(x)") for op in (_OTHER_MODELS[0], *_OTHER_MODELS[3:5])),
    *(
        case(f"int64[{shape}] x", f"y = {ML}FeatureVectorizer<inputdimensions = [2, 3]>(x, x)")
        for shape in ("5, 2", "2")
    ),
    *(case(f"double[{shape}] x, int64[2, 3] i", f"y = {ML}ArrayFeatureExtractor(x, i)") for shape in ("5, 4", "4")),
    case("int64[3] i", f"y = {ML}ArrayFeatureExtractor(names, i)", 'string[2] names = {"a", "bcd"}'),
    case("int64[2, 3] x", f'y = {ML}LabelEncoder<keys_int64s = [5], values_strings = ["a"]>(x)'),
    case(
        "int64[2, 3] x",
        f'y = {ML}LabelEncoder<keys_int64s = [5], values_strings = ["a"], '
        + 'default_tensor = string[1] {"none of the labels"}>(x)',
        ml=4,
    ),
    case("int64[2, 3] x", f"y = {ML}LabelEncoder<keys_int64s = [5], values_floats = [1.0]>(x)"),
    case(
        "int64[2, 3] x",
        f"""y = {ML}CategoryMapper<cats_int64s = [1], cats_strings = ["a long name"]>(x)
        z = {ML}CategoryMapper<cats_int64s = [1], cats_strings = ["a long name"]>(y)""",
    ),
    *(case(f"float[{shape}] x", f"y = {ML}ZipMap<classlabels_int64s = [4, 5]>(x)") for shape in ("5, 2", "2")),
]

_EMPTY = "float[0] none = {}, int64[0] nothing = {}, int64[4] sizes = {1, 1, 6, 5}, float[4] scales = {1, 1, 1.4, 2}"
_INDICES = "int64[1] one = {1}, int64[1] two = {2}, int64 zero = {0}, int64 three = {3}"
STANDARD = [
    case("float[1, 3, 2] a, float[4, 3, 5] b", 'y = Einsum<equation = "...jb,...ja">(a, b)'),
    case("float[1, 3, 2] a, float[4, 3, 2] b", 'y = Einsum<equation = "i...k,i...k->k...i">(a, b)'),
    case("float[2, 3] a, float[3] b", "y = GreaterOrEqual(a, b)", opset=12),
    case("float[1, 3] a, float[4, 3] b", 'y = Einsum<equation = "ij,ij->ij">(a, b)'),
    case("float[1, 2, 3] a, float[4, 3, 5] b", 'y = Einsum<equation = "bij,bjk->bik">(a, b)'),
    case("float[1, 2, 3] a, float[4, 3, 5] b", 'y = Einsum<equation = "...ij,...jk">(a, b)'),
    *(
        case("float[1, 1, 10, 3] x", f"y = Resize(x, none, {rest})", _EMPTY, opset)
        for rest in ("none, sizes", "scales")
        for opset in (11, 13, 19)
    ),
    case("float[1, 1, 10, 3] x", "y = Upsample(x, scales)", _EMPTY, opset=9),
    case("float[1, 4, 1] x", "y = Squeeze(x, nothing)", _EMPTY),
    case("float[1, 4, 1] x", "y = ReduceSum(x, nothing)", _EMPTY),
    case(  # onnxruntime takes a vector for a scalar, unless it can tell that before the run
        "float[4, 3] x",
        "n = Shape<end = 1>(x) to = Abs(one) cut = Slice(to, first, to) m = Reshape(n, cut) "
        "y = Range(zero, m, unit) z = Gather(x, y)",
        f"{_INDICES}, int64[1] first = {{0}}, int64 unit = {{1}}",
    ),
    case("float[1, 1, 2, 2] x, int64[1, 1, 2, 2] i", f"y = MaxUnpool<{_WINDOW}>(x, i, sizes)", _EMPTY),
    case("float[1, 40] x, float[8] w", "y = STFT(x, step, w)", "int64 step = {4}"),
    *(case("float[2, 3] x", "y, mask = Dropout(x)", opset=opset) for opset in (10, 13)),
    *(
        case("float[2, 3, 4] x, float[3] p", f"y, mean, var{rest}(x, p, p, p, p)", opset=opset)
        for opset, rest in ((9, ", a, b = BatchNormalization"), (15, " = BatchNormalization<training_mode = 1>"))
    ),
    *(
        case("float[1, 1, 10, 5] x", f"y = {op}<kernel_shape = [1, 2], strides = [4, 2], ceil_mode = 1>(x)")
        for op in ("MaxPool", "AveragePool", "LpPool")
    ),
    case(
        "float[1, 1, 4] x, float[1, 1, 3] w",
        'y = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2], output_padding = [1]>(x, w)',
    ),
    case(
        "float[2, 3] x",
        """a = Constant<value_ints = [3, 2]>() b = Constant<value_float = 2.0>()
        c = Constant<value_floats = [1.0, 2.0]>()
        d = Constant<value_int = 1>() n = Size(x) e = Mul(n, d) f = Identity(x) g = Reshape(f, a) h = Add(g, c)
        i = Mul(h, b)""",
    ),
    case(
        "float[4, 3] x",
        """a = SequenceEmpty() b = SequenceInsert(a, x) c = SplitToSequence(x, three) d = SequenceInsert(c, x, zero)
        e = SequenceErase(d) n = SequenceLength(e) f = SequenceAt(d, n) g = ConcatFromSequence<axis = 0>(e)
        h = SequenceConstruct(x, x) i = ConcatFromSequence<axis = -1, new_axis = 1>(h)
        j = SplitToSequence<axis = 1, keepdims = 0>(x) k = SequenceAt(j, zero) z = Cast<to = 1>(n)""",
        _INDICES,
    ),
    case("float[4, 3] x", "a = Optional(x) b = OptionalHasElement(a) c = OptionalGetElement(a)"),
    case(
        "float[4, 3] x",
        """a = SplitToSequence(x) c = ConcatFromSequence<axis = 0>(b)
        b = SequenceMap<body = twice (float[1, 3] p) => (float[?, 3] q) { q = Concat<axis = 0>(p, p) }>(a)""",
    ),
]

DICT_VECTORIZER = case(
    "map(int64, float) x", f"y = {ML}DictVectorizer<int64_vocabulary = [3, 4, 5]>(x)", "float[?, ?] y"
)
EXACT = [*NORMALIZATIONS, *ACTIVATIONS, *PRODUCTS, *QUANTIZED, *IMAGES, *ATTENTION, *CLASSICAL, *STANDARD]

# `kept` has n rows of 4, and `n` is [n], for any n from 0 to 6. `count` is n as a scalar.
_SELECT = "kept = Compress<axis = 0>(x, keep) n = Shape<end = 1>(kept) count = Squeeze(n) "
_IMAGE = "image = Unsqueeze(kept, front) "
_STEPS = "steps = Unsqueeze(kept, one) "
_ROWS = "rows = Range(zero, count, unit) "
_CONSTANTS = """int64 zero = {0}, int64 unit = {1}, int64 nine = {9}, int64[1] first = {0}, int64[1] one = {1},
    int64[1] two = {2},
    int64[1] four = {4}, int64[1] back = {-1}, int64[1] back3 = {-3}, int64[1] six = {6}, int64[2] front = {0, 1},
    float[2] pair = {0, 1}, float s = {0.5}, uint8 z = {3}, float[4] scales = {1, 1, 1.4, 2}, float[1] gain = {1}"""
_FOLLOWERS = [
    "y = NonZero(kept) t = Transpose(y) u = GatherND(kept, t)",
    "y = NonZero(count)",
    "y, i, j, c = Unique(kept)",
    "y, i, j, c = Unique<axis = 0>(kept) p, q, r, t = Unique<axis = -1>(x)",
    f"flat = Reshape(kept, back) y, i, c = {MS}Unique(flat)",
    "y = Compress(x, keep)",
    "y, i = TopK<axis = 0>(x, n)",
    "k = Min(n, two) y, i = TopK<axis = 0>(kept, k)",
    "k = Cast<to = 7>(keep) sum = ReduceSum(k) y, i = TopK<axis = 0>(x, sum) u = Slice(x, sum, six)",
    "rest = Sub(six, n) sizes = Concat<axis = 0>(n, rest) y, u = Split(x, sizes) v = ConstantOfShape(rest)",
    "y = Slice(x, n, six) u = Slice(x, first, n) v = Slice(kept, back3, two) t = Slice(kept, one, back, first, two)",
    "m = Neg(n) y = Slice(x, m, six) u = Slice(x, first, m) v = Slice(x, n, first, first, back) "
    "t = Slice(kept, one, four, one)",
    "y = Range(count, nine, unit) m = Size(kept) u = Range(zero, m, unit)",
    "rest = Sub(six, n) pads = Concat<axis = 0>(first, first, rest, first) y = Pad(kept, pads)",
    "t = Transpose(kept) to = Concat<axis = 0>(n, back) wide = Tile(t, nine2) y = Reshape(wide, to) "
    "u = ReduceSum(y, one)",
    "to = Concat<axis = 0>(n, four) y = Expand(gain, to) u = Reshape(kept, to) v = Tile(x, to) t = Add(y, kept)",
    "a = Max(n, two) b = Clip(a, zero, nine) c = Mul(b, b) d = Div(c, two) e = Add(d, n) y = ConstantOfShape(e)",
    "a = Cast<to = 1>(n) b = Mul(a, s) c = Ceil(b) d = Floor(b) e = Sum(c, d) f = Cast<to = 7>(e) "
    "y = ConstantOfShape(f)",
    "a = Shape(kept) b = ReduceProd(a) c = ReduceMax(a) d = ReduceMin(a) e = ReduceSum(a) "
    "f = Concat<axis = 0>(b, c, d, e) y = ConstantOfShape(f)",
    "a = Shape(kept) b = Equal(a, back) c = Where(b, one, a) d = Expand(c, two) y = ConstantOfShape(d)",
    "a = Shape(kept) b = Flatten(a) c = Transpose(b) d = Reshape(c, back) e = Slice(d, first, one) "
    "y = ConstantOfShape(e) f = Gather(a, zero) g = Unsqueeze(f, first) u = ConstantOfShape(g)",
    "a = Cast<to = 7>(keep) axis = Slice(a, first, one) y = ReduceSum(kept, axis) u = ReduceMax<keepdims = 0>(x, axis)",
    "few = Slice(keep, first, four) some = Compress<axis = 0>(x, few) y = Concat<axis = 1>(kept, some) "
    "u = Concat<axis = 0>(kept, some)",
    "a = Softmax(kept) b = LogSoftmax(kept) c = Hardmax(kept) d = LpNormalization(kept) e = CumSum(kept, zero) "
    "f = Trilu(kept) g = Flatten(kept)",
    "a = RandomNormalLike(kept) b = RandomUniformLike(kept) c = ArgMax<axis = 1>(kept) d = Relu(kept) "
    "e = Cast<to = 11>(kept)",
    "a, m, r = LayerNormalization(kept, row) b = MatMul(kept, square) c = Gemm<transB = 1>(kept, kept)",
    'a = Einsum<equation = "ij,kj->ik">(kept, kept)',
    "q, scale, point = DynamicQuantizeLinear(kept) t = Transpose(q) a = MatMulInteger(q, t) "
    "b = QLinearMatMul(q, s, z, t, s, z, s, z)",
    _ROWS + "a = Gather(x, rows) b = OneHot(rows, nine, pair) i = Unsqueeze(rows, one) c = GatherElements(x, i) "
    "d = ScatterND(kept, i, kept) e = ScatterElements(kept, i, c)",
    _IMAGE + 'a = Conv(image, window) b = ConvTranspose(image, window) c = Resize(image, "", scales) '
    "d = InstanceNormalization(image, gain, gain)",
    _IMAGE
    + " ".join(
        f"{op.lower()} = {op}<kernel_shape = [2, 2], strides = [2, 1]>(image)"
        for op in ("MaxPool", "AveragePool", "LpPool")
    ),
    _IMAGE + "a = LRN<size = 1>(image) b = SpaceToDepth<blocksize = 2>(image) c = DepthToSpace<blocksize = 2>(b)",
    _IMAGE
    + "a = BatchNormalization(image, gain, gain, gain, gain) b = GroupNormalization<num_groups = 1>(image, gain, gain)",
    _IMAGE + "q = QuantizeLinear(image, s, z) w = QuantizeLinear(window, s, z) a = ConvInteger(q, w)",
    _IMAGE + "to = Concat<axis = 0>(one, back, two, two) grid = Reshape(kept, to) a = GridSample(image, grid)",
    _ROWS + "image = Unsqueeze(x, front) batch = Mul(rows, zero) a = RoiAlign(image, kept, batch)",
    "to = Concat<axis = 0>(one, back, one) signal = Reshape(kept, to) a = STFT(signal, unit, row)",
    _STEPS + "w = Unsqueeze(square, first) a, h = RNN<hidden_size = 4>(steps, w, w)",
    _STEPS + "v = Unsqueeze(square, first) w = Concat<axis = 1>(v, v, v) a, h = GRU<hidden_size = 4>(steps, w, w) "
    "u = Concat<axis = 1>(w, v) b, i, c = LSTM<hidden_size = 4>(steps, u, u)",
    f"a = {MS}FusedMatMul<transB = 1>(kept, kept) b = {MS}Gelu(kept) "
    f"c = {ML}Scaler<offset = [1.0], scale = [2.0]>(kept)",
    f"a = {ML}ZipMap<classlabels_int64s = [1, 2, 3, 4]>(kept) b = SplitToSequence(kept)",
    'a = Loop(count, "") <body = b (int64 i, bool c) => (bool d, float[?] r) { d = Identity(c) r = Gather(x, i) }>',
]
_SELECTION = "float[6, 4] x, bool[6] keep, float[4] row, float[4, 4] square, float[1, 1, 2, 2] window"


def _after_selection(nodes, opset=21):
    return case(_SELECTION, _SELECT + nodes, _CONSTANTS + ", int64[2] nine2 = {9, 1}", opset)


BOUNDED = [
    *map(_after_selection, _FOLLOWERS),
    _after_selection("a = RMSNormalization(kept, row) b = CumProd(kept, zero)", opset=26),
    _after_selection(_IMAGE + "a = TensorScatter(image, image)", opset=24),
    case(
        "float[6, 4] x, bool[6] keep",
        "kept = Compress<axis = 0>(x, keep) i = Cast<to = 7>(kept) j = Sub(i, i) y = Scatter(kept, j, kept)",
        opset=10,
    ),
    *(
        case(
            "float[2, 6, 4] boxes, float[2, 3, 6] scores, int64[1] free",
            f"y = NonMaxSuppression(boxes, scores{limit})",
            "int64[1] two = {2}, float[1] all = {1}",
        )
        for limit in ("", ", two, all", ", free, all")
    ),
    case("float[1, 20, 3, 3] x", f"y = {MS}nchwc.ReorderInput(x)"),
]
