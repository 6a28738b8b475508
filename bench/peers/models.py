"""The workloads' models, written once over the layers that each peer supplies."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
from peer import Arrays, Spec


class InferenceLayers(Protocol):
    """Layers find their weights by Spool's names."""

    def conv(self, x: Any, name: str, stride: int = 1) -> Any:
        """Pads each side by half the window, and adds a bias if there is one."""

    def dense(self, x: Any, name: str) -> Any: ...
    def add(self, x: Any, y: Any) -> Any: ...
    def relu(self, x: Any) -> Any: ...
    def max_pool(self, x: Any, window: int, stride: int, padded: bool) -> Any:
        """Pads each side by half the window, or not at all."""

    def global_avg_pool(self, x: Any) -> Any: ...


class Layers(InferenceLayers, Protocol):
    def batch_norm(self, x: Any, name: str) -> Any: ...
    def local_avg_pool(self, x: Any) -> Any:
        """3x3, keeping the image's size."""

    def concat(self, parts: list[Any]) -> Any: ...
    def flatten(self, x: Any) -> Any: ...


class SequenceLayers(Layers, Protocol):
    """Sequences are [N, T, width]."""

    def embed(self, indices: Any, name: str) -> Any: ...
    def add_positions(self, x: Any, name: str) -> Any: ...
    def layer_norm(self, x: Any, name: str) -> Any: ...
    def gelu(self, x: Any) -> Any: ...
    def causal_attention(self, x: Any, name: str, heads: int) -> Any:
        """Projects the queries, keys and values, but not the result."""

    def lstm(self, x: Any, name: str) -> Any:
        """The last step's output."""


def mlp(nn: Layers, x: Any) -> Any:
    x = nn.relu(nn.dense(nn.flatten(x), "dense1"))
    return nn.dense(nn.relu(nn.dense(x, "dense2")), "head")


def convnet(nn: Layers, x: Any) -> Any:
    for name in ("conv1", "conv2"):
        x = nn.max_pool(nn.relu(nn.conv(x, name)), 2, 2, padded=False)
    return nn.dense(nn.relu(nn.dense(nn.flatten(x), "dense")), "head")


def inception(nn: Layers, x: Any) -> Any:
    def units(x: Any, *names: str) -> Any:
        for name in names:
            x = nn.relu(nn.batch_norm(nn.conv(x, f"{name}.conv"), f"{name}.norm"))
        return x

    def mixed(x: Any, name: str, pooled: Any) -> Any:
        return nn.concat(
            [
                units(x, f"{name}.point"),
                units(x, f"{name}.near.0", f"{name}.near.1"),
                units(x, f"{name}.far.0", f"{name}.far.1", f"{name}.far.2"),
                units(pooled, f"{name}.pooled"),
            ]
        )

    x = nn.max_pool(units(x, "stem"), 3, 2, padded=False)
    x = mixed(x, "mixed1", nn.local_avg_pool(x))
    x = mixed(x, "mixed2", nn.max_pool(x, 3, 1, padded=True))
    x = nn.max_pool(x, 3, 2, padded=False)
    x = mixed(x, "mixed3", nn.local_avg_pool(x))
    return nn.dense(nn.global_avg_pool(x), "head")


def lstm(nn: SequenceLayers, x: Any) -> Any:
    return nn.dense(nn.lstm(x, "lstm"), "head")


def transformer(nn: SequenceLayers, tokens: Any, layers: int, heads: int) -> Any:
    x = nn.add_positions(nn.embed(tokens, "tokens"), "positions")
    for name in (f"blocks.{layer}" for layer in range(layers)):
        y = nn.layer_norm(x, f"{name}.attention_norm")
        y = nn.causal_attention(y, f"{name}.attention", heads)
        x = x + nn.dense(y, f"{name}.attention.out_proj")
        y = nn.gelu(nn.dense(nn.layer_norm(x, f"{name}.mlp_norm"), f"{name}.up"))
        x = x + nn.dense(y, f"{name}.down")
    return nn.dense(nn.layer_norm(x, "norm"), "head")


IMAGE_MODELS = {"mlp": mlp, "convnet": convnet, "inception": inception}
# Weights whose rows are looked up, and so are laid out alike in every framework.
TABLES = ("tokens.weight", "positions.weight")


def model_of(spec: Spec) -> Callable[[Any, Any], Any]:
    """A function of the layers and the examples, which gives logits."""
    if spec["model"] == "transformer":
        return partial(transformer, layers=spec["layers"], heads=spec["heads"])
    return lstm if spec["model"] == "lstm" else IMAGE_MODELS[spec["model"]]


def is_trainable(name: str) -> bool:
    leaf = name.rpartition(".")[2]
    return "weight" in leaf or "bias" in leaf


def resnet18(nn: InferenceLayers, x: Any) -> Any:
    """On the weights that `fold_norms` gives."""
    x = nn.max_pool(nn.relu(nn.conv(x, "conv1", 2)), 3, 2, padded=True)
    for stage in range(1, 5):
        for block in range(2):
            name, widens = f"layer{stage}.{block}", stage > 1 and block == 0
            y = nn.relu(nn.conv(x, f"{name}.conv1", 2 if widens else 1))
            shortcut = nn.conv(x, f"{name}.downsample.0", 2) if widens else x
            x = nn.relu(nn.add(nn.conv(y, f"{name}.conv2"), shortcut))
    return nn.dense(nn.global_avg_pool(x), "fc")


def fold_norms(weights: Arrays) -> Arrays:
    """ResNet-18's weights with each batch norm folded into its convolution, as for deployment."""
    folded = dict(weights)
    for norm in [name.rpartition(".")[0] for name in weights if name.endswith(".running_var")]:
        conv = norm.replace("bn", "conv").replace("downsample.1", "downsample.0")
        leaves = ("running_mean", "running_var", "weight", "bias")
        mean, variance, weight, bias = (folded.pop(f"{norm}.{leaf}") for leaf in leaves)
        scale = weight / np.sqrt(variance + 1e-5)
        folded[f"{conv}.weight"] = weights[f"{conv}.weight"] * scale
        folded[f"{conv}.bias"] = bias - mean * scale
    return folded


def ten_elementwise_ops(nn: Any) -> Callable[[Any], Any]:
    """`nn` is a framework's module that has the three functions."""

    def function(x: Any) -> Any:
        y = nn.relu(nn.sigmoid(1.5 * x + 0.5) * nn.tanh(x) + 0.1)
        return y * y - 0.5 * x

    return function
