"""Records what PyTorch computes from a generated image.

record.py MODEL.safetensors    needs PyTorch and safetensors
"""

import itertools
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.overrides import TorchFunctionMode

FOLDER = Path(__file__).parent
TARGET_CLASS = 1
CROP = 64


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if inputs != outputs:
            self.downsample.append(nn.Conv2d(inputs, outputs, 1, 2, bias=False))
            self.downsample.append(nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18(classes: int) -> nn.Module:
    net = nn.Sequential()
    net.add_module("conv1", nn.Conv2d(3, 64, 7, 2, 3, bias=False))
    net.add_module("bn1", nn.BatchNorm2d(64))
    net.add_module("stem", nn.Sequential(nn.ReLU(), nn.MaxPool2d(3, 2, 1)))
    for stage, width in enumerate([64, 128, 256, 512], 1):
        blocks = nn.Sequential(Block(max(64, width // 2), width), Block(width, width))
        net.add_module(f"layer{stage}", blocks)
    net.add_module("pool", nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    net.add_module("fc", nn.Linear(512, classes))
    return net.eval()


def rings() -> torch.Tensor:
    """The values of `rings` in resnet18_test.cpp."""
    y, x, c = np.indices((300, 410, 3))
    return torch.tensor(((x - 190) ** 2 + (y - 140) ** 2) // (23 + 9 * c) % 200 + x * y % 53)


def prepare(image: torch.Tensor) -> torch.Tensor:
    """timm's preparation of a [300,410,3] image, without rounding to bytes."""
    x = image.double().movedim(-1, 0)[None]
    x = nn.functional.interpolate(x, (235, 321), mode="bicubic", antialias=True).clamp(0, 255)
    x = x[0, :, 6:230, 48:272].movedim(0, -1) / 255
    return (x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])


class KinkDistance(TorchFunctionMode):
    """How near a relu's input comes to 0, or a max pool's runner-up to its winner."""

    least = math.inf

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "relu" in func.__name__:
            self.least = min(self.least, args[0].abs().min().item())
        elif "max_pool" in func.__name__:
            best = nn.functional.unfold(args[0].transpose(0, 1), 3, 1, 1, 2).topk(2, 1).values
            gaps = (best[:, 0] - best[:, 1])[best[:, 0] > 0]
            self.least = min(self.least, gaps.min().item())
        return func(*args, **(kwargs or {}))


def smoothest_crop(net: nn.Module, image: torch.Tensor) -> torch.Tensor:
    """The gradient jumps at a kink, so near one it depends on how sums happen to round."""

    def distance(crop: torch.Tensor) -> float:
        with torch.no_grad(), KinkDistance() as kinks:
            net(crop.movedim(-1, 0)[None] / 64 - 2)
        return kinks.least

    corners = itertools.product(range(0, 230, 10), range(0, 340, 10))
    crop = max((image[y : y + CROP, x : x + CROP] for y, x in corners), key=distance)
    print(f"the nearest kink is {distance(crop):.1e} away")
    return crop


def record_values(weights: str) -> None:
    net = resnet18(1000)
    net.load_state_dict(load_file(weights))
    crop = smoothest_crop(net, rings())
    net.double()
    x = (crop.double() / 64 - 2).requires_grad_()
    [gradient] = torch.autograd.grad(net(x.movedim(-1, 0)[None])[0, TARGET_CLASS], x)
    prepared = prepare(rings())
    values = {
        "prepared": prepared[::9, ::9].float(),
        "logits": net(prepared.movedim(-1, 0)[None]).float(),
        "crop": crop.byte(),
        "gradient": gradient.float(),
    }
    save_file({k: v.contiguous() for k, v in values.items()}, FOLDER / "values.safetensors")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    record_values(sys.argv[1])
