"""Fine-tunes a classifier once in PyTorch and twice in Convoy. The losses agree to rounding, and
Convoy's two runs end with the same bits.

    python fine_tune.py [--device cuda] [--model resnet18.a1_in1k] [--steps 20]

--model names a pretrained model of timm's. The task is to tell the direction of noisy stripes.
"""

import argparse
import copy
import hashlib

import torch
from torch import Tensor, nn

import convoy.torch

CLASSES, BATCH, SIZE = 4, 8, 32


def small_network() -> nn.Module:
    def stage(c: int, k: int, groups: int = 1) -> list[nn.Module]:
        return [nn.Conv2d(c, k, 3, 1, 1, groups=groups, bias=False), nn.BatchNorm2d(k), nn.SiLU()]

    body = [*stage(3, 16), nn.MaxPool2d(3, 2, 1), *stage(16, 16, 16), *stage(16, 32)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, CLASSES))


def stripes() -> tuple[Tensor, Tensor]:
    labels = torch.arange(BATCH) % CLASSES
    angles, line = labels.view(-1, 1, 1, 1) * torch.pi / CLASSES, torch.arange(SIZE)
    waves = (line * angles.cos() + line[:, None] * angles.sin() + 7 * torch.rand(1)).sin()
    return waves + torch.randn(BATCH, 3, SIZE, SIZE), labels


def train(start: nn.Module, device: str, steps: int) -> tuple[list[float], str]:
    """Each step's loss, and a digest of the final weights."""
    torch.manual_seed(1)
    model, losses = copy.deepcopy(start).to(device).train(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for _ in range(steps):
        images, labels = (t.to(device) for t in stripes())
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu()
    return losses, hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--model")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    model = small_network()
    if arguments.model:
        import timm

        model = timm.create_model(arguments.model, pretrained=True, num_classes=CLASSES)

    runs = {"PyTorch": train(model, arguments.device, arguments.steps)}
    convoy.torch.enable()
    runs |= {name: train(model, arguments.device, arguments.steps) for name in ("Convoy", "again")}
    print("step", *(f"{name:>16}" for name in runs))
    for step, losses in enumerate(zip(*(run[0] for run in runs.values()), strict=True)):
        print(f"{step:4}", *(f"{loss:16.7f}" for loss in losses))
    print("bits", *(run[1] for run in runs.values()))


if __name__ == "__main__":
    main()
