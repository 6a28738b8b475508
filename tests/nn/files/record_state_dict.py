"""Records a PyTorch model's state dict, and what it computes, for state_dict_test.cpp."""

from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

torch.manual_seed(0)
model = nn.ModuleDict(
    {
        "line": nn.Conv1d(3, 3, 3),
        "plane": nn.Sequential(
            nn.Conv2d(4, 6, (2, 3), groups=2),
            nn.BatchNorm2d(6),
            nn.Dropout(),
            nn.ConvTranspose2d(6, 4, (3, 2), stride=2, groups=2, bias=False),
            nn.GroupNorm(2, 4),
        ),
        "volume": nn.Conv3d(2, 2, 2),
        "text": nn.Sequential(nn.Embedding(4, 4), nn.Linear(4, 4), nn.LayerNorm(4)),
        "head": nn.Linear(4, 2),
    }
).eval()
for name, value in model.state_dict().items():
    if value.is_floating_point():
        value.uniform_(0.5 if name.endswith("running_var") else -1, 1)

values = {}
for name, shape in {"line": (2, 3, 5), "plane": (2, 4, 4, 5), "volume": (1, 2, 3, 4, 3)}.items():
    x = torch.randn(shape)
    values[f"{name}.x"], values[f"{name}.y"] = x.movedim(1, -1), model[name](x).movedim(1, -1)
values["text.x"] = torch.tensor([3, 0, 1])
values["text.y"] = model["head"](model["text"](values["text.x"]))

folder = Path(__file__).parent
save_file(model.state_dict(), folder / "state_dict.safetensors", {"format": "pt"})
save_file({k: v.contiguous() for k, v in values.items()}, folder / "state_dict_values.safetensors")
