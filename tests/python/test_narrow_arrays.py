"""Arrays of packed dtypes, of blocked scales and of integers."""

import ml_dtypes
import normrun
import numpy as np
import pytest
from test_plans import Foreign

FLOAT4 = np.float32([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def conversion(shape, source, target, source_keys=None, **target_keys):
    graph = normrun.Graph()
    graph.symbol("n", 1)
    graph.output("y", graph.input("x", shape, source, **source_keys or {}), target, **target_keys)
    return normrun.compile(graph, "cpu")


def blocked(matrix):
    rows, columns = matrix.shape
    padded = np.pad(matrix, ((0, -rows % 128), (0, -columns % 4)))
    return padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).reshape(padded.shape)


def test_float4_halves_the_last_axis_and_follows_strides():
    codes = np.arange(48, dtype=np.uint8).reshape(6, 8) % 16
    packed = codes[:, ::2] | codes[:, 1::2] << 4
    got = conversion(["n", 8], "float32", "float4_e2m1fn")(x=FLOAT4[codes])["y"]
    np.testing.assert_array_equal(got, packed, strict=True)
    unpack = conversion(["n", 8], "float4_e2m1fn", "float32")
    for rows in slice(None), slice(None, None, 3), slice(None, None, -1), slice(0):
        np.testing.assert_array_equal(unpack(x=packed[rows])["y"], FLOAT4[codes][rows])


def test_bits_pack_the_innermost_axis():
    flags, layout = np.random.default_rng(0).random((2, 16, 3, 5)) < 0.5, {"layout": "channels_last"}
    packed = conversion(["n", 16, 3, 5], "bool", "bit", **layout)(x=flags)["y"]
    np.testing.assert_array_equal(packed, np.packbits(flags, 1, "little"), strict=True)
    np.testing.assert_array_equal(conversion(["n", 16, 3, 5], "bit", "bool", layout)(x=packed)["y"], flags)


@pytest.mark.parametrize("shape", [(3, 7), (13,)])
def test_bits_that_do_not_fill_their_rows_are_a_vector(shape):
    graph = normrun.Graph()
    sizes = [graph.symbol("n", 1), *shape[1:]]
    x = graph.input("x", sizes, "float32")
    graph.output("both", graph.where(graph.input("mask", sizes, "bit"), graph.gt(x, 0), 0), "bit")
    x, mask = np.random.default_rng(0).normal(size=(2, *shape)).astype(np.float32)
    got = normrun.compile(graph, "cpu")(x=x, mask=np.packbits(mask > 0, bitorder="little"))["both"]
    np.testing.assert_array_equal(got, np.packbits((x > 0) & (mask > 0), bitorder="little"))


def test_blocked_and_rounded_layouts_hold_whatever_the_inputs_strides():
    x = np.arange(130 * 5, dtype=np.float32).reshape(130, 5)
    for given in x, np.asfortranarray(x):
        plan = conversion(["n", 5], "float32", "float32", layout="blocked_128x4")
        np.testing.assert_array_equal(plan(x=given)["y"], blocked(x))
        plan(x=given, out={"y": (flat := np.full(256 * 8, np.nan, np.float32))})
        np.testing.assert_array_equal(flat, blocked(x).ravel())
        y = conversion(["n", 5], "float32", "float32", strides=[1, {"round_up": "n", "multiple": 4}])(x=given)["y"]
        np.testing.assert_array_equal(y, x)
        assert y.strides == (4, 132 * 4)
    got = conversion([130, 5], "float32", "float32", {"layout": "blocked_128x4"})(x=blocked(x))["y"]
    np.testing.assert_array_equal(got, x)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
def test_integers(wrap):
    large = np.int64([2**62 + 1, -5])
    assert np.from_dlpack(conversion([2], "int64", "int64")(x=wrap(large))["y"]).tolist() == large.tolist()
    assert np.from_dlpack(conversion([2], "int64", "int8")(x=wrap(large))["y"]).tolist() == [127, -5]
    assert np.from_dlpack(conversion([2], "int8", "bit")(x=wrap(np.int8([0, -3])))["y"]).tolist() == [2]


def test_e8m0():
    x = np.uint8([127, 130, 120]).view(ml_dtypes.float8_e8m0fnu)
    assert conversion([3], "float8_e8m0fnu", "float32")(x=x)["y"].tolist() == [1, 8, 2**-7]


@pytest.mark.parametrize(
    ("dtype", "keys", "array", "message"),
    [
        ("bit", {}, np.zeros((4, 16), bool), "comes packed in uint8"),
        ("bit", {}, np.zeros((4, 16), np.uint8), r"shape is \[4, 16\].*8 elements of axis 1"),
        ("bit", {}, np.zeros((2, 4), np.uint8).T, "needs the stride 1"),
        ("bit", {}, np.zeros(7, np.uint8), r"needs \[4, 2\]"),
        ("int8", {"layout": "blocked_128x4"}, np.zeros((4, 16), np.int8), r"blocked_128x4 needs \[128, 16\]"),
        ("int8", {"layout": "blocked_128x4"}, np.zeros((16, 128), np.int8).T, r"and \[16, 1\]"),
    ],
)
def test_refusals(dtype, keys, array, message):
    with pytest.raises(normrun.BadInput, match='input "x".*' + message):
        conversion([4, 16], dtype, "float32", keys)(x=array)
