"""Eager PyTorch, channels-last, with fused Adam."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from models import TABLES, is_trainable, model_of, resnet18, ten_elementwise_ops
from peer import (
    Arrays,
    Peer,
    Run,
    Spec,
    batch_to_space_plan,
    cast_target,
    is_channels_first,
    margins_of,
    per_dim,
    strides_of,
)
from pytorch_layers import TorchLayers
from torch import Tensor
from torch.nn import functional

IMAGE_OPS = ("max_pool", "avg_pool", "conv", "conv_transpose", "batch_norm")


def filter_axes(rank: int) -> list[int]:
    return [rank - 1, rank - 2, *range(rank - 2)]


def to_torch_filter(weight: Tensor, channels_first: bool) -> Tensor:
    formats = {} if channels_first else {4: torch.channels_last, 5: torch.channels_last_3d}
    weight = weight.permute(filter_axes(weight.dim()))
    return weight.clone(memory_format=formats.get(weight.dim(), torch.contiguous_format))


def from_torch_filter(weight: np.ndarray, batch_dims: int = 0) -> np.ndarray:
    axes = np.argsort(filter_axes(weight.ndim - batch_dims)) + batch_dims
    return weight.transpose(*range(batch_dims), *axes)


def window_op(spec: Spec) -> Callable[..., Tensor]:
    margins = margins_of(spec)
    call = getattr(functional, f"{spec['op']}{len(margins)}d")
    before = [low for low, _ in margins]
    uneven = any(low != high for low, high in margins)
    options: dict[str, Any] = {"stride": strides_of(spec), "padding": before}
    if spec["op"] != "avg_pool":
        options["dilation"] = per_dim(spec, "dilation")
    else:
        options["count_include_pad"] = False
    if "window" in spec:
        window = per_dim(spec, "window")
        return lambda x: call(x, window, ceil_mode=uneven, **options)
    options["groups"] = spec.get("groups", 1)
    if uneven:
        extra = [amount for low, high in reversed(margins) for amount in (0, high - low)]
        return lambda x, w: call(functional.pad(x, extra), w, **options)
    return lambda x, w: call(x, w, **options)


def op_function(spec: Spec) -> Callable[..., Tensor]:
    if spec["op"] == "batch_to_space":
        blocks, axes, shape = batch_to_space_plan(spec)
        return lambda x: x.reshape(blocks).permute(axes).reshape(shape)
    functions: dict[str, Callable[..., Tensor]] = {
        "matmul": torch.matmul,
        "add": torch.add,
        "mul": torch.mul,
        "maximum": torch.maximum,
        "less": torch.lt,
        "logical_and": torch.bitwise_and,
        "cast": partial(Tensor.to, dtype=getattr(torch, cast_target(spec))),
        "pow": partial(torch.pow, exponent=spec.get("exponent")),
        "sin": torch.sin,
        "exp": torch.exp,
        "transpose": lambda x: x.permute(spec["axes"]).contiguous(),
        "sum": lambda x: x.sum(spec["axes"]),
        "mean": lambda x: x.mean(spec["axes"]),
        "max": lambda x: x.amax(spec["axes"]),
        "softmax": lambda x: x.softmax(-1),
        "relu": torch.relu,
        "tanh": torch.tanh,
        "gelu": functional.gelu,
        "elementwise": ten_elementwise_ops(torch),
        "batch_norm": lambda x, w, b: functional.batch_norm(x, None, None, w, b, training=True),
        "layer_norm": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
    }
    return functions.get(spec["op"]) or window_op(spec)


class PyTorch(Peer):
    version = str(torch.__version__)

    def __init__(self, device: str, threads: int) -> None:
        self.device = torch.device(device)
        torch.set_num_threads(threads)
        # Spool computes in true f32 by default.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array, device=self.device)

    def in_precision(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if not self.mixed:
            return function
        autocast = torch.autocast(self.device.type, torch.bfloat16, cache_enabled=False)

        def rounded(*inputs: Tensor) -> Tensor:
            with autocast:
                return function(*inputs).float()

        return rounded

    def finished(self, results: list[Tensor]) -> list[Tensor]:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return results

    def op(self, spec: Spec, inputs: list[np.ndarray], cotangent: np.ndarray) -> Run:
        function = self.in_precision(op_function(spec))
        leaves = [self.tensor(array) for array in inputs]
        upstream = self.tensor(cotangent)
        if spec["op"] in IMAGE_OPS and not is_channels_first(spec):
            leaves[0], upstream = leaves[0].movedim(-1, 1), upstream.movedim(-1, 1)
            if upstream.dim() == 3:  # There is no channels-last form of the 1-D kernels.
                leaves[0], upstream = leaves[0].contiguous(), upstream.contiguous()
        if spec["op"].startswith("conv"):
            leaves[1] = to_torch_filter(leaves[1], is_channels_first(spec))
        for leaf in leaves:
            leaf.requires_grad_()
        # These gradients are mere views, which whatever comes next would have to write out.
        lazy = spec["op"] in ("sum", "transpose")

        def run() -> list[Tensor]:
            output = function(*leaves)
            gradients = torch.autograd.grad(output, leaves, upstream)
            return self.finished([output, *(g.contiguous() if lazy else g for g in gradients)])

        return run

    def forward(self, spec: Spec, inputs: list[np.ndarray]) -> Run:
        function, operands = op_function(spec), [self.tensor(array) for array in inputs]
        return lambda: self.finished([function(*operands)])

    def prepared(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def repeated(self, step: Run) -> Run:
        return lambda: self.finished(step())

    def weights(self, arrays: Arrays, dtype: torch.dtype = torch.float32) -> dict[str, Tensor]:
        tensors = {name: self.tensor(array).to(dtype) for name, array in arrays.items()}
        for name, weight in tensors.items():
            if weight.dim() > 1 and name not in TABLES:
                weight = to_torch_filter(weight, channels_first=False)
            tensors[name] = torch.nn.Parameter(weight) if is_trainable(name) else weight
        return tensors

    def images(self, array: np.ndarray) -> Tensor:
        # `contiguous` would leave a one-channel image channels-first, which is much slower.
        return self.tensor(array).movedim(-1, 1).to(memory_format=torch.channels_last)

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        # Weights that never change are rounded once, where autocast would round them every time.
        dtype = torch.bfloat16 if self.mixed else torch.float32
        layers = TorchLayers(self.weights(weights, dtype))
        x = self.images(images)
        predict = torch.no_grad()(self.prepared(lambda x: [resnet18(layers, x.to(dtype)).float()]))
        return self.repeated(lambda: predict(x))

    def train(self, spec: Spec, weights: Arrays, examples: np.ndarray, labels: np.ndarray) -> Run:
        tensors = self.weights(weights)
        trainable = [weight for weight in tensors.values() if weight.requires_grad]
        optimizer = torch.optim.Adam(trainable, fused=True, capturable=self.device.type == "cuda")
        model, layers, targets = model_of(spec), TorchLayers(tensors), self.tensor(labels).flatten()
        x = self.images(examples) if examples.ndim == 4 else self.tensor(examples)
        loss_of = self.in_precision(
            self.prepared(
                lambda: functional.cross_entropy(model(layers, x).flatten(0, -2), targets)
            )
        )

        def step() -> list[Tensor]:
            optimizer.zero_grad()
            loss = loss_of()
            loss.backward()
            optimizer.step()
            return [loss.detach()]

        return self.repeated(step)

    def per_sample(
        self, spec: Spec, weights: Arrays, images: np.ndarray, labels: np.ndarray
    ) -> Run:
        model = model_of(spec)

        def loss_of(values: dict[str, Tensor], image: Tensor, label: Tensor) -> Tensor:
            return functional.cross_entropy(model(TorchLayers(values), image[None]), label[None])

        step = self.prepared(torch.func.vmap(torch.func.grad(loss_of), in_dims=(None, 0, 0)))
        values = {name: w.detach() for name, w in sorted(self.weights(weights).items())}
        x, targets = self.images(images), self.tensor(labels)
        return self.repeated(lambda: list(step(values, x, targets).values()))

    def chain(self, steps: int, x: np.ndarray, a: np.ndarray) -> Run:
        start, factor = self.tensor(x).requires_grad_(), self.tensor(a)

        def run() -> list[Tensor]:
            y = start
            for _ in range(steps):
                y = torch.tanh(y * factor + start)
            return self.finished([y, *torch.autograd.grad(y, start)])

        return run

    def to_numpy(self, spec: Spec, results: list[Tensor]) -> list[np.ndarray]:
        arrays = [result.detach().cpu().numpy() for result in results]
        if spec["op"] in IMAGE_OPS and not is_channels_first(spec):
            arrays[:2] = [np.moveaxis(array, 1, -1) for array in arrays[:2]]
        if spec["op"].startswith("conv"):
            arrays[2] = from_torch_filter(arrays[2])
        if spec["op"] == "per_sample":
            arrays = [from_torch_filter(a, batch_dims=1) if a.ndim > 2 else a for a in arrays]
        return arrays
