"""ONNX's own node tests: each passes, or is refused at loading by the name of what Spool lacks."""

import tempfile
from collections import Counter
from pathlib import Path

from exchange import difference, finish, load_list, onnx, refusal, run_spool, save_list

LEAST_PASSED = 1400
SPOOL_TYPES = {1, 2, 6, 7, 9, 10, 11, 16}
HALF_STEPS = {"float16": 2**-10, "bfloat16": 2**-7}


def arrays(values):
    is_proto = onnx.TensorProto
    return [onnx.numpy_helper.to_array(x) if isinstance(x, is_proto) else x for x in values]


def tolerance(case, expected):
    # The reference rounds to half floats at each node, and Spool only at the end.
    step = max(HALF_STEPS.get(x.dtype.name, 0) for x in expected)
    return max(case.rtol, 4 * step), max(case.atol, 1e-6, 4 * step)


def main():
    from onnx.backend.test.case.node import collect_testcases

    cases = {case.name: case for case in collect_testcases(None)}
    faults, refused = {}, Counter()
    with tempfile.TemporaryDirectory() as temporary:
        for name, case in cases.items():
            folder = Path(temporary, name)
            folder.mkdir()
            onnx.save(case.model, folder / "model.onnx")
            if all(x.type.tensor_type.elem_type in SPOOL_TYPES for x in case.model.graph.input):
                save_list(folder / "inputs", arrays(case.data_sets[0][0]))
        run_spool("run models", temporary)
        for name, case in cases.items():
            folder = Path(temporary, name)
            if message := refusal(folder):
                if "not supported:" in message:
                    refused[message.splitlines()[1].split(", in ")[0].strip()] += 1
                elif "the newest that Spool knows" in message:
                    refused["a newer opset"] += 1
                else:
                    faults[name] = message
                continue
            expected = arrays(case.data_sets[0][1])
            outputs = load_list(folder / "outputs")
            if fault := difference(outputs, expected, *tolerance(case, expected)):
                faults[name] = fault
    passed = len(cases) - len(faults) - refused.total()
    print(f"{passed} of {len(cases)} pass. Refused: {dict(refused.most_common())}")
    finish(faults if passed >= LEAST_PASSED else faults | {"the count": passed})


main()
