"""Has TensorBoard's readers follow a run that is killed and resumed.

read_live.py build/release/bin/log_steps
"""

import subprocess
import sys
import tempfile

try:
    from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
except ImportError as error:
    print(f"skipped: {error}")
    sys.exit(77)

LOSS, SCORE = "train/loss", "größe"


def curve(reader, name):
    reader.Reload()
    if isinstance(reader, event_accumulator.EventAccumulator):
        return [(event.step, event.value) for event in reader.Scalars(name)]
    return [(event.step, event.tensor_proto.float_val[0]) for event in reader.Tensors(name)]


def new_readers(folder):
    modules = (event_accumulator, plugin_event_accumulator)
    return [module.EventAccumulator(folder) for module in modules]


def main(folder):
    expected = {LOSS: {}, SCORE: {}}
    watching = new_readers(folder)

    def check():
        for reader in watching + new_readers(folder):
            for name, points in expected.items():
                assert curve(reader, name) == sorted(points.items()), (reader, curve(reader, name))

    for value, steps in [(0.5, range(8)), (1.5, range(5, 7)), (2.5, range(6, 12))]:
        pipe = subprocess.PIPE
        with subprocess.Popen([sys.argv[1], folder], stdin=pipe, stdout=pipe, bufsize=0) as run:
            for step in steps:
                for name, at in [(LOSS, 100 * step), (SCORE, step)]:
                    run.stdin.write(f"{name} {at} {value}\n".encode())
                    assert run.stdout.readline() == b"\n"
                    earlier = {key: old for key, old in expected[name].items() if key < at}
                    expected[name] = {**earlier, at: value}
                check()
            run.kill()
        check()
    print(f"{len(expected[LOSS])} steps, each once.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(temporary)
