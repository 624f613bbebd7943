"""Writes FX graphs of ATen ops as normrun graphs, for the backend and for traced layers."""
