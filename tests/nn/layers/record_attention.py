"""Records PyTorch's attention layers and what they compute, for attention_test.cpp."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

torch.manual_seed(0)
torch.set_default_dtype(torch.float64)
layers = nn.ModuleDict(
    {
        "self": nn.MultiheadAttention(8, 2, dropout=0.5, batch_first=True),
        "shared": nn.MultiheadAttention(8, 4, bias=False, batch_first=True),
        "cross": nn.MultiheadAttention(8, 2, kdim=3, vdim=6, batch_first=True),
    }
).eval()
for parameter in layers.parameters():
    nn.init.uniform_(parameter, -0.7, 0.7)

inputs = {
    "x": torch.randn(2, 5, 8),
    "memory": torch.randn(2, 4, 8),
    "keys": torch.randn(2, 4, 3),
    "values": torch.randn(2, 4, 6),
    "score_bias": torch.randn(2, 2, 5, 4),
}
x, memory, keys, values, score_bias = (t.requires_grad_() for t in inputs.values())
padding = torch.arange(5) >= torch.tensor([[5], [3]])
may_attend = (torch.rand(5, 4) > 0.5) | (torch.arange(4) == 2)
later = torch.ones(5, 5, dtype=torch.bool).triu(1)
outputs = {
    "self": layers["self"](x, x, x, key_padding_mask=padding, attn_mask=later)[0],
    "shared": layers["shared"](x, memory, memory, attn_mask=~may_attend)[0],
    "cross": layers["cross"](x, keys, values, attn_mask=score_bias.flatten(0, 1))[0],
}
torch.stack([*outputs.values()]).sin().sum().backward()

recorded = {"padding": padding, "may_attend": may_attend, **inputs, **outputs}
for name, value in [*inputs.items(), *layers.named_parameters()]:
    recorded[f"grad.{name}"] = value.grad if name in inputs else value.grad.t()
folder = Path(__file__).parent
save_file(layers.state_dict(), folder / "attention.safetensors", {"format": "pt"})
save_file(
    {name: value.detach().contiguous() for name, value in recorded.items()},
    folder / "attention_values.safetensors",
)
