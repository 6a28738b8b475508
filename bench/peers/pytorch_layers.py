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

    def embed(self, indices: Tensor, name: str) -> Tensor:
        return functional.embedding(indices, self.weights[f"{name}.weight"])

    def add_positions(self, x: Tensor, name: str) -> Tensor:
        return x + self.weights[f"{name}.weight"]

    def layer_norm(self, x: Tensor, name: str) -> Tensor:
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return functional.layer_norm(x, weight.shape, weight, bias)

    def gelu(self, x: Tensor) -> Tensor:
        return functional.gelu(x)

    def causal_attention(self, x: Tensor, name: str, heads: int) -> Tensor:
        weight, bias = (self.weights[f"{name}.in_proj_{leaf}"] for leaf in ("weight", "bias"))
        parts = functional.linear(x, weight, bias).unflatten(-1, (3, heads, -1)).unbind(2)
        queries, keys, values = (part.transpose(1, 2) for part in parts)
        y = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)
        return y.transpose(1, 2).flatten(2)

    def lstm(self, x: Tensor, name: str) -> Tensor:
        leaves = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        weights = [self.weights[f"{name}.{leaf}_l0"] for leaf in leaves]
        start = x.new_zeros(1, len(x), weights[1].shape[1])
        # The fused op that nn.LSTM calls. Its final state costs less to differentiate than a slice.
        _, hidden, _ = torch.lstm(
            x,
            (start, start),
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0,
            train=True,
            bidirectional=False,
            batch_first=True,
        )
        return hidden[0]
