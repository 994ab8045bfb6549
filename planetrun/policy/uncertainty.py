"""Tells when imagined episodes leave the data, by the ensemble and by the logged actions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import tensorflow as tf

from planetrun.model.ensemble import Ensemble

Tensors = Mapping[str, tf.Tensor]

# The newest step's share in a running mean, and the most nats that it counts for: one odd action
# is not yet a departure.
_SMOOTHING, _MOST_NATS = 0.25, 5.0
# Of those means: the ensemble's disagreement, where the data's is 1, and the nats for each
# dimension by which an action is less likely than the logged ones. They are not fitted to
# replayed episodes, because a poor model would then be the most lenient.
_LIMITS = (10.0, 1.5)


class ActionModel(Protocol):
    """Follows `[N]` imagined episodes, and knows what the logs would do in them."""

    def initial_state(self, observation: Tensors, task: tf.Tensor) -> Any: ...

    def step(
        self, carry: Any, action: tf.Tensor, reached: tf.Tensor, seen: Tensors
    ) -> tuple[tf.Tensor, Any]:
        """The nats `[N]` a dimension by which actions are unlikely, and the next `carry`."""


class Carry(NamedTuple):
    actions: Any  # Of the `ActionModel`.
    moved: tf.Tensor  # `[N]`, whether there has been a step.
    means: tf.Tensor  # `[N, 2]`, of the disagreement and of the nats.


class Departure:
    """Follows `agent.interface.Uncertainty`."""

    def __init__(self, ensemble: Ensemble | None, logged: ActionModel | None) -> None:
        self._ensemble, self._logged = ensemble, logged

    def initial_state(self, observation: Tensors, task: tf.Tensor) -> Carry:
        actions = self._logged.initial_state(observation, task) if self._logged else ()
        return Carry(actions, tf.zeros_like(task, tf.bool), tf.zeros([tf.size(task), 2]))

    def step(
        self, carry: Carry, state: tf.Tensor, action: tf.Tensor, reached: tf.Tensor, seen: Tensors
    ) -> tuple[tf.Tensor, Carry]:
        disagreement = nats = tf.zeros_like(action[:, 0])
        following = carry.actions
        if self._ensemble:
            disagreement = self._ensemble.disagreement(state, action)
        if self._logged:
            nats, following = self._logged.step(carry.actions, action, reached, seen)
        # The first action answers a real observation, so its likelihood counts in full.
        share = tf.where(carry.moved[:, None], _SMOOTHING, [[_SMOOTHING, 1.0]])
        newest = tf.stack([disagreement, tf.minimum(nats, _MOST_NATS)], 1)
        means = carry.means + share * (newest - carry.means)
        return tf.reduce_max(means / _LIMITS, 1), Carry(following, tf.ones_like(carry.moved), means)
