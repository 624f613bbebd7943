"""Moves a PyTorch model's norms to normrun without torch.compile. Run it to see what `accelerate` reports."""

import normrun.torch
import torch
from torch import nn


def replace_norms(model: nn.Module) -> nn.Module:
    """Changes the model in place. Its parameters and buffers stay, so checkpoints and optimizers work as before."""
    print(normrun.torch.accelerate(model))
    return model


if __name__ == "__main__":
    network = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.GroupNorm(2, 8))
    images = torch.randn(4, 3, 16, 16)
    before = network(images)
    torch.testing.assert_close(replace_norms(network)(images), before)
