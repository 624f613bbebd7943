"""The cookbook's blocks at the sizes of real models."""

from collections.abc import Iterator
from pathlib import Path

import normrun

from .batch import divide_batch
from .subject import Json

_FOLDER = Path("graphs/examples/blocks")
_TOKENS = {"prefill": 8192, "decode": 16}
_SERVING_SIZES = {"hidden": 4096, "context": 8192, "cache_slots": 32768}
_SERVING = "add_rmsnorm_*", "swiglu_*", "qk_norm_*"
_RESNET = {"batch": 128, "channels": 512, "height": 28, "width": 28}
_OTHERS = {
    "chunked_adaln": {"batch": 8, "tokens": 4096},
    "dropout_add_layernorm": {"rows": 32768, "hidden": 1024},
    "joined_groupnorm": {"batch": 16, "height": 32, "width": 32},
    "batchnorm_add_relu_mask": _RESNET,
    "masked_batchnorm_backward": _RESNET,
}


def _sized(file: Path, sizes: dict[str, int], batch_divisor: int) -> Json:
    """The first of the graph's `sizes` is its batch."""
    document = normrun.Graph.load(file).to_dict()
    symbols = {name: size for name, size in sizes.items() if name in document["symbols"]}
    return divide_batch(document | {"symbols": symbols}, batch_divisor)


def block_graphs(batch_divisor: int) -> Iterator[tuple[str, Json]]:
    for phase, tokens in _TOKENS.items():
        for file in (file for pattern in _SERVING for file in sorted(_FOLDER.glob(pattern))):
            yield (
                f"{phase}/{file.stem}",
                _sized(file, {"rows": tokens, "tokens": tokens} | _SERVING_SIZES, batch_divisor),
            )
    for name, sizes in _OTHERS.items():
        yield f"blocks/{name}", _sized(_FOLDER / f"{name}.json", sizes, batch_divisor)
