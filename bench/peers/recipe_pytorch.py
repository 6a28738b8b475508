"""What examples/inception does with `--net plain`, in channels-last PyTorch with fused AdamW."""

import argparse
import gzip
import math
import os
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

BATCH_SIZE = 128


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def values(name: str, header_size: int) -> Tensor:
        data = bytearray(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()))
        return torch.frombuffer(data, dtype=torch.uint8, offset=header_size)

    return values("images-idx3", 16).view(-1, 28, 28, 1), values("labels-idx1", 8).long()


def standardize(images: Tensor) -> Tensor:
    return ((images.float() - 73) / 90).movedim(-1, 1).to(memory_format=torch.channels_last)


def make_plain_net() -> nn.Module:
    layers: list[nn.Module] = []
    channels = 1
    for width, halves in ((16, False), (32, True), (64, True), (64, False), (128, True)):
        layers.append(nn.Conv2d(channels, width, 3, padding=1, bias=False))
        layers += [nn.MaxPool2d(2)] * halves
        layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        channels = width
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(3 * 3 * channels, 10))
    return net.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.inference_mode()
def evaluate(net: nn.Module, images: Tensor, labels: Tensor, mirror: bool) -> float:
    net.eval()
    right = 0
    for x, targets in zip(images.split(BATCH_SIZE), labels.split(BATCH_SIZE), strict=True):
        logits = net(standardize(x))
        if mirror:
            logits += net(standardize(x.flip(2)))
        right += int((logits.argmax(1) == targets).sum())
    net.train()
    return right / len(labels)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--net", choices=["plain"])
    parser.add_argument("--data", type=Path, required=True)
    for name, default in (("--epochs", 3), ("--steps", math.inf), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    for name in ("--augment", "--mirror-test", "--compile"):
        parser.add_argument(name, action="store_true")
    return parser.parse_args()


def main() -> None:
    flags = parse_flags()
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(flags.seed)
    (images, labels), test = load(flags.data, "train"), load(flags.data, "t10k")
    net = make_plain_net()
    if flags.compile:
        net.compile(dynamic=False)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05, fused=True)
    steps = flags.epochs * math.ceil(len(labels) / BATCH_SIZE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 6e-3, steps, pct_start=0.2, anneal_strategy="linear", cycle_momentum=False
    )

    for epoch in range(1, flags.epochs + 1):
        for batch in torch.randperm(len(labels)).split(BATCH_SIZE):
            if schedule.last_epoch >= flags.steps:  # It counts steps, despite its name.
                break
            x = images[batch]
            if flags.augment:
                x = torch.where(torch.rand(len(x), 1, 1, 1) < 0.5, x.flip(2), x)
            optimizer.zero_grad()
            logits = net(standardize(x))
            functional.cross_entropy(logits, labels[batch], label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
        print(f"epoch {epoch}: accuracy {evaluate(net, *test, flags.mirror_test):.4f}", flush=True)
        if schedule.last_epoch >= flags.steps:
            break


if __name__ == "__main__":
    main()
