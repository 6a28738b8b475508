"""Records PyTorch's values and gradients for pytorch_test.cpp.

Run it with torch and safetensors installed; it rewrites pytorch_values.safetensors. A family of
calls is stored as one vector: each call's result, and then the gradient of sum(sin(result)).
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import functional

Calls = Iterator[Callable[[Tensor], Tensor]]
BOTH = (False, True)
REDUCTIONS = ("mean", "sum", "none")

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
GIVEN = {
    "x": 3 * torch.randn(2, 5, 3),
    "image": torch.randn(1, 1, 9, 4),
    "ties": torch.tensor([[2, torch.nan, -0.0, 0, torch.inf, 2, -torch.nan, -torch.inf, 0, -0.0]]),
    "labels": torch.tensor([[4, -100, 0], [1, 1, -100]]),
    "chances": torch.randn(2, 5, 3).softmax(1),
    "class_weights": torch.rand(5) + 0.1,
    "pos_weight": 4 * torch.rand(3),
}


def sorts() -> Calls:
    for axis, descending in product(range(3), BOTH):
        yield lambda x, a=axis, d=descending: x.sort(dim=a, descending=d).values
        yield lambda x, a=axis, d=descending: x.topk(2, a, largest=d).values


def triangles() -> Calls:
    for diagonal, keep in product((-9, -2, 0, 1, 9), (torch.tril, torch.triu)):
        yield partial(keep, diagonal=diagonal)


def cross_entropies() -> Calls:
    for target, weighted, smoothing, reduction in product(
        ("labels", "chances"), BOTH, (0, 0.2, 1), REDUCTIONS
    ):
        yield partial(
            functional.cross_entropy,
            target=GIVEN[target],
            weight=GIVEN["class_weights"] if weighted else None,
            reduction=reduction,
            label_smoothing=smoothing,
        )


def binary_losses() -> Calls:
    for reduction in REDUCTIONS:
        yield partial(
            functional.binary_cross_entropy_with_logits,
            target=GIVEN["chances"],
            pos_weight=GIVEN["pos_weight"],
            reduction=reduction,
        )


def resizes() -> Calls:
    for mode, antialias, corners, size in product(
        ("bilinear", "bicubic"), BOTH, BOTH, ((4, 7), (13, 3), (3, 2), (1, 4))
    ):
        yield partial(
            functional.interpolate, size=size, mode=mode, antialias=antialias, align_corners=corners
        )


def response_norms() -> Calls:
    yield partial(functional.local_response_norm, size=5)
    for size in (1, 2, 3, 4, 12):
        yield partial(functional.local_response_norm, size=size, alpha=0.3, beta=0.6, k=2)


def record(calls: Calls, given: str = "x") -> Tensor:
    parts = []
    for call in calls:
        x = GIVEN[given].clone().requires_grad_()
        y = call(x)
        parts += [y.detach().flatten(), torch.autograd.grad(y.sin().sum(), x)[0].flatten()]
    return torch.cat(parts)


def main() -> None:
    values = GIVEN | {
        "ascending": GIVEN["ties"].argsort(stable=True),
        "descending": GIVEN["ties"].argsort(stable=True, descending=True),
        "sorts": record(sorts()),
        "triangles": record(triangles()),
        "cross_entropies": record(cross_entropies()),
        "binary_losses": record(binary_losses()),
        "resizes": record(resizes(), "image"),
        "response_norms": record(response_norms()),
    }
    path = Path(__file__).with_name("pytorch_values.safetensors")
    save_file(values, path, {"torch": str(torch.__version__)})


if __name__ == "__main__":
    main()
