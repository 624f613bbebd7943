"""The benchmark's models, with random weights. `small` gives sizes at which a CPU can compare results."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn


class Workload(NamedTuple):
    model: nn.Module
    inputs: list[Tensor]
    trains: bool = True


def _channels_last(model: nn.Module, images: Tensor, *others: Tensor, trains: bool = True) -> Workload:
    layout = torch.channels_last if images.dim() == 4 else torch.channels_last_3d
    return Workload(model.to(memory_format=layout), [images.to(memory_format=layout), *others], trains)


def _from_timm(name: str) -> Callable[[bool], Workload]:
    def make(small: bool) -> Workload:
        import timm

        model = timm.create_model(name)
        return _channels_last(model, torch.randn(2 if small else 128, *model.pretrained_cfg["input_size"]))

    return make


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


MODELS = {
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
