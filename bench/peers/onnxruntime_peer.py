"""ONNX Runtime with all its graph optimisations, which is its default."""

import os

import numpy as np
from onnx_model import to_onnx
from peer import Arrays, Peer, Run

# Otherwise it reports its use over the network, from the import on.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime  # noqa: E402


class OnnxRuntime(Peer):
    version = onnxruntime.__version__

    def __init__(self, device: str, threads: int) -> None:
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = threads

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        return self.run_model(*to_onnx(weights, images))

    def run_model(self, model: bytes | str, x: np.ndarray) -> Run:
        session = onnxruntime.InferenceSession(model, self.options, ["CPUExecutionProvider"])
        feed = {session.get_inputs()[0].name: x}
        return lambda: session.run(None, feed)
