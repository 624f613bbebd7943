"""PyTorch's AdamW and SGD, with one pass over memory for the gradients' norm and one for the update."""

from ._optimizers import SGD, AdamW

__all__ = ["SGD", "AdamW"]
