"""Exports a run's update and decision as StableHLO, for stablehlo_jax.py to run on an accelerator.

    python experiments/speed/stablehlo.py RUN OUT [section.key=value]...

OUT gets the programs, their inputs, and what TensorFlow computes from those on this CPU in float32.
The optimizers start fresh, and weights are rounded to 8 significant bits to keep the files small.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from planetrun import runtime
from planetrun.config import resolve
from planetrun.config.settings import Settings

runtime.start_tensorflow()
import tensorflow as tf  # noqa: E402

from planetrun import variables  # noqa: E402
from planetrun.agent.interface import Trained  # noqa: E402
from planetrun.agent.runner import Runner  # noqa: E402
from planetrun.data import copying  # noqa: E402
from planetrun.data.windows import Sampler  # noqa: E402
from planetrun.loading import load_trained  # noqa: E402
from planetrun.train import inputs  # noqa: E402
from planetrun.train.distribute import Team  # noqa: E402
from planetrun.train.update import Learner  # noqa: E402

UPDATES, FACTOR = 3, 0.1


class Bundle:
    """A folder of programs. They share one file of inputs, which holds each value once."""

    def __init__(self, out: Path) -> None:
        out.mkdir(parents=True)
        self._out, self._places = out, {}

    def add(self, name: str, function: Callable[..., Any], arguments: Any, **facts: Any) -> None:
        """`function` takes `arguments` as one nest, and returns a list of tensors."""
        flat = [tf.constant(x) for x in tf.nest.flatten(arguments)]
        compiled = tf.function(
            lambda *x: function(tf.nest.pack_sequence_as(arguments, x)),
            jit_compile=True,
            autograph=False,
        )
        text = compiled.experimental_get_compiler_ir(*flat)(stage="stablehlo")
        flat += map(held, compiled.get_concrete_function(*flat).captured_inputs)
        # XLA takes an empty tensor for a constant.
        values = [(x.dtype.name, tuple(x.shape), x.numpy().tobytes()) for x in flat if np.size(x)]
        places = [self._places.setdefault(value, len(self._places)) for value in values]
        (self._out / f"{name}.mlir").write_text(text)
        (self._out / f"{name}.json").write_text(json.dumps({"inputs": places} | facts))

    def close(self) -> None:
        arrays = (np.frombuffer(data, kind).reshape(shape) for kind, shape, data in self._places)
        np.savez_compressed(self._out / "inputs.npz", *arrays)


def held(captured: tf.Tensor) -> tf.Tensor:
    """The value of a constant, or of a variable's handle."""
    if captured.dtype != tf.resource:
        return captured
    dtype = captured._handle_data.shape_and_type[0].dtype
    return tf.raw_ops.ReadVariableOp(resource=captured, dtype=dtype)


def learner(trained: Trained, kind: str, precision: str) -> Learner:
    """As it is built on that kind of device, with the run's weights."""
    changes = {"train": {"precision": precision}}
    settings: Settings = resolve.revise(trained.settings, changes)
    devices = [tf.config.LogicalDevice("", kind.upper())]
    with mock.patch.object(tf.config, "list_logical_devices", return_value=devices):
        made = Learner(settings, trained.spec, Team(tf.distribute.get_strategy(), kind))
    variables.copy(trained.agent.weights(), made.agent.weights())
    return made


def add_updates(bundle: Bundle, trained: Trained, batch: Any) -> None:
    """The results are the metrics of several updates in a row, so they also check the weights."""
    strategy, plain = tf.distribute.get_strategy(), learner(trained, "cpu", "float32")

    def update(of: Learner) -> Callable[..., list[tf.Tensor]]:
        return lambda batch: [strategy.run(of.step, (batch, tf.constant(FACTOR)))[0]]

    reference = tf.function(update(plain), autograph=False)
    expected = [reference(batch)[0].numpy().tolist() for _ in range(UPDATES)]
    for precision in "float32", "bfloat16":
        step = update(learner(trained, "gpu", precision))
        bundle.add(f"update-{precision}", step, batch, expected=expected, names=plain._names)


def add_decision(bundle: Bundle, trained: Trained, batch: Any) -> None:
    """For `env.workers` envs. The reference is compiled too, for XLA's random stream."""
    runner = Runner(trained.agent.policy(), trained.spec, xla=True)
    envs = trained.settings.env.workers
    observation = {key: x[:envs, 0] for key, x in batch["observation"].items()}
    previous = batch["action"][:envs, 0]
    arguments = observation, runner.initial_state(envs) | {"action": previous}
    expected = [runner(observation, previous, None)[0].ravel().tolist()]
    bundle.add(
        "decision", lambda x: [runner.decide(*x, {})["action"]], arguments, expected=expected
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*")
    args = parser.parse_args()
    trained = load_trained(args.run, given=resolve.parse_assignments(args.settings))
    run, settings, spec, agent, _ = trained
    for group in agent.parameters().values():
        for variable in (*group.variables.values(), *group.followers):
            variable.assign(tf.cast(tf.cast(variable, tf.bfloat16), tf.float32))
    catalog = inputs.open_catalog(run, settings)
    catalog.require(spec, "the run")
    sampler = Sampler(catalog, spec, settings, agent.noise_shapes, None)
    sampler.use(list(catalog.episodes))
    sampler.examples.copied = copying.select(catalog.episodes, spec.tasks)
    bundle, batch = Bundle(args.out), sampler.batch(0)
    add_decision(bundle, trained, batch)
    add_updates(bundle, trained, batch)
    bundle.close()


if __name__ == "__main__":
    main()
