"""Trains the demo's quickest recipe for 0.937 on Fashion-MNIST, in Spool and in PyTorch."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from launch import peer_environment
from report import markdown

RECIPE = ["--net", "plain", "--epochs", "6", "--augment", "--mirror-test"]
PYTORCH = [sys.executable, "-B", str(Path(__file__).with_name("recipe_pytorch.py"))]
RUNNERS = ("Spool", "Spool-eager", "PyTorch", "torch.compile")


def train(runner: str, seed: int, options: argparse.Namespace) -> tuple[str, float]:
    """The test accuracy, and the seconds from the program's start to its end."""
    with tempfile.TemporaryDirectory() as folder:
        if runner.startswith("Spool"):
            command = [options.demo, "--output", folder, *["--eager"] * (runner != "Spool")]
            environment = dict(os.environ)
        else:
            command = [*PYTORCH, *["--compile"] * (runner != "PyTorch")]
            environment = peer_environment()
        command += [*RECIPE, "--seed", str(seed), "--data", options.data]
        command += ["--steps", str(options.steps)] if options.steps is not None else []
        start = time.perf_counter()
        run = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=environment)
        seconds = time.perf_counter() - start
    if run.returncode:
        sys.exit(f"{runner} failed")
    accuracy = run.stdout.split()[-1]
    print(f"{runner}, seed {seed}: {accuracy} in {seconds:.1f} s", file=sys.stderr)
    return accuracy, seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/compare-peers --recipe", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, nargs="+", default=[0, 1, 2])
    add("--runners", nargs="+", choices=RUNNERS, default=["Spool", "PyTorch"])
    add("--steps", type=int, help="stop at this step, to try the command out")
    add("--data", default="/usr/share/datasets/fashion-mnist", help="the four IDX files, gzipped")
    add("--demo", default="build/release/bin/inception")
    options = parser.parse_args()

    lines = [["Seed", *(f"{r}, {unit}" for r in options.runners for unit in ("accuracy", "s"))]]
    for seed in options.seeds:
        lines.append([str(seed)])
        for runner in options.runners:
            accuracy, seconds = train(runner, seed, options)
            lines[-1] += [accuracy, f"{seconds:.1f}"]
    print(markdown(lines))


if __name__ == "__main__":
    main()
