"""PyTorch at its best on a GPU: torch.compile, with the whole step replayed as one CUDA graph."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from peer import Arrays, Run, Spec, UnsupportedError
from pytorch_peer import PyTorch
from torch import Tensor


class Compiled(PyTorch):
    def op(self, spec: Spec, inputs: list[np.ndarray], cotangent: np.ndarray) -> Run:
        raise UnsupportedError

    def chain(self, steps: int, x: np.ndarray, a: np.ndarray) -> Run:
        raise UnsupportedError

    def prepared(self, loss_of: Callable[[], Tensor]) -> Callable[[], Tensor]:
        torch.compiler.reset()
        return torch.compile(loss_of, fullgraph=True)

    def train(self, model: str, weights: Arrays, images: np.ndarray, labels: np.ndarray) -> Run:
        # The default stream cannot be captured.
        stream, graph = torch.cuda.Stream(self.device), torch.cuda.CUDAGraph()
        torch.cuda.set_stream(stream)
        step = self.training_step(model, weights, images, labels)
        calls, loss = itertools.count(1), []

        def run() -> list[Tensor]:
            # Two steps compile and choose kernels. The third, which is checked, is a replay.
            call = next(calls)
            if call < 3:
                return self.finished([step()])
            if call == 3:
                with torch.cuda.graph(graph, stream=stream):
                    loss.append(step())
            graph.replay()
            return self.finished(loss)

        return run
