"""Records what PyTorch and TensorFlow give for the tests of initialisers, averages and optimisers.

Run it with torch, tensorflow and safetensors installed; it rewrites recipe_values.safetensors.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import torch
from record_pytorch import STEPS, trajectory
from safetensors.torch import save_file
from torch import Tensor, nn, optim
from torch.optim import swa_utils

# isort: split
# After torch, which may need a newer libstdc++ than the one that TensorFlow loads.
import tensorflow as tf

Named = Iterator[tuple[str, Tensor]]


def overlapping_groups(parameters: list[Tensor]) -> optim.Optimizer:
    a, b = parameters
    first = {"params": [a], "lr": 0.05, "weight_decay": 0.2}
    return optim.AdamW(
        [first, {"params": [b], "lr": 0.05, "weight_decay": 0, "betas": (0.5, 0.999)}]
    )


def rmsprop() -> Named:
    """The problem of record_pytorch.py, with a rate that halves every six steps."""
    for momentum in (0.0, 0.75):  # TensorFlow rounds settings to float32.
        for style in ("tensorflow", "keras"):
            rate = tf.Variable(0.0, dtype=tf.float64)
            a = tf.Variable(tf.range(19, dtype=tf.float64) / 8 - 1)
            b = tf.Variable(tf.range(3, dtype=tf.float64) / 4 + 0.25)
            if style == "keras":
                optimizer = tf.keras.optimizers.RMSprop(rate.numpy, 0.875, momentum, 0.125)
            else:
                optimizer = tf.compat.v1.train.RMSPropOptimizer(rate, 0.875, momentum, 0.125)
            rows = []
            for step in range(STEPS):
                rate.assign(0.5 ** (4 + step // 6))
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(tf.sin(a + step)) + tf.reduce_sum((b - step / 16) ** 4)
                optimizer.apply_gradients(zip(tape.gradient(loss, [a, b]), [a, b], strict=True))
                rows.append(torch.from_numpy(tf.concat([a, b], 0).numpy()))
            yield f"rmsprop/{style}/{momentum}", torch.stack(rows)


def wave(step: int) -> Tensor:
    return (torch.arange(19, dtype=torch.float64) + step).sin()


def averages() -> Named:
    model = nn.ParameterList([wave(0)])
    averaged = swa_utils.AveragedModel(model, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(0.9))
    for step in range(STEPS):
        model[0].data = wave(step)
        averaged.update_parameters(model)
    yield "average/pytorch", averaged.module[0].detach()

    weight, count = tf.Variable(wave(0).numpy()), tf.Variable(0)
    average = tf.train.ExponentialMovingAverage(0.5, num_updates=count)
    for step in range(STEPS):
        weight.assign(wave(step).numpy())
        count.assign(step)
        average.apply([weight])
        if step in (3, STEPS - 1):
            yield f"average/tensorflow/{step}", torch.from_numpy(average.average(weight).numpy())


def lbfgs() -> Named:
    """Rosenbrock's function, after each of ten steps of two iterations."""
    for rate in (1.0, 0.01, 30.0):
        x = torch.tensor([-1.2, 1, -0.5, 0.8, 2], dtype=torch.float64, requires_grad=True)
        optimizer = optim.LBFGS([x], rate, 2, 100, history_size=4, line_search_fn="strong_wolfe")

        def closure(x: Tensor = x) -> Tensor:
            loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            (x.grad,) = torch.autograd.grad(loss, x)
            return loss.detach()

        rows = []
        for _ in range(10):
            optimizer.step(closure)
            rows.append(x.detach().clone())
        yield f"lbfgs/{rate}", torch.stack(rows)


def initialisers() -> Named:
    """The deviations by fan in, fan out and both; and the deciles of truncated normals."""
    layers = {
        "linear": nn.Linear(30, 70),
        "conv": nn.Conv2d(12, 40, (3, 5), groups=2),
        "transposed": nn.ConvTranspose2d(12, 40, (3, 5), groups=2),
        "embedding": nn.Embedding(30, 70),
    }
    for name, layer in layers.items():
        fan_in, fan_out = nn.init._calculate_fan_in_and_fan_out(layer.weight)
        gain = nn.init.calculate_gain("relu")
        both = math.sqrt(2 / (fan_in + fan_out))
        deviations = [gain / math.sqrt(fan_in), gain / math.sqrt(fan_out), both]
        yield f"fans/{name}", torch.tensor(deviations, dtype=torch.float64)
    torch.manual_seed(0)
    for name, bounds in {"two": (-3, 5), "half": (1, 1e3), "narrow": (0.9, 2.8)}.items():
        drawn = nn.init.trunc_normal_(torch.empty(4_000_000), 1, 2, *bounds)
        yield f"truncated/{name}", drawn.quantile(torch.arange(1, 10) / 10)


def batch_norms() -> Named:
    """The output and the input's gradient in training, and then the output in evaluation."""
    for scale, bias in ((False, True), (True, False), (False, False)):
        layer = nn.BatchNorm1d(3, affine=scale or bias).double()
        if scale or bias:
            layer.weight.data.fill_(1.5 if scale else 1)
            layer.bias.data.fill_(0.25 if bias else 0)
        x = wave(0)[:12].reshape(4, 3).requires_grad_()
        y = layer(x)
        (slope,) = torch.autograd.grad(y.sin().sum(), x)
        yield f"batch_norm/{scale:d}{bias:d}", torch.stack([y, slope, layer.eval()(x)]).detach()


def main() -> None:
    groups = ("groups", trajectory(overlapping_groups, torch.float64))
    parts = (groups, *rmsprop(), *averages(), *lbfgs(), *initialisers(), *batch_norms())
    path = Path(__file__).with_name("recipe_values.safetensors")
    versions = {"torch": str(torch.__version__), "tensorflow": tf.__version__}
    save_file({name: x.contiguous() for name, x in parts}, path, versions)


if __name__ == "__main__":
    main()
