"""Times imported ONNX models beside ONNX Runtime and OpenVINO, and fine-tuning beside PyTorch."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from launch import peer_environment
from onnxruntime_peer import OnnxRuntime
from openvino_peer import OpenVino
from peer import Run
from report import markdown
from torchvision import models
from worker import distance, median_ms, wait_until_idle

MODELS = ["resnet18", "resnet50", "googlenet", "inception_v3", "mobilenet_v2"]
MODELS += ["vit_tiny_patch16_224"]
FINE_TUNED = ["resnet18", "inception_v3"]
THREADS = len(os.sched_getaffinity(0))
Timer = Callable[[], float]


def images_for(name: str, count: int) -> np.ndarray:
    side = 299 if name == "inception_v3" else 224
    return np.random.default_rng(0).standard_normal((count, 3, side, side), np.float32)


def make_model(name: str) -> torch.nn.Module:
    """With random weights, and running statistics that fit them. An export has no dropout."""
    torch.manual_seed(0)
    if name in ("googlenet", "inception_v3"):
        model = models.get_model(name, aux_logits=False, init_weights=False, dropout=0.0)
    else:
        model = (models.get_model if name in models.list_models() else timm.create_model)(name)
    torch.optim.swa_utils.update_bn([torch.from_numpy(images_for(name, 4))], model)
    return model.eval()  # type: ignore[no-any-return]


def exported(name: str, folder: Path, folds: bool) -> Path:
    path = folder / f"{name}{'' if folds else '.whole'}.onnx"
    if not path.exists():
        example = (torch.from_numpy(images_for(name, 2)),)
        free = ({0: "batch"},)
        torch.onnx.export(
            make_model(name), example, path, dynamic_shapes=free, optimize=folds, verbose=False
        )
    return path


def output_of(*command: object, env: dict[str, str] | None = None) -> list[float]:
    wait_until_idle()
    return list(map(float, subprocess.check_output(list(map(str, command)), env=env).split()))


def peer_turn(run: Run, seconds: float) -> float:
    wait_until_idle()
    return median_ms(run, seconds)


def medians(timers: list[Timer], rounds: int) -> list[float]:
    turns = [[timer() for timer in timers] for _ in range(rounds)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def spool_timer(path: Path, work: Path, options: argparse.Namespace, **batch: np.ndarray) -> Timer:
    np.savez(work / "batch.npz", allow_pickle=False, **batch)
    flags = ["--result", work / "result.npy", "--seconds", options.seconds]
    return lambda: output_of(options.bench, path, work / "batch.npz", *flags)[0]


def require_agreement(name: str, result: np.ndarray, work: Path) -> None:
    if not (error := distance(result, np.load(work / "result.npy"))) <= 1e-3:
        sys.exit(f"{name}: a peer's result differs from Spool's by {error:.1e} of its norm")


def compare_inference(work: Path, options: argparse.Namespace) -> None:
    peers: list[OnnxRuntime | OpenVino] = [OnnxRuntime("cpu", THREADS), OpenVino("cpu", THREADS)]
    lines = [["Model", "Batch", "Spool", f"ONNX Runtime {peers[0].version}"]]
    lines[0] += [f"OpenVINO {peers[1].version}", "Ratio"]
    ratios = []
    for name in options.names:
        path = exported(name, options.files or work, folds=True)
        for images in (images_for(name, 1), images_for(name, 16)):
            runs = [peer.run_model(str(path), images) for peer in peers]
            timers = [spool_timer(path, work, options, images=images)]
            timers += [partial(peer_turn, run, options.seconds) for run in runs]
            times = medians(timers, options.rounds)
            for run in runs:
                require_agreement(name, run()[0], work)
            ratios.append(min(times[1:]) / times[0])
            figures = [f"{time:.3g}" for time in times]
            lines.append([name, str(len(images)), *figures, f"**{ratios[-1]:.2f}**"])
    print(markdown(lines))
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")


def pytorch_turn(name: str, work: Path, seconds: float) -> None:
    """Prints the first loss, and the milliseconds of a step."""
    model = make_model(name).train().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch = np.load(work / "batch.npz")
    images = torch.from_numpy(batch["images"]).contiguous(memory_format=torch.channels_last)
    labels = torch.from_numpy(batch["labels"])
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, fused=True)

    def step() -> list[float]:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        return [loss.item()]

    print(step()[0], median_ms(step, seconds))


def compare_fine_tuning(name: str, work: Path, options: argparse.Namespace) -> list[str]:
    path = exported(name, options.files or work, folds=False)
    spool = spool_timer(path, work, options, images=images_for(name, 16), labels=np.arange(16))

    def pytorch() -> float:
        flags = ["--pytorch-turn", work, "--seconds", options.seconds]
        loss, time = output_of(sys.executable, "-B", __file__, name, *flags, env=peer_environment())
        require_agreement(name, np.array(loss), work)
        return time

    ours, theirs = medians([spool, pytorch], options.rounds)
    return [name, f"{ours:.0f}", f"{theirs:.0f}", f"**{theirs / ours:.2f}**"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare-peers --onnx", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=MODELS, help="models of torchvision or timm")
    add("--rounds", type=int, default=5)
    add("--seconds", type=float, default=1, help="the length of a turn")
    add("--files", type=Path, help="a folder that keeps the exported models between runs")
    add("--no-fine-tuning", action="store_true")
    add("--bench", default="build/release/bin/imported_bench")
    add("--pytorch-turn", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)
    if options.pytorch_turn:
        pytorch_turn(options.names[0], options.pytorch_turn, options.seconds)
        return

    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        compare_inference(work, options)
        tuned = [
            name for name in FINE_TUNED if name in options.names and not options.no_fine_tuning
        ]
        if tuned:
            heading = ["Fine-tuning", "Spool", f"PyTorch {torch.__version__}", "Ratio"]
            print(
                markdown([heading, *(compare_fine_tuning(name, work, options) for name in tuned)])
            )
        if "resnet50" in options.names:
            path = exported("resnet50", options.files or work, folds=True)
            size = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
            seconds, peak = sorted(output_of(options.bench, path) for _ in range(5))[2]
            print(f"Loading resnet50: {seconds:.3f} s, and {peak / size:.2f} times its files' size")


if __name__ == "__main__":
    main()
