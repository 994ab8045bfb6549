"""The agent as a LiteRT model, with `policy.py` to run it."""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun import images, runtime
from planetrun.agent.interface import Policy, Trained
from planetrun.agent.public import input_spec
from planetrun.agent.runner import Runner
from planetrun.errors import PlanetrunError
from planetrun.export import description, signatures
from planetrun.observations import ObservationSpec
from planetrun.specs import Spec
from planetrun.variables import named_variables

FILES = ("policy.tflite", "policy.py", "config.json")
# LiteRT draws no random numbers, so the model holds the agent's for so many decisions, or as many
# as fit in so many numbers, and then uses them again.
_MOST_DECISIONS, _MOST_NOISE = 1024, 4_000_000


def build(trained: Trained) -> tuple[dict[str, Any], Callable[[Path], None]]:
    """The contents of planetrun.json, and what writes the other files into a folder."""
    spec, agent = input_spec(trained), trained.agent
    runner = Runner(agent.policy(), spec, monitor=agent.monitor)
    names = {f"observation_{number}": key for number, key in enumerate(spec.observations)}
    start = {f"state_{name}": x[0].numpy() for name, x in runner.initial_state(1).items()}
    module: Any = tf.Module()
    module.weights = list(named_variables(agent.weights()).values())
    model = _converted(_decision(runner, spec, names, start), module)

    def write(out: Path) -> None:
        (out / "policy.tflite").write_bytes(model)
        shutil.copyfile(Path(__file__).with_name("policy.py"), out / "policy.py")
        # It tells LeRobot's commands which plugin runs this folder.
        action = {"action": {"type": "ACTION", "shape": [len(spec.action.low)]}}
        plugin = {"type": "planetrun", "device": "cpu", "output_features": action}
        (out / "config.json").write_text(json.dumps(plugin) + "\n")

    inputs = {name: described(key, spec.observations[key]) for name, key in names.items()}
    assert all(np.ptp(x) == 0 for x in start.values())
    state = {
        name: {"shape": x.shape, "dtype": x.dtype.name, "value": x.flat[0].item()}
        for name, x in start.items()
    }
    return description.shared(trained, "litert") | {"inputs": inputs, "state": state}, write


def described(key: str, spec: ObservationSpec) -> dict[str, Any]:
    """What policy.py needs in order to read one key."""
    sides = images.image_shape(spec.raw_shape)[:2] if spec.kind == "image" else None
    return {"key": key, **spec.model_dump(), "aspect": sides}


def _decision(runner: Runner, spec: Spec, names: dict[str, str], start: dict[str, Any]) -> Any:
    """A concrete function from stored observations and a state to the next state and the action."""
    table = _noise_table(runner.policy)

    def act(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        observation = {key: given[name][None] for name, key in names.items()}
        state = {name.removeprefix("state_"): given[name][None] for name in start}
        noise = tf.nest.map_structure(lambda x: tf.gather(x, given["state_time"] % len(x)), table)
        after = runner.decide_with(observation, state, {}, noise)
        taken, for_env = signatures.to_env(spec.action, after["action"][0])
        following = {f"state_{name}": x[0] for name, x in after.items()}
        return following | {"state_action": taken, "action": for_env}

    shapes = {name: spec.observations[key] for name, key in names.items()} | start
    inputs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in shapes.items()}
    return tf.function(act, autograph=False).get_concrete_function(**inputs)


def _noise_table(policy: Policy) -> Any:
    """The policy's noise, with a first axis for the decision."""
    noise = tf.function(policy.noise, autograph=False)
    size = sum(x.shape.num_elements() for x in tf.nest.flatten(noise(tf.constant(0))))
    drawn = [noise(tf.constant(t)) for t in range(np.clip(_MOST_NOISE // size, 1, _MOST_DECISIONS))]
    return tf.nest.map_structure(lambda *x: np.stack(x), *drawn)


def _converted(decision: Any, module: tf.Module) -> bytes:
    converter = tf.lite.TFLiteConverter.from_concrete_functions([decision], module)
    try:
        with runtime.silenced():
            return converter.convert()
    except Exception as error:  # The converter's own kind is not public.
        if not (missing := re.search(r"TF Select ops: (.*)", str(error))):
            raise
        raise PlanetrunError(
            f"LiteRT has no built-in {missing[1]}, which one of your own parts uses. Write that "
            "part without it, or use --format savedmodel."
        ) from None
