"""Runs what stablehlo.py exported on JAX's first device, checks it, and times it.

    python experiments/speed/stablehlo_jax.py OUT...

It needs JAX and NumPy alone. A time is the median of calls that each wait for their result, with
the inputs already on the device.
"""

import json
import re
import statistics
import sys
import time
from pathlib import Path

import jax
import jax.extend
import numpy as np

TIMED = 50


class Program:
    """Feeds the variables that a call changes into the next."""

    def __init__(self, text: str, inputs: list[np.ndarray]) -> None:
        device = jax.devices()[0]
        options = jax.extend.backend.get_compile_options(1, 1)
        self._executable = device.client.compile_and_load(text, [device], options)
        self._inputs = [jax.device_put(x, device) for x in inputs]
        pattern = r"parameter_number = (\d+) : i64}, output_index = array<i64: (\d+)>"
        self._changed = [(int(out), int(place)) for place, out in re.findall(pattern, text)]

    def __call__(self) -> np.ndarray:
        outputs = self._executable.execute(self._inputs)
        for out, place in self._changed:
            self._inputs[place] = outputs[out]
        return np.ravel(outputs[0])


def measure(path: Path, arrays: list[np.ndarray]) -> str:
    facts, began = json.loads(path.read_text()), time.perf_counter()
    program = Program(path.with_suffix(".mlir").read_text(), [arrays[i] for i in facts["inputs"]])
    compiling, expected = time.perf_counter() - began, np.array(facts["expected"])
    errors = np.abs([program() for _ in expected] - expected)
    if "names" in facts:
        errors = np.max(errors / (np.abs(expected) + 1e-3), 0)
        worst = f"{errors.max():.1e} at most ({facts['names'][errors.argmax()]})"
        verdict = f"relative error of metrics {np.median(errors):.1e}, and {worst}"
    else:
        verdict = f"error of actions {np.median(errors):.1e}, and {errors.max():.1e} at most"
    seconds = []
    for _ in range(TIMED):
        began = time.perf_counter()
        program()
        seconds.append(time.perf_counter() - began)
    return f"{1000 * statistics.median(seconds):.2f} ms, compiled in {compiling:.0f} s, {verdict}"


def main() -> None:
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    for folder in map(Path, sys.argv[1:]):
        with np.load(folder / "inputs.npz") as file:
            arrays = list(file.values())
        for path in sorted(folder.glob("*.json")):
            print(f"{folder.name}, {path.stem}: {measure(path, arrays)}", flush=True)


if __name__ == "__main__":
    main()
