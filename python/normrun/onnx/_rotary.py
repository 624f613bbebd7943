"""Rotary position embedding, as ONNX and as ONNX Runtime define it."""

from ._builder import Value
from ._errors import Unsupported
from ._node import Conversion, Node


def _rotate(node: Node, cos: Value, sin: Value) -> list[Value]:
    """x is [batch, heads, tokens, head] or [batch, tokens, hidden], and the angles are [batch, tokens, pairs]."""
    builder, x, pairs = node.builder, node[0], cos.shape[-1]
    turned, heads = node.attribute("rotary_embedding_dim", 0), node.attribute("num_heads", 0)
    if len(x.shape) == 3:
        if turned and not heads:
            raise Unsupported("it has a rotary_embedding_dim, and so needs num_heads")
        if heads and not turned:
            node.symbols.require_equal(x.shape[2], heads * 2 * pairs)
        head = x.shape[2] // heads if heads else 2 * pairs
        if x.shape[2] % head:
            raise Unsupported("its last axis is no whole number of heads at every size")
        x = builder.reshape(x, (*x.shape[:2], x.shape[2] // head, head))
    if not turned:
        node.symbols.require_equal(x.shape[3], 2 * pairs)
    if node.symbols.is_symbolic(x.shape[3]):
        raise Unsupported("the size of its heads is symbolic; give the inputs' sizes")
    if 2 * pairs != (turned or x.shape[3]):
        raise Unsupported(f"it turns {turned or x.shape[3]} elements of a head, but its cos has {pairs} angles")
    batch, tokens = (1, *cos.shape[:-1])[-2:]
    shape = (batch, tokens, 1, pairs) if len(node[0].shape) == 3 else (batch, 1, tokens, pairs)
    angles = (builder.tensor(builder.reshape(table, shape)) for table in (cos, sin))
    y = node.graph.rope(builder.tensor(x), *angles, interleaved=bool(node.attribute("interleaved")))
    return [builder.reshape(Value(x.shape, x.dtype, y), node[0].shape)]


def _standard(node: Node) -> list[Value]:
    positions = node.find(3)
    return _rotate(node, *(node.builder.gather(node[at], positions) if positions else node[at] for at in (1, 2)))


def _of_onnx_runtime(node: Node) -> list[Value]:
    builder, positions = node.builder, node[1]
    if node.attribute("is_packed_batching") or node.attribute("scale", 1) != 1:
        raise Unsupported("is_packed_batching and scale are not supported")
    if positions.shape in ((), (1,)):  # That of the first token.
        steps = builder.positions(node[0].shape[-2], node[2].shape[0], node.outputs[0])
        positions = Value(steps.shape, "int64", builder.apply("add", "int64", builder.tensor(steps), node.tensor(1)))
    return _rotate(node, builder.gather(node[2], positions), builder.gather(node[3], positions))


ROTARY: dict[str, Conversion] = {"RotaryEmbedding": _standard, "com.microsoft.RotaryEmbedding": _of_onnx_runtime}
