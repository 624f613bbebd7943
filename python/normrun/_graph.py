"""The graph that users build: a document, with the op methods that are generated from the op table."""

import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any

from ._document import Port
from ._op_methods import OpMethods


class Graph(OpMethods):
    """A graph that is built in code or read from a file. It is checked when it is validated, saved or compiled."""

    def _node(self, op: str, inputs: Sequence[Port], outputs: Sequence[str | None], **attributes: object) -> list[Any]:
        # Other libraries take (x, scale, epsilon).
        if op.endswith("norm") and isinstance(inputs[2], Real) and 0 < float(inputs[2]) <= 1e-3 and inputs[3] is None:
            warnings.warn(f"{op}: {inputs[2]} is taken as the bias; write epsilon={inputs[2]}", stacklevel=3)
        return super()._node(op, inputs, outputs, **attributes)
