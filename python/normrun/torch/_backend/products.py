"""Finds the matrix products that the core may run together with the work around them."""

import operator

import torch
from torch.fx import Graph, Node

from .._private import stable_topological_sort
from .._translation.aten import aten
from .._translation.fx import Idiom, tensor_of, value_of
from .convolutions import Layouts

#: Elsewhere normrun's products take in no other work.
DEVICES = ("cuda",)
_PARTED_FROM = "normrun_parted_from"
_DTYPES = torch.float16, torch.bfloat16, torch.float32


def _is_pointwise(convolution: Node, layouts: Layouts) -> bool:
    """Whether a convolution or its backward is a product of channels-last pixels, in 16 bits."""
    is_forward = convolution.target is aten.convolution.default
    image, weight, _, stride, padding, _, is_transposed, _, groups = convolution.args[1 - is_forward :][:9]
    is_plain = set(stride) == {1} and set(padding) == {0} and not is_transposed and groups == 1
    is_narrow = tensor_of(weight).dtype.itemsize == 2
    return is_plain and is_narrow and tensor_of(weight).shape[2:] == (1, 1) and layouts.has_pixel_rows(image)


def _ask_for_image_gradient(backward: Node, value: torch.Tensor | None) -> None:
    backward.update_arg(len(backward.args) - 1, [value is not None, *backward.args[-1][1:]])
    backward.meta["val"] = value, *value_of(backward)[1:]


def _part_image_gradient(graph: Graph, backward: Node) -> Node | None:
    """Gives the image's gradient a call of its own, as cuDNN runs it anyway, and returns the node of that gradient."""
    gradient = next((user for user in backward.users if user.target is operator.getitem and user.args[1] == 0), None)
    if gradient is not None and len(backward.users) > 1:
        with graph.inserting_before(backward):
            own = graph.call_function(backward.target, (*backward.args[:-1], [True, False, False]))
        own.meta = backward.meta | {"val": (value_of(backward)[0], None, None), _PARTED_FROM: backward}
        gradient.update_arg(0, own)
        _ask_for_image_gradient(backward, None)
    return gradient


def rejoin_gradients(graph: Graph) -> None:
    """Where no region took an image's gradient, a second call would only cost the host time."""
    for own in graph.find_nodes(op="call_function", target=aten.convolution_backward.default):
        if (backward := own.meta.get(_PARTED_FROM)) is not None:
            _ask_for_image_gradient(backward, value_of(own)[0])
            own.replace_all_uses_with(backward)
            graph.erase_node(own)
    stable_topological_sort(graph)


def _as_product(graph: Graph, node: Node, layouts: Layouts) -> Idiom | None:
    if node.target is aten.mm.default:
        return Idiom("product", (*node.args, None), [node])
    if node.target is aten.addmm.default:
        return Idiom("product", (*node.args[1:], node.args[0]), [node])
    if not _is_pointwise(node, layouts):
        return None
    if node.target is aten.convolution.default:
        return Idiom("pointwise_convolution", (*node.args[:3], False), [node])
    if (gradient := _part_image_gradient(graph, node)) is None:
        return None
    return Idiom("pointwise_convolution", (node.args[0], node.args[2], None, True), [gradient.args[0], gradient])


def find_products(graph: Graph, layouts: Layouts) -> list[Idiom]:
    targets = aten.mm.default, aten.addmm.default, aten.convolution.default, aten.convolution_backward.default
    calls = [node for node in graph.nodes if node.target in targets and not node.kwargs]
    operands = [tensor_of(call.args[0]) for call in calls]
    found = (
        _as_product(graph, call, layouts)
        for call, operand in zip(calls, operands, strict=True)
        if operand.device.type in DEVICES and operand.dtype in _DTYPES
    )
    return [product for product in found if product]
