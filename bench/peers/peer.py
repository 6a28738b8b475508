"""What every peer framework provides, and the workload fields that they all read."""

from collections.abc import Callable
from typing import Any

import numpy as np

Spec = dict[str, Any]
Arrays = dict[str, np.ndarray]
# One repeat. It waits for its work, and gives the results in the framework's own type.
Run = Callable[[], list[Any]]


class UnsupportedError(Exception):
    """The peer has no way to run this workload."""


class Peer:
    """Builds workloads from Spool's inputs. Images are NHWC and filters HWIO, as in Spool."""

    version: str
    # Whether to use the framework's mixed precision in bf16. An op still takes and gives f32.
    mixed = False

    def op(self, spec: Spec, inputs: list[np.ndarray], cotangent: np.ndarray) -> Run:
        """An op's result, then the gradient of each input."""
        raise UnsupportedError

    def forward(self, spec: Spec, inputs: list[np.ndarray]) -> Run:
        """The result of an op that has no gradient, such as one on integers."""
        raise UnsupportedError

    def train(self, spec: Spec, weights: Arrays, examples: np.ndarray, labels: np.ndarray) -> Run:
        """A training step, which gives its loss."""
        raise UnsupportedError

    def per_sample(
        self, spec: Spec, weights: Arrays, images: np.ndarray, labels: np.ndarray
    ) -> Run:
        """Each image's own gradient of each weight, in the order of the weights' names."""
        raise UnsupportedError

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        """ResNet-18's logits. The weights never change, so the peer may pack them beforehand."""
        raise UnsupportedError

    def chain(self, steps: int, x: np.ndarray, a: np.ndarray) -> Run:
        """Measures eager overhead, so it means nothing for a peer that compiles."""
        raise UnsupportedError

    def to_numpy(self, spec: Spec, results: list[Any]) -> list[np.ndarray]:
        """A repeat's results in Spool's layouts."""
        return [np.asarray(result) for result in results]


def is_compiled(spec: Spec) -> bool:
    """Whether spool_bench runs it under `compile`."""
    return spec["op"] in ("train", "per_sample", "infer", "elementwise")


def cast_target(spec: Spec) -> str:
    """NumPy's name for the dtype that a cast gives."""
    kinds = {"f": "float", "i": "int", "u": "uint"}
    name: str = spec.get("to", "f32")
    return kinds[name[0]] + name[1:] if name != "bool" else name


def per_dim(spec: Spec, key: str, default: Any = 1) -> list[int]:
    value = spec.get(key, default)
    return value if isinstance(value, list) else [value] * (len(spec["input"]) - 2)


def is_channels_first(spec: Spec) -> bool:
    return bool(spec.get("layout", "").startswith("NC"))


def strides_of(spec: Spec) -> list[int]:
    return per_dim(spec, "stride", spec.get("window", 1))


def margins_of(spec: Spec) -> list[tuple[int, int]]:
    """The padding before and after each spatial dim."""
    padding = spec.get("padding", "valid")
    if padding != "same":
        amounts = per_dim({**spec, "padding": 0} if padding == "valid" else spec, "padding", 0)
        return [(amount, amount) for amount in amounts]
    sizes = spec["input"][2:] if is_channels_first(spec) else spec["input"][1:-1]
    windows = spec["filter"][:-2] if "filter" in spec else per_dim(spec, "window")
    margins = []
    for size, window, stride, dilation in zip(
        sizes, windows, strides_of(spec), per_dim(spec, "dilation"), strict=True
    ):
        total = max(0, (-(-size // stride) - 1) * stride + (window - 1) * dilation + 1 - size)
        margins.append((total // 2, total - total // 2))
    return margins


def batch_to_space_plan(spec: Spec) -> tuple[list[int], list[int], list[int]]:
    """batch_to_space as a reshape, a transpose and a reshape."""
    batch, height, width, channels = spec["input"]
    rows, columns = per_dim(spec, "block")
    batch //= rows * columns
    return (
        [rows, columns, batch, height, width, channels],
        [2, 3, 0, 4, 1, 5],
        [batch, height * rows, width * columns, channels],
    )
