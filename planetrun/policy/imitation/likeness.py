"""How unlike the logs' actions an imagined episode's are."""

from collections.abc import Mapping
from typing import NamedTuple

import tensorflow as tf

from planetrun.policy.imitation.learner import Imitation
from planetrun.policy.imitation.network import View, join_vectors
from planetrun.specs import Spec

# In the spread of the logs' chunks. A decoded observation is inexact, so even exact logs get room.
_LEAST_STD = 0.2


class Carry(NamedTuple):
    now: View
    before: View
    pose: tf.Tensor
    task: tf.Tensor


class Likeness:
    """Follows `uncertainty.ActionModel`, with a Gaussian around each action of the nearest states.

    The nearest Gaussian counts, and each is as wide as those actions are spread.
    """

    def __init__(self, imitation: Imitation, spec: Spec) -> None:
        self._imitation, self._view, self._spec = imitation, imitation.network.view, spec

    def initial_state(self, observation: Mapping[str, tf.Tensor], task: tf.Tensor) -> Carry:
        now = self._view(observation)
        return Carry(now, now, join_vectors(self._spec, observation), task)

    def step(
        self, carry: Carry, action: tf.Tensor, reached: tf.Tensor, seen: Mapping[str, tf.Tensor]
    ) -> tuple[tf.Tensor, Carry]:
        logged = self._imitation.alternatives(*carry)
        least = tf.square(_LEAST_STD * self._imitation.chunk_spread)
        variance = tf.math.reduce_variance(logged, 1, keepdims=True) + least
        nats = 0.5 * tf.reduce_mean(tf.square(logged - action[:, None]) / variance, -1)
        following = Carry(self._view(seen), carry.now, join_vectors(self._spec, seen), carry.task)
        return tf.reduce_min(nats, -1), following
