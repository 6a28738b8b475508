"""Operators with random settings, in several opsets, give what ONNX Runtime gives.

A Transpose before each lets its input lie in any order. A second argument is the number of cases.
"""

import random
import sys
import tempfile
from pathlib import Path

from exchange import (
    difference,
    finish,
    load_list,
    np,
    onnx,
    refusal,
    run_onnxruntime,
    run_spool,
    save_list,
)

pick, between = random.choice, random.randint
numbers = np.random.default_rng(0)


def floats(*shape):
    return numbers.standard_normal(shape).astype(np.float32)


def some(count, low, high):
    return [between(low, high) for _ in range(count)]


def ints(values):
    return np.array(values, np.int64)


def any_shape():
    return some(between(1, 5), 1, 4)


def some_axes(rank):
    return [pick([a, a - rank]) for a in random.sample(range(rank), between(1, rank))]


def as_input_since(opset, since, name, values):
    return ([ints(values)], {}) if opset >= since else ([], {name: values})


def windows(opset):
    op, dims = pick(["Conv", "ConvTranspose", "MaxPool", "AveragePool"]), between(1, 3)
    window, groups = some(dims, 1, 3), between(1, 2)
    x = floats(2, 2 * groups, *some(dims, 5, 8))
    settings = {"kernel_shape": window, "strides": some(dims, 1, 3)}
    if between(0, 2):
        settings["pads"] = [between(0, size - 1) for size in window * 2]
        if op != "AveragePool" or opset >= 19:
            settings["dilations"] = some(dims, 1, 2)
        if "Pool" in op:
            settings["ceil_mode"] = between(0, 1)
    else:
        # ONNX Runtime crops where a stride beyond the window leaves less than no padding.
        settings["strides"] = [between(1, size) for size in window]
        settings["auto_pad"] = pick(["VALID", "SAME_UPPER", "SAME_LOWER"])
    if op == "AveragePool" and not (settings.get("ceil_mode") and "dilations" in settings):
        settings["count_include_pad"] = between(0, 1)
    if "Pool" in op:
        return op, [x], settings
    if op == "ConvTranspose" and "pads" in settings:
        settings["output_padding"] = [between(0, step - 1) for step in settings["strides"]]
    first = [3 * groups, 2] if op == "Conv" else [2 * groups, 3]
    return op, [x, floats(*first, *window), floats(3 * groups)], settings | {"group": groups}


def resize(opset):
    modes = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    settings = {
        "mode": pick(["nearest", "linear", "cubic"]),
        "coordinate_transformation_mode": pick(modes),
        "nearest_mode": pick(["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]),
    }
    x, none = floats(2, 3, pick([4, 8]), pick([4, 8])), floats(0)
    if between(0, 1):
        scales = np.float32([1, 1, pick([0.25, 0.5, 2, 4]), pick([0.5, 1, 2])])
        return "Resize", [x, none, scales], settings
    # ONNX Runtime finds positions in f32, which decides ties otherwise.
    sizes = [pick([1, 2, 16]) for _ in "hw"] if settings["mode"] == "nearest" else some(2, 2, 11)
    return "Resize", [x, none, none, ints([2, 3, *sizes])], settings


def slices(opset):
    shape = any_shape()
    axes = some_axes(len(shape))
    ends = [pick([between(-6, 6), -(2**63), 2**40]) for _ in axes]
    steps = [pick([-3, -2, -1, 1, 1, 2]) for _ in axes]
    return "Slice", [floats(*shape), *map(ints, [some(len(axes), -6, 6), ends, axes, steps])], {}


def reshapes(opset):
    factors = [pick([1, 2, 2, 3]) for _ in range(6)]

    def grouped():
        cuts = [0, *sorted(some(between(0, 4), 0, 6)), 6]
        return [int(np.prod(factors[a:b])) for a, b in zip(cuts, cuts[1:], strict=False)]

    target = grouped()
    target[0] = pick([target[0], -1])
    return "Reshape", [floats(*grouped()), ints(target)], {}


def reductions(opset):
    op, shape = "Reduce" + pick(["Sum", "Mean", "Max", "Prod", "L2", "LogSumExp"]), any_shape()
    more, settings = as_input_since(
        opset, 13 if op == "ReduceSum" else 18, "axes", some_axes(len(shape))
    )
    return op, [floats(*shape), *more], settings | {"keepdims": between(0, 1)}


def along_an_axis(opset):
    shape = any_shape()
    axis = between(-len(shape), len(shape) - 1)
    x, size = floats(*shape), shape[axis]
    places = numbers.integers(-size, size, some(between(0, 2), 1, 3))
    each = numbers.integers(-size, size, [between(1, dim) for dim in shape])
    op, more, settings = pick(
        [
            ("Softmax", [], {}),
            ("LogSoftmax", [], {}),
            ("Flatten", [], {}),
            ("ArgMin", [], {"keepdims": between(0, 1)}),
            ("Gather", [places], {}),
            ("GatherElements", [each], {}),
            ("ScatterElements", [each, floats(*each.shape)], {}),
            ("Concat", [floats(*shape)], {}),
            ("LayerNormalization", [floats(*shape[axis:]), floats(*shape[axis:])], {}),
        ]
    )
    return op, [x, *more], settings | {"axis": axis}


def arranging(opset):
    shape = some(between(1, 4), 3, 4)
    x, rank = floats(*shape), len(shape)
    mode = pick(["constant", "edge", "reflect"])
    other = floats(*[pick([1, dim]) for dim in shape[between(0, rank) :]])
    more, settings = as_input_since(opset, 13, "axes", some_axes(rank + 1)[:1])
    return pick(
        [
            ("Pad", [x, ints(some(2 * rank, -(mode == "constant"), 2))], {"mode": mode}),
            ("Tile", [x, ints(some(rank, 1, 2))], {}),
            ("Expand", [other, ints(shape)], {}),
            ("Unsqueeze", [x, *more], settings),
            ("Sub", pick([[x, other], [other, x]]), {}),
            ("MatMul", [x, floats(*pick([[], shape[:-2]]), shape[-1], 2)], {}),
        ]
    )


def integers(opset):
    a = numbers.integers(-(2**62), 2**62, 9) >> numbers.integers(0, 60, 9)
    b = (numbers.integers(-(2**62), 2**62, 9) >> numbers.integers(0, 60, 9)) | 1
    return pick(["Div", "Mod"]), [np.concatenate([a, b * 1, a // b * b]), np.tile(b, 3)], {}


def recurrent(opset):
    op, gates = pick([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    direction = pick(["forward", "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    weights = [floats(count, gates * 3, 2), floats(count, gates * 3, 3), floats(count, gates * 6)]
    inputs = [floats(4, 2, 2), *weights, np.int32(some(2, 1, 4)), floats(count, 2, 3)]
    settings = {"hidden_size": 3, "direction": direction}
    if op == "GRU":
        settings["linear_before_reset"] = between(0, 1)
    if op == "LSTM":
        inputs += [floats(count, 2, 3), floats(count, 9)][: between(0, 2)]
    return op, inputs, settings


MAKERS = [windows, windows, resize, slices, reshapes, reductions, along_an_axis, along_an_axis]
MAKERS += [arranging, arranging, integers, recurrent]


def random_model():
    opset = pick([11, 13, 18, 19, 22])
    op, (x, *constants), settings = pick(MAKERS)(opset)
    order = random.sample(range(x.ndim), x.ndim)
    stored = x.transpose(np.argsort(order)) if order else x
    make, kind = onnx.helper, onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    names = [f"c{i}" for i in range(len(constants))]
    graph = make.make_graph(
        [
            make.make_node("Transpose", ["x"], ["t"], perm=order or None),
            make.make_node(op, ["t", *names], ["y"], **settings),
        ],
        f"{op} {x.shape} {settings} {[c.tolist() for c in constants if c.size < 9]}",
        [make.make_tensor_value_info("x", kind, stored.shape)],
        [make.make_empty_tensor_value_info("y")],
        [onnx.numpy_helper.from_array(c, name) for c, name in zip(constants, names, strict=True)],
    )
    opset = max(opset, 17) if op == "LayerNormalization" else opset
    model = make.make_model(graph, opset_imports=[make.make_opsetid("", opset)], ir_version=9)
    return model, np.array(stored, order="C")


def main():
    random.seed(0)
    faults, cases = {}, {}
    with tempfile.TemporaryDirectory() as temporary:
        for i in range(int(sys.argv[2]) if sys.argv[2:] else 1200):
            model, x = random_model()
            folder = Path(temporary, str(i))
            folder.mkdir()
            onnx.save(model, folder / "model.onnx")
            save_list(folder / "inputs", [x])
            cases[folder] = model.graph.name, run_onnxruntime(folder / "model.onnx", [x], False)
        run_spool("run models", temporary)
        for folder, (name, expected) in cases.items():
            fault = refusal(folder) or difference(
                load_list(folder / "outputs"), expected, 1e-4, 1e-4
            )
            if fault:
                faults[name] = fault
    finish(faults)


main()
