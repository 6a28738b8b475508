"""An inference workload as an ONNX file, channels-first as that format wants."""

from typing import Any

import numpy as np
from models import resnet18
from onnx import NodeProto, TensorProto, helper, numpy_helper
from peer import Arrays, UnsupportedError


class OnnxLayers:
    """A tensor is the name of a node's output."""

    def __init__(self, weights: Arrays) -> None:
        self.weights = {
            name: w.transpose(3, 2, 0, 1) if w.ndim == 4 else w for name, w in weights.items()
        }
        self.nodes: list[NodeProto] = []

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def conv(self, x: str, name: str, stride: int = 1) -> str:
        pads = [self.weights[f"{name}.weight"].shape[2] // 2] * 4
        inputs = x, f"{name}.weight", f"{name}.bias"
        return self.node("Conv", *inputs, strides=[stride] * 2, pads=pads)

    def dense(self, x: str, name: str) -> str:
        return self.node("Gemm", x, f"{name}.weight", f"{name}.bias")

    def add(self, x: str, y: str) -> str:
        return self.node("Add", x, y)

    def relu(self, x: str) -> str:
        return self.node("Relu", x)

    def max_pool(self, x: str, window: int, stride: int, padded: bool) -> str:
        pads = [window // 2 * padded] * 4
        return self.node("MaxPool", x, kernel_shape=[window] * 2, strides=[stride] * 2, pads=pads)

    def global_avg_pool(self, x: str) -> str:
        return self.node("Flatten", self.node("GlobalAveragePool", x))


def to_onnx(weights: Arrays, images: np.ndarray) -> tuple[bytes, np.ndarray]:
    """ResNet-18's file, and the value of its one input, "images"."""
    if images.dtype != np.float32:
        raise UnsupportedError
    images = np.ascontiguousarray(images.transpose(0, 3, 1, 2))
    layers = OnnxLayers(weights)
    output = resnet18(layers, "images")
    graph = helper.make_graph(
        layers.nodes,
        "resnet18",
        [helper.make_tensor_value_info("images", TensorProto.FLOAT, images.shape)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight, name) for name, weight in layers.weights.items()],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString(), images
