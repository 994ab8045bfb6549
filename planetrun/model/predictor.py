"""The world model on NumPy arrays."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.model.world import WorldModel
from planetrun.specs import Spec

# Rows that go through a codec at once, which bounds the memory that long episodes need.
_CHUNK = 256


class Predictor:
    """Works in the stored units, with actions in the model's. It follows means, and never samples.

    A state is a feature vector: the deterministic part, then the stochastic one.
    """

    def __init__(self, world: WorldModel, spec: Spec) -> None:
        self._spec, rssm = spec, world.rssm
        self.features, self._vectors = world.features, world.vectors
        states = tf.TensorSpec([None, self.features])
        actions = tf.TensorSpec([None, None, spec.action.size])
        rows = {k: tf.TensorSpec([None, *s.shape], s.dtype) for k, s in spec.observations.items()}

        def observe(evidence: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
            noise = tf.zeros([*tf.unstack(tf.shape(action)[:2]), rssm.sizes[1]])
            return rssm.observe(evidence, action, noise)[0].features

        def imagine(state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
            return rssm.imagine(rssm.split(state), action).features

        def outcome(state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            reward, terminal = world.outcome(state)
            return reward * world.reward_scale, tf.sigmoid(terminal)

        def traced(function: Callable[..., Any], *signature: Any) -> Callable[..., Any]:
            return tf.function(function, input_signature=signature, autograph=False)

        self._embed = traced(lambda observation: world.see(observation).evidence, rows)
        self._observe = traced(observe, tf.TensorSpec([None, None, rssm.evidence_size]), actions)
        self._imagine = traced(imagine, states, actions)
        self._decode = traced(world.decode, states)
        self._outcome = traced(outcome, states)

    def observe(self, observation: Mapping[str, np.ndarray], action: np.ndarray) -> np.ndarray:
        """Filters `[B, T, ...]` observations and the actions that led to them, into `[B, T, F]`."""
        rows = {key: observation[key] for key in self._spec.observations}
        return self._observe(_by_rows(self._embed, rows, action.shape[:2]), action).numpy()

    def imagine(self, state: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The states `[B, T, F]` that `[B, T, A]` actions lead to, from `[B, F]`."""
        return self._imagine(state, action).numpy()

    def decode(self, state: np.ndarray) -> dict[str, np.ndarray]:
        """The observations of `[..., F]` states, in their stored types."""
        observation = _by_rows(self._decode, state, state.shape[:-1])
        for key, spec in self._spec.observations.items():
            if spec.dtype == "uint8":
                observation[key] = np.clip(observation[key] + 0.5, 0, 255).astype(np.uint8)
        return observation

    def outcome(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reward for entering `[..., F]` states, and the chance that they are terminal."""
        return _by_rows(self._outcome, state, state.shape[:-1])

    def standardise(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        """Joins the vectors of `[N]` rows into `[N, D]`, in the training data's deviations."""
        if not self._vectors:
            return np.zeros((len(observation[self._spec.keys("image")[0]]), 0), np.float32)
        parts = [observation[key] for key in self._spec.keys("vector")]
        joined = np.hstack([part.reshape(len(part), -1) for part in parts])
        scale = self._vectors.scale.numpy()  # It is 0 for a column that has never moved.
        return (joined - self._vectors.mean.numpy()) / np.where(scale > 0, scale, np.inf)


def _by_rows(function: Callable[..., Any], inputs: Any, leading: tuple[int, ...]) -> Any:
    count = int(np.prod(leading))
    flat = [x.reshape(count, *x.shape[len(leading) :]) for x in tf.nest.flatten(inputs)]
    outputs = [
        function(tf.nest.pack_sequence_as(inputs, [x[start : start + _CHUNK] for x in flat]))
        for start in range(0, count, _CHUNK)
    ]
    return tf.nest.map_structure(
        lambda *parts: np.concatenate(parts).reshape((*leading, *parts[0].shape[1:])), *outputs
    )
