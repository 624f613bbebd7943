"""The opsets and attributes whose meaning the importer knows. Any other may change what a node computes."""

from collections.abc import Collection, Mapping

import onnx

from ._errors import Unsupported
from ._model import op_of

#: By domain. Before raising one, read what the new opset changes in the ops that are converted.
NEWEST_OPSETS = {"ai.onnx": 29, "com.microsoft": 1}

#: Ops and their attributes in all opsets, with spaces between. An op that is converted and not listed has none.
_LISTS = {
    "Add And Div Equal Greater Less Mul Or Pow Sub Xor": "axis broadcast",
    "ArgMax ArgMin": "axis keepdims select_last_index",
    "AveragePool": "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
    "BatchNormalization": "epsilon is_test momentum spatial training_mode",
    "Cast": "round_mode saturate to",
    "CastLike": "round_mode saturate",
    "Celu Elu LeakyRelu Swish ThresholdedRelu com.microsoft.QuickGelu": "alpha",
    "Clip": "max min",
    "Concat Flatten Gather GatherElements LogSoftmax Softmax": "axis",
    "ConstantOfShape": "value",
    "DequantizeLinear": "axis block_size output_dtype",
    "Dropout": "is_test ratio seed",
    "Gelu": "approximate",
    "Gemm": "alpha beta broadcast transA transB",
    "GroupNormalization": "epsilon num_groups stash_type",
    "HardSigmoid": "alpha beta",
    "InstanceNormalization": "epsilon",
    "LayerNormalization RMSNormalization SimplifiedLayerNormalization": "axis epsilon stash_type",
    "LpNormalization": "axis p",
    "LRN": "alpha beta bias size",
    "MaxPool": "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
    "MeanVarianceNormalization": "axes epsilon",
    "Mod": "fmod",
    "Pad": "mode paddings pads value",
    "QuantizeLinear": "axis block_size output_dtype precision saturate",
    "Range": "stash_type",
    "ReduceL1 ReduceL2 ReduceLogSum ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare": (
        "axes keepdims noop_with_empty_axes"
    ),
    "Reshape": "allowzero shape",
    "Resize": (
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
        "keep_aspect_ratio_policy mode nearest_mode"
    ),
    "RotaryEmbedding": "interleaved num_heads rotary_embedding_dim",
    "ScatterElements": "axis reduction",
    "ScatterND": "reduction",
    "Selu": "alpha gamma",
    "Shape": "end start",
    "Slice": "axes ends starts",
    "SoftmaxCrossEntropyLoss": "ignore_index reduction",
    "Split": "axis num_outputs split",
    "Squeeze Unsqueeze": "axes",
    "Transpose": "perm",
    "com.microsoft.EmbedLayerNormalization": "epsilon mask_index_type",
    "com.microsoft.GroupNorm com.microsoft.SkipGroupNorm": "activation channels_last epsilon groups",
    "com.microsoft.RotaryEmbedding": "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
    "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization": "epsilon",
}
ATTRIBUTES = {op: names.split() for ops, names in _LISTS.items() for op in ops.split()}


def check_known(node: onnx.NodeProto, opsets: Mapping[str, int], converted: Collection[str]) -> None:
    """`converted` are the ops that the importer handles itself. Others are folded, and go by ONNX's schemas."""
    op, domain = op_of(node), node.domain or "ai.onnx"
    if domain not in NEWEST_OPSETS:
        return
    opset = opsets.get(domain, 1)
    if opset > NEWEST_OPSETS[domain]:
        raise Unsupported(f"its opset {opset} of {domain} is unknown; the newest known one is {NEWEST_OPSETS[domain]}")
    if op in converted:
        known = ATTRIBUTES.get(op, [])
    elif onnx.defs.has(op, opset):
        known = list(onnx.defs.get_schema(op, opset).attributes)
    else:
        return
    for attribute in node.attribute:
        # Opset 1 has consumed_inputs, a hint about memory. ONNX leaves names with two underscores in front to tools.
        if attribute.name not in (*known, "consumed_inputs") and not attribute.name.startswith("__"):
            raise Unsupported(f'its attribute "{attribute.name}" is unknown; {op} has {", ".join(known) or "none"}')
