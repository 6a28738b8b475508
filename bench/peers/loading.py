"""Times the loading of pictures beside torchvision, and of a table beside pandas."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from launch import peer_environment
from PIL import Image
from report import markdown
from torchvision import datasets, io
from torchvision.transforms import v2

MEAN, DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
Timer = Callable[[], float]


def write_pictures(folder: Path, count: int) -> None:
    """Noise with the 1/f spectrum of photographs, so that the files are as large as theirs."""
    random = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(375)[:, None], np.fft.rfftfreq(500)) + 1e-2
    for index in range(count):
        spectrum = np.fft.rfft2(random.normal(size=(4, 375, 500))) / frequency
        planes = np.fft.irfft2(spectrum)
        pixels = 128 + (45 * planes[:1] + 15 * planes[1:]) / planes.std()
        (folder / str(index % 4)).mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(pixels.clip(0, 255).astype("u1").transpose(1, 2, 0))
        picture.save(folder / str(index % 4) / f"{index}.jpg", quality=90)


def write_table(path: Path, rows: int) -> None:
    """Five columns each of counts, prices, six decimals, and all of f64's digits."""
    random = np.random.default_rng(0)
    size = (rows, 5)
    kinds = [random.integers(0, 10000, size), random.uniform(0, 1000, size).round(2)]
    kinds += [random.normal(size=size).round(6), random.normal(size=size)]
    table = pd.concat([pd.DataFrame(kind) for kind in kinds], axis=1, ignore_index=True)
    table.add_prefix("x").to_csv(path, index=False)


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def torchvision_epoch(folder: Path, with_pillow: bool, jitter: bool) -> Timer:
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    steps += [v2.ColorJitter(0.4, 0.4, 0.4, 0.1)] * jitter + [v2.ToImage()] * with_pillow
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, DEVIATION, inplace=True)]
    read = datasets.folder.pil_loader if with_pillow else partial(io.decode_image, mode="RGB")
    loader = torch.utils.data.DataLoader(
        datasets.ImageFolder(folder, v2.Compose(steps), loader=read),
        batch_size=64,
        shuffle=True,
        num_workers=len(os.sched_getaffinity(0)),
        persistent_workers=True,
        multiprocessing_context="fork",
    )
    return partial(seconds_of, lambda: sum(1 for _ in loader))


def spool_timer(*command: object) -> Timer:
    return lambda: float(subprocess.check_output(list(map(str, command)), env={}))


def medians(timers: list[Timer], rounds: int) -> list[float]:
    """They take turns, and the first round only warms them up."""
    turns = [[timer() for timer in timers] for _ in range(rounds + 1)]
    return [statistics.median(times[1:]) for times in zip(*turns, strict=True)]


def compare_pictures(folder: Path, options: argparse.Namespace) -> None:
    sizes = [os.path.getsize(path) for path, _ in datasets.ImageFolder(folder).samples]
    print(f"Pictures a second, of {len(sizes)} files of {statistics.mean(sizes) / 1000:.0f} kB")
    lines = [["Augmentation", "Spool", "Spool, whole", "Pillow", "decode_image"]]
    lines[0] += ["Against Pillow", "Against decode_image"]
    for name, jitter in [("Crop, flip, normalise", False), ("And colour jitter", True)]:
        command = [options.bench, "--pictures", folder, *["--jitter"] * jitter]
        timers = [spool_timer(*command), spool_timer(*command, "--whole")]
        timers += [torchvision_epoch(folder, pillow, jitter) for pillow in (True, False)]
        rates = [len(sizes) / seconds for seconds in medians(timers, options.rounds)]
        ratios = [f"{rates[0] / rate:.2f}" for rate in rates[2:]]
        lines.append([name, *(f"{rate:.0f}" for rate in rates), *ratios])
    print(markdown(lines))


def compare_tables(path: Path, options: argparse.Namespace) -> None:
    first_load = (
        "import sys, time, pandas; start = time.perf_counter(); pandas.read_csv(sys.argv[1]);"
        "print(time.perf_counter() - start)"
    )
    print(f"Seconds for a table, with pandas {pd.__version__}")
    lines = [["Rows", "MB", "Load", "Spool", "pandas", "Against pandas"]]
    for rows in (options.rows // 10, options.rows):
        write_table(path, rows)
        timers: list[Timer] = [
            spool_timer(options.bench, "--table", path),
            lambda: float(subprocess.check_output([sys.executable, "-c", first_load, path])),
            spool_timer(options.bench, "--table", path, "--again"),
            partial(seconds_of, partial(pd.read_csv, path)),
        ]
        times = medians(timers, options.rounds)
        for load, (ours, theirs) in [("First", times[:2]), ("Later", times[2:])]:
            figures = [f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.2f}"]
            lines.append([f"{rows:,}", f"{path.stat().st_size / 1e6:.0f}", load, *figures])
    print(markdown(lines))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare-peers --loading", description=__doc__)
    add = parser.add_argument
    add("--folder", type=Path, help="your own pictures, with a subfolder for each class")
    add("--pictures", type=int, default=2048, help="how many to generate otherwise")
    add("--rows", type=int, default=1_000_000)
    add("--rounds", type=int, default=5)
    add("--bench", default="build/release/bin/loading_bench")
    options = parser.parse_args()
    if "LD_PRELOAD" not in os.environ:
        os.execve(sys.executable, sys.orig_argv, peer_environment())

    with tempfile.TemporaryDirectory() as work:
        if not options.folder:
            write_pictures(Path(work), options.pictures)
        compare_pictures(options.folder or Path(work), options)
        compare_tables(Path(work, "table.csv"), options)


if __name__ == "__main__":
    main()
