"""Records what PyTorch's LSTM and GRU give, for recurrent_test.cpp.

Run it with torch and safetensors installed; it rewrites both recurrent_*.safetensors files.
"""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

LENGTHS = torch.tensor([2, 4, 1])


def results(layer: nn.RNNBase, is_padded: bool) -> Iterator[tuple[str, Tensor]]:
    """Padded runs also start from a given state."""
    count = layer.num_layers * (2 if layer.bidirectional else 1)
    parts = ("hidden", "cell") if isinstance(layer, nn.LSTM) else ("hidden",)
    inputs = {"x": torch.randn(3, 4, 2)}
    if is_padded:
        inputs |= {part: torch.randn(count, 3, 3) for part in parts}
    for name, value in inputs.items():
        yield name, value.requires_grad_()
    x, *first = inputs.values()
    if is_padded:
        packed = pack_padded_sequence(x, LENGTHS, batch_first=True, enforce_sorted=False)
        y, last = layer(packed, tuple(first) if len(first) == 2 else first[0])
        y = pad_packed_sequence(y, batch_first=True)[0]
    else:
        y, last = layer(x)
    outputs = (y, *last) if isinstance(last, tuple) else (y, last)
    yield from zip(("output", *(f"last_{part}" for part in parts)), outputs, strict=True)

    leaves = inputs | dict(layer.named_parameters())
    loss = torch.stack([(output + 1).sin().sum() for output in outputs]).sum()
    slopes = torch.autograd.grad(loss, list(leaves.values()), create_graph=True)
    yield from zip((f"slope/{name}" for name in leaves), slopes, strict=True)
    yield "curvature", torch.autograd.grad(slopes[0].square().sum(), x)[0]


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_dtype(torch.float64)
    layers = {
        "lstm": nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True),
        "gru": nn.GRU(2, 3, 2, batch_first=True, bidirectional=True),
        "bare_lstm": nn.LSTM(2, 3, batch_first=True, bias=False),
        "bare_gru": nn.GRU(2, 3, batch_first=True, bias=False),
    }
    values = {"lengths": LENGTHS}
    for label, layer in layers.items():
        for run in ("whole", "padded"):
            for name, value in results(layer, run == "padded"):
                values[f"{label}/{run}/{name}"] = value.detach().contiguous()
    here = Path(__file__)
    save_file(nn.ModuleDict(layers).state_dict(), here.with_name("recurrent_weights.safetensors"))
    save_file(values, here.with_name("recurrent_values.safetensors"), {"torch": torch.__version__})


if __name__ == "__main__":
    main()
