"""Times Spool and its peers alternately, on the same inputs, and checks that they agree."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from launch import peer_environment
from peer import Spec, is_compiled
from report import Row, around_table, table, write_chart, write_table

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
PAGES = {"f32": DOCS / "performance.md", "bf16": DOCS / "precision.md"}
# Each peer's class, which is in the module of that name with "_peer" after it.
PEERS = {
    "PyTorch": "PyTorch",
    "torch.compile": "Compiled",
    "TensorFlow": "TensorFlow",
    "JAX": "Jax",
    "ONNX Runtime": "OnnxRuntime",
    "OpenVINO": "OpenVino",
}
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
# Of each result, relative to its norm. Adam's first steps take only the sign of a gradient, so they
# magnify rounding where one is near zero.
OP_TOLERANCE, TRAINING_TOLERANCE = 1e-4, 2e-3
# bf16 has 8 bits, and the peers also round their results to it.
BF16_TOLERANCE = 2e-2
# A peer that takes this many times as long as another cannot set the ratio, so one turn is enough.
FAR_BEHIND = 4


class Worker:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name = name
        environment = peer_environment() | (AVX2_ONLY if options.avx2 else {})
        if name == "OpenVINO":  # It aborts under tcmalloc, and plans its memory beforehand anyway.
            del environment["LD_PRELOAD"]
        script = [sys.executable, "-B", str(HERE / "worker.py")]
        self.process = subprocess.Popen(
            [*script, PEERS[name], options.device, str(options.threads), options.precision],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def read(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.name} stopped"))

    def ask(self, **request: Any) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.read()


def run_spool(options: argparse.Namespace, *arguments: str) -> str:
    command = [options.bench, "--workloads", options.workloads, "--device", options.device]
    command += ["--threads", str(options.threads), *["--avx2"] * options.avx2, *arguments]
    if "--precision" not in arguments:
        command += ["--precision", options.precision]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


def medians(turns: dict[str, list[float]]) -> dict[str, float]:
    return {runner: statistics.median(times) for runner, times in turns.items()}


def measure(spec: Spec, workers: list[Worker], options: argparse.Namespace) -> Row:
    name = spec["name"]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/workload.safetensors"
        run_spool(options, "--dump", path, name)
        errors = {worker: worker.ask(spec=spec, path=path) for worker in workers}
    able = [worker for worker in workers if errors[worker] is not None]
    tolerance = TRAINING_TOLERANCE if spec["op"] == "train" else OP_TOLERANCE
    if options.precision == "bf16":
        tolerance = BF16_TOLERANCE
    faults = [f"{w.name} by {errors[w]:.1e}" for w in able if not errors[w] <= tolerance]

    def spool_turn(*flags: str) -> float:
        output = run_spool(options, "--json", "--seconds", str(options.seconds), *flags, name)
        return float(json.loads(output)[name])

    ours = []
    flags = {"f32": ["--precision", "f32"]} if options.precision == "bf16" else {}
    if is_compiled(spec):
        flags["eager"] = ["--eager"]
    variants: dict[str, list[float]] = {variant: [] for variant in flags}
    times: dict[str, list[float]] = {worker.name: [] for worker in able}
    for _ in range(options.rounds):
        ours.append(spool_turn())
        for variant, turns in variants.items():
            turns.append(spool_turn(*flags[variant]))
        for worker in able:
            times[worker.name].append(worker.ask(seconds=options.seconds))
        best = {worker: min(times[worker.name]) for worker in able}
        able = [worker for worker in able if best[worker] < FAR_BEHIND * min(best.values())]
    return Row(name, statistics.median(ours), medians(variants), medians(times), faults)


def fair_peers(options: argparse.Namespace) -> list[str]:
    if options.device != "cpu":
        return ["PyTorch", "torch.compile"]
    if options.precision == "bf16":
        return ["PyTorch", "torch.compile", "TensorFlow", "OpenVINO"]
    # ONNX Runtime cannot be held to AVX2.
    return [name for name in PEERS if not (options.avx2 and name == "ONNX Runtime")]


def has_work(peer: str, specs: list[Spec]) -> bool:
    if peer in ("ONNX Runtime", "OpenVINO"):
        return any(spec["op"] == "infer" for spec in specs)
    return peer != "torch.compile" or any(map(is_compiled, specs))


def marker_of(spec: Spec, options: argparse.Namespace) -> str:
    """The name of the table that the workload goes in."""
    return Path(options.workloads).stem + ", compiled" * is_compiled(spec)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare-peers", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads to run; all of them unless given")
    add("--python", help="an interpreter that has the peers, in place of installing them")
    add(
        "--recipe",
        help="train to 0.937 on Fashion-MNIST instead; it has flags of its own",
        action="store_true",
    )
    add("--bench", default="build/release/bin/spool_bench", help="a spool_bench that is built")
    add("--workloads", default=str(HERE.parent / "workloads.json"))
    add("--peers", help="a comma-separated choice of the device's peers; all of them unless given")
    add("--device", default="cpu", help="on a GPU, the peers are PyTorch and torch.compile")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--avx2", action="store_true", help="hold everyone to AVX2")
    add("--precision", choices=("f32", "bf16"), default="f32", help="bf16 times products only")
    add("--rounds", type=int, default=7, help="how often each runner has a turn")
    add("--seconds", type=float, default=0.3, help="the length of a turn")
    add("--write", action="store_true", help="update the docs' tables for this precision")
    options = parser.parse_args()
    known = fair_peers(options)
    options.peers = options.peers.split(",") if options.peers else known
    if unknown := set(options.peers) - set(known):
        parser.error(f"unknown peers: {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.write and options.device != "cpu":
        parser.error("--write updates the tables of the CPU")
    return options


def read_specs(options: argparse.Namespace) -> list[Spec]:
    groups = json.loads(Path(options.workloads).read_bytes())
    specs = {spec["name"]: spec for group in groups.values() for spec in group}
    if unknown := set(options.names) - set(specs):
        sys.exit(f"{options.workloads} has no workload named {', '.join(unknown)}")
    chosen = [specs[name] for name in options.names or specs]
    products = ("conv", "conv_transpose", "matmul", "train", "infer")
    may_round = [s for s in chosen if s["op"] in products and s.get("dtype", "f32") == "f32"]
    return may_round if options.precision == "bf16" else chosen


def main() -> None:
    options = parse_options()
    specs = read_specs(options)
    page = PAGES[options.precision]
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    tables: dict[str, list[Row]] = {marker_of(spec, options): [] for spec in specs}
    if options.write:
        for marker in tables:
            around_table(page, marker)  # Fails before the measuring, not after it.
    started = [Worker(name, options) for name in options.peers if has_work(name, specs)]
    versions = {worker.name: worker.read() for worker in started}
    if missing := [name for name, version in versions.items() if not version]:
        print(f"{sys.executable} lacks {', '.join(missing)}", file=sys.stderr)
    workers = [worker for worker in started if versions[worker.name]]
    if not workers:
        sys.exit(f"None of {', '.join(options.peers)} can run these workloads")

    rows = []
    for spec in specs:
        rows.append(measure(spec, workers, options))
        tables[marker_of(spec, options)].append(rows[-1])
        print(rows[-1], file=sys.stderr)
    texts = {marker: table(part, versions) for marker, part in tables.items()}
    print(*texts.values(), sep="\n\n")
    if any(row.faults for row in rows):
        sys.exit("Results differ; see the lines above the table.")
    if options.write:
        for marker, text in texts.items():
            write_table(page, marker, text)
        if (Path(options.workloads).stem, options.precision) == ("workloads", "f32"):
            write_chart(page.with_suffix(".svg"), rows)


if __name__ == "__main__":
    main()
