"""Makes the recomputation of an activation checkpoint repeat what its forward pass did.

The forward pass notes values on a tape, and the recomputation reads them in the same order. The tapes hang on
PyTorch's own record of the checkpoint, so they live as long as a recomputation is possible.
"""

import dataclasses
from typing import Any

from torch import Tensor

from ...errors import BadInput
from .._private import CheckpointRun, current_backward_pass, enclosing_checkpoints


@dataclasses.dataclass
class _Tape:
    entries: list[Any] = dataclasses.field(default_factory=list)
    #: The backward pass that read last, and how far it got. With `retain_graph`, each pass starts over.
    reader: int | None = None
    place: int = 0

    def read(self) -> Any:
        """None once the entries have run out."""
        if self.reader != current_backward_pass():
            self.reader, self.place = current_backward_pass(), 0
        self.place += 1
        return self.entries[self.place - 1] if self.place <= len(self.entries) else None


def _tape(run: CheckpointRun, topic: str) -> _Tape:
    tapes: dict[str, _Tape] = vars(run.owner).setdefault("normrun_tapes", {})
    return tapes.get(topic) or tapes.setdefault(topic, _Tape())


def as_in_forward_pass(choice: bool) -> bool:
    """In a recomputation, the choice that this call made in the forward pass. Otherwise the given one."""
    run = next(enclosing_checkpoints(), None)
    if run is None:
        return choice
    if not run.is_recomputing:
        _tape(run, "choices").entries.append(choice)
        return choice
    earlier = _tape(run, "choices").read()
    return choice if earlier is None else bool(earlier)


def is_recomputing() -> bool:
    return any(run.is_recomputing for run in enclosing_checkpoints())


def recall_generator(counters: list[Tensor]) -> list[Tensor]:
    """The seeds and offsets that a graph must draw from: the given tensors, or in a recomputation, their old values.

    The old values come as copies, so a recomputation does not advance the generator a second time.
    """
    forward_passes, values = [], counters
    for run in enclosing_checkpoints():
        if not run.is_recomputing:
            forward_passes.append(run)
            continue
        values = _tape(run, "generators").read()
        if values is None:
            raise BadInput(
                "checkpoint: its recomputation draws random numbers that normrun did not see its forward pass draw, "
                "so the gradients would be those of another mask; use torch.utils.checkpoint.checkpoint"
            )
        break
    else:
        if not forward_passes:
            return counters
    # Both runs make one copy each, since selective checkpointing demands the same ops of them.
    copies = [value.clone() for value in values]
    for run in forward_passes:
        _tape(run, "generators").entries.append(copies if values is counters else values)
    return counters if values is counters else copies
