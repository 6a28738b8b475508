"""JAX under `jax.jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from models import MODELS, is_trainable, resnet18, ten_elementwise_ops
from peer import (
    Arrays,
    Peer,
    Run,
    Spec,
    UnsupportedError,
    batch_to_space_plan,
    is_channels_first,
    margins_of,
    per_dim,
    strides_of,
)


def pool(spec: Spec, x: Any) -> Any:
    geometry = (
        (1, *per_dim(spec, "window"), 1),
        (1, *strides_of(spec), 1),
        [(0, 0), *margins_of(spec), (0, 0)],
    )
    if spec["op"] == "max_pool":
        return lax.reduce_window(x, -jnp.inf, lax.max, *geometry)
    counts = lax.reduce_window(jnp.ones_like(x[:1, ..., :1]), 0.0, lax.add, *geometry)
    return lax.reduce_window(x, 0.0, lax.add, *geometry) / counts


def conv(spec: Spec, x: Any, weight: Any) -> Any:
    spatial = "DHW"[5 - x.ndim :]
    return lax.conv_general_dilated(
        x,
        weight,
        strides_of(spec),
        margins_of(spec),
        rhs_dilation=per_dim(spec, "dilation"),
        dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
        feature_group_count=spec.get("groups", 1),
    )


def normalize(x: Any, weight: Any, bias: Any, axes: Any = (0, 1, 2)) -> Any:
    deviation = x - x.mean(axes, keepdims=True)
    return deviation * lax.rsqrt((deviation**2).mean(axes, keepdims=True) + 1e-5) * weight + bias


def op_function(spec: Spec) -> Callable[..., Any]:
    if spec["op"] == "batch_to_space":
        blocks, axes, shape = batch_to_space_plan(spec)
        return lambda x: x.reshape(blocks).transpose(axes).reshape(shape)
    functions: dict[str, Callable[..., Any]] = {
        "max_pool": partial(pool, spec),
        "avg_pool": partial(pool, spec),
        "conv": partial(conv, spec),
        "matmul": jnp.matmul,
        "add": jnp.add,
        "mul": jnp.multiply,
        "transpose": lambda x: x.transpose(spec["axes"]),
        "sum": lambda x: x.sum(spec["axes"]),
        "mean": lambda x: x.mean(spec["axes"]),
        "max": lambda x: x.max(spec["axes"]),
        "softmax": jax.nn.softmax,
        "relu": jax.nn.relu,
        "tanh": jnp.tanh,
        "gelu": partial(jax.nn.gelu, approximate=False),
        "elementwise": ten_elementwise_ops(jax.nn),
        "batch_norm": normalize,
        "layer_norm": partial(normalize, axes=-1),
    }
    dilated_pool = "window" in spec and "dilation" in spec
    if spec["op"] not in functions or is_channels_first(spec) or dilated_pool:
        raise UnsupportedError
    return functions[spec["op"]]


class JaxLayers:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights

    def conv(self, x: Any, name: str, stride: int = 1) -> Any:
        weight = self.weights[f"{name}.weight"]
        y = conv({"input": x.shape, "stride": stride, "padding": len(weight) // 2}, x, weight)
        return y + self.weights.get(f"{name}.bias", 0)

    def batch_norm(self, x: Any, name: str) -> Any:
        return normalize(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def dense(self, x: Any, name: str) -> Any:
        return x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def add(self, x: Any, y: Any) -> Any:
        return x + y

    def relu(self, x: Any) -> Any:
        return jax.nn.relu(x)

    def max_pool(self, x: Any, window: int, stride: int, padded: bool) -> Any:
        spec = {"op": "max_pool", "input": x.shape, "window": window, "stride": stride}
        return pool({**spec, "padding": window // 2 * padded}, x)

    def local_avg_pool(self, x: Any) -> Any:
        spec = {"op": "avg_pool", "input": x.shape, "window": 3, "stride": 1, "padding": "same"}
        return pool(spec, x)

    def global_avg_pool(self, x: Any) -> Any:
        return x.mean((1, 2))

    def concat(self, parts: list[Any]) -> Any:
        return jnp.concatenate(parts, -1)

    def flatten(self, x: Any) -> Any:
        return x.reshape(x.shape[0], -1)


class Jax(Peer):
    version = jax.__version__

    def __init__(self, device: str, threads: int) -> None:
        """It takes its thread count from the cores that the process may use."""

    def op(self, spec: Spec, inputs: list[np.ndarray], cotangent: np.ndarray) -> Run:
        function = op_function(spec)
        jax.config.update("jax_enable_x64", cotangent.dtype == np.float64)

        @jax.jit
        def step(leaves: list[Any], upstream: Any) -> list[Any]:
            output, pullback = jax.vjp(function, *leaves)
            return [output, *pullback(upstream)]

        arguments = jax.device_put((inputs, cotangent))
        return lambda: jax.block_until_ready(step(*arguments))

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        jax.config.update("jax_enable_x64", images.dtype == np.float64)
        step = jax.jit(lambda values, x: [resnet18(JaxLayers(values), x)])
        arguments = jax.device_put((weights, images))
        return lambda: jax.block_until_ready(step(*arguments))

    def train(self, model: str, weights: Arrays, images: np.ndarray, labels: np.ndarray) -> Run:
        jax.config.update("jax_enable_x64", images.dtype == np.float64)

        def loss_of(values: dict[str, Any], x: Any, targets: Any) -> Any:
            scores = jax.nn.log_softmax(MODELS[model](JaxLayers(values), x))
            return -jnp.take_along_axis(scores, targets[:, None], 1).mean()

        @partial(jax.jit, donate_argnums=0)
        def step(state: Any, x: Any, targets: Any) -> Any:
            values, means, squares, count = state
            loss, gradients = jax.value_and_grad(loss_of)(values, x, targets)
            count += 1
            for name, gradient in gradients.items():
                means[name] = 0.9 * means[name] + 0.1 * gradient
                squares[name] = 0.999 * squares[name] + 0.001 * gradient**2
                scale = jnp.sqrt(squares[name] / (1 - 0.999**count)) + 1e-8
                values[name] -= 1e-3 / (1 - 0.9**count) * means[name] / scale
            return (values, means, squares, count), loss

        start = {name: jnp.array(w) for name, w in weights.items() if is_trainable(name)}
        zeros = [jax.tree.map(jnp.zeros_like, start) for _ in range(2)]
        state = (start, *zeros, jnp.zeros((), images.dtype))
        arguments = jax.device_put((images, labels))

        def run() -> list[Any]:
            nonlocal state
            state, loss = jax.block_until_ready(step(state, *arguments))
            return [loss]

        return run
