"""Holds optimized pretrained models against PyTorch, and times ResNet-50 end to end.

Needs timm and transformers, and downloads the models unless --random-weights is given.
"""

import argparse
import copy
import time
from collections.abc import Callable

import timm
import torch
from torch import Tensor, nn

import convoy.torch


def compare(name: str, model: nn.Module, x: Tensor, output: Callable[..., Tensor]) -> None:
    """Both errors are against the model in float64, as shares of the largest output."""
    optimized = convoy.torch.optimize(model)
    exact = output(copy.deepcopy(model).double()(x.double()))
    ours, theirs = (
        (output(m(x)) - exact).abs().max() / exact.abs().max() for m in (optimized, model)
    )
    print(f"{name}: error {ours:.1e}, PyTorch's {theirs:.1e}; {optimized.convoy_report}")


def race(contestants: dict[str, tuple[nn.Module, Tensor]], rounds: int) -> dict[str, float]:
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(rounds):
        for name, (model, x) in contestants.items():
            start = time.perf_counter()
            model(x).cpu()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def time_resnet(model: nn.Module, x: Tensor, rounds: int) -> None:
    contestants: dict[str, tuple[nn.Module, Tensor]] = {}
    for layout, form in (("nchw", torch.contiguous_format), ("nhwc", torch.channels_last)):
        arranged = copy.deepcopy(model).to(memory_format=form)
        contestants[f"pytorch {layout}"] = (arranged, x.contiguous(memory_format=form))
        contestants[f"convoy {layout}"] = (
            convoy.torch.optimize(arranged),
            x.contiguous(memory_format=form),
        )
    best = race(contestants, rounds)
    theirs = min(best["pytorch nchw"], best["pytorch nhwc"])
    for name, seconds in best.items():
        print(f"{name}: {seconds * 1e3:.2f} ms, {theirs / seconds:.2f}x PyTorch's better")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--random-weights", action="store_true", help="ResNet-50 alone, untrained")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False

    resnet = timm.create_model(
        "resnet50.a1_in1k", pretrained=not options.random_weights, zero_init_last=False
    )
    resnet = resnet.eval().to(options.device)
    images = torch.randn(options.batch, 3, 224, 224, device=options.device)
    compare("resnet50", resnet, images[:2], lambda y: y)
    time_resnet(resnet, images, options.rounds)
    if not options.random_weights:
        import transformers  # slow, and needed only here

        encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
        mel = torch.randn(1, 80, 3000, device=options.device)
        compare("whisper-tiny", encoder.eval().to(options.device), mel, lambda y: y[0])


if __name__ == "__main__":
    main()
