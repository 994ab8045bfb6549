"""Tells when imagined episodes leave the data, by the ensemble and by the logged policy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.model.behaviour import BehaviourCloning
from planetrun.model.ensemble import Ensemble
from planetrun.model.world import WorldModel

# The newest step's share in a running mean, and the most nats that it counts for: one odd action
# is not yet a departure.
_SMOOTHING, _MOST_NATS = 0.25, 5.0
# Of those means: the ensemble's disagreement, where the data's is 1, and the nats for each
# dimension by which an action is less likely than the logged ones. They are not fitted to
# replayed episodes, because a poor model would then be the most lenient.
_LIMITS = (10.0, 2.0)
# The entropy of actions in -1..1 that vary by 0.2, or of two equally likely choices.
_NARROW = 0.7


class Carry(NamedTuple):
    seen: tf.Tensor  # `[2, N, E]`, this state's embedding: as recalled, and of its decoded form.
    before: tf.Tensor  # Of the one before.
    moved: tf.Tensor  # `[N]`, whether there was one.
    means: tf.Tensor  # `[N, 2]`, of the disagreement and of the negative log-likelihood.


class Departure:
    """Follows `agent.interface.Uncertainty`. `sample` holds some stored observations."""

    def __init__(
        self, world: WorldModel, ensemble: Ensemble | None, sample: Mapping[str, np.ndarray]
    ) -> None:
        self._world, self._ensemble, self._weight = world, ensemble, 1.0
        if world.behaviour:
            seen = world.see(sample).embedding
            logged = world.behaviour(seen, seen, tf.zeros(len(seen), tf.bool))
            # Logs that try all sorts of actions show what they do, even where they are rare.
            self._weight = float(np.exp(min(0, _NARROW - np.median(logged.entropy()))))

    def initial_state(self, observation: Mapping[str, tf.Tensor]) -> Carry:
        embedding = self._world.see(observation).embedding
        seen, count = tf.stack([embedding] * 2), tf.shape(embedding)[0]
        return Carry(seen, seen, tf.zeros([count], tf.bool), tf.zeros([count, 2]))

    def step(
        self,
        carry: Carry,
        state: tf.Tensor,
        action: tf.Tensor,
        reached: tf.Tensor,
        seen: Mapping[str, tf.Tensor],
    ) -> tuple[tf.Tensor, Carry]:
        behaviour, embeddings = self._world.behaviour, carry.seen
        disagreement = nats = tf.zeros_like(action[:, 0])
        if self._ensemble:
            disagreement = self._ensemble.disagreement(state, action)
        if behaviour:
            nats = tf.minimum(self._weight * _excess(behaviour, carry, action), _MOST_NATS)
            embeddings = tf.stack([behaviour.recall(reached), self._world.see(seen).embedding])
        # The first action answers a real observation, so its likelihood counts in full.
        share = tf.where(carry.moved[:, None], _SMOOTHING, [[_SMOOTHING, 1.0]])
        means = carry.means + share * (tf.stack([disagreement, nats], 1) - carry.means)
        after = Carry(embeddings, carry.seen, tf.ones_like(carry.moved), means)
        return tf.reduce_max(means / _LIMITS, 1), after


def _excess(behaviour: BehaviourCloning, carry: Carry, action: tf.Tensor) -> tf.Tensor:
    """By how many nats `[N, A]` actions are less likely than logged ones, in the kinder view.

    A decoded frame may omit an object. But it is what a policy sees, and a precise one answers to
    the pixel by which it differs from the state.
    """
    excess = []
    for seen, before in zip(tf.unstack(carry.seen, 2), tf.unstack(carry.before, 2), strict=True):
        distribution = behaviour.for_acting(seen, before, carry.moved)
        excess.append(distribution.nll(action[:, None])[:, 0] - distribution.entropy())
    return tf.nn.relu(tf.minimum(*excess))
