"""cuDNN as a peer, through the graph API of PyPI's nvidia-cudnn-frontend."""

import functools
from typing import Any

import torch
from torch import Tensor

from .storage import draw_inputs
from .subject import NoFigure, Step, Subject, Tensors

_MOST_PLANS = 10
_RENAMED = {"x": "input", "dy": "grad", "running_mean": "in_running_mean", "running_variance": "in_running_var"}
_STATISTICS = ["y", "mean", "inv_variance"]
_OUTPUTS = {
    "layernorm": _STATISTICS,
    "instancenorm": _STATISTICS,
    "rmsnorm": ["y", "inv_variance"],
    "batchnorm": [*_STATISTICS, "next_running_mean", "next_running_variance"],
    **{f"{norm}norm_backward": ["dx", "dscale", "dbias"] for norm in ("layer", "rms", "batch", "instance")},
    **{name: ["y"] for name in ("add", "relu")},
}


def _in_four_dimensions(tensor: Tensor) -> Tensor:
    """cuDNN wants rows as [rows, width, 1, 1], and parameters as [1, width, 1, 1]."""
    if tensor.dim() >= 4:
        return tensor
    width = tensor.shape[-1]
    return tensor.as_strided([tensor.numel() // width, width, 1, 1], [width, 1, width, width])


class _Translation:
    def __init__(self, subject: Subject, outputs: Tensors) -> None:
        import cudnn

        self._cudnn = cudnn
        self._handle = cudnn.create_handle()
        single = cudnn.data_type.FLOAT
        self.graph = cudnn.pygraph(handle=self._handle, intermediate_data_type=single, compute_data_type=single)
        self._numbers: dict[Any, Tensor] = {}
        self._outputs = outputs
        self._inputs = {
            name: self._declare(name, _in_four_dimensions(tensor)) for name, tensor in draw_inputs(subject).items()
        }
        self._values = dict(self._inputs)
        for node in subject.nodes:
            ports, keys = node.arguments(self._values.get)
            keys = {_RENAMED.get(port, port): value for port, value in keys.items() if port != "epsilon"}
            results = getattr(self.graph, node.op)(*ports, **keys | self._defaults(node.op, len(node.outputs)))
            results = results if isinstance(results, list | tuple) else [results]
            self._values |= node.named(dict(zip(_OUTPUTS[node.op], results, strict=False)))
        for name, tensor in outputs.items():
            shaped = _in_four_dimensions(tensor)
            self._values[name].set_output(True).set_data_type(tensor.dtype).set_dim(list(shaped.shape)).set_stride(
                list(shaped.stride())
            )

    def build(self) -> list[Step]:
        self.graph.validate()
        self.graph.build_operation_graph()
        self.graph.create_execution_plans([self._cudnn.heur_mode.A, self._cudnn.heur_mode.FALLBACK])
        self.graph.check_support()
        steps: list[Step] = []
        for index in range(min(self.graph.get_execution_plan_count(), _MOST_PLANS)):
            try:
                self.graph.build_plan_at_index(index)
            except (self._cudnn.cudnnGraphNotSupportedError, RuntimeError):
                continue
            steps.append(functools.partial(self._run, index))
        return steps

    def _declare(self, name: str, tensor: Tensor, by_value: bool = False) -> Any:
        return self.graph.tensor(
            name=name,
            dim=list(tensor.shape),
            stride=list(tensor.stride()),
            data_type=tensor.dtype,
            is_pass_by_value=by_value,
        )

    def _number(self, value: float) -> Any:
        number = torch.full([1, 1, 1, 1], float(value))
        declared = self._declare(f"number_{len(self._numbers)}", number, True)
        self._numbers[declared] = number
        return declared

    def _defaults(self, op: str, outputs: int) -> dict[str, Any]:
        phases = self._cudnn.norm_forward_phase
        if op in ("layernorm", "rmsnorm", "instancenorm"):
            return {
                "epsilon": self._number(1e-5),
                "norm_forward_phase": phases.TRAINING if outputs > 1 else phases.INFERENCE,
            }
        if op == "batchnorm":
            return {"epsilon": self._number(1e-5), "momentum": self._number(0.1)}
        return {"has_dbias": False} if op == "rmsnorm_backward" else {}

    def _run(self, index: int, inputs: Tensors) -> Tensors:
        outputs = {name: torch.empty_like(tensor, device="cuda") for name, tensor in self._outputs.items()}
        workspace = torch.empty(
            max(self.graph.get_workspace_size_plan_at_index(index), 1), dtype=torch.uint8, device="cuda"
        )
        self._cudnn.set_stream(handle=self._handle, stream=torch.cuda.current_stream().cuda_stream)
        bound = {self._values[name]: tensor for name, tensor in (inputs | outputs).items()} | self._numbers
        self.graph.execute_plan_at_index(bound, workspace, index, handle=self._handle)
        return outputs


def cudnn_plans(subject: Subject, outputs: Tensors) -> list[Step]:
    """`outputs` lends the results their shapes."""
    for node in subject.nodes:
        if node.op not in _OUTPUTS:
            raise NoFigure(f"{node.op} is not put to it")
    return _Translation(subject, outputs).build()
