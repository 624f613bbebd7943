import json
import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import ml_dtypes
import normrun
import numpy as np
import onnx
import onnx.backend.test.loader
import onnx.parser
import onnxruntime
import pytest
from normrun.onnx._attributes import ATTRIBUTES, NEWEST_OPSETS
from normrun.onnx._converter import OPS
from onnx.reference import ReferenceEvaluator
from safetensors.numpy import load_file, save_file

#: Why ONNX's own cases are refused, by their names. docs/importing.md states each reason, and all other cases pass.
REFUSALS = {
    r"(?i).*(uint|int2|int4|int16|fnuz|string|to_float8e8m0)": "do not have its dtype|cannot convert",
    r"(dynamic|de)?quantizelinear(?!.*(e4m3|e5m2|float4))": "uint8|an output cannot be int16",
    r"identity_(sequence|opt)": "is no tensor",
    r"pow_types_int|reduce_(max|min)_.*bool|(add|sub|mul|div|mod_.*)_int8": "graphs cannot compute",
    r"cast(like)?_no_saturate_.*_to_FLOAT8E5M2": "always saturates",
    r"scatter.*_(mul|multiply|max|min|mean)": "its reduction",
    r"(blackman|hamming|hann)window|center_crop_pad": "not known until the model runs",
    r"argm(ax|in).*select_last": "select_last_index",
    r"sce_(small_loss|.*(?<!no)_weight)(?!.*expanded)": "have weights",
    r"(edge|reflect|wrap)_pad|negative_pad_(reflect|wrap|axes)": "only with a constant",
    r"(max|average)pool_.*(same_|ceil|dilations|2d_pads)|averagepool_2d_precomputed_pads$": "windows that graphs",
    r"maxpool_with_argmax": "the output .* is not supported",
    r"resize_(?!upsample_scales_nearest)": "repeating each pixel",
    r"training_dropout(?!_zero_ratio)": "draws random numbers",
}
#: By op, the inputs that these cases give at run time, and real models as constants.
CONSTANT_PORTS = {"ConstantOfShape": [0], "Dropout": [1, 2], "Range": [0, 1, 2], "Slice": [1, 2, 3, 4]}
CONSTANT_PORTS |= {"Pad": [1, 2, 3], "Resize": [1, 2, 3]} | {
    op: [1] for op in OPS if re.match("Reduce|Reshape|Squeeze|Unsqueeze|Expand|Tile|Split", op)
}
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = onnx.backend.test.loader.load_model_tests(kind="node")


def model_of(case):
    return case.model if case.model_dir is None else onnx.load(f"{case.model_dir}/model.onnx")


def is_listed(case):
    """The norms also come written out in other ops, with shape arithmetic."""
    ops = {node.op_type for node in model_of(case).graph.node}
    is_norm = re.match("test_((layer|group|rms)_normalization|rotary_embedding)", case.name)
    return is_norm or ops & OPS.keys() and ops <= {*OPS, "Constant", "Shape", "Size"}


def tensors_of(case, role, specs):
    if case.model_dir is None:
        arrays = case.data_sets[0][role == "output"]
    else:
        files = (f"{case.model_dir}/test_data_set_0/{role}_{index}.pb" for index in range(len(specs)))
        arrays = map(onnx.load_tensor, files)
    arrays = [onnx.numpy_helper.to_array(one) if isinstance(one, onnx.TensorProto) else one for one in arrays]
    return {spec.name: np.asarray(array) for spec, array in zip(specs, arrays, strict=True)}


def packed(array):
    if array.dtype.name != "float4_e2m1fn":
        return array
    codes = np.pad(array.view(np.uint8).ravel(), (0, array.size % 2))
    return codes[::2] | codes[1::2] << 4


def unpacked(array):
    return np.stack([array & 15, array >> 4], -1)


@pytest.mark.parametrize("case", filter(is_listed, CASES), ids=lambda case: case.name)
def test_onnx_own_cases(case):
    model = model_of(case)
    inputs = {} if re.search("sequence|_opt$", case.name) else tensors_of(case, "input", model.graph.input)
    ports = {
        name
        for node in model.graph.node
        for port, name in enumerate(node.input)
        if port in CONSTANT_PORTS.get(node.op_type, [])
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(inputs[name], name) for name in ports & inputs.keys())
    if reason := next(
        (words for names, words in REFUSALS.items() if re.match(names, case.name.removeprefix("test_"))), None
    ):
        with pytest.raises(normrun.BadInput, match=reason):
            normrun.from_onnx(model)
        return
    plan = normrun.compile(normrun.from_onnx(model), "cpu")
    got = plan({name: packed(array) for name, array in inputs.items() if name in plan.inputs})
    for name, want in tensors_of(case, "output", model.graph.output).items():
        if want.dtype.name == "float4_e2m1fn":
            got[name] = unpacked(got[name]).reshape(-1)[: want.size].reshape(want.shape).view(want.dtype)
        assert (got[name].dtype, got[name].shape) == (want.dtype, want.shape)
        # ONNX's values for these come from rounding after each of many nodes, which graphs do not do.
        is_rounded_often = re.match("test_attention.*16_expanded", case.name)
        rtol = 2 * float(ml_dtypes.finfo(want.dtype).eps) if is_rounded_often else 1e-3
        np.testing.assert_allclose(got[name].astype(np.float64), want.astype(np.float64), rtol=rtol, atol=1e-6)


def test_the_docs_list_the_ops():
    table = re.search(
        r"\| Norms \|.*?\| Folded", (Path(__file__).parents[2] / "docs/importing.md").read_text(), re.DOTALL
    )
    listed = {op for line in table.group().splitlines()[:-1] for op in line.split("|")[2].strip().split(", ")}
    assert listed == {op.removeprefix("com.microsoft.") for op in OPS}


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]> {text}')


BLOCK = """block (float[batch, length, 4] x) => (float[batch, length, 2] y)
    <float[4] scale = {1, 2, 3, 4}, float[4, 2] weight = {1, 0, 0, 1, 2, 3, 4, 5},
     int64[2] flat = {-1, 4}, int64[1] two = {2}> {
    rows = Reshape(x, flat)
    normalized = LayerNormalization(rows, scale)
    product = MatMul(normalized, weight)
    leading = Shape<end = 2>(x)
    shape = Concat<axis = 0>(leading, two)
    y = Reshape(product, shape)
}"""


def test_symbolic_sizes_and_weights():
    model = parse(BLOCK)
    plan = normrun.compile(normrun.from_onnx(model))
    for shape in ((1, 1, 4), (3, 5, 4)):
        x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        np.testing.assert_allclose(plan(x=x)["y"], ReferenceEvaluator(model).run(None, {"x": x})[0], atol=1e-4)


def test_the_command_writes_files_that_the_program_runs(tmp_path):
    onnx.save(parse(BLOCK), tmp_path / "block.onnx")
    subprocess.run([sys.executable, "-m", "normrun.onnx", tmp_path / "block.onnx"], check=True)
    np.save(tmp_path / "x.npy", np.ones((2, 3, 4), np.float32))
    command = [
        os.environ.get("NORMRUN", "normrun"),
        "run",
        "block.json",
        "--input=block.safetensors",
        "--input=x.npy",
        "--json",
    ]
    assert json.loads(subprocess.check_output(command, cwd=tmp_path))["outputs"]["y"]["shape"] == [2, 3, 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("[first] y = Hardmax(x)", '"first".*Hardmax'),
        ("a = Neg(y) \n y = Neg(a)", "cycle"),
        ("a = Squeeze(x) \n y = Neg(a)", "rank depends on a symbolic size"),
        ("y = Softmax<axis = 2>(x)", "axis 2 is outside"),
        ("n = Size(x) \n y = Range(n, n, n)", "no product of symbolic sizes"),
        ("i = Constant<value = int64 {-5}>() \n y = Gather<axis = 1>(x, i)", "outside its axis 1"),
        ("y, z = Split<num_outputs = 2>(x)", "splits a symbolic size"),
        ("i = Constant<value = int64[1] {1}>() \n n = Shape<end = 1>(x) \n y = Slice(x, i, n)", "no product of"),
        ("n = Size(x) \n a = Mul(n, n) \n b = Mul(a, a) \n y = Reshape(x, b)", "too many symbolic sizes"),
        ("y = Concat<axis = 0>(x, x)", "node 0.*Concat.*sum of symbolic sizes"),
        ("s = Shape(x) \n [twice] t = Add(s, s) \n y = Reshape(x, t)", '"twice".*symbolic'),
        ("y = Relu(nowhere)", '"nowhere"'),
    ],
)
def test_anything_else_is_refused_by_op_and_name(body, message):
    with pytest.raises(normrun.BadInput, match=message):
        normrun.from_onnx(parse(f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}"))


@pytest.mark.parametrize(
    ("opset", "body", "message"),
    [
        (21, "y = Relu<slope = 0.5>(x)", 'Relu.*attribute "slope" is unknown'),
        (21, "y = Softmax<axes = [0]>(x)", 'attribute "axes" is unknown; Softmax has axis'),
        (21, "y = com.microsoft.Gelu<approximate = 1>(x)", 'attribute "approximate"'),
        (21, "c = Constant<value = float {1}>() \n s = Sign<flip = 1>(c) \n y = Mul(x, s)", 'Sign.*attribute "flip"'),
        (99, "y = Relu(x)", "opset 99 of ai.onnx is unknown"),
    ],
)
def test_unknown_attributes_and_opsets_are_refused_by_name(opset, body, message):
    with pytest.raises(normrun.BadInput, match=message):
        normrun.from_onnx(parse(f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}", opset))


def test_the_attributes_of_all_known_opsets_are_known():
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain and schema.name in OPS and schema.since_version <= NEWEST_OPSETS["ai.onnx"]:
            assert schema.attributes.keys() <= {*ATTRIBUTES.get(schema.name, []), "consumed_inputs"}, schema.name


def test_the_command_replaces_only_what_it_wrote_or_is_told_to(tmp_path):
    def imported(text, *words):
        onnx.save(parse(text), tmp_path / "model.onnx")
        command = [sys.executable, "-m", "normrun.onnx", "model.onnx", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    weights, graph = tmp_path / "model.safetensors", tmp_path / "model.json"
    retrained = BLOCK.replace("{1, 2, 3, 4}", "{4, 3, 2, 1}")
    assert imported(BLOCK).returncode == imported(retrained).returncode == 0
    assert load_file(weights)["scale"].tolist() == [4, 3, 2, 1]
    graph.unlink()
    assert imported(retrained).returncode == 0

    save_file({name: 2 * array for name, array in load_file(weights).items()}, weights)
    graph.write_text('{"format": "layers-model"}')
    assert "--output" in imported(BLOCK).stderr
    assert "--weights" in imported(BLOCK, "--output=model.json").stderr
    assert load_file(weights)["scale"].tolist() == [8, 6, 4, 2] and "layers-model" in graph.read_text()
    assert imported(BLOCK, "--output=model.json", "--weights=model.safetensors").returncode == 0


def assert_as_onnx_runtime(model, *shapes):
    """With one plan, on an input x of each shape."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    plan = normrun.compile(normrun.from_onnx(model), "cpu")
    for shape in shapes:
        x = np.random.default_rng(shape).normal(size=shape).astype(np.float32)
        np.testing.assert_allclose(plan(x=x)["y"], session.run(["y"], {"x": x})[0], rtol=2e-5, atol=2e-5, strict=True)


CONSTANTS = """<float[4] g = {2, -1, 0.5, 3}, float[4] b = {0, 1, -1, 2}, float[4] c = {1, 2, 3, 4},
    int64[1] zero = {0}, int64[1] one = {1}, int64[3] twice = {1, 1, 2},
    int64 first = {0}, int64 unit = {1}, int64 back = {-1}, int64[1] rest = {-1},
    int64[1] end = {9223372036854775807}, int64[1] front = {-9223372036854775807}, int64[2] ends = {-1, 0},
    float[6, 2] table = {1, 0, 0.5, -1, 2, 3, 0.25, 0, -2, 1, 4, 0.5}>"""
FLOAT_STEPS = "a = Constant<value_float = 0.0>() \n d = Constant<value_float = 0.5>() \n "
LENGTH = "s = Shape(x) \n t = Gather(s, unit) \n "
SIGNS = "m = Greater(x, b) \n i = Where(m, rest, zero) \n "
SKIP = "h = Sigmoid(x) \n p, , , q = com.microsoft."


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (21, "y = Relu(h) \n unread = Hardmax(h) \n h = LayerNormalization(x, g)"),
        (21, "n = Size(x) \n less = Sub(n, one) \n f = Cast<to = 1>(less) \n y = Div(x, f)"),
        (21, "s = Shape(x) \n y = Expand(g, s)"),
        (21, "s = Shape(x) \n h = ConstantOfShape<value = float[1] {3}>(s) \n y = Max(x, h)"),
        (21, "y = Tile(x, twice)"),
        (21, LENGTH + "r = Range(first, t, unit) \n y = Cast<to = 1>(r)"),
        (21, LENGTH + "u = Add(first, t) \n r = Range(first, u, unit) \n y = Gather(table, r)"),
        (21, "n = Size(x) \n r = Range(n, first, back) \n y = Cast<to = 1>(r)"),
        (21, LENGTH + FLOAT_STEPS + "f = Cast<to = 1>(t) \n y = Range(a, f, d)"),
        (21, "n = Size(x) \n k = Gather(twice, back) \n r = Range(first, n, k) \n y = Cast<to = 1>(r)"),
        (21, SIGNS + 'y = ScatterElements<axis = 1, reduction = "add">(x, i, x)'),
        (21, SIGNS + 'y = ScatterElements<axis = -1, reduction = "add">(x, i, x)'),
        (21, SIGNS + 'j, k = Split<axis = 2, num_outputs = 2>(i) \n y = ScatterND<reduction = "add">(x, j, x)'),
        (21, "p, q = Split<axis = -1, num_outputs = 2>(x) \n y = Concat<axis = 2>(q, x, p)"),
        (11, "p, q = Split<axis = 2, split = [1, 3]>(x) \n y = Mul(p, q)"),
        (21, "y = Slice(x, rest, front, rest, rest)"),
        (21, "y = Slice(x, rest, end, one)"),
        (21, "h = Slice(x, zero, end, one) \n y = Slice(h, zero, one)"),
        (21, "y = Gather<axis = 1>(x, ends)"),
        (21, "y = Gather<axis = 1>(x, first)"),
        (21, "s = Shape<start = 1, end = 2>(x) \n y = Slice(table, zero, s)"),
        (21, "m = Greater(x, b) \n i = Where(m, rest, one) \n y = Gather(table, i)"),
        (21, "m = Greater(x, b) \n i = Cast<to = 7>(m) \n j = Add(i, one) \n y = Gather(g, j)"),
        (21, "n = Size(x) \n u = Mul(n, twice) \n f = Cast<to = 1>(one) \n y = Expand(f, u)"),
        (21, "y = com.microsoft.RotaryEmbedding(x, one, table, table)"),
        (21, "y = com.microsoft.RotaryEmbedding<interleaved = 1, num_heads = 1>(x, zero, table, table)"),
        (21, "y = LpNormalization<p = 1, axis = 1>(x)"),
        (11, "y = Softmax(x)"),
        (
            11,
            "s = Shape(x) \n n = Gather(s, first) \n u = Unsqueeze<axes = [0]>(n) \n"
            "t = Concat<axis = 0>(u, rest) \n y = Reshape(x, t)",
        ),
        (
            9,
            "s = Shape(x) \n u = Slice<starts = [0], ends = [1]>(s) \n"
            "t = Concat<axis = 0>(rest, u) \n y = Reshape(x, t)",
        ),
        (17, "y = SimplifiedLayerNormalization<axis = -1, epsilon = 0.5>(x, g)"),
        (21, SKIP + "SkipLayerNormalization(x, h, g, b, c) \n y = Mul(p, q)"),
        (21, SKIP + "SkipSimplifiedLayerNormalization<epsilon = 0.5>(x, h, g, c) \n y = Mul(p, q)"),
        (21, "h = com.microsoft.BiasGelu(x, b) \n y = com.microsoft.FastGelu(h, c)"),
        (21, "h = com.microsoft.QuickGelu(x) \n y = com.microsoft.Gelu(h)"),
    ],
)
def test_models_at_any_size(opset, body):
    model = parse(f"m (float[n, t, 4] x) => (float[] y) {CONSTANTS} {{ {body} }}", opset)
    assert_as_onnx_runtime(model, (1, 1, 4), (3, 5, 4))


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("y = LayerNormalization(x, g)", 4),
        ("y = MatMul(x, g)", 4),
        ("y = Squeeze(x, one)", 1),
        ("y = BatchNormalization(x, g, b, b, c)", 4),
    ],
)
def test_a_symbol_that_can_have_one_size_gets_it(body, size):
    assert_as_onnx_runtime(parse(f"m (float[n, k] x) => (float[] y) {CONSTANTS} {{ {body} }}"), (3, size))


@pytest.mark.parametrize(
    ("constants", "attributes"),
    [
        ("float s = {0.0078125}, uint8 z = {100}", ""),
        ("float[4] s = {0.01, 0.02, 0.5, 0.004}, int8[4] z = {0, -3, 5, 100}", "<axis = -1>"),
        ("float[2, 2] s = {0.01, 0.02, 0.5, 0.25}, int8[2, 2] z = {0, -3, 5, 7}", "<axis = 1, block_size = 3>"),
        ("float[2, 2] s = {0.01, 0.02, 0.5, 0.25}, int16[2, 2] z = {0, -3, 5, 32760}", "<axis = 1, block_size = 2>"),
    ],
)
def test_quantized_values_between_nodes(constants, attributes):
    body = f"q = QuantizeLinear{attributes}(x, s, z) \n y = DequantizeLinear{attributes}(q, s, z)"
    assert_as_onnx_runtime(parse(f"m (float[2, 4] x) => (float[2, 4] y) <{constants}> {{ {body} }}"), (2, 4))


def test_a_short_axis_is_refused_where_onnx_would_cut_the_slice():
    body = "k = Constant<value = int64[1] {-3}>() \n y = Slice(x, k, end)"
    model = parse(f"m (float[n] x) => (float[] y) {CONSTANTS} {{ {body} }}")
    assert_as_onnx_runtime(model, (3,), (7,))
    with pytest.raises(normrun.BadInput, match="outside the axis"):
        normrun.compile(normrun.from_onnx(model))(x=np.ones(2, np.float32))


def test_two_sizes_may_be_products_of_symbols():
    body = "h = Flatten<axis = 2>(x) \n y = Softmax(h)"
    assert_as_onnx_runtime(parse(f"m (float[n, t, 4, w] x) => (float[] y) {{ {body} }}"), (1, 1, 4, 1), (2, 3, 4, 5))


def test_embed_layer_normalization():
    body = """m = Greater(x, b1) \n i = Cast<to = 6>(m) \n w = Concat<axis = 1>(table, table) \n p = Sigmoid(w)
        y, lengths = com.microsoft.EmbedLayerNormalization(i, i, w, p, p, g, b, i)"""
    constants = CONSTANTS.replace("<", "<float b1 = {0}, ")
    assert_as_onnx_runtime(parse(f"m (float[n, t] x) => (float[] y) {constants} {{ {body} }}"), (1, 1), (3, 5))


def test_a_lookup_has_a_gradient():
    model = parse(f"m (int64[n] i) => (float[] y) {CONSTANTS} {{ y = Gather(c, i) }}")
    for backward_only in False, True:
        plan = normrun.compile(normrun.from_onnx(model).grad("y", "c", backward_only=backward_only))
        assert plan(i=np.int64([-1, 0, 3]), grad_y=np.float32([1, 2, 4]))["grad_c"].tolist() == [2, 0, 0, 5]


def test_quantized_weights():
    constants = "int8[4] q = {-128, 3, 50, 127}, float[4] s = {0.5, 1, 2, 0.25}"
    body = "g = DequantizeLinear<axis = 0>(q, s) \n y = LayerNormalization(x, g)"
    assert_as_onnx_runtime(parse(f"m (float[n, 4] x) => (float[n, 4] y) <{constants}> {{ {body} }}"), (3, 4))


def test_a_size_that_broadcasting_leaves_open_is_never_miscounted():
    body = "h = Add(x, w) \n n = Size(h) \n y = Cast<to = 1>(n)"
    plan = normrun.compile(normrun.from_onnx(parse(f"m (float[a] x, float[b] w) => (float y) {{ {body} }}")))
    assert plan(x=np.ones(5, np.float32), w=np.ones(5, np.float32))["y"] == 5
    with pytest.raises(normrun.BadInput):
        plan(x=np.ones(1, np.float32), w=np.ones(5, np.float32))


def run(text, opset=21, **inputs):
    return normrun.compile(normrun.from_onnx(parse(text, opset)), "cpu")(inputs)["y"]


def test_gemm_leaves_c_out_at_a_beta_of_0():
    x, c = np.float32([[1, 2]]), np.float32([np.nan])
    text = "m (float[1, 2] x, float[1] c) => (float[] y) { y = Gemm<transB = 1, beta = 0.0>(x, x, c) }"
    assert run(text, x=x, c=c).tolist() == [[5]]


def test_opset_6_broadcasts_from_an_axis():
    x = np.zeros((1, 4, 4), np.float32)
    y = run(f"m (float[1, 4, 4] x) => (float[] y) {CONSTANTS} {{ y = Add<broadcast = 1, axis = 1>(x, c) }}", 6, x=x)
    assert y[0].tolist() == [[value] * 4 for value in (1, 2, 3, 4)]


def test_integers_stay_exact_between_nodes():
    body = "w = Cast<to = 7>(a) \n h = Add(w, one) \n m = Greater(w, zero) \n p = Where(m, h, w) \n y = Equal(p, b2)"
    a, b2 = np.int32([2**30, 2**30, -(2**30)]), np.int64([2**30 + 1, 2**30, -(2**30)])
    y = run(f"m (int32[3] a, int64[3] b2) => (bool[3] y) {CONSTANTS} {{ {body} }}", a=a, b2=b2)
    assert y.tolist() == [True, False, True]


def truncated(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


@pytest.mark.parametrize(("dtype", "large"), [("int32", 2**27 + 1), ("int64", 2**59 + 1)])
@pytest.mark.parametrize(
    ("body", "formula"),
    [
        ("y = Add(a, b)", lambda a, b: a + b),
        ("y = Sub(a, b)", lambda a, b: a - b),
        ("y = Mul(a, b)", lambda a, b: a * b),
        ("y = Div(a, b)", truncated),
        ("y = Mod(a, b)", lambda a, b: a % b),
        ("y = Mod<fmod = 1>(a, b)", lambda a, b: a - truncated(a, b) * b),
        ("n = Neg(a) \n y = Min(n, b)", lambda a, b: min(-a, b)),
        ("n = Abs(a) \n y = Max(n, b)", lambda a, b: max(abs(a), b)),
        ("y = ReduceSum<noop_with_empty_axes = 1>(a)", lambda a, b: a),
    ],
)
def test_integer_arithmetic_is_exact(dtype, large, body, formula):
    a, b = [large, -large, large, -large, 14, -14, 0], [7, 7, -7, -7, -7, 7, -3]
    text = f"m ({dtype}[n] a, {dtype}[n] b) => ({dtype}[n] y) {{ {body} }}"
    y = run(text, a=np.array(a, dtype), b=np.array(b, dtype))
    assert y.dtype == dtype and y.tolist() == list(map(formula, a, b))


def test_integer_sums_and_narrowing_casts_are_exact():
    a = np.int64([2**60 + 1, 2**31 + 5, -3])
    assert run("m (int64[n] a) => (int64 y) { y = ReduceSum<keepdims = 0>(a) }", a=a) == a.sum()
    assert run("m (int64[n] a) => (int32[n] y) { y = Cast<to = 6>(a) }", a=a).tolist() == a.astype(np.int32).tolist()


def test_a_scatter_outside_its_axis_writes_nothing():
    head, x = "m (float[2, 2] x, int64[3, 2] i, float[3] u) => (float[2, 2] y)", np.zeros((2, 2), np.float32)
    body = '{ y = ScatterND<reduction = "add">(x, i, u) }'
    y = run(head + body, x=x, i=np.int64([[0, 2], [1, -3], [-1, -1]]), u=np.float32([1, 2, 4]))
    assert y.tolist() == [[0, 0], [0, 4]]
    with pytest.raises(normrun.BadInput, match="outside its axis 1"):
        normrun.from_onnx(parse(head + "<int64[3, 2] i = {0, 2, 0, 0, 0, 0}>" + body))


def test_batch_normalization_trains_only_when_asked():
    x, head = np.float32([[1, 1, 1, 1], [3, 3, 3, 3]]), f"m (float[2, 4] x) => (float[2, 4] y) {CONSTANTS}"
    norm = "BatchNormalization<epsilon = 0.0>(x, c, b, b, c)"
    b, c = np.float32([0, 1, -1, 2]), np.float32([1, 2, 3, 4])
    np.testing.assert_allclose(run(f"{head} {{ y, , = {norm} }}", 15, x=x), (x - b) * np.sqrt(c) + b, atol=2e-5)
    np.testing.assert_allclose(run(f"{head} {{ y, m, v, sm, sv = {norm} }}", 9, x=x), (x - 2) * c + b, atol=2e-5)
    with pytest.raises(normrun.BadInput, match='the output "sv" of node 0'):
        run(f"{head} {{ z, m, v, sm, sv = {norm} \n y = Add(z, sv) }}", 9, x=x)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_skip_group_norm(channels_last):
    x, skip = (
        np.random.default_rng(0).normal(size=(2, 3, 5, 4)).astype(np.float32),
        np.float32([[1, 0, 2, 0], [0, 3, 0, 1]]),
    )
    grouped = (x + skip[:, None, None] + [1, 2, 3, 4]).reshape(2, 15, 2, 2)
    unit = (grouped - grouped.mean((1, 3), keepdims=True)) / np.sqrt(grouped.var((1, 3), keepdims=True) + 1e-5)
    h = unit.reshape(x.shape) * [2, -1, 0.5, 3] + [0, 1, -1, 2]
    order = (0, 1, 2, 3) if channels_last else (0, 3, 1, 2)
    node = f"com.microsoft.SkipGroupNorm<groups = 2, activation = 1, channels_last = {channels_last}>(x, g, b, skip, c)"
    y = run(
        f"m (float[n, ?, ?, ?] x, float[n, 4] skip) => (float[] y) {CONSTANTS} {{ y = {node} }}",
        x=x.transpose(order),
        skip=skip,
    )
    np.testing.assert_allclose(y, (h / (1 + np.exp(-h))).transpose(order), atol=2e-5)


@pytest.mark.parametrize("body", ["n = ReduceL2(x, one) \n m = Max(n, c) \n y = Div(x, m)", "y = LpNormalization(x)"])
def test_a_row_of_zeros_has_a_finite_gradient(body):
    graph = normrun.from_onnx(parse(f"m (float[1, 4] x) => (float[1, 4] y) {CONSTANTS} {{ {body} }}"))
    got = normrun.compile(graph.grad("y", "x"))(x=np.zeros((1, 4), np.float32), grad_y=np.ones((1, 4), np.float32))
    assert not got["y"].any()
    np.testing.assert_allclose(got["grad_x"][0], [1, 1 / 2, 1 / 3, 1 / 4] if "Max" in body else 1, rtol=2e-5)


def test_an_unknown_shape_is_given(tmp_path):
    model = parse("m (float[] x, float[n, k] w) => (float[] y) { y = Add(x, w) }")
    with pytest.raises(normrun.BadInput, match='"x".*shapes= or --shape'):
        normrun.from_onnx(model)
    for shapes, message in ({"z": [1]}, 'unknown input "z"'), ({"x": [1], "w": [3]}, "does not fit"):
        with pytest.raises(normrun.BadInput, match=message):
            normrun.from_onnx(model, shapes)
    onnx.save(model, tmp_path / "m.onnx")
    subprocess.run(
        [sys.executable, "-m", "normrun.onnx", tmp_path / "m.onnx", "--shape", "x=n,k", "--shape=w=n,3"], check=True
    )
    inputs = normrun.Graph.load(tmp_path / "m.json").to_dict()["inputs"]
    assert inputs["x"]["shape"] == inputs["w"]["shape"] == ["n", 3]
