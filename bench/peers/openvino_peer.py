"""OpenVINO, tuned for latency. It is told its precision, or it would use bf16 where it can."""

import sys

import numpy as np
from onnx_model import to_onnx
from peer import Arrays, Peer, Run

# If it can import this package, it reports its use over the network.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino  # noqa: E402


class OpenVino(Peer):
    version = openvino.__version__.partition("-")[0]

    def __init__(self, device: str, threads: int) -> None:
        self.core = openvino.Core()
        self.settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads}

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        return self.run_model(*to_onnx(weights, images))

    def run_model(self, model: bytes | str, x: np.ndarray) -> Run:
        settings = self.settings | {"INFERENCE_PRECISION_HINT": "bf16" if self.mixed else "f32"}
        compiled = self.core.compile_model(self.core.read_model(model), "CPU", settings)
        request = compiled.create_infer_request()
        return lambda: [request.infer([x], share_inputs=True, share_outputs=True)[0]]
