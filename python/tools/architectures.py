"""Holds optimize() and backend="convoy" against the plain model, over many small architectures.

Needs timm, torchvision, transformers and diffusers, and downloads nothing. With --log, a run that
is started again skips what the file holds already.
"""

import argparse
import copy
import functools
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

import convoy.torch

Case = tuple[nn.Module, tuple[Any, ...]]
# Of the largest output. A network that amplifies rounding beyond that is held to a multiple of
# PyTorch's own error instead.
TOLERANCE = 1e-4
OWN_ERRORS = 4


def image(size: int = 32, channels: int = 3) -> Tensor:
    return torch.randn(2, channels, size, size)


def from_timm(name: str, size: int = 64, **options: Any) -> Case:
    import timm

    return timm.create_model(name, num_classes=10, **options), (image(size),)


def from_torchvision(name: str, *shape: int, **options: Any) -> Case:
    import torchvision

    return torchvision.models.get_model(name, **options), (torch.randn(shape or (2, 3, 64, 64)),)


def from_transformers(name: str, *shape: int, config: str = "", **options: Any) -> Case:
    import transformers

    settings = getattr(transformers, config or name.replace("Model", "Config"))(**options)
    return getattr(transformers, name)(settings), (torch.randn(shape or (2, 3, 32, 32)),)


def from_diffusers(name: str, inputs: Callable[[], tuple[Any, ...]], **options: Any) -> Case:
    import diffusers

    return getattr(diffusers, name)(**options), inputs()


_T, _V, _H, _D = (
    functools.partial(functools.partial, build)
    for build in (from_timm, from_torchvision, from_transformers, from_diffusers)
)
_LAYER = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
_SPEECH = _LAYER | {
    "conv_dim": (8, 8),
    "conv_stride": (5, 2),
    "conv_kernel": (10, 3),
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
_STAGES = {"hidden_sizes": [16, 32], "depths": [1, 1]}
_CODEC = {"num_filters": 4, "hidden_size": 8, "upsampling_ratios": [4, 2], "codebook_size": 16}
_UNET = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
_VAE = _UNET | {
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}
_ONE_EACH = {"layers": (1, 1, 1, 1)}

ARCHITECTURES: dict[str, Callable[[], Case]] = {
    **{
        f"timm/{name}": _T(name)
        for name in (
            "test_resnet",
            "test_efficientnet",
            "test_efficientnet_gn",
            "test_efficientnet_ln",
            "test_efficientnet_evos",
            "test_byobnet",
            "test_nfnet",
            "test_convnext",
            "test_convnext2",
            "test_mambaout",
            "resnet10t",
            "lcnet_035",
            "tf_mobilenetv3_small_minimal_100",
            "regnetx_002",
            "mobilenetv4_conv_small_035",
            "vovnet39a",
            "darknet17",
            "cs3darknet_focus_s",
            "starnet_s050",
            "gernet_s",
            "convnextv2_atto",
        )
    },
    "timm/dla46_c": _T("dla46_c", 128),  # fewer pixels leave its last norms ill-conditioned
    "timm/test_vit": _T("test_vit", img_size=64),
    "timm/resnetblur": _T("resnetblur18", **_ONE_EACH),
    "timm/seresnext": _T("seresnext26d_32x4d", **_ONE_EACH),
    "timm/ecaresnet": _T("ecaresnet26t", **_ONE_EACH),
    "timm/skresnet": _T("skresnet18", **_ONE_EACH),
    "timm/res2net": _T("res2net50_26w_4s", **_ONE_EACH),
    "timm/resnest": _T("resnest14d"),
    "timm/resnetv2": _T("resnetv2_18"),
    "timm/densenet": _T("densenet121", block_config=(2, 2), growth_rate=8),
    "timm/edgenext": _T("edgenext_xx_small", depths=(1, 1, 1, 1)),
    "timm/inception_next": _T("inception_next_atto", depths=(1, 1, 1, 1)),
    "timm/pvt_v2": _T("pvt_v2_b0", depths=(1, 1, 1, 1)),
    "torchvision/alexnet": _V("alexnet", num_classes=10),
    "torchvision/resnet18": _V("resnet18"),
    "torchvision/squeezenet": _V("squeezenet1_1"),
    "torchvision/shufflenet": _V("shufflenet_v2_x0_5"),
    "torchvision/mobilenet_v2": _V("mobilenet_v2", width_mult=0.25),
    "torchvision/mnasnet": _V("mnasnet0_5"),
    "torchvision/googlenet": _V("googlenet", init_weights=False, aux_logits=False),
    "torchvision/r3d": _V("r3d_18", 2, 3, 4, 32, 32),
    "torchvision/lraspp": _V("lraspp_mobilenet_v3_large", weights_backbone=None),
    "transformers/resnet": _H("ResNetModel", embedding_size=8, **_STAGES),
    "transformers/regnet": _H("RegNetModel", embedding_size=8, groups_width=8, **_STAGES),
    "transformers/bit": _H("BitModel", embedding_size=8, num_groups=2, **_STAGES),
    "transformers/convnext": _H("ConvNextModel", num_stages=2, **_STAGES),
    "transformers/mobilenet_v1": _H("MobileNetV1Model", depth_multiplier=0.25),
    "transformers/poolformer": _H(
        "PoolFormerModel",
        num_encoder_blocks=2,
        patch_sizes=[7, 3],
        strides=[4, 2],
        padding=[2, 1],
        **_STAGES,
    ),
    "transformers/focalnet": _H(
        "FocalNetModel",
        image_size=32,
        embed_dim=16,
        focal_levels=[2, 2],
        focal_windows=[3, 3],
        **_STAGES,
    ),
    "transformers/vit": _H("ViTModel", image_size=32, **_LAYER),
    "transformers/clip": _H("CLIPVisionModel", image_size=32, patch_size=8, **_LAYER),
    "transformers/segformer": _H(
        "SegformerModel",
        num_encoder_blocks=2,
        sr_ratios=[2, 1],
        patch_sizes=[7, 3],
        strides=[4, 2],
        num_attention_heads=[1, 2],
        mlp_ratios=[2, 2],
        **_STAGES,
    ),
    "transformers/videomae": _H(
        "VideoMAEModel", 2, 4, 3, 32, 32, image_size=32, num_frames=4, **_LAYER
    ),
    "transformers/wav2vec2": _H("Wav2Vec2Model", 2, 400, **_SPEECH),
    "transformers/hubert": _H("HubertModel", 2, 400, feat_extract_norm="layer", **_SPEECH),
    "transformers/conformer": _H("Wav2Vec2ConformerModel", 2, 400, **_SPEECH),
    "transformers/encodec": _H("EncodecModel", 2, 1, 200, target_bandwidths=[24.0], **_CODEC),
    "transformers/hifigan": _H(
        "SpeechT5HifiGan",
        *(2, 10, 80),
        config="SpeechT5HifiGanConfig",
        upsample_initial_channel=16,
        upsample_rates=[4, 2],
        upsample_kernel_sizes=[8, 4],
        resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]],
        initializer_range=0.2,
    ),
    "diffusers/autoencoder_kl": _D("AutoencoderKL", lambda: (image(16),), **_VAE),
    "diffusers/vq": _D("VQModel", lambda: (image(16),), **_VAE),
    "diffusers/autoencoder_tiny": _D(
        "AutoencoderTiny",
        lambda: (image(16),),
        encoder_block_out_channels=(8, 8),
        decoder_block_out_channels=(8, 8),
        num_encoder_blocks=(1, 1),
        num_decoder_blocks=(1, 1),
    ),
    "diffusers/unet_2d": _D(
        "UNet2DModel",
        lambda: (image(16), 7),
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
        **_UNET,
    ),
    "diffusers/unet_2d_condition": _D(
        "UNet2DConditionModel",
        lambda: (image(8, 4), 7, torch.randn(2, 3, 8)),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
        **_UNET,
    ),
    "diffusers/autoencoder_wan": _D(
        "AutoencoderKLWan",
        lambda: (torch.randn(1, 3, 5, 8, 8),),
        base_dim=4,
        dim_mult=[1, 1],
        num_res_blocks=1,
        temperal_downsample=[True],
    ),
}


def build(name: str, device: str) -> Case:
    """Initial weights hide faults: norms do nothing, and many branches are scaled by zero."""
    torch.manual_seed(0)
    model, inputs = ARCHITECTURES[name]()
    model.eval()
    for parameter in model.parameters():
        if parameter.dim() < 2:
            parameter.data += 0.1 * torch.randn_like(parameter)
    norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
    for norm in norms:
        norm.momentum = 0.9
        norm.train()
    if norms:
        model(*inputs)
    return model.eval().to(device), tree_map_only(Tensor, lambda t: t.to(device), inputs)


def error_of(got: Any, expected: Any) -> float:
    pairs = zip(tree_leaves(got), tree_leaves(expected), strict=True)
    tensors = [(a.double(), b.double()) for a, b in pairs if isinstance(b, Tensor)]
    if not tensors or any(a.shape != b.shape for a, b in tensors):
        return float("inf")
    errors = [(a - b).abs().max() / b.abs().max().clamp(min=1e-30) for a, b in tensors]
    return float(torch.stack(errors).max().nan_to_num(float("inf")))


def difference(fast: Any, model: nn.Module, inputs: tuple[Any, ...]) -> float:
    """As a share of what is allowed."""
    got, expected = fast(*inputs), model(*inputs)
    error = error_of(got, expected)
    if error < TOLERANCE:
        return error / TOLERANCE
    exact = copy.deepcopy(model).double()(*tree_map_only(Tensor, Tensor.double, inputs))
    return error_of(got, exact) / max(TOLERANCE, OWN_ERRORS * error_of(expected, exact))


@torch.no_grad()
def compare(name: str, front_end: str, device: str = "cpu") -> tuple[float, convoy.torch.Report]:
    """The worse difference, of the first call and of one after every weight has changed."""
    model, inputs = build(name, device)
    fast: Any = (
        convoy.torch.optimize(model)
        if front_end == "optimize"
        else torch.compile(build(name, device)[0], backend="convoy")
    )
    errors = [difference(fast, model, inputs)]
    for changed in (model, fast):
        torch.manual_seed(1)
        for parameter in changed.parameters():
            parameter.data *= 1 + 0.05 * torch.randn_like(parameter)
    errors.append(difference(fast, model, inputs))
    return max(errors), convoy.torch.report(fast)


def line_for(name: str, front_end: str, device: str) -> str:
    start = time.process_time()
    try:
        error, report = compare(name, front_end, device)
    except Exception as failure:
        traceback.print_exc()
        return f"{name}\t{front_end}\tFAILED\t{type(failure).__name__}"
    ok = error < 1 and report.called and report.fused
    counts = f"{len(report.fused)} in Convoy, {len(report.left_alone)} left alone"
    columns = [name, front_end, "ok" if ok else "FAILED", f"{error:.3f} of the bound", counts]
    reasons = sorted({*report.left_alone.values(), *report.untraced.values()})
    return "\t".join([*columns, f"{time.process_time() - start:.0f} s", *reasons])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of names; by default, all")
    parser.add_argument("--front-end", choices=["optimize", "backend"], action="append")
    parser.add_argument("--log", type=Path)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    for front_end in options.front_end or ["optimize", "backend"]:
        for name in ARCHITECTURES:
            done = any(line.startswith(f"{name}\t{front_end}\t") for line in lines)
            if not done and any(part in name for part in options.names or [""]):
                lines.append(line_for(name, front_end, options.device))
                print(lines[-1], flush=True)
                if options.log:
                    options.log.write_text("\n".join(lines) + "\n")
    failed = sum("\tFAILED" in line for line in lines)
    print(f"{len(lines) - failed} agree, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
