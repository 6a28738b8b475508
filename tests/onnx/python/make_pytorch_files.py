"""Exports PyTorch's models for pytorch_files.py, with their results in f64.

Usage: make_pytorch_files.py FOLDER [NAME...]. Without names it makes the small pinned ones. A name
is one of torchvision's, timm's, or with a slash a text encoder's on Hugging Face.
"""

import copy
import sys
import warnings
from pathlib import Path

import onnx
import torch
from safetensors.torch import save_file
from torch import nn


class Wrapped(nn.Module):
    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.run(self, x)


def unit(into, out, *after, **options):
    return nn.Sequential(
        nn.Conv2d(into, out, 3, bias=False, **options), nn.BatchNorm2d(out), *after
    )


def convnet():
    def forward(self, x):
        x = self.stem((x - self.mean) * 2)
        x = torch.cat([x + self.left(x), self.right(x)], 1)
        return self.head(nn.functional.max_pool2d(x, 3, 2, ceil_mode=True).flatten(1))

    model = Wrapped(
        forward,
        stem=unit(3, 4, nn.ReLU(), padding=1),
        left=unit(4, 4, nn.SiLU(), padding=1, groups=4),
        right=unit(4, 4, nn.ReLU6(), nn.AvgPool2d(3, 1, 1), padding=2, dilation=2),
        head=nn.Linear(8 * 4 * 4, 3),
    )
    model.register_buffer("mean", torch.rand(1, 3, 1, 1))
    return model


def unet():
    def forward(self, x):
        x = self.down(x)
        return self.up(torch.cat([x, self.inner(x)], 1))

    return Wrapped(
        forward,
        down=nn.Sequential(nn.Conv2d(3, 4, 3, 1, 1, padding_mode="reflect"), nn.LeakyReLU()),
        inner=nn.Sequential(
            nn.MaxPool2d(2), nn.GroupNorm(2, 4), nn.PReLU(4), nn.ConvTranspose2d(4, 4, 2, 2)
        ),
        up=nn.Sequential(
            nn.PixelShuffle(2), nn.Upsample(scale_factor=2), nn.Upsample(11, mode="bilinear")
        ),
    )


def encoder():
    def forward(self, x):
        mask = torch.full((5, 5), -torch.inf, dtype=x.dtype).triu(1)
        return self.layers(x + self.places, mask, is_causal=True) * self.gain

    layer = nn.TransformerEncoderLayer(8, 2, 8, 0.0, "gelu", batch_first=True)
    layers = nn.TransformerEncoder(layer, 1, enable_nested_tensor=False)
    places, gain = nn.Parameter(torch.randn(5, 8)), nn.Parameter(torch.tensor(2.0))
    return Wrapped(forward, layers=layers, places=places, gain=gain)


def twins():
    """Its parameters are equal to one another and to a buffer."""

    def forward(self, x):
        a, b = self.norm(x * self.ones).chunk(2, 1)
        a = self.left(a * self.first) * b.unbind(2)[1][..., None] + self.right(b * self.second)
        return nn.functional.interpolate(a, scale_factor=1 / 3)

    first, second = (nn.Parameter(torch.full((14,), 0.1)) for _ in range(2))
    left, right = (nn.Sequential(nn.GroupNorm(1, 2), nn.PReLU(2)) for _ in range(2))
    model = Wrapped(
        forward, norm=nn.LayerNorm(14), first=first, second=second, left=left, right=right
    )
    model.register_buffer("ones", torch.ones(14))
    return model


def recurrent(kind, **options):
    return Wrapped(lambda self, x: self.cell(x)[0], cell=kind(8, 3, batch_first=True, **options))


PINNED = {
    "convnet": (convnet, (3, 8, 8)),
    "unet": (unet, (3, 4, 4)),
    "encoder": (encoder, (5, 8)),
    "twins": (twins, (4, 14)),
    "lstm": (lambda: recurrent(nn.LSTM, bidirectional=True), (5, 8)),
    "gru": (lambda: recurrent(nn.GRU, num_layers=2), (5, 8)),
}


def model_and_input(name):
    if name in PINNED:
        return PINNED[name][0](), torch.randn(3, *PINNED[name][1])
    if "/" in name:
        import transformers

        body = transformers.AutoModel.from_pretrained(name)
        model = Wrapped(lambda self, x: self.body(x, attention_mask=x > 200)[0], body=body)
        return model, torch.randint(100, 1000, (3, 12))
    import timm
    from torchvision import models

    side = 299 if name == "inception_v3" else 224
    if name in models.list_models(models.segmentation):
        body = models.get_model(name, weights_backbone=None)
        model = Wrapped(lambda self, x: self.body(x)["out"], body=body)
    elif name in ("googlenet", "inception_v3"):
        model = models.get_model(name, aux_logits=False, init_weights=False, transform_input=False)
    else:
        model = (models.get_model if name in models.list_models() else timm.create_model)(name)
    return model, torch.randn(3, 3, side, side)


def norms_of(model):
    return [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]


def gradients(model, x, cotangent, mode):
    for norm in norms_of(model):
        norm.train(mode == "train")
    x = x.to(next(model.parameters()).dtype).requires_grad_() if x.is_floating_point() else x
    leaves = dict(model.named_parameters()) | ({"input": x} if x.requires_grad else {})
    found = torch.autograd.grad((model(x) * cotangent).sum(), [*leaves.values()], allow_unused=True)
    return {f"{mode}.{k}": g for k, g in zip(leaves, found, strict=True) if g is not None}


def results(model, x):
    """For a model with batch norms there are gradients in training too, with its dropout off."""
    narrow, wide = copy.deepcopy(model).eval(), copy.deepcopy(model).double().eval()
    named = {"input": x, "output": wide(x.double() if x.is_floating_point() else x)}
    named["cotangent"] = torch.randn_like(named["output"]).float()
    for mode in ["eval", "train"] if norms_of(model) else ["eval"]:
        exact, rounded = (
            gradients(m, x.detach(), named["cotangent"], mode) for m in (wide, narrow)
        )
        least = 1e-3 * max(g.norm() for g in exact.values())
        errors = [(rounded[k] - g).norm() / max(g.norm(), least) for k, g in exact.items()]
        named |= exact | {f"f32 error in {mode}": max(errors)}
    return {
        k: (v.float() if v.is_floating_point() else v).detach().clone().contiguous()
        for k, v in named.items()
    }


def export(model, x, stem):
    old = {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    new = {"dynamic_shapes": ({0: "batch"},), "verbose": False}
    default = "folded" if norms_of(model) else "default"
    ways = {
        f"old_{default}": [old],
        "old_whole": [old | {"do_constant_folding": False, "opset_version": v} for v in (11, 14)],
        f"new_{default}": [new],
        "new_whole": [new | {"optimize": False, "opset_version": 23}],
    }
    for way, attempts in ways.items():
        path = f"{stem}.{way}.onnx"
        for options in attempts:
            try:
                torch.onnx.export(model, (x[:2],), path, **options)
            except Exception as error:
                print(f"{path}: {str(error)[:100]}")
                continue
            # These name files of this machine.
            saved = onnx.load(path, load_external_data=False)
            for node in saved.graph.node:
                kept = [p for p in node.metadata_props if p.key.endswith(("fx_node", "scopes"))]
                node.ClearField("metadata_props")
                node.ClearField("doc_string")
                node.metadata_props.extend(kept)
            Path(path).write_bytes(saved.SerializeToString())
            break


def main():
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or PINNED:
        torch.manual_seed(0)
        model, x = model_and_input(name)
        # Many of a new model's weights are equal, and in the convnet so are the statistics.
        if name != "convnet" and x.is_floating_point():
            torch.optim.swa_utils.update_bn([torch.randn(4, *x.shape[1:])], model)
        stem = Path(sys.argv[1], name.split("/")[-1].replace(".", "_"))
        save_file(results(model, x), f"{stem}.safetensors")
        export(model.eval(), x, stem)


main()
