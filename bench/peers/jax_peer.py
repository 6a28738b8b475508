"""JAX under `jax.jit`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from models import is_trainable, model_of, resnet18, ten_elementwise_ops
from peer import (
    Arrays,
    Peer,
    Run,
    Spec,
    UnsupportedError,
    batch_to_space_plan,
    cast_target,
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
        "maximum": jnp.maximum,
        "less": jnp.less,
        "logical_and": jnp.logical_and,
        "cast": lambda x: x.astype(cast_target(spec)),
        "pow": lambda x: x ** spec["exponent"],
        "sin": jnp.sin,
        "exp": jnp.exp,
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

    def embed(self, indices: Any, name: str) -> Any:
        return self.weights[f"{name}.weight"][indices]

    def add_positions(self, x: Any, name: str) -> Any:
        return x + self.weights[f"{name}.weight"]

    def layer_norm(self, x: Any, name: str) -> Any:
        return normalize(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"], -1)

    def gelu(self, x: Any) -> Any:
        return jax.nn.gelu(x, approximate=False)

    def causal_attention(self, x: Any, name: str, heads: int) -> Any:
        packed = x @ self.weights[f"{name}.in_proj_weight"] + self.weights[f"{name}.in_proj_bias"]
        queries, keys, values = jnp.unstack(packed.reshape(*x.shape[:2], 3, heads, -1), axis=2)
        return jax.nn.dot_product_attention(queries, keys, values, is_causal=True).reshape(x.shape)

    def lstm(self, x: Any, name: str) -> Any:
        leaves = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        w_ih, w_hh, b_ih, b_hh = (self.weights[f"{name}.{leaf}_l0"] for leaf in leaves)

        def step(state: Any, projected: Any) -> Any:
            hidden, cell = state
            admit, keep, candidate, show = jnp.split(projected + hidden @ w_hh, 4, -1)
            cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
            return (jax.nn.sigmoid(show) * jnp.tanh(cell), cell), None

        start = jnp.zeros((len(x), len(w_hh)), x.dtype)
        (hidden, _), _ = lax.scan(step, (start, start), x.swapaxes(0, 1) @ w_ih + (b_ih + b_hh))
        return hidden


def loss_of(spec: Spec, values: dict[str, Any], x: Any, labels: Any) -> Any:
    scores = jax.nn.log_softmax(model_of(spec)(JaxLayers(values), x))
    return -jnp.take_along_axis(scores, labels[..., None], -1).mean()


def allow_wide_dtypes(spec: Spec) -> None:
    jax.config.update(
        "jax_enable_x64", any(spec.get(key, "").endswith("64") for key in ("dtype", "to"))
    )


class Jax(Peer):
    version = jax.__version__

    def __init__(self, device: str, threads: int) -> None:
        """It takes its thread count from the cores that the process may use."""

    def op(self, spec: Spec, inputs: list[np.ndarray], cotangent: np.ndarray) -> Run:
        function = op_function(spec)
        allow_wide_dtypes(spec)

        @jax.jit
        def step(leaves: list[Any], upstream: Any) -> list[Any]:
            output, pullback = jax.vjp(function, *leaves)
            return [output, *pullback(upstream)]

        arguments = jax.device_put((inputs, cotangent))
        return lambda: jax.block_until_ready(step(*arguments))

    def forward(self, spec: Spec, inputs: list[np.ndarray]) -> Run:
        allow_wide_dtypes(spec)
        step, operands = jax.jit(op_function(spec)), jax.device_put(inputs)
        return lambda: [step(*operands).block_until_ready()]

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        jax.config.update("jax_enable_x64", images.dtype == np.float64)
        step = jax.jit(lambda values, x: [resnet18(JaxLayers(values), x)])
        arguments = jax.device_put((weights, images))
        return lambda: jax.block_until_ready(step(*arguments))

    def train(self, spec: Spec, weights: Arrays, examples: np.ndarray, labels: np.ndarray) -> Run:
        allow_wide_dtypes(spec)

        @partial(jax.jit, donate_argnums=0)
        def step(state: Any, x: Any, targets: Any) -> Any:
            values, means, squares, count = state
            loss, gradients = jax.value_and_grad(partial(loss_of, spec))(values, x, targets)
            count += 1
            for name, gradient in gradients.items():
                means[name] = 0.9 * means[name] + 0.1 * gradient
                squares[name] = 0.999 * squares[name] + 0.001 * gradient**2
                scale = jnp.sqrt(squares[name] / (1 - 0.999**count)) + 1e-8
                values[name] -= 1e-3 / (1 - 0.9**count) * means[name] / scale
            return (values, means, squares, count), loss

        start = {name: jnp.array(w) for name, w in weights.items() if is_trainable(name)}
        zeros = [jax.tree.map(jnp.zeros_like, start) for _ in range(2)]
        state = (start, *zeros, jnp.zeros((), start["head.bias"].dtype))
        arguments = jax.device_put((examples, labels))

        def run() -> list[Any]:
            nonlocal state
            state, loss = jax.block_until_ready(step(state, *arguments))
            return [loss]

        return run

    def per_sample(
        self, spec: Spec, weights: Arrays, images: np.ndarray, labels: np.ndarray
    ) -> Run:
        allow_wide_dtypes(spec)
        gradients = jax.grad(lambda values, x, label: loss_of(spec, values, x[None], label[None]))
        step = jax.jit(jax.vmap(gradients, in_axes=(None, 0, 0)))
        arguments = jax.device_put((weights, images, labels))
        # A dict's leaves are in the order of its keys.
        return lambda: jax.tree.leaves(jax.block_until_ready(step(*arguments)))
