"""PyTorch under torch.compile. On a GPU, each whole step is also replayed as one CUDA graph."""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from peer import Arrays, Run, Spec, UnsupportedError
from pytorch_peer import PyTorch, op_function
from torch import Tensor
from torch._inductor import config as inductor
from torch._inductor.cpu_vec_isa import pick_vec_isa


class Compiled(PyTorch):
    def __init__(self, device: str, threads: int) -> None:
        super().__init__(device, threads)
        if self.device.type == "cuda":  # The default stream cannot be captured.
            torch.cuda.set_stream(torch.cuda.Stream(self.device))
        elif not pick_vec_isa():
            sys.exit("Inductor cannot build vector code here, so torch.compile is no fair peer")

    def op(self, spec: Spec, inputs: list[np.ndarray], cotangent: np.ndarray) -> Run:
        if spec["op"] != "elementwise":
            raise UnsupportedError
        function = op_function(spec)

        # As one graph, so that both passes fuse into one loop.
        def both_passes(x: Tensor, upstream: Tensor) -> list[Tensor]:
            output, pullback = torch.func.vjp(function, x)[:2]
            return [output, *pullback(upstream)]

        step, arguments = self.prepared(both_passes), [*map(self.tensor, (*inputs, cotangent))]
        return self.repeated(lambda: step(*arguments))

    def forward(self, spec: Spec, inputs: list[np.ndarray]) -> Run:
        raise UnsupportedError

    def train(self, spec: Spec, weights: Arrays, examples: np.ndarray, labels: np.ndarray) -> Run:
        if spec["model"] == "lstm":  # torch.compile leaves nn.LSTM to run eagerly.
            raise UnsupportedError
        return super().train(spec, weights, examples, labels)

    def infer(self, weights: Arrays, images: np.ndarray) -> Run:
        run = super().infer(weights, images)
        # Weights become constants, which Inductor packs once. It compiles in the first call.
        with inductor.patch(freezing=True):
            run()
        return run

    def chain(self, steps: int, x: np.ndarray, a: np.ndarray) -> Run:
        raise UnsupportedError

    def prepared(self, function: Callable[..., Any]) -> Callable[..., Any]:
        torch.compiler.reset()
        return torch.compile(function, fullgraph=True)

    def repeated(self, step: Run) -> Run:
        if self.device.type != "cuda":
            return step
        graph, calls, results = torch.cuda.CUDAGraph(), itertools.count(1), []

        def run() -> list[Tensor]:
            # Two steps compile and choose kernels. The third, which is checked, is a replay.
            call = next(calls)
            if call < 3:
                return self.finished(step())
            if call == 3:
                with torch.cuda.graph(graph, stream=torch.cuda.current_stream(self.device)):
                    results.extend(step())
            graph.replay()
            return self.finished(results)

        return run
