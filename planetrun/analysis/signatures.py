"""The agent as graphs that take raw observations and give the env's actions."""

import re
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun import images
from planetrun.control import goals
from planetrun.control.controller import Controller, Memory
from planetrun.errors import PlanetrunError
from planetrun.model import patches
from planetrun.model.trained import Trained
from planetrun.observations import ObservationSpec
from planetrun.specs import ActionSpec, Spec
from planetrun.trees import nested

FORMAT_VERSION = 1
_STATE = [f"state_{name}" for name in (*Memory._fields, "action")]


def build(trained: Trained) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A module with the graphs and `env_action`, its signatures, and planetrun.json's contents."""
    _, settings, spec, networks, step = trained
    # A signature's inputs must be identifiers that start with a letter.
    plain = {key: re.sub(r"\W", "_", key, flags=re.ASCII) for key in spec.observations}
    names = {key: name if name[0].isalpha() else f"x{name}" for key, name in plain.items()}
    entries: dict[str, Any] = {}
    if spec.reward or networks.world.behaviour or not goals.can_seek(networks.world):
        controller = Controller(networks, settings, spec)
        entries["initial_state"], entries["act"] = _graphs(spec, controller, [names])
    aims = {key: f"goal_{name}" for key, name in names.items()}
    # An observation may have the name that another's goal would take.
    if goals.can_seek(networks.world) and not (
        entries and set(aims.values()) & set(names.values())
    ):
        seeker = goals.GoalSeeker(networks.world, settings, spec)
        entries["initial_goal_state"], entries["seek"] = _graphs(spec, seeker, [names, aims])

    module: Any = tf.Module()
    module.weights = list(networks.variables)
    module.action_repeat = tf.Variable(settings.env.action_repeat or 1, trainable=False)
    for name, graph in entries.items():
        setattr(module, name, graph)
    outputs = dict(entries["act" if "act" in entries else "seek"].structured_outputs)
    flat = outputs.pop("action")
    inputs = {names[key]: _raw_spec(s, names[key]) for key, s in spec.observations.items()}
    module.env_action = tf.function(
        lambda action: _in_parts(spec.action, action),
        [tf.TensorSpec(flat.shape, flat.dtype)],
        autograph=False,
    )
    description = {
        "format_version": FORMAT_VERSION,
        "env": settings.env.name,
        "step": step,
        "action_repeat": settings.env.action_repeat or 1,
        "action": spec.action.model_dump(),
        "inputs": {
            name: {"key": key, "shape": list(inputs[name].shape), "dtype": inputs[name].dtype.name}
            for key, name in names.items()
        },
        "state": [name for name in _STATE if name in outputs],
        "goal_inputs": {name: key for key, name in aims.items()} if "seek" in entries else {},
    }
    return module, entries, description


def _graphs(
    spec: Spec, policy: Controller | goals.GoalSeeker, groups: list[dict[str, str]]
) -> tuple[Any, Any]:
    """The first state, and one decision. Each group names a whole observation's inputs by key."""
    blank = policy.initial(1)._asdict()
    start = {f"state_{name}": x[0] for name, x in blank.items() if x.shape.num_elements()}
    start["state_action"] = tf.zeros([spec.action.size])
    inputs = {name: tf.TensorSpec(x.shape, x.dtype, name) for name, x in start.items()}
    for key, name in (pair for group in groups for pair in group.items()):
        if name in inputs:
            raise PlanetrunError(
                f"The keys {sorted(spec.observations)} clash as input names. Rename one."
            )
        inputs[name] = _raw_spec(spec.observations[key], name)

    def act(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = [
            {key: _convert(spec.observations[key], given[name][None]) for key, name in x.items()}
            for x in groups
        ]
        kept = {name: given[f"state_{name}"][None] for name in blank if f"state_{name}" in start}
        decide: Any = policy.decide
        action, memory = decide(*rows, given["state_action"][None], Memory(**blank | kept))
        following = {f"state_{name}": getattr(memory, name)[0] for name in kept}
        taken, for_env = _to_env(spec.action, action[0])
        return following | {"state_action": taken, "action": for_env}

    def initial() -> dict[str, tf.Tensor]:
        return {name: tf.zeros(x.shape, x.dtype) for name, x in start.items()}

    return (
        tf.function(initial, autograph=False).get_concrete_function(),
        tf.function(act, autograph=False).get_concrete_function(**inputs),
    )


def _raw_spec(spec: ObservationSpec, name: str) -> tf.TensorSpec:
    as_bytes = spec.dtype == "uint8" and spec.gain == 1
    dtype = tf.uint8 if as_bytes else tf.float32 if spec.start is None else tf.int64
    return tf.TensorSpec(spec.raw_shape, dtype, name)


def _convert(spec: ObservationSpec, raw: tf.Tensor) -> tf.Tensor:
    """`ObservationSpec.convert` inside the graph, for `[1, ...]`."""
    if spec.start is not None:
        return tf.one_hot(raw - spec.start, spec.size)
    if spec.kind == "vector":
        return tf.reshape(raw, [1, *spec.shape])
    if len(spec.raw_shape) == 4:
        places = np.arange(np.prod(spec.raw_shape), dtype=np.int32).reshape(spec.raw_shape)
        raw = tf.gather(tf.reshape(raw, [1, -1]), images.unstack(places), axis=1)
    elif (layout := images.layout(spec.raw_shape)) != "last":
        raw = raw[..., None] if layout == "grey" else tf.transpose(raw, [0, 2, 3, 1])
    image, (height, width, _) = tf.cast(raw, tf.float32) * spec.gain, spec.shape
    if spec.dtype != "uint8":
        return patches.resize(image, height, width)
    # Pillow resizes the width and then the height, and rounds halves up after each.
    image = tf.clip_by_value(tf.round(image), 0, 255)
    for size in (image.shape[1], width), (height, width):
        image = tf.floor(patches.resize(image, *size) + 0.501)
    return tf.cast(image, tf.uint8)


def _to_env(spec: ActionSpec, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`ActionSpec.decode` inside the graph: the action taken, in the model's and env's units."""
    low, high = np.array([spec.low, spec.high], np.int64 if spec.discrete else np.float32)
    if spec.discrete:
        choices = tf.stack([tf.argmax(part) for part in tf.split(action, spec.classes)])
        return action, tf.reshape(choices + low, spec.shape)
    stored = tf.clip_by_value(low + (action + 1) / 2 * (high - low), low, high)
    if spec.rounded:
        stored = tf.where(spec.rounded, tf.round(stored), stored)
        action = 2 * (stored - low) / np.where(high > low, high - low, 1) - 1
    return action, tf.reshape(stored, spec.shape)


def _in_parts(spec: ActionSpec, action: tf.Tensor) -> Any:
    """`ActionSpec.to_env` inside the graph."""
    if not spec.parts:
        return action
    pieces = tf.split(tf.reshape(action, [-1]), [part.size for part in spec.parts])
    return nested(
        {
            part.route: tf.cast(tf.reshape(piece, part.shape), part.dtype)
            for part, piece in zip(spec.parts, pieces, strict=True)
        }
    )
