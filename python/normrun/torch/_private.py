"""All that normrun uses of what PyTorch keeps private. tests/torch/test_private.py tries it on each new PyTorch.

A name that PyTorch has dropped must raise, so nothing here has a default.
"""

import pkgutil
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad
from torch.autograd.function import FunctionCtx
from torch.fx import Graph, Node

#: Each is an attribute of this module, and is imported at its first use: the layers must not wait seconds for Inductor.
NAMES = {
    "ComputedBuffer": "torch._inductor.ir:ComputedBuffer",
    "CustomGraphPass": "torch._inductor.custom_graph_pass:CustomGraphPass",
    "FakeTensor": "torch._subclasses:FakeTensor",
    "FakeTensorMode": "torch._subclasses:FakeTensorMode",
    "FlexibleLayout": "torch._inductor.ir:FlexibleLayout",
    "HigherOrderOperator": "torch._ops:HigherOrderOperator",
    "AnyBatchNorm": "torch.nn.modules.batchnorm:_BatchNorm",
    "AnyTrackingNorm": "torch.nn.modules.batchnorm:_NormBase",
    "StorageBox": "torch._inductor.ir:StorageBox",
    "compile_fx": "torch._inductor.compile_fx:compile_fx",
    "count_dispatch_modes": "torch._C:_len_torch_dispatch_stack",
    "current_backward_pass": "torch._C:_current_graph_task_id",
    "custom_graph_pass": "torch._inductor.custom_graph_pass",
    "decide_layout_opt": "torch._inductor.graph:GraphLowering.decide_layout_opt",
    "dynamo_config": "torch._dynamo.config",
    "empty_strided_cpu": "torch._C:_dynamo.guards._empty_strided_cpu",
    "empty_strided_cuda": "torch._C:_dynamo.guards._empty_strided_cuda",
    "extern_kernels": "torch._inductor.select_algorithm:extern_kernels",
    "fallback_handler": "torch._inductor.lowering:fallback_handler",
    "foreach_add_": "torch:ops.aten._foreach_add_.Scalar",
    "foreach_copy_": "torch:ops.aten._foreach_copy_.default",
    "functorch_config": "torch._functorch.config",
    "graph_break_reasons": "torch._dynamo.utils:graph_break_reasons",
    "inductor_config": "torch._inductor.config",
    "inductor_state": "torch._inductor.virtualized:V",
    "inductor_random": "torch._inductor.inductor_prims:random.overloadpacket",
    "inductor_seeds": "torch._inductor.inductor_prims:seeds.overloadpacket",
    "is_any_autocast_enabled": "torch._C:_is_any_autocast_enabled",
    "is_func_active": "torch._C:_are_functorch_transforms_active",
    "is_jit_tracing": "torch._C:_is_tracing",
    "is_legacy_batched": "torch._C:_functorch.is_legacy_batchedtensor",
    "list_mode_options": "torch._inductor:list_mode_options",
    "lookup_seed": "torch._inductor.inductor_prims:lookup_seed.overloadpacket",
    "max_pool_offsets_to_indices": (
        "torch._inductor.inductor_prims:_low_memory_max_pool_offsets_to_indices.overloadpacket"
    ),
    "register_lowering": "torch._inductor.lowering:register_lowering",
    "reset_cudagraph_trees": "torch._inductor.cudagraph_trees:reset_cudagraph_trees",
    "stable_topological_sort": "torch._inductor.pattern_matcher:stable_topological_sort",
    "tree_leaves": "torch.utils._pytree:tree_leaves",
    "unset_fake_temporarily": "torch._subclasses.fake_tensor:unset_fake_temporarily",
}


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, pkgutil.resolve_name(NAMES[name]))


# Modes


def is_forward_mode_active() -> bool:
    return bool(forward_ad._current_level >= 0)


def is_functionalizing() -> bool:
    """Whether `torch.func.functionalize` is the innermost of the active transforms."""
    return bool(torch._C._functorch.peek_interpreter_stack().key() == torch._C._functorch.TransformType.Functionalize)


def has_saved_tensor_hooks() -> bool:
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def plain_apply(function: type) -> Any:
    """An autograd function's `apply`, without the costly preparation for `torch.func`."""
    return super(torch.autograd.Function, function).apply


# Activation checkpointing


class CheckpointRun(NamedTuple):
    #: The object that PyTorch keeps from the checkpoint's forward pass until its last recomputation.
    owner: Any
    is_recomputing: bool


def _checkpoint_run_of(frame: FrameType) -> CheckpointRun | None:
    code = frame.f_code
    if code.co_name in ("forward", "backward") and code.co_varnames[:1] == ("ctx",):
        # DeepSpeed's and Megatron's reentrant checkpoints have the form and the class name of PyTorch's.
        context = frame.f_locals["ctx"]
        if isinstance(context, FunctionCtx) and "Checkpoint" in type(context).__name__:
            return CheckpointRun(context, code.co_name == "backward")
    elif code.co_name in ("checkpoint", "_checkpoint_impl", "unpack_hook"):
        variables = frame.f_locals if frame.f_globals["__name__"] == "torch.utils.checkpoint" else {}
        if "gen" in variables:
            return CheckpointRun(variables["gen"].gi_frame.f_locals["new_frame"], False)
        if "frame" in variables:
            return CheckpointRun(variables["frame"], True)
    return None


def enclosing_checkpoints() -> Iterator[CheckpointRun]:
    """The checkpoints whose functions are running, innermost first. Only Python's stack has them."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if run := _checkpoint_run_of(frame):
            yield run
        frame = frame.f_back


# Modules


def has_hooks(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    )


def tensor_names_of(module: torch.nn.Module) -> tuple[str, ...]:
    """The names of the module's own parameters and buffers, also of those that are None."""
    return *module._parameters, *module._buffers


def forget_tensors(module: torch.nn.Module) -> None:
    """Takes the parameters and buffers from a shallow copy of a module, and leaves the original's alone."""
    module._parameters, module._buffers = {}, {}


def check_batch_norm_input(layer: torch.nn.Module, x: torch.Tensor) -> None:
    layer._check_input_dim(x)
    if isinstance(layer, torch.nn.SyncBatchNorm):
        layer._check_non_zero_input_channels(x)


def is_flat_shard(parameter: torch.Tensor) -> bool:
    """Whether FullyShardedDataParallel has flattened it. Nothing else tells such a shard from a whole parameter."""
    return "_fsdp_flattened" in parameter.__dict__ or "_is_flat_param" in parameter.__dict__


# Sizes and ops


def hint_of(size: torch.SymInt) -> int | None:
    """A symbolic size's value in the call that is being traced. None if it depends on data."""
    return None if size.node.hint is None else int(size.node.hint)


def expression_of(size: torch.SymInt) -> Any:
    """A symbolic size as SymPy's expression."""
    return size.node.expr


def hint_of_factor(size: torch.SymInt, factor: Any) -> int:
    """The value in the traced call of a part of the size's expression."""
    return int(size.node.shape_env.create_symintnode(factor, hint=None).node.hint)


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target._schema.is_mutable)


def example_of(node: Node) -> Any:
    """The fake result of a node in Dynamo's graph. None for a call that only changes a mode."""
    return node.meta.get("example_value")


def was_changed_in_place(tensor: torch.Tensor) -> bool:
    return bool(tensor._version)


def original_op_of(node: Node) -> Any:
    """The op of ATen's that was decomposed into this node, without its overload. None for a node that a pass added."""
    return getattr(node.meta.get("original_aten"), "overloadpacket", None)


# Inductor's graphs


def outputs_with_fixed_strides(graph: Graph) -> list[Node]:
    """Those that the caller gets, and some saved tensors. The bases of returned views are not among them."""
    output = graph.find_nodes(op="output")[0]
    results = output.args[0] if isinstance(output.args[0], tuple | list) else output.args
    # The body of a `torch.cond` has no such list, and nor has a graph that Inductor did not prepare.
    if "user_visible_output_idxs" not in output.meta:
        return []
    return [
        result
        for index, result in enumerate(results)
        if isinstance(result, Node) and (index in output.meta["user_visible_output_idxs"] or _would_freeze(result))
    ]


def _would_freeze(saved: Node) -> bool:
    """If a saved tensor leaves its traced layout, PyTorch before 2.16 may compile the backward pass for the strides of
    the first call alone."""
    tensor = saved.meta.get("val")
    if torch.__version__ >= "2.16.0.dev0" or not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
        return False
    return any(isinstance(size, torch.SymInt) for size in tensor.shape[1:])


def keep_output_strides(graph: Graph, nodes: set[Node]) -> None:
    """Makes Inductor give these outputs the strides that they were traced with, as it does for the visible ones."""
    output = graph.find_nodes(op="output")[0]
    if nodes:
        results = output.args[0] if isinstance(output.args[0], tuple | list) else output.args
        places = [index for index, result in enumerate(results) if isinstance(result, Node) and result in nodes]
        output.meta["user_visible_output_idxs"] = sorted({*output.meta["user_visible_output_idxs"], *places})


def is_writing_cpp_wrapper() -> bool:
    return bool(__getattr__("inductor_state").graph.cpp_wrapper)


def rename_python_call(results: Any, name: str) -> None:
    """Makes a Python wrapper call `name` in place of the operator that `fallback_handler` lowered to these results."""
    results[0].data.data.inputs[0].python_kernel_name = name


def inference_aware_pass() -> Any:
    """The base class of passes that Inductor calls with `is_inference`. None where `is_tracing_inference` serves."""
    module = __getattr__("custom_graph_pass")
    return module.CustomInferenceAwareGraphPass if hasattr(module, "CustomInferenceAwareGraphPass") else None


def is_tracing_inference() -> bool:
    """For a PyTorch without `inference_aware_pass`, such as 2.11. A backward pass may be compiled outside any trace."""
    context = torch._guards.TracingContext.try_get()
    return context is not None and context.fw_metadata is not None and not context.fw_metadata.is_train


def has_memory_budget(graph: Graph) -> bool:
    """Whether the program has asked the partitioner to save less than it would like to, in any of its three ways."""
    budgets = [__getattr__("functorch_config").activation_memory_budget]
    for node in graph.nodes:
        budgets += [node.meta.get("memory_budget"), node.meta.get("custom", {}).get("_region_activation_memory_budget")]
    return any(budget is not None and budget < 1 for budget in budgets)


def round_as_eager_does(node: Node) -> None:
    """Makes Inductor round the operands and the result of a 16-bit pointwise op, which it would keep in float32."""
    node.meta["low_precision_pointwise_barrier"] = True


#: The option under which Triton's kernels divide with correct rounding. PyTorch 2.10 misspells it.
EXACT_DIVISION = (
    "eager_numerics.division_rounding" if torch.__version__ >= "2.11.0.dev0" else "emulate_divison_rounding"
)
