"""Runs one peer in a process of its own, answering each line of JSON with another."""

import importlib
import json
import statistics
import sys
import time
from typing import Any

import numpy as np
from models import fold_norms
from peer import Arrays, Peer, Run, Spec, UnsupportedError, is_compiled
from safetensors.numpy import load_file


def numbered(arrays: Arrays, prefix: str) -> list[np.ndarray]:
    count = sum(name.startswith(prefix) for name in arrays)
    return [arrays.pop(f"{prefix}{index}") for index in range(count)]


def build(peer: Peer, spec: Spec, arrays: Arrays) -> Run:
    if spec["op"] == "chain":
        return peer.chain(spec["steps"], arrays["x"], arrays["a"])
    if spec["op"] in ("train", "per_sample"):
        examples, labels = arrays.pop("examples"), arrays.pop("labels")
        method = peer.train if spec["op"] == "train" else peer.per_sample
        return method(spec, arrays, examples, labels)
    if spec["op"] == "infer":
        images = arrays.pop("images")
        return peer.infer(fold_norms(arrays), images)
    if "cotangent" not in arrays:
        return peer.forward(spec, numbered(arrays, "input"))
    return peer.op(spec, numbered(arrays, "input"), arrays["cotangent"])


def distance(actual: np.ndarray, expected: np.ndarray) -> float:
    """Relative to the norm. Integers and bools must be equal."""
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else np.inf
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def prepare(peer: Peer, spec: Spec, path: str) -> tuple[Run, float]:
    """The workload, and how far its results are from Spool's."""
    arrays = load_file(path)
    expected = numbered(arrays, "result")
    run = build(peer, spec, arrays)
    if is_compiled(spec):  # Spool's are those of its third repeat, which only here can differ.
        run()
        run()
    pairs = zip(peer.to_numpy(spec, run()), expected, strict=True)
    return run, float(np.max([distance(*pair) for pair in pairs]))


def median_ms(run: Run, seconds: float) -> float:
    """As spool_bench times its own repeats."""

    def repeat(least: int, budget: float) -> list[float]:
        times: list[float] = []
        end = time.perf_counter() + budget
        while len(times) < least or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return times

    # When one repeat outlasts the whole turn, the better of these two stands for it.
    if (quickest := min(repeat(2, seconds / 4))) > seconds > 0:
        return 1e3 * quickest
    return 1e3 * statistics.median_high(repeat(3, seconds))


def wait_until_idle() -> None:
    """Idle threads spin for a while, and would slow whoever has the next turn."""
    interval = 0.02
    for _ in range(50):
        start = time.process_time()
        time.sleep(interval)
        if time.process_time() - start < interval / 20:
            return


def answer(value: Any) -> None:
    wait_until_idle()
    print(json.dumps(value), flush=True)


def main() -> None:
    class_name, device, threads, precision = sys.argv[1:]
    try:
        module = importlib.import_module(f"{class_name.lower()}_peer")
    except ModuleNotFoundError:
        answer(None)
        return
    peer = getattr(module, class_name)(device, int(threads))
    peer.mixed = precision == "bf16"
    answer(peer.version)
    run: Run = list
    for line in sys.stdin:
        request = json.loads(line)
        if "seconds" in request:
            answer(median_ms(run, request["seconds"]))
            continue
        try:
            run, error = prepare(peer, request["spec"], request["path"])
            answer(error)
        except UnsupportedError:
            answer(None)


if __name__ == "__main__":
    main()
