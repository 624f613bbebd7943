"""Refuses a PyTorch that normrun cannot serve."""

OLDEST = "2.10"

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"normrun.torch needs PyTorch {OLDEST} or later: {error}", name=error.name) from error

# A nightly build of a release counts as that release.
if torch.torch_version.TorchVersion(torch.__version__) < OLDEST + ".0.dev0":
    raise ImportError(f"normrun.torch needs PyTorch {OLDEST} or later, but this is {torch.__version__}")
