"""Records what torchvision makes of a generated picture. Needs torchvision and safetensors."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms import functional as f

# What Spool's generators with these seeds draw first.
CHANCES = {
    3: [0.116826, 0.765231, 0.551533, 0.607721],
    4: [0.710927, 0.956585, 0.589378, 0.018606],
}


def main():
    y, x, c = np.indices((45, 62, 3))
    rings = ((x - 25) ** 2 + (y - 20) ** 2) // (2 + c) % 200 + x * y % 53
    image = Image.fromarray(rings.astype("u1"))
    values = {"picture": f.pil_to_tensor(image)}
    for mode in (InterpolationMode.BILINEAR, InterpolationMode.BICUBIC):
        for side, crop in [(9, 8), (32, 27), (56, 24)]:
            part = f.center_crop(f.resize(image, side, mode), crop)
            values[f"{mode.value}/{side}"] = f.pil_to_tensor(part)
    values["padded"] = f.pil_to_tensor(f.center_crop(image, (50, 3)))
    values["nearest"] = f.pil_to_tensor(f.resize(image, (20, 31), InterpolationMode.NEAREST))
    small = f.to_tensor(f.center_crop(image, 12))
    values["normalized"] = f.normalize(small, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])

    for seed, chances in CHANCES.items():
        brightness, contrast, saturation = (0.5 + chance for chance in chances[:3])
        values[f"brightness/{seed}"] = 255 * f.adjust_brightness(small, brightness)
        values[f"contrast/{seed}"] = 255 * f.adjust_contrast(small, contrast)
        values[f"saturation/{seed}"] = 255 * f.adjust_saturation(small, saturation)
        values[f"hue/{seed}"] = 255 * f.adjust_hue(small, chances[3] - 0.5)
    values = {name: value.movedim(0, -1).contiguous() for name, value in values.items()}

    torch.manual_seed(0)
    parts = [RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(50000)]
    values["mean_part"] = torch.tensor(parts).double().mean(0)
    save_file(values, Path(__file__).with_name("torchvision.safetensors"))


if __name__ == "__main__":
    main()
