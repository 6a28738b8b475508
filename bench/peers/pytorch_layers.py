"""The layers of models.py in PyTorch. Images are NCHW, and weights are in its own layouts."""

import torch
from torch import Tensor
from torch.nn import functional


class TorchLayers:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self.weights = weights

    def conv(self, x: Tensor, name: str, stride: int = 1) -> Tensor:
        weight = self.weights[f"{name}.weight"]
        bias = self.weights.get(f"{name}.bias")
        return functional.conv2d(x, weight, bias, stride, weight.shape[2] // 2)

    def batch_norm(self, x: Tensor, name: str) -> Tensor:
        leaves = ("running_mean", "running_var", "weight", "bias")
        mean, variance, weight, bias = (self.weights[f"{name}.{leaf}"] for leaf in leaves)
        return functional.batch_norm(x, mean, variance, weight, bias, training=True)

    def dense(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        return x.add_(y)

    def relu(self, x: Tensor) -> Tensor:
        return x.relu_()

    def max_pool(self, x: Tensor, window: int, stride: int, padded: bool) -> Tensor:
        return functional.max_pool2d(x, window, stride, window // 2 * padded)

    def local_avg_pool(self, x: Tensor) -> Tensor:
        return functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

    def global_avg_pool(self, x: Tensor) -> Tensor:
        return functional.adaptive_avg_pool2d(x, 1).flatten(1)

    def concat(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts, 1)

    def flatten(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).flatten(1)
