"""Graphs in the JSON of cuDNN's frontend."""

import json

import numpy as np
import pytest

X = np.float32([[3, -4, 0, 1], [-1, 2, 8, 0.5]])
SCALE = np.float32([[1, 2, -1, 0.5]])


def tensor(uid, name, dim=(2, 4), **keys):
    named = {"name": name} if name else {}
    return {"uid": uid, "dim": dim, "stride": [dim[1], 1], "is_virtual": False, "pass_by_value": None, **named, **keys}


def scalar(uid, **keys):
    return tensor(uid, "", [1, 1], is_pass_by_value=True, **keys)


def frontend_graph(tensors, nodes):
    return {"json_version": "2.0", "context": {"io_data_type": "FLOAT"}, "tensors": tensors, "nodes": nodes}


def rms_norm(x, epsilon, y):
    return {"tag": "RMS_NORM", "name": "", "inputs": {"X": x, "SCALE": 2, "EPSILON": epsilon}, "outputs": {"Y": y}}


def normalized(x, epsilon):
    return x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * SCALE


@pytest.fixture
def two_norms():
    tensors = [
        tensor(1, "x"),
        tensor(2, "", [1, 4]),
        scalar(3, pass_by_value={"index": 3, "value": "40000000"}),
        tensor(4, "::Y", is_virtual=True),
        scalar(5, pass_by_value={"index": 4, "value": 0.5}),
        tensor(6, "::Y"),
    ]
    return frontend_graph(tensors, [rms_norm(1, 3, 4), rms_norm(4, 5, 6)])


def run(normrun, graph):
    np.savez(normrun.folder / "in.npz", **{"x": X, "2": SCALE})
    normrun("run", normrun.write("g.json", graph), "--input=in.npz", "--output=out.npz")
    with np.load(normrun.folder / "out.npz") as outputs:
        return dict(outputs)


def test_version_2_finds_tensors_by_uid(normrun, two_norms, tmp_path):
    np.testing.assert_allclose(run(normrun, two_norms)["::Y"], normalized(normalized(X, 2), 0.5), rtol=2e-5)
    normrun("import", "g.json", "--output=imported.json")
    imported = json.loads((tmp_path / "imported.json").read_text())
    bound = imported["inputs"] | imported["outputs"]
    assert {name: spec["uid"] for name, spec in bound.items()} == {"x": 1, "2": 2, "::Y": 6}


@pytest.mark.parametrize(
    ("kind", "raw", "value"),
    [
        ("FLOAT", "BFC00000", -1.5),
        ("HALF", "BE00", -1.5),
        ("BFLOAT16", "BFC0", -1.5),
        ("DOUBLE", "BFF8000000000000", -1.5),
        ("INT32", "FFFFFFFD", -3),
        ("INT64", "0000000000000100", 256),
    ],
)
def test_compile_time_constants(normrun, kind, raw, value):
    tensors = [tensor(1, "x"), scalar(2, compile_time_constant_value={"type": kind, "raw": raw}), tensor(3, "y")]
    node = {"tag": "POINTWISE", "mode": "MUL", "inputs": {"IN_0": 1, "IN_1": 2}, "outputs": {"OUT_0": 3}}
    np.testing.assert_array_equal(run(normrun, frontend_graph(tensors, [node]))["y"], X * value)


@pytest.mark.parametrize(
    ("mode", "ports", "keys", "want"),
    [
        ("ELU_FWD", 1, {"elu_alpha": "40000000"}, np.where(X > 0, X, 2 * np.expm1(X))),
        ("ELU_BWD", 2, {}, np.where(X > 0, X, X * np.exp(X))),
        ("SOFTPLUS_FWD", 1, {"softplus_beta": "40000000"}, np.logaddexp(0, 2 * X) / 2),
        ("SOFTPLUS_BWD", 2, {"softplus_beta": "40000000"}, X / (1 + np.exp(-2 * X))),
        ("CMP_NEQ", 2, {}, np.zeros_like(X)),
        *((function.__name__.upper(), 1, {}, function(X)) for function in (np.ceil, np.floor, np.sin, np.cos, np.tan)),
        ("RELU_FWD", 1, {"relu_upper_clip": "40000000"}, X.clip(0, 2)),
        ("SWISH_FWD", 1, {"swish_beta": "40000000"}, X / (1 + np.exp(-2 * X))),
    ],
)
def test_pointwise_modes(normrun, mode, ports, keys, want):
    inputs = {f"IN_{port}": 1 for port in range(ports)}
    node = {"tag": "POINTWISE", "mode": mode, "inputs": inputs, "outputs": {"OUT_0": 3}, **keys}
    got = run(normrun, frontend_graph([tensor(1, "x"), tensor(3, "y")], [node]))["y"]
    np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5)


def test_dbn_weight(normrun):
    ports = ["DSCALE", "DBIAS", "EQ_SCALE_DY", "EQ_SCALE_X", "EQ_BIAS"]
    tensors = [tensor(1, "x"), tensor(2, "", [1, 4]), *(tensor(3 + at, port, [1, 4]) for at, port in enumerate(ports))]
    inputs = {"DY": 1, "X": 1, "SCALE": 2, "MEAN": 2, "INV_VARIANCE": 2}
    node = {"tag": "DBN_WEIGHT", "inputs": inputs, "outputs": {port: 3 + at for at, port in enumerate(ports)}}
    got, unit = run(normrun, frontend_graph(tensors, [node])), (X - SCALE) * SCALE
    np.testing.assert_allclose([got["DSCALE"][0], got["DBIAS"][0]], [(X * unit).sum(0), X.sum(0)], rtol=2e-5)
    dx = SCALE * SCALE * (X - X.mean(0) - unit * (X * unit).mean(0))
    np.testing.assert_allclose((got["EQ_SCALE_DY"] + got["EQ_SCALE_X"]) * X + got["EQ_BIAS"], dx, rtol=2e-5)


def test_version_1_says_when_a_scalar_may_be_lost(normrun, two_norms):
    keys = {1: "x", 2: "2", 3: "", 4: "h", 5: "", 6: "y"}
    tensors = {keys[entry["uid"]]: entry | {"name": keys[entry["uid"]]} for entry in two_norms["tensors"]}
    older = frontend_graph(tensors, [rms_norm("x", "", "h"), rms_norm("h", "", "y")]) | {"json_version": "1.0"}
    np.testing.assert_allclose(run(normrun, older)["y"], normalized(normalized(X, 0.5), 0.5), rtol=2e-5)
    assert "EPSILON of node 0 and EPSILON of node 1" in normrun("check", "g.json").stderr
    older["nodes"][1]["inputs"]["BIAS"] = ""
    assert "overwrote each other" in normrun.refusal("check", normrun.write("g.json", older))


@pytest.mark.parametrize(
    ("section", "keys", "message"),
    [
        ("tensors", {"uid": 2}, "the uid 2 too"),
        ("tensors", {"ragged_offset_uid": 2}, "ragged_offset"),
        ("tensors", {"compile_time_constant_value": {"type": "HALF", "raw": "3F800000"}}, "4 hexadecimal digits"),
        ("tensors", {"reordering_type": "F8_128x4"}, "only for the scale of a BLOCK_SCALE node"),
        ("tensors", {"reordering_type": "INT8x32"}, '"INT8x32" is not supported'),
        ("nodes", {"tag": "CONV_FPROP"}, '"CONV_FPROP" is not supported'),
        ("nodes", {"outputs": {"Y": 9}}, 'unknown tensor "9"'),
        (None, {"json_version": "3.0"}, "1.0 or 2.0"),
    ],
)
def test_refusals(normrun, two_norms, section, keys, message):
    (two_norms[section][0] if section else two_norms).update(keys)
    assert message in normrun.refusal("check", normrun.write("g.json", two_norms))


def shaped(uid, name, dim, **keys):
    return tensor(uid, name, **keys) | {"dim": dim, "stride": [int(np.prod(dim[at + 1 :])) for at in range(len(dim))]}


def run_on(normrun, tensors, nodes, **inputs):
    """The outputs, and the imported graph."""
    np.savez(normrun.folder / "in.npz", **inputs)
    normrun("import", normrun.write("g.json", frontend_graph(tensors, nodes)), "--output=imported.json")
    normrun("run", "imported.json", "--device=reference", "--input=in.npz", "--output=out.npz")
    with np.load(normrun.folder / "out.npz") as outputs:
        return dict(outputs), json.loads((normrun.folder / "imported.json").read_text())


def dequantize(x, scale, y, block):
    ports = {"inputs": {"X": x, "scale": scale}, "outputs": {"Y": y}}
    return {"tag": "BLOCK_SCALE_DEQUANTIZE", "block_size": block, **ports}


@pytest.mark.parametrize(("axis", "dim"), [(2, [1, 128, 4]), (1, [1, 4, 128])])
def test_block_scales_are_reordered_along_their_axis(normrun, axis, dim):
    # Each block's largest magnitude is 6 times a power of two, so float4 holds all exactly.
    x = np.float32([[[6, -1, 4, 24], [0.5, 6, -12, 8], [1.5, 0.75, 6, 0], [-48, 4, 2, 6]]]).swapaxes(axis, 2)
    tensors = [
        shaped(1, "x", [1, 4, 4]),
        shaped(2, "q", [1, 4, 4], data_type="FP4_E2M1"),
        shaped(3, "scale", dim, data_type="FP8_E8M0", reordering_type="F8_128x4"),
        shaped(4, "y", [1, 4, 4]),
    ]
    ports = {"inputs": {"X": 1}, "outputs": {"Y": 2, "scale": 3}}
    quantize = {"tag": "BLOCK_SCALE_QUANTIZE", "block_size": 2, "axis": axis, **ports}
    got, graph = run_on(normrun, tensors, [quantize, dequantize(2, 3, 4, [2, 1][: 3 - axis])], x=x)
    np.testing.assert_array_equal(got["y"], x)
    assert got["scale"].tolist() == [[[1, 4], [1, 2], [0.25, 1], [8, 1]]]
    assert (graph["outputs"]["scale"]["layout"], graph["outputs"]["q"]["dtype"]) == ("blocked_128x4", "float4_e2m1fn")


@pytest.mark.parametrize(("block", "repeats"), [([2], (1, 2)), ([2], (2, 1)), ([1, 4], (1, 4)), ([2, 2], (2, 2))])
def test_dequantize_takes_blocks_along_any_axes(normrun, block, repeats):
    x = np.arange(16, dtype=np.int8).reshape(4, 4)
    scale = np.float32(x[:: repeats[0], :: repeats[1]] + 1)
    tensors = [shaped(1, "x", [4, 4], data_type="INT8"), shaped(2, "scale", scale.shape), shaped(3, "y", [4, 4])]
    got, _ = run_on(normrun, tensors, [dequantize(1, 2, 3, block)], x=x, scale=scale)
    np.testing.assert_array_equal(got["y"], x * np.kron(scale, np.ones(repeats)))
    refused = normrun.write("g.json", frontend_graph(tensors, [dequantize(1, 2, 3, [4, 2])]))
    assert "one scale to each whole block" in normrun.refusal("check", refused)


def test_a_reordered_input_may_count_its_padding(normrun):
    scale = np.zeros((128, 4), np.float32)
    scale[:4, 0] = [1, 2, 4, 8]
    tensors = [tensor(1, "x"), shaped(2, "scale", [4, 128], reordering_type="F8_128x4"), tensor(3, "y")]
    got, _ = run_on(normrun, tensors, [dequantize(1, 2, 3, [2, 1])], x=X, scale=scale)
    np.testing.assert_array_equal(got["y"], X * [1, 2, 4, 8])


def test_views_and_a_mask_of_bits(normrun):
    def node(tag, inputs, y, **keys):
        return {"tag": tag, "inputs": inputs, "outputs": {"OUT_0" if tag == "POINTWISE" else "Y": y}, **keys}

    dims = {2: [2, 2], 3: [2, 6], 4: [6, 2]}
    tensors = [tensor(1, "x"), *(shaped(uid, "", dim, is_virtual=True) for uid, dim in dims.items())]
    tensors += [shaped(5, "y", [3, 4]), shaped(6, "mask", [3, 4], data_type="BOOLEAN")]
    nodes = [
        node("SLICE", {"X": 1}, 2, slices=[[0, 2], [1, 4]], slice_strides=[1, 2]),
        node("CONCATENATE", {"0": 2, "1": 1}, 3, axis=1, in_place_index=None),
        node("TRANSPOSE", {"X": 3}, 4, permutation=[1, 0]),
        node("RESHAPE", {"X": 4}, 5, reshape_mode="VIEW_ONLY"),
        node("POINTWISE", {"IN_0": 5}, 6, mode="LOGICAL_NOT"),
    ]
    got, graph = run_on(normrun, tensors, nodes, x=X)
    np.testing.assert_array_equal(got["y"], np.hstack([X[:, 1::2], X]).T.reshape(3, 4))
    np.testing.assert_array_equal(got["mask"], got["y"] == 0)
    assert graph["outputs"]["mask"]["dtype"] == "bit"
    tensors[3]["stride"] = [1, 6]
    assert "VIEW_ONLY" in normrun.refusal("check", normrun.write("g.json", frontend_graph(tensors, nodes)))
