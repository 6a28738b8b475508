"""Saves one picture of six flat squares in the forms that cameras and editors use. Needs Pillow."""

import struct
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(__file__).parent / "fixtures"
COLOURS = [[(200, 30, 30), (30, 200, 30), (30, 30, 200)], [(0,) * 3, (128,) * 3, (255,) * 3]]
PIXELS = np.array(COLOURS, "u1").repeat(8, 0).repeat(8, 1)


def save_jpeg(picture, name, **options):
    picture.save(FOLDER / name, **{"quality": 95, "subsampling": 0, "optimize": True, **options})


def save_interlaced_rgb16(name):
    """Pillow writes neither."""

    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    wide = (PIXELS.astype("u2") * 257).astype(">u2")
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4)]
    passes += [(2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [b"\0" + row.tobytes() for y, x, dy, dx in passes for row in wide[y::dy, x::dx]]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 24, 16, 16, 2, 0, 0, 1))
    data = chunk(b"IDAT", zlib.compress(b"".join(rows)))
    (FOLDER / name).write_bytes(b"\x89PNG\r\n\x1a\n" + header + data + chunk(b"IEND", b""))


def main():
    image = Image.fromarray(PIXELS)
    image.save(FOLDER / "plain.png")
    image.quantize(6).save(FOLDER / "palette.png")
    white = PIXELS.min(-1, keepdims=True) == 255
    with_alpha = np.dstack([PIXELS, np.full_like(white, 255, "u1")]) * ~white
    Image.fromarray(with_alpha).save(FOLDER / "transparent.png")
    Image.fromarray(PIXELS * ~white + white * np.uint8(1)).save(
        FOLDER / "colour_key.png", transparency=(1, 1, 1)
    )
    classes = Image.fromarray(np.arange(6, dtype="u1").reshape(2, 3).repeat(8, 0).repeat(8, 1))
    classes.putpalette(np.array([*COLOURS[0], *COLOURS[1][:2], (9, 9, 9)], "u1").tobytes())
    classes.save(FOLDER / "palette_transparent.png", transparency=5)
    save_interlaced_rgb16("interlaced16.png")

    green = PIXELS[..., 1]
    Image.fromarray(green).save(FOLDER / "grey.png")
    Image.fromarray(green.astype("u2") * 257).save(FOLDER / "grey16.png")
    Image.fromarray(np.dstack([green * 0, 255 - green])).save(FOLDER / "grey_alpha.png")
    Image.fromarray(green > 127).save(FOLDER / "one_bit.png")
    save_jpeg(Image.fromarray(green), "grey.jpg")

    save_jpeg(image, "progressive.jpg", progressive=True)
    save_jpeg(image.convert("CMYK"), "cmyk.jpg")
    turn = Image.Transpose
    as_stored = [turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE]
    as_stored += [turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270]
    for orientation, method in enumerate(as_stored, 2):
        exif = Image.Exif()
        exif[0x0112] = orientation
        save_jpeg(image.transpose(method), f"orientation{orientation}.jpg", exif=exif)
        if orientation == 6:
            image.transpose(method).save(FOLDER / "orientation6.png", exif=exif)

    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (45, 61, 3), "u1"))
    save_jpeg(noise, "noise_422_restarts.jpg", quality=50, subsampling=1, restart_marker_rows=1)
    save_jpeg(noise, "noise_420_progressive.jpg", quality=50, subsampling=2, progressive=True)


if __name__ == "__main__":
    main()
