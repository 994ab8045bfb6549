"""An agent's world model on NumPy arrays."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.agent.interface import Agent, Normalisation, Tensors
from planetrun.clip import Reference
from planetrun.specs import Spec

# Rows that go through a codec at once, which bounds the memory that long episodes need.
_CHUNK = 128


def in_stored_types(spec: Spec, observation: Tensors) -> Tensors:
    """Rounds predicted observations as episodes store them."""
    return {
        key: tf.cast(tf.clip_by_value(x + 0.5, 0, 255), tf.uint8)
        if spec.observations[key].dtype == "uint8"
        else x
        for key, x in observation.items()
    }


class Origin(NamedTuple):
    """What imagined states `[..., F]` were imagined from."""

    observation: Mapping[str, np.ndarray]  # `[M, ...]` rows, with at least the `edited` cameras.
    states: np.ndarray  # `[M, F]`, after each.
    rows: np.ndarray | int  # `[...]`, which of them each state came from.
    ages: np.ndarray | int  # `[...]`, in how many steps.


class Predictor:
    """Works in the stored units, with actions in the model's. It never samples."""

    def __init__(self, agent: Agent, spec: Spec) -> None:
        self._spec, self.features, self._agent = spec, agent.state_size, agent
        states = tf.TensorSpec([None, self.features])
        actions = tf.TensorSpec([None, None, spec.action.size])
        rows = {
            key: tf.TensorSpec([None, None, *one.shape], one.dtype)
            for key, one in spec.observations.items()
        }

        def traced(function: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
            return tf.function(function, input_signature=signature, autograph=False)

        self._observe = traced(agent.observe, states, rows, actions)
        self._imagine = traced(agent.imagine, states, actions)
        self._decode = traced(lambda x: in_stored_types(spec, agent.decode(x)), states)
        self.edited = agent.edited
        frames = {k: tf.TensorSpec(rows[k].shape[1:], rows[k].dtype) for k in self.edited}
        reference = Reference(frames, states, tf.TensorSpec([None], tf.int32))
        self._edit = traced(
            lambda x, y: in_stored_types(spec, agent.decode(x, y)), states, reference
        )
        self._describe = traced(agent.describe, states)
        self._outcome = traced(agent.outcome, states)

    def observe(self, observation: Mapping[str, np.ndarray], action: np.ndarray) -> np.ndarray:
        """Filters `[B, T, ...]` observations and the actions that led to them, into `[B, T, F]`."""
        size, length = action.shape[:2]
        states, steps = [np.zeros((size, 1, self.features), np.float32)], max(1, _CHUNK // size)
        for start in range(0, length, steps):
            part = slice(start, start + steps)
            rows = {key: observation[key][:, part] for key in self._spec.observations}
            states.append(self._observe(states[-1][:, -1], rows, action[:, part]).numpy())
        return np.concatenate(states[1:], axis=1)

    def imagine(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The states `[B, T, F]` that `[B, T, A]` actions lead to, from `[B, F]`."""
        return self._imagine(state, action).numpy()

    def decode(self, state: np.ndarray, origin: Origin | None = None) -> dict[str, np.ndarray]:
        """The observations of `[..., F]` states, in their stored types."""
        if not (origin and self.edited):
            return _by_rows(self._decode, state)

        def edited(states: np.ndarray, rows: np.ndarray, ages: np.ndarray) -> Tensors:
            frames = {key: origin.observation[key][rows] for key in self.edited}
            return self._edit(states, Reference(frames, origin.states[rows], ages.astype(np.int32)))

        return _by_rows(edited, state, origin.rows, origin.ages)

    def describe(self, state: np.ndarray) -> np.ndarray:
        """`Agent.describe`, for `[..., F]` states."""
        return _by_rows(self._describe, state)

    def outcome(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reward for entering `[..., F]` states, and the chance that they are terminal."""
        return _by_rows(self._outcome, state)

    def standardise(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        """Joins the vectors of `[N]` rows into `[N, D]`, in the training data's deviations."""
        parts = [observation[key] for key in self._spec.keys("vector")]
        if not parts:
            return np.zeros((len(observation[self._spec.keys("image")[0]]), 0), np.float32)
        joined = np.hstack([part.reshape(len(part), -1) for part in parts])
        mean, scale = self._normalisation.mean, self._normalisation.scale
        return (joined - mean) / np.where(scale > 0, scale, np.inf)

    @functools.cached_property
    def _normalisation(self) -> Normalisation:
        return self._agent.normalisation()


def _by_rows(function: Callable[..., Any], states: np.ndarray, *others: np.ndarray | int) -> Any:
    leading = states.shape[:-1]
    flat: list[np.ndarray] = [states.reshape(-1, states.shape[-1])]
    flat += [np.broadcast_to(x, leading).ravel() for x in others]
    starts = range(0, len(flat[0]), _CHUNK)
    outputs = [function(*(x[start : start + _CHUNK] for x in flat)) for start in starts]
    return tf.nest.map_structure(
        lambda *parts: np.concatenate(parts).reshape((*leading, *parts[0].shape[1:])), *outputs
    )
