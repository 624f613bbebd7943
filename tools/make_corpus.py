"""Writes graphs/corpus/pytorch: cases whose expected values PyTorch computes in float64.

Gradients come from autograd, and training from torch.nn and torch.optim, so no formula here is normrun's own.
It needs PyTorch, safetensors and the normrun package: `make corpus` runs it.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import normrun
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

GRAPHS = Path(__file__).parents[1] / "graphs"
Tensors = dict[str, Tensor]
Norm = Callable[[Tensor, Tensor, Tensor], Tensor]
EPSILON = 1e-3

#: The op, x's shape, the axis of the parameters, the axes of the statistics, attributes, and PyTorch's function.
NORMS: list[tuple[str, list[int], int, list[int], dict[str, Any], Norm]] = [
    ("layernorm", [7, 101], 1, [1], {}, lambda x, w, b: F.layer_norm(x, [101], w, b, EPSILON)),
    ("rmsnorm", [2, 3, 136], 2, [2], {}, lambda x, w, b: F.rms_norm(x, [136], w, EPSILON) + b),
    ("batchnorm", [3, 10, 7, 7], 1, [0, 2, 3], {}, lambda x, w, b: F.batch_norm(x, None, None, w, b, True, 0, EPSILON)),
    ("instancenorm", [2, 8, 5, 9], 1, [2, 3], {}, lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=EPSILON)),
    ("groupnorm", [2, 12, 6, 6], 1, [], {"groups": 4}, lambda x, w, b: F.group_norm(x, 4, w, b, EPSILON)),
]
ACTIVATIONS: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("relu", "gelu", "silu", "sigmoid", "tanh", "hardswish")),
    ("gelu", {"approximate": "tanh"}),
    ("leaky_relu", {"negative_slope": 0.5}),
]


def write_case(name: str, graph: normrun.Graph, inputs: Tensors, expected: Tensors, **spec: object) -> None:
    folder = GRAPHS / "corpus/pytorch" / name
    folder.mkdir(parents=True, exist_ok=True)
    graph.save(folder / "graph.json")
    for stem, tensors in (("inputs", inputs), ("expected", expected)):
        save_file(
            {key: tensor.detach().contiguous() for key, tensor in tensors.items()}, folder / f"{stem}.safetensors"
        )
    if spec:
        (folder / "case.json").write_text(json.dumps(spec) + "\n")


def declare_inputs(inputs: Mapping[str, Tensor], layout: str = "contiguous") -> tuple[normrun.Graph, dict[str, Any]]:
    graph = normrun.Graph()
    return graph, {
        name: graph.input(name, tensor.shape, tensor.dtype, layout=layout if tensor.dim() == 4 else None)
        for name, tensor in inputs.items()
    }


def write_norms(dtype: torch.dtype, layout: str, suffix: str) -> None:
    for op, shape, axis, axes, attributes, norm in NORMS:
        x, dy = (torch.randn(shape) * 2 + 1).to(dtype), torch.randn(shape).to(dtype)
        scale, bias = torch.randn(2, shape[axis]).unbind()
        exact = [tensor.double().requires_grad_() for tensor in (x, scale, bias)]
        expected = {"y": norm(*exact)}
        gradients = dict(
            zip(("dx", "dscale", "dbias"), torch.autograd.grad(expected["y"], exact, dy.double()), strict=True)
        )
        if axes and op != "rmsnorm":
            variance, expected["mean"] = torch.var_mean(exact[0], axes, correction=0, keepdim=True)
            expected["inv_variance"] = (variance + EPSILON).rsqrt()
        for name, inputs, outputs in (
            (op, {"x": x, "scale": scale.clone(), "bias": bias.clone()}, expected),
            (op + "_backward", {"dy": dy, "x": x, "scale": scale}, gradients),
        ):
            graph, ports = declare_inputs(inputs, layout)
            results = getattr(graph, name)(**ports, epsilon=EPSILON, **attributes)
            for port in outputs:
                graph.output(port, getattr(results, port), dtype if port in ("y", "dx") else "float32")
            document = graph.to_dict()
            document["nodes"][0]["inputs"] = {port: port for port in inputs} | {"epsilon": EPSILON}
            write_case(name + suffix, normrun.Graph.from_dict(document), inputs, outputs)


def write_activations() -> None:
    inputs = {"x": torch.linspace(-9, 9, 300), "dy": torch.randn(300)}
    graph, ports = declare_inputs(inputs)
    x = inputs["x"].double().requires_grad_()
    expected = {}
    for op, attributes in ACTIVATIONS:
        name = "_".join([op, *map(str, attributes.values())])
        expected[name] = getattr(F, op)(x, **attributes)
        (expected["d_" + name],) = torch.autograd.grad(expected[name], x, inputs["dy"].double())
        graph.output(name, getattr(graph, op)(ports["x"], **attributes), "float32")
        graph.output("d_" + name, getattr(graph, op + "_backward")(**ports, **attributes), "float32")
    write_case("activations", graph, inputs, expected)


def write_matmul() -> None:
    inputs = {"a": torch.randn(3, 17, 40).half(), "weight": torch.randn(24, 40).half(), "bias": torch.randn(24).half()}
    graph, ports = declare_inputs(inputs)
    graph.output(
        "y", graph.relu(graph.matmul(ports["a"], graph.transpose(ports["weight"], [1, 0]), ports["bias"])), "float16"
    )
    write_case("linear_relu", graph, inputs, {"y": F.linear(*(tensor.double() for tensor in inputs.values())).relu()})


def write_training(steps: int = 100) -> None:
    """The whole state after `steps`, and the losses of twice as many.

    Later states are too sensitive to compare: in float32, PyTorch's own moments are off by 2e-7 after 100 steps, and by
    5e-4 after 200.
    """
    first, batchnorm, second, layernorm = (
        nn.Linear(16, 32, bias=False),
        nn.BatchNorm1d(32),
        nn.Linear(32, 8),
        nn.LayerNorm(8),
    )
    model = nn.Sequential(first, batchnorm, nn.GELU(), second, layernorm).double()
    x, target = torch.randn(64, 16), torch.randn(64, 8)
    parameters = {
        "w1": first.weight,
        "gamma1": batchnorm.weight,
        "beta1": batchnorm.bias,
        "w2": second.weight,
        "b2": second.bias,
        "gamma2": layernorm.weight,
        "beta2": layernorm.bias,
    }
    # PyTorch holds the matrices transposed.
    inputs = {"x": x, "target": target} | {name: tensor.t().float() for name, tensor in parameters.items()}
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.01)

    def train() -> Tensor:
        optimizer.zero_grad()
        loss = F.mse_loss(model(x.double()), target.double())
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [train() for _ in range(steps)]
    expected = {
        "loss": losses[-1],
        "next_step": torch.tensor(steps, dtype=torch.float64),
        "next_running_mean": batchnorm.running_mean,
        "next_running_variance": batchnorm.running_var,
    }
    for name, parameter in parameters.items():
        state = {f"{name}.{key}": optimizer.state[parameter][key] for key in ("exp_avg", "exp_avg_sq")}
        expected |= {"next_" + key: tensor.t() for key, tensor in (state | {name: parameter}).items()}
    network = normrun.Graph.load(GRAPHS / "examples/mlp_with_norms.json")
    document = network.grad("loss", list(parameters), optimizer="adamw", weight_decay=0.01).to_dict()
    del document["$schema"], document["doc"]
    write_case("mlp_training", normrun.Graph.from_dict(document), inputs, expected, steps=steps, rtol=1e-4, atol=1e-5)

    losses += [train() for _ in range(steps)]
    (GRAPHS / "corpus/pytorch/mlp_training/losses.json").write_text(json.dumps(torch.stack(losses).tolist()) + "\n")


if __name__ == "__main__":
    torch.manual_seed(0)
    write_norms(torch.float32, "contiguous", "")
    write_norms(torch.float16, "channels_last", "_float16")
    write_norms(torch.bfloat16, "contiguous", "_bfloat16")
    write_activations()
    write_matmul()
    write_training()
