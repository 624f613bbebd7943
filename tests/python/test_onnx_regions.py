"""Norm regions, cut out of models that do not open whole."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from normrun.onnx.__main__ import main
from safetensors.numpy import load_file
from test_onnx import parse

BLOCK = """
    c{n} = Conv(h{m}, filter)
    b{n} = BatchNormalization(c{n}, scale{n}, shift, mean0, variance0)
    a{n} = Add(b{n}, h{m})
    h{n} = Relu(a{n})"""
NETWORK = f"""m (float[n, 2, 3, ?] h0) => (float[] y)
    <float[2, 2, 1, 1] filter = {{1, 2, -1, 0.5}}, float[2] scale1 = {{1, 2}}, float[2] scale2 = {{3, -1}},
     float[2] shift = {{0, 1}}, float[2] mean0 = {{1, 0}}, float[2] variance0 = {{2, 3}},
     int64[1] last = {{-1}}, float two = {{2}}, float epsilon = {{0.01}}> {{
    {BLOCK.format(m=0, n=1)} {BLOCK.format(m=1, n=2)}
    pooled = LpPool<kernel_shape = [2, 2]>(h2)
    mean = ReduceMean(pooled, last)
    centered = Sub(pooled, mean)
    square = Pow(centered, two)
    variance = ReduceMean(square, last)
    padded = Add(variance, epsilon)
    deviation = Sqrt(padded)
    unit = Div(centered, deviation)
    mixed = Conv(unit, filter)
    y = Add(unit, mixed)
}}"""


@pytest.fixture
def cut(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(text, *words, status=0):
        onnx.save(parse(text), "m.onnx")
        monkeypatch.setattr(sys, "argv", ["normrun.onnx", "--regions", "m.onnx", "cases", *words])
        assert main() == status
        return "".join(capsys.readouterr()).splitlines()

    return run


def run_corpus():
    command = [os.environ.get("NORMRUN", "normrun"), "corpus", "cases", "--device=cpu", "--json"]
    report = json.loads(subprocess.check_output(command))
    return [(case["compared_with"], case["warnings"]) for case in report["cases"]]


def test_each_distinct_region_is_a_case(cut):
    assert cut(NETWORK) == [
        "cases/000_BatchNormalization_2x2x3x16: 2 x BatchNormalization Add Relu",
        "cases/001_WrittenOutNorm_2x2x2x15: 1 x ReduceMean Sub Pow ReduceMean Add Sqrt Div",
        "2 cases hold 3 norms; 0 norms stayed behind",
        "nodes in no case: 3 Conv, 1 LpPool, 1 Add",
    ]
    assert run_corpus() == [("expected.safetensors", [])] * 2
    assert "is not empty" in cut(NETWORK, status=2)[0]


def test_given_inputs_reach_the_case(cut):
    x = np.float16([[1, -1, 1, -1], [0, 0, 4, 4]])
    np.save("x.npy", x)
    text = "m (float16[] x, float16[4] scale) => (float16[] y) { y = LayerNormalization(x, scale) }"
    assert "--shape" in cut(text, status=2)[0]
    assert "cannot run it on x [2, 5]" in cut(text, "--shape=x=2,5", status=2)[0]
    cut(text, "--input=x=x.npy")
    inputs, expected = (
        load_file(f"cases/000_LayerNormalization_2x4/{name}.safetensors") for name in ("inputs", "expected")
    )
    np.testing.assert_array_equal(inputs["input_0"], x)
    np.testing.assert_array_equal(
        expected["output_0"], np.float16([[1, -1, 1, -1], [-1, -1, 1, 1]]) * inputs["input_1"]
    )
    assert run_corpus() == [("expected.safetensors", [])]


def test_norms_that_stay_behind_are_named(cut):
    branch = "g{0} () => (float[] z{0}) {{ [hidden{0}] z{0} = LpNormalization(e) }}"
    text = f"""m (int32[1, 2] ids, bool choice) => (float[] y)
        <float[2, 2] table = {{1, 2, 3, 5}}, float[2] scale = {{1, 2}}> {{
        [embed] e, count = com.microsoft.EmbedLayerNormalization(ids, , table, table, , scale, scale)
        [lost] unused, mean = com.microsoft.SkipSimplifiedLayerNormalization(e, e, scale)
        z = Neg(mean)
        y = If<then_branch = {branch.format(0)}, else_branch = {branch.format(1)}>(choice)
    }}"""
    report = "\n".join(cut(text))
    assert "1 cases hold 1 norms; 3 norms stayed behind" in report
    assert '"hidden1" (LpNormalization) is inside a subgraph' in report
    assert "an RMS norm has no mean to give" in report
