"""The benchmark's models, with random weights. `small` gives sizes at which a CPU can compare results."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Workload(NamedTuple):
    #: It gives its result first. In training that is its loss, or else it gets a random gradient.
    model: nn.Module
    inputs: list[Tensor]
    trains: bool = True


def _channels_last(model: nn.Module, images: Tensor, *others: Tensor, trains: bool = True) -> Workload:
    layout = torch.channels_last if images.dim() == 4 else torch.channels_last_3d
    return Workload(model.to(memory_format=layout), [images.to(memory_format=layout), *others], trains)


class _WithLoss(nn.Module):
    def __init__(self, network: nn.Module, loss: Callable[..., Tensor]) -> None:
        super().__init__()
        self.network, self._loss = network, loss

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._loss(self.network, *inputs)


def _classify(network: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(network(images), labels, label_smoothing=0.1)


def _from_timm(name: str, batch: int = 128, is_nchw: bool = False, **sizes: int) -> Callable[[bool], Workload]:
    def make(small: bool) -> Workload:
        import timm

        network, count = timm.create_model(name, **sizes), 2 if small else batch
        inputs = [torch.randn(count, *network.pretrained_cfg["input_size"]), torch.randint(1000, (count,))]
        model = _WithLoss(network, _classify)
        return Workload(model, inputs) if is_nchw else _channels_last(model, *inputs)

    return make


def _language_model(family: str, tokens: tuple[int, int], layers: int, **sizes: int) -> Callable[[bool], Workload]:
    """BERT keeps its float32 weights. The others are causal, in bfloat16, and share the embedding with their head."""

    def make(small: bool) -> Workload:
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

        keys = sizes | {"num_hidden_layers": 1 if small else layers} | ({"vocab_size": 500} if small else {})
        config = AutoConfig.for_model(family, use_cache=False, tie_word_embeddings=True, pad_token_id=0, **keys)
        is_bert = family == "bert"
        network = (AutoModelForMaskedLM if is_bert else AutoModelForCausalLM).from_config(config)
        model = _WithLoss(network if is_bert else network.bfloat16(), lambda run, ids: run(ids, labels=ids))
        return Workload(model, [torch.randint(config.vocab_size, (2, 16) if small else tokens)])

    return make


def _flux(small: bool) -> Workload:
    """One double block and two single ones, in inference on an image of 1024 by 1024."""
    from diffusers import FluxTransformer2DModel

    network = FluxTransformer2DModel(num_layers=1, num_single_layers=2, num_attention_heads=2 if small else 24)
    patches, words = (16, 8) if small else (4096, 512)
    states = [torch.randn(1, *shape).bfloat16() for shape in ((patches, 64), (words, 4096), (768,))]
    places = [torch.randint(64, (patches, 3)).float(), torch.zeros(words, 3)]
    return Workload(network.bfloat16(), [*states, torch.tensor([0.5]), *places], trains=False)


def _unet3d(small: bool) -> Workload:
    """The encoder of a segmentation net for medical scans."""
    widths = [4, 32, 32, 64, 64, 128, 128, 256, 256]
    model = nn.Sequential()
    for index, (before, width) in enumerate(zip(widths, widths[1:], strict=False)):
        model.append(nn.Conv3d(before, width, 3, 2 if index > 0 and width > before else 1, 1, bias=False))
        model.extend([nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU()])
    return _channels_last(model, torch.randn(2, 4, *[16 if small else 128] * 3))


def _qwen3(small: bool) -> Workload:
    from transformers import Qwen3Config, Qwen3Model

    config = Qwen3Config(
        num_hidden_layers=1 if small else 6,
        hidden_size=1024,
        intermediate_size=3072,
        num_attention_heads=16,
        num_key_value_heads=8,
        head_dim=128,
        vocab_size=8000,
        use_cache=False,
    )
    return Workload(Qwen3Model(config).bfloat16(), [torch.randint(8000, (2, 64) if small else (32, 512))])


def _vae_decoder(small: bool) -> Workload:
    """Stable Diffusion's, in inference."""
    from diffusers.models.autoencoders.vae import Decoder

    model = Decoder(4, 3, ("UpDecoderBlock2D",) * 4, (128, 256, 512, 512), layers_per_block=2)
    return _channels_last(model.bfloat16(), torch.randn(4, 4, *[4 if small else 64] * 2).bfloat16(), trains=False)


def _diffusion_unet(small: bool) -> Workload:
    from diffusers import UNet2DModel

    model = UNet2DModel(
        block_out_channels=(128, 256, 256),
        down_block_types=("DownBlock2D",) * 3,
        up_block_types=("UpBlock2D",) * 3,
        layers_per_block=1,
        add_attention=False,
    )
    batch, side = (2, 16) if small else (32, 64)
    return _channels_last(model, torch.randn(batch, 3, side, side), torch.randint(1000, (batch,)))


def _widths(hidden: int, feedforward: int, heads: int, key_heads: int, vocabulary: int) -> dict[str, int]:
    names = "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads", "vocab_size"
    return dict(zip(names, (hidden, feedforward, heads, key_heads, vocabulary), strict=True))


MODELS = {
    "llama": _language_model("llama", (4, 2048), 4, **_widths(2048, 8192, 32, 8, 128256)),
    "qwen2": _language_model("qwen2", (8, 1024), 4, **_widths(896, 4864, 14, 2, 151936)),
    "bert": _language_model("bert", (32, 512), 6),
    "short_vit": _from_timm("vit_small_patch16_224", 256, depth=4),
    "flux": _flux,
    "resnet34_nchw": _from_timm("resnet34", is_nchw=True),
    "resnet50": _from_timm("resnet50"),
    "mobilenet_v2": _from_timm("mobilenetv2_100"),
    "vit_small": _from_timm("vit_small_patch16_224"),
    "unet3d": _unet3d,
    "qwen3": _qwen3,
    "vae_decoder": _vae_decoder,
    "diffusion_unet": _diffusion_unet,
}


def make_workload(name: str, small: bool) -> Workload:
    """Any other name is one of timm's. The same name gives the same weights and inputs."""
    torch.manual_seed(0)
    return MODELS.get(name, _from_timm(name))(small)
