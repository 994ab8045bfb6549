"""The agent as graphs that take raw observations and give the env's actions."""

import functools
import re
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.agent.interface import NoPolicy, Trained
from planetrun.agent.public import input_spec
from planetrun.agent.runner import Runner
from planetrun.errors import PlanetrunError
from planetrun.export import description
from planetrun.export.graph_ops import GRAPH
from planetrun.observations import ObservationSpec
from planetrun.specs import Spec, list_tasks
from planetrun.trees import nested
from planetrun.variables import named_variables


def build(trained: Trained) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """A module with the graphs and `env_action`, its signatures, and planetrun.json's contents."""
    _, settings, _, agent, _ = trained
    spec = input_spec(trained)
    # A signature's inputs must be identifiers that start with a letter.
    plain = {key: re.sub(r"\W", "_", key, flags=re.ASCII) for key in spec.observations}
    names = {key: name if name[0].isalpha() else f"x{name}" for key, name in plain.items()}
    # Each is traced once for a type, however many signatures and goals use it.
    readers = {
        key: tf.function(functools.partial(one.read, GRAPH, key), autograph=False)
        for key, one in spec.observations.items()
    }
    aims = {key: f"goal_{name}" for key, name in names.items()}
    entries: dict[str, Any] = {}
    refusals = []
    ways = [("initial_state", "act", [names]), ("initial_goal_state", "seek", [names, aims])]
    for initial, decision, groups in ways:
        # An observation may have the name that another's goal would take.
        if entries and set(aims.values()) & set(names.values()):
            break
        try:
            policy = agent.policy(aims if aims in groups else ())
            runner = Runner(policy, spec, monitor=agent.monitor)
        except NoPolicy as refusal:
            refusals.append(refusal)
        else:
            entries |= _graphs(spec, readers, runner, groups, initial, decision)
    if not entries:
        raise refusals[0]

    module: Any = tf.Module()
    module.weights = list(named_variables(agent.weights()).values())
    module.action_repeat = tf.Variable(settings.env.action_repeat or 1, trainable=False)
    for name, graph in entries.items():
        setattr(module, name, graph)
    outputs = dict(entries["act" if "act" in entries else "seek"].structured_outputs)
    flat = outputs.pop("action")
    module.env_action = tf.function(
        lambda action: _in_parts(spec.action, action),
        [tf.TensorSpec(flat.shape, flat.dtype)],
        autograph=False,
    )
    about = description.shared(trained, "savedmodel") | {
        "inputs": {
            names[key]: {"key": key, "shape": list(one.raw_shape), "dtype": _dtype(one, False)}
            for key, one in spec.observations.items()
        },
        "state": list(outputs),
        "goal_inputs": {name: key for key, name in aims.items()} if "seek" in entries else {},
    }
    return module, entries, about


def _graphs(
    spec: Spec,
    readers: dict[str, Any],
    runner: Runner,
    groups: list[dict[str, str]],
    initial: str,
    step: str,
) -> dict[str, Any]:
    """The first state, and one decision, under the names `initial` and `step`.

    Args:
        groups: Each names a whole observation's inputs by key. Any after the first is a goal.
    """
    start = {name: x[0].numpy() for name, x in runner.initial_state(1).items()}
    carried = list(start)
    start["was_255"] = np.array([one.white == 255 for one in spec.observations.values()])
    observed = [name for group in groups for name in group.values()]
    if len({*observed, *(f"state_{name}" for name in start)}) < len(observed) + len(start):
        raise PlanetrunError(
            f"The keys {sorted(spec.observations)} clash as input names. Rename one."
        )
    decide = tf.function(runner.decide, autograph=False)  # One copy serves both signatures.

    def act(**given: tf.Tensor) -> dict[str, tf.Tensor]:
        state = {name: _checked_state(name, given[f"state_{name}"], x) for name, x in start.items()}
        now, was_255 = _read(readers, groups[0], given, state["was_255"])
        goal = _read(readers, groups[1], given, start["was_255"])[0] if groups[1:] else {}
        after = decide(now, {name: state[name][None] for name in carried}, goal)
        action = after["action"]
        failure = "The model chose a NaN action. Use an earlier checkpoint."
        taken, for_env = to_env(
            spec.action, GRAPH.require(GRAPH.finite(action), action, failure)[0]
        )
        following = {f"state_{name}": after[name][0] for name in carried}
        return following | {"state_action": taken, "state_was_255": was_255, "action": for_env}

    def first_state() -> dict[str, tf.Tensor]:
        return {f"state_{name}": tf.constant(x) for name, x in start.items()}

    def first_state_of(task: tf.Tensor) -> dict[str, tf.Tensor]:
        named = tf.equal(spec.tasks, task)
        failure = f"Unknown task. Give one of {list_tasks(spec.tasks)}."
        number = tf.argmax(tf.cast(named, tf.int32), output_type=tf.int32)
        return first_state() | {"state_task": GRAPH.require(tf.reduce_any(named), number, failure)}

    def traced(floats: bool) -> Any:
        dtypes = {f"state_{name}": x.dtype.name for name, x in start.items()}
        for group in groups:
            dtypes |= {name: _dtype(spec.observations[key], floats) for key, name in group.items()}
        # A signature does not check shapes, and a graph that was optimised for one can crash on
        # another. So none is promised, and the graph checks them.
        inputs = {name: tf.TensorSpec(None, dtype, name) for name, dtype in dtypes.items()}
        return tf.function(act, autograph=False).get_concrete_function(**inputs)

    graphs = {initial: tf.function(first_state, autograph=False).get_concrete_function()}
    if runner.needs_task and not groups[1:]:
        told = tf.function(first_state_of, autograph=False)
        graphs[initial] = told.get_concrete_function(task=tf.TensorSpec([], tf.string, "task"))
    graphs[step] = traced(floats=False)
    if any(_dtype(one, False) == "uint8" for one in spec.observations.values()):
        graphs[f"{step}_floats"] = traced(floats=True)
    return graphs


def _dtype(spec: ObservationSpec, floats: bool) -> str:
    """An input's type. A signature has one for each, so float frames need a signature too."""
    if spec.dtype == "uint8" and spec.gain == 1 and not floats:
        return "uint8"
    return "float32" if spec.start is None else "int64"


def _read(
    readers: dict[str, Any], names: dict[str, str], given: dict[str, tf.Tensor], was_255: Any
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """`observations.Reader` inside the graph: stored rows `[1, ...]`, and the next `was_255`."""
    rows, following = {}, []
    for number, (key, read) in enumerate(readers.items()):
        stored, is_255 = read(given[names[key]], tf.gather(was_255, number))
        rows[key] = stored[None]
        following.append(is_255)
    return rows, tf.stack(following)


def _checked_state(name: str, value: tf.Tensor, start: np.ndarray) -> tf.Tensor:
    usable = GRAPH.size(value) == start.size
    if start.dtype.kind == "f":
        usable &= GRAPH.finite(value)
    message = f"'state_{name}' must be what the previous call or the initial state gave."
    return tf.reshape(GRAPH.require(usable, value, message), start.shape)


def to_env(spec: ActionSpec, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """`ActionSpec.decode` inside the graph: the action taken, in the model's and env's units."""
    if spec.discrete:
        choices = tf.stack([tf.argmax(part) for part in tf.split(action, spec.classes)])
        return action, tf.reshape(choices + np.array(spec.low, np.int64), spec.shape)
    low, high = np.array(spec.scale or spec.bounds, np.float32)
    # Clipping the extremes gives the very limits that the agent keeps to.
    limits = spec.clip(np.array([[-np.inf], [np.inf]], np.float32).repeat(spec.size, axis=1))
    stored = tf.clip_by_value(low + (action + 1) / 2 * (high - low), *limits)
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
