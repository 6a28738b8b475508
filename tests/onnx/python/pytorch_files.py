"""Files from PyTorch's exporters give its outputs and gradients, and can be exported again.

A second argument is a folder that make_pytorch_files.py has filled, in place of the pinned one.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from exchange import (
    finish,
    load_file,
    load_list,
    np,
    onnx,
    refusal,
    run_onnxruntime,
    run_spool,
    save_list,
)


def error_of(actual, expected, least=0.0):
    if actual.shape != expected.shape:
        return np.inf
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), least, 1e-30)


def wrong_results(folder, expected):
    is_folded = "folded" in folder.name
    onnx.checker.check_model(folder / "again.onnx", full_check=True)
    inputs = [x[:1] for x in load_list(folder / "inputs")]
    again = run_onnxruntime(folder / "again.onnx", inputs)[0]
    errors = {
        "output": error_of(load_list(folder / "outputs")[0], expected["output"]),
        "compiled": error_of(load_list(folder / "compiled")[0], expected["output"]),
        "exported": error_of(again, expected["output"][:1]),
    }
    mode = "train" if (folder / "train").exists() else "eval"
    known = {k.removeprefix(f"{mode}."): v for k, v in expected.items() if k.startswith(f"{mode}.")}
    for dtype in ("f32", "f64"):
        gradients = load_file(folder / f"gradients {dtype}")
        # A folded batch norm changes the weights before it, and so their gradients.
        names = known.keys() & gradients.keys() & {*(["input"] if is_folded else known)}
        # A bias before a norm has a gradient of 0, and so only rounding errors.
        least = 1e-3 * max(np.linalg.norm(known[name]) for name in names)
        errors[dtype] = max(error_of(gradients[name], known[name], least) for name in names)
    # In a large net rounding flips some relus, as it does in PyTorch, unless all is in f64.
    only_shown = {"f32", "f64" if is_folded else ""} if sys.argv[2:] else set()
    # Recurrent weights are renamed and joined, and the older exporter does not mark buffers.
    if "whole" in folder.name and not folder.name.startswith(("lstm", "gru", "twins.old")):
        errors["names that differ"] = len(known.keys() ^ gradients.keys())
    print(f"{folder.name}:", *(f"{name} {error:.1g}," for name, error in errors.items()), end=" ")
    print(f"PyTorch's f32 {expected[f'f32 error in {mode}']:.1g}", flush=True)
    return [name for name in errors.keys() - only_shown if not errors[name] <= 1e-3]


def main():
    files = Path(sys.argv[2]) if sys.argv[2:] else Path(__file__).parent / "pytorch"
    faults = {}
    for path in sorted(files.glob("*.onnx")):
        expected = load_file(files / f"{path.name.split('.')[0]}.safetensors")
        for mode in (
            ["eval", "train"] if "whole" in path.name and "train.input" in expected else ["eval"]
        ):
            with tempfile.TemporaryDirectory() as temporary:
                folder = Path(temporary, f"{path.stem}.{mode}")
                folder.mkdir()
                shutil.copy(path, folder / "model.onnx")
                for data in files.glob(f"{path.name}.data"):
                    shutil.copy(data, folder)
                (folder / mode).touch()
                save_list(
                    folder / "inputs",
                    [expected[k] for k in sorted(expected) if k.startswith("input")],
                )
                save_list(folder / "cotangent", [expected["cotangent"]])
                run_spool("run models", temporary)
                if fault := refusal(folder) or wrong_results(folder, expected):
                    faults[folder.name] = fault
    finish(faults)


main()
