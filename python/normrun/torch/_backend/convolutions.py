"""What the backend knows of convolutions: their layouts, and their biases."""

import operator

import torch
from torch.fx import Graph, Node

from ..._document import Json
from .._private import decide_layout_opt
from .._translation.aten import Kind, aten, kind_of, op_of, prims, row_of
from .._translation.fx import insert, reach, tensor_of, value_of
from .._translation.strides import CHANNELS_LAST, Order, channels_last_order, traced_order
from .._translation.writer import Unsupported, hint
from .views import handed_to_caller, read_as_matrices


def _shape(tensor: torch.Tensor) -> tuple[str, ...]:
    return tuple(map(str, tensor.shape))


def _has_window(weight: torch.Tensor) -> bool:
    """A weight of 1 by 1 lies alike in both layouts."""
    return any(hint(size) > 1 for size in weight.shape[2:])


def _is_converted(weight: Node) -> bool:
    return op_of(weight) is prims.convert_element_type and weight.args[0].op == "placeholder"


class Layouts:
    """Traced strides are eager PyTorch's, whose groupnorm and instancenorm make their tensors contiguous.

    A tensor is better channels-last if a channels-last convolution reads or writes one of its shape.
    """

    def __init__(self, graph: Graph, is_inference: bool) -> None:
        convolutions = [node for node in graph.nodes if op_of(node) in (aten.convolution, aten.convolution_backward)]
        self._visible, self._matrices = handed_to_caller(graph), read_as_matrices(graph)
        is_forced = bool(convolutions) and decide_layout_opt(graph.owning_module, is_inference=is_inference)
        self._images: set[tuple[str, ...]] = set()
        self._converted_weights: set[Node] = set()
        for node in convolutions:
            is_forward = op_of(node) is aten.convolution
            *images, weight = map(tensor_of, (node, *node.args[:2]) if is_forward else node.args[:3])
            if (is_forced and weight.dim() == 4) or any(map(_lies_channels_last, (*images, weight))):
                self._images.update(_shape(image) for image in images if image.dim() in CHANNELS_LAST)
                if is_forward and weight.dim() in CHANNELS_LAST and _has_window(weight) and _is_converted(node.args[1]):
                    self._converted_weights.add(node.args[1])

    def is_channels_last(self, node: Node) -> bool:
        """The caller's own tensors keep their strides."""
        is_read = node in self._converted_weights or _shape(tensor_of(node)) in self._images
        return is_read and node not in self._visible and node.op != "placeholder"

    def order_of(self, node: Node) -> Order:
        tensor = tensor_of(node)
        return channels_last_order(tensor.dim()) if self.is_channels_last(node) else traced_order(tensor)

    def has_pixel_rows(self, node: Node) -> bool:
        """Whether an image is to lie as a matrix with a row for each pixel."""
        return self.is_channels_last(node) or _lies_channels_last(tensor_of(node))

    def describe(self, node: Node) -> Json:
        """The tensor's layout, as the core's partitioner takes it."""
        return {
            "order": self.order_of(node),
            "is_image": self.is_channels_last(node),
            "is_matrix": node in self._matrices,
        }


def _lies_channels_last(tensor: torch.Tensor) -> bool:
    try:
        return tensor.dim() in CHANNELS_LAST and traced_order(tensor) == channels_last_order(tensor.dim())
    except Unsupported:
        return False


def split_biases(graph: Graph) -> None:
    """Adds a convolution's bias in a node of its own where a norm follows.

    cuDNN does not add it, so Inductor would spend a pass over the result on it. This comes before the passes are
    parted, so that the forward can save the convolution's own result rather than write the sum too.
    """
    for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
        bias = node.args[2]
        followers = reach([node], lambda at: [user for user in at.users if row_of(user)])
        if bias is None or not any(kind_of(follower) is Kind.REDUCTION for follower in followers):
            continue
        # A sum that another convolution reads is written anyway. Inductor does that in place, and a region cannot.
        if any(op_of(reader) is aten.convolution for reader in node.users):
            continue
        readers, shape = list(node.users), [-1] + [1] * (value_of(node).dim() - 2)
        with graph.inserting_before(node.next):
            column = insert(graph, aten.view.default, bias, shape)
            total = insert(graph, aten.add.Tensor, node, column)
        # Under activation checkpointing, they are computed again if the convolution is.
        for added in column, total:
            added.meta |= {key: node.meta[key] for key in ("recompute", "ac_graph_id") if key in node.meta}
        node.update_arg(2, None)
        for reader in readers:
            reader.replace_input_with(node, total)


def lay_gradients_like_weights(graph: Graph) -> None:
    """Under autocast, writes the gradient of a contiguous weight contiguously as it converts it.

    Inductor makes convolutions channels-last, and so their weights' gradients, which autograd would then copy again.
    """
    output = graph.find_nodes(op="output")[0]
    for gradient in output.all_input_nodes:
        result = gradient.args[0] if op_of(gradient) is prims.convert_element_type else gradient
        is_converted = result is not gradient and result.target is operator.getitem
        if not is_converted or op_of(result.args[0]) is not aten.convolution_backward:
            continue
        weight = tensor_of(result.args[0].args[2])
        if result.args[1] == 1 and traced_order(weight) == tuple(range(weight.dim())) and _has_window(weight):
            with graph.inserting_after(gradient):
                copy = insert(graph, aten.clone.default, gradient, memory_format=torch.contiguous_format)
            copy.meta = gradient.meta | copy.meta
            output.replace_input_with(gradient, copy)
