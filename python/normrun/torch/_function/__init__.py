"""Graphs as PyTorch functions: their operators, derivatives and ranks."""

from .function import Function

# Pickles name a class by its module, and the public one stays.
Function.__module__ = "normrun.torch"

__all__ = ["Function"]
