"""Spool's files pass ONNX's checker, and ONNX Runtime gives Spool's results for any batch."""

import re
import tempfile
from pathlib import Path

from exchange import difference, finish, load_list, onnx, refusal, run_onnxruntime, run_spool

# Among the op samples: those that ONNX lacks, which are mostly gradient rules.
MAY_BE_REFUSED = r"of (cholesky|solve|logdet|ties|\w+_slope|\w+_grad)$|op random|weights depend on"


def inner_transposes(graph):
    edges = {port.name for port in [*graph.input, *graph.output]}
    moves = [node for node in graph.node if node.op_type == "Transpose"]
    return [node.name for node in moves if edges.isdisjoint([*node.input, *node.output])]


def fault_of(folder):
    if message := refusal(folder):
        is_right = re.search(MAY_BE_REFUSED, message)
        return None if is_right and folder.name.startswith("op ") else message
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    if folder.name.startswith("images") and inner_transposes(model.graph):
        return f"it has {inner_transposes(model.graph)}"
    for size in (1, 3, 7):
        outputs = run_onnxruntime(folder / "model.onnx", load_list(folder / f"inputs{size}"))
        if fault := difference(outputs, load_list(folder / f"outputs{size}"), 1e-4, 2e-5):
            return f"at batch {size}, {fault}"
    return None


def main():
    faults = {}
    with tempfile.TemporaryDirectory() as temporary:
        run_spool("export samples", temporary)
        folders = sorted(Path(temporary).iterdir())
        for folder in folders:
            try:
                fault = fault_of(folder)
            except Exception as error:
                fault = str(error)[:400]
            if fault:
                faults[folder.name] = fault
        print(f"{sum(not refusal(folder) for folder in folders)} of {len(folders)} are exported")
    finish(faults)


main()
