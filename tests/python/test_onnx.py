import json
import os
import re
import subprocess
import sys
import warnings

import normrun
import numpy as np
import onnx
import onnx.backend.test.loader
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

NORMS = re.compile("test_(batchnorm|layer_normalization|instancenorm|group_normalization|rms_normalization)")
OTHERS = re.compile(
    "test_(gemm|matmul_|add|sub|mul|div|pow|mean|sum|max|min|neg|abs|sqrt|reciprocal|exp$|log$|erf|relu|leakyrelu|gelu|sigmoid"
    "|tanh|hardswish$|swish|clip|where|greater|less|equal|flatten|transpose|reshape|squeeze|unsqueeze|expand|identity$"
    "|reduce_(sum|mean|max|min|l2))"
)
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = onnx.backend.test.loader.load_model_tests(kind="node")


def load(case):
    if case.model_dir is None:
        return case.model, *case.data_sets[0]
    model = onnx.load(f"{case.model_dir}/model.onnx")

    def tensors(role, count):
        files = (f"{case.model_dir}/test_data_set_0/{role}_{index}.pb" for index in range(count))
        return [onnx.numpy_helper.to_array(onnx.load_tensor(file)) for file in files]

    return model, tensors("input", len(model.graph.input)), tensors("output", len(model.graph.output))


def check(model, inputs, wanted):
    graph = normrun.from_onnx(model)
    plan = normrun.compile(graph, "cpu")
    given = {spec.name: np.asarray(array) for spec, array in zip(model.graph.input, inputs, strict=True)}
    got = plan({name: array for name, array in given.items() if name in plan.inputs})
    for spec, want in zip(model.graph.output, wanted, strict=True):
        np.testing.assert_allclose(got[spec.name], np.asarray(want), rtol=1e-3, atol=1e-6, strict=True)


@pytest.mark.parametrize("case", [case for case in CASES if NORMS.match(case.name)], ids=lambda case: case.name)
def test_onnx_own_cases_of_the_norms(case):
    check(*load(case))


def test_onnx_own_cases_of_other_ops_pass_or_are_refused():
    passed = 0
    for case in filter(lambda case: OTHERS.match(case.name), CASES):
        model, inputs, wanted = load(case)
        # These cases give shapes and axes at run time, and real models as constants.
        for spec, array in zip(model.graph.input, inputs, strict=True):
            if spec.name in ("axes", "shape", "new_shape"):
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, spec.name))
        try:
            check(model, inputs, wanted)
            passed += 1
        except normrun.BadInput:
            pass
        except AssertionError as error:
            raise AssertionError(case.name) from error
    assert passed > 200


def parse(text, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {text}')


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
        ("[first] y = Softmax(x)", '"first".*Softmax'),
        ("y = Concat<axis = 0>(x, x)", "node 0.*Concat.*only on shapes"),
        ("s = Shape(x) \n [twice] t = Add(s, s) \n y = Reshape(x, t)", '"twice".*symbolic'),
        ("y = Relu(nowhere)", '"nowhere"'),
    ],
)
def test_anything_else_is_refused_by_op_and_name(body, message):
    with pytest.raises(normrun.BadInput, match=message):
        normrun.from_onnx(parse(f"g (float[n, 4] x) => (float[n, 4] y) {{ {body} }}"))
