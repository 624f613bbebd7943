"""What the PyTorch tests share."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from torch.testing import assert_close

DEVICE = os.environ.get("NORMRUN_DEVICE", "cpu")
DEVICE_TYPE = torch.device(DEVICE).type


def draw(*shape, dtype=torch.float32, grad=False):
    return torch.randn(shape, dtype=dtype, device=DEVICE, requires_grad=grad)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() > 2 else tensor


def shuffled(module):
    """With parameters and statistics that are not 0 and 1, on the device."""
    with torch.no_grad():
        for tensor in (*module.parameters(), *module.buffers()):
            if tensor.is_floating_point() and tensor.dim() == 1 or "Norm" in type(module).__name__ and tensor.dim():
                tensor.add_(torch.rand_like(tensor) / 2)
    return module.to(DEVICE)


def step(model, *inputs, module=None):
    """The result, the gradients and the state after a forward and a backward pass."""
    module = module or model
    module.zero_grad()
    inputs = [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in inputs]
    result = model(*inputs)
    result = result if isinstance(result, torch.Tensor) else result[0]
    result.backward(torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result))
    return {
        "result": result.detach(),
        "inputs": [tensor.grad for tensor in inputs],
        "parameters": {name: parameter.grad for name, parameter in module.named_parameters()},
        "buffers": {name: buffer.clone() for name, buffer in module.named_buffers()},
    }


def assert_same(got, wanted):
    """For float64, where only the order of sums may differ."""
    assert_close(got, wanted, rtol=1e-8, atol=1e-8)


def error(got, exact):
    return float((got.double() - exact).norm() / exact.norm())


def run_script(name, *arguments, **variables):
    """Runs a file of this folder, and gives what it prints."""
    command = [sys.executable, str(Path(__file__).with_name(name)), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    return done.stdout
