"""TensorFlow under `tf.function`, with oneDNN and its fused Adam kernel."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from models import IMAGE_MODELS, is_trainable, resnet18, ten_elementwise_ops
from peer import (
    Arrays,
    Peer,
    Run,
    Spec,
    UnsupportedError,
    cast_target,
    is_channels_first,
    margins_of,
    per_dim,
    strides_of,
)


def padding_name(spec: Spec) -> str | None:
    names = [n for n in ("valid", "same") if margins_of({**spec, "padding": n}) == margins_of(spec)]
    return names[0].upper() if names else None


def padded_for(spec: Spec, x: Any, fill: float = 0) -> tuple[Any, str]:
    """The input and the padding to give an op. TensorFlow's kernels for explicit padding are
    slower, and refuse the gradient of a grouped filter."""
    if name := padding_name(spec):
        return x, name
    return tf.pad(x, [(0, 0), *margins_of(spec), (0, 0)], constant_values=fill), "VALID"


def conv(spec: Spec, x: Any, weight: Any) -> Any:
    x, padding = padded_for(spec, x)
    strides, dilations = strides_of(spec), per_dim(spec, "dilation")
    *window, inputs, _ = spec["filter"]
    groups = spec.get("groups", 1)
    if len(window) != 2:
        return tf.nn.convolution(x, weight, strides, padding, dilations=dilations)
    if inputs == 1 and groups > 1:
        weight = tf.reshape(weight, [*window, groups, -1])
        return tf.nn.depthwise_conv2d(x, weight, [1, *strides, 1], padding, dilations=dilations)
    return tf.nn.conv2d(x, weight, strides, padding, dilations=dilations)


def max_pool(spec: Spec, x: Any) -> Any:
    x, padding = padded_for(spec, x, -np.inf)
    return tf.nn.max_pool(x, per_dim(spec, "window"), strides_of(spec), padding)


def batch_norm(x: Any, weight: Any, bias: Any) -> Any:
    return tf.compat.v1.nn.fused_batch_norm(x, weight, bias, epsilon=1e-5)[0]


def op_function(spec: Spec, output_shape: tuple[int, ...]) -> Callable[..., Any]:
    op = spec["op"]
    if is_channels_first(spec):
        raise UnsupportedError
    if op == "conv":
        return partial(conv, spec)
    if op == "conv_transpose" and (padding := padding_name({**spec, "input": output_shape})):
        return lambda x, w: tf.nn.conv_transpose(x, w, output_shape, strides_of(spec), padding)
    if op == "max_pool" and "dilation" not in spec:
        return partial(max_pool, spec)
    if op == "avg_pool" and "dilation" not in spec and (padding := padding_name(spec)):
        return lambda x: tf.nn.avg_pool(x, per_dim(spec, "window"), strides_of(spec), padding)
    functions: dict[str, Callable[..., Any]] = {
        "batch_to_space": lambda x: tf.batch_to_space(x, per_dim(spec, "block"), [[0, 0]] * 2),
        "matmul": tf.matmul,
        "add": tf.add,
        "mul": tf.multiply,
        "maximum": tf.maximum,
        "less": tf.less,
        "logical_and": tf.logical_and,
        "cast": lambda x: tf.cast(x, cast_target(spec)),
        "pow": lambda x: x ** spec["exponent"],
        "sin": tf.sin,
        "exp": tf.exp,
        "transpose": lambda x: tf.transpose(x, spec["axes"]),
        "sum": lambda x: tf.reduce_sum(x, spec["axes"]),
        "mean": lambda x: tf.reduce_mean(x, spec["axes"]),
        "max": lambda x: tf.reduce_max(x, spec["axes"]),
        "softmax": tf.nn.softmax,
        "relu": tf.nn.relu,
        "tanh": tf.tanh,
        "gelu": tf.nn.gelu,
        "elementwise": ten_elementwise_ops(tf.nn),
        "batch_norm": batch_norm,
    }
    if op not in functions:
        raise UnsupportedError
    return functions[op]


class TensorFlowLayers:
    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights

    def weight(self, x: Any, name: str) -> Any:
        """As Keras's mixed_bfloat16 does, this casts all but batch norm's."""
        return tf.cast(self.weights[f"{name}.weight"], x.dtype)

    def with_bias(self, x: Any, name: str) -> Any:
        bias = self.weights.get(f"{name}.bias")
        return x if bias is None else tf.nn.bias_add(x, tf.cast(bias, x.dtype))

    def conv(self, x: Any, name: str, stride: int = 1) -> Any:
        weight = self.weight(x, name)
        spec = {"input": x.shape, "filter": weight.shape, "stride": stride}
        return self.with_bias(conv({**spec, "padding": weight.shape[0] // 2}, x, weight), name)

    def batch_norm(self, x: Any, name: str) -> Any:
        return batch_norm(x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def dense(self, x: Any, name: str) -> Any:
        return self.with_bias(tf.matmul(x, self.weight(x, name)), name)

    def add(self, x: Any, y: Any) -> Any:
        return x + y

    def relu(self, x: Any) -> Any:
        return tf.nn.relu(x)

    def max_pool(self, x: Any, window: int, stride: int, padded: bool) -> Any:
        spec = {"input": x.shape, "window": window, "stride": stride}
        return max_pool({**spec, "padding": window // 2 * padded}, x)

    def local_avg_pool(self, x: Any) -> Any:
        return tf.nn.avg_pool2d(x, 3, 1, "SAME")

    def global_avg_pool(self, x: Any) -> Any:
        return tf.reduce_mean(x, [1, 2])

    def concat(self, parts: list[Any]) -> Any:
        return tf.concat(parts, -1)

    def flatten(self, x: Any) -> Any:
        return tf.reshape(x, [x.shape[0], -1])


class TensorFlow(Peer):
    version = tf.__version__

    def __init__(self, device: str, threads: int) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(threads)

    def rounded(self, x: Any) -> Any:
        return tf.cast(x, tf.bfloat16) if self.mixed else x

    def op(self, spec: Spec, inputs: list[np.ndarray], cotangent: np.ndarray) -> Run:
        function = op_function(spec, cotangent.shape)

        def step(leaves: list[Any], upstream: Any) -> list[Any]:
            with tf.GradientTape() as tape:
                tape.watch(leaves)
                output = tf.cast(function(*map(self.rounded, leaves)), upstream.dtype)
            return [output, *tape.gradient(output, leaves, upstream)]

        # As arguments, not captures, so that nothing is folded into a constant.
        arguments = [tf.constant(array) for array in inputs], tf.constant(cotangent)
        compiled = tf.function(step, autograph=False)
        try:
            compiled(*arguments)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError) as error:
            cause = error.message.partition("[[")[0].strip().splitlines()[-1]
            print(f"TensorFlow refuses {spec['name']}: {cause}", file=sys.stderr)
            raise UnsupportedError from error
        return lambda: compiled(*arguments)

    def forward(self, spec: Spec, inputs: list[np.ndarray]) -> Run:
        compiled = tf.function(op_function(spec, ()), autograph=False)
        operands = [tf.constant(array) for array in inputs]
        return lambda: [compiled(*operands)]

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        # As arrays, the weights become constants of the graph, which oneDNN packs once.
        layers = TensorFlowLayers({n: np.asarray(self.rounded(w)) for n, w in weights.items()})
        compiled = tf.function(
            lambda x: [tf.cast(resnet18(layers, self.rounded(x)), x.dtype)], autograph=False
        )
        argument = tf.constant(images)
        return lambda: compiled(argument)

    def train(self, spec: Spec, weights: Arrays, examples: np.ndarray, labels: np.ndarray) -> Run:
        if spec["model"] not in IMAGE_MODELS:
            raise UnsupportedError
        model = IMAGE_MODELS[spec["model"]]
        variables = {name: tf.Variable(w) for name, w in weights.items() if is_trainable(name)}
        moments = {n: [tf.Variable(tf.zeros_like(w)) for _ in "mv"] for n, w in variables.items()}
        steps = tf.Variable(0.0)

        def step(x: Any, targets: Any) -> list[Any]:
            with tf.GradientTape() as tape:
                logits = tf.cast(model(TensorFlowLayers(variables), self.rounded(x)), x.dtype)
                losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
                loss = tf.reduce_mean(losses)
            count = steps.assign_add(1)
            powers = {"beta1_power": 0.9**count, "beta2_power": 0.999**count}
            settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, **powers}
            for name, gradient in tape.gradient(loss, variables).items():
                m, v = moments[name]
                tf.raw_ops.ResourceApplyAdam(
                    var=variables[name].handle, m=m.handle, v=v.handle, grad=gradient, **settings
                )
            return [loss]

        arguments = tf.constant(examples), tf.constant(labels)
        compiled = tf.function(step, autograph=False)
        return lambda: compiled(*arguments)
