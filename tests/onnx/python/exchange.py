"""What the ONNX tests in Python share. Each takes the path of onnx_tests."""

import os
import subprocess
import sys
import warnings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
try:
    import ml_dtypes  # noqa: F401  It gives NumPy bf16.
    import numpy as np
    import onnx
    import onnxruntime
    from safetensors.numpy import load_file, save_file
except ImportError as error:
    print(f"Skipped: {error}")
    sys.exit(77)

warnings.simplefilter("ignore")
onnxruntime.set_default_logger_severity(4)
__all__ = ["load_file", "np", "onnx"]


def run_spool(case, folder):
    subprocess.run(
        [sys.argv[1], "--no-skip", "--minimal", f"--test-case=exchange: {case}"],
        env=os.environ | {"SPOOL_ONNX_CASES": str(folder)},
        check=True,
    )


def save_list(path, arrays):
    save_file({str(i): np.array(x, order="C") for i, x in enumerate(arrays)}, path)


def load_list(path):
    named = load_file(path)
    return [named[str(i)] for i in range(len(named))]


def refusal(folder):
    path = folder / "refusal"
    return path.read_text().replace(str(folder), "") if path.exists() else None


def run_onnxruntime(model, inputs, optimizes=True):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options)
    return session.run(None, {p.name: x for p, x in zip(session.get_inputs(), inputs, strict=True)})


def difference(actual, expected, rtol, atol):
    """What is wrong with a list of arrays, or None."""
    if len(actual) != len(expected):
        return f"{len(actual)} outputs for {len(expected)}"
    for i, (a, b) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"output {i} is {a.dtype}{a.shape}, not {b.dtype}{b.shape}"
        if b.dtype.kind in "biu":
            is_right = a == b
        else:
            a, b = a.astype(float), b.astype(float)
            is_right = np.isclose(a, b, rtol, atol, equal_nan=True)
        if not is_right.all():
            return f"output {i} has {a[~is_right][:4]} for {b[~is_right][:4]}"
    return None


def finish(faults):
    for name, fault in faults.items():
        print(f"WRONG {name}: {fault}")
    sys.exit(1 if faults else 0)
