"""Times Spool and its peers alternately, on the same inputs, and checks that they agree."""

import argparse
import ctypes.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from peer import Spec
from report import Row, table, write_chart, write_table

HERE = Path(__file__).parent
CPU_PEERS = {"PyTorch": "PyTorch", "TensorFlow": "TensorFlow", "JAX": "Jax"}
GPU_PEERS = {"PyTorch": "PyTorch", "torch.compile": "Compiled"}
PEERS = CPU_PEERS | GPU_PEERS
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
# Long enough for the last runner's idle threads to stop spinning.
SETTLE_SECONDS = 0.25


class Worker:
    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name = name
        environment = {
            "LD_PRELOAD": ctypes.util.find_library("tcmalloc_minimal") or "",
            "TF_ENABLE_ONEDNN_OPTS": "1",
            "TF_CPP_MIN_LOG_LEVEL": "2",
            **os.environ,
            **(AVX2_ONLY if options.avx2 else {}),
        }
        script = [sys.executable, "-B", str(HERE / "worker.py")]
        self.process = subprocess.Popen(
            [*script, PEERS[name], options.device, str(options.threads), options.precision],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        self.version = self.read()

    def read(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.name} stopped"))

    def ask(self, **request: Any) -> Any:
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self.read()


def run_spool(options: argparse.Namespace, *arguments: str) -> str:
    command = [options.bench, "--workloads", options.workloads, "--device", options.device]
    command += ["--threads", str(options.threads), *["--avx2"] * options.avx2, *arguments]
    command += ["--precision", options.precision]
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        sys.exit(finished.returncode)
    return finished.stdout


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

    times: dict[str, list[float]] = {"Spool": [], **{worker.name: [] for worker in able}}
    for _ in range(options.rounds):
        time.sleep(SETTLE_SECONDS)
        output = run_spool(options, "--json", "--seconds", str(options.seconds), name)
        times["Spool"].append(json.loads(output)[name])
        for worker in able:
            times[worker.name].append(worker.ask(seconds=options.seconds))
            time.sleep(SETTLE_SECONDS)
    medians = {runner: statistics.median(values) for runner, values in times.items()}
    return Row(name, medians.pop("Spool"), medians, faults)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/compare-peers", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="workloads to run; all of them unless given")
    add("--python", help="an interpreter that has the peers, in place of installing them")
    add("--bench", default="build/release/bin/spool_bench", help="a spool_bench that is built")
    add("--workloads", default=str(HERE.parent / "workloads.json"))
    add("--peers", help="a comma-separated choice of the device's peers; all of them unless given")
    add("--device", default="cpu", help="on a GPU, the peers are PyTorch and torch.compile")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--avx2", action="store_true", help="hold everyone to AVX2")
    add("--precision", choices=("f32", "bf16"), default="f32", help="bf16 times products only")
    add("--rounds", type=int, default=7, help="how often each runner has a turn")
    add("--seconds", type=float, default=0.3, help="the length of a turn")
    add("--write", action="store_true", help="update docs/performance.md and its chart")
    options = parser.parse_args()
    known = CPU_PEERS if options.device == "cpu" else GPU_PEERS
    if options.precision == "bf16":
        known = {name: peer for name, peer in known.items() if name != "JAX"}
    options.peers = options.peers.split(",") if options.peers else list(known)
    if unknown := set(options.peers) - set(known):
        parser.error(f"unknown peers: {', '.join(unknown)}; choose from {', '.join(known)}")
    if options.write and (options.device, options.precision) != ("cpu", "f32"):
        parser.error("--write updates the tables of the CPU in f32")
    return options


def read_specs(options: argparse.Namespace) -> list[Spec]:
    groups = json.loads(Path(options.workloads).read_bytes())
    specs = {spec["name"]: spec for group in groups.values() for spec in group}
    if unknown := set(options.names) - set(specs):
        sys.exit(f"{options.workloads} has no workload named {', '.join(unknown)}")
    chosen = [specs[name] for name in options.names or specs]
    products = ("conv", "conv_transpose", "matmul", "train")
    return [spec for spec in chosen if options.precision == "f32" or spec["op"] in products]


def main() -> None:
    options = parse_options()
    specs = read_specs(options)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    workers = [w for w in (Worker(name, options) for name in options.peers) if w.version]
    if not workers:
        sys.exit(f"{sys.executable} has none of {', '.join(options.peers)}")

    rows = []
    for spec in specs:
        rows.append(measure(spec, workers, options))
        print(rows[-1], file=sys.stderr)
    versions = {worker.name: worker.version for worker in workers}
    print(table(rows, versions))
    if any(row.faults for row in rows):
        sys.exit("Results differ; see the lines above the table.")
    if options.write:
        docs, stem = HERE.parents[1] / "docs", Path(options.workloads).stem
        write_table(docs / "performance.md", stem, table(rows, versions))
        if stem == "workloads":
            write_chart(docs / "performance.svg", rows)


if __name__ == "__main__":
    main()
