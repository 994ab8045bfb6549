"""The model of logged actions that runs of config version 2 have: five Gaussians, or choices."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.model.layers import MLP, Maker, one_hot_argmax
from planetrun.specs import Spec

_COMPONENTS = 5
# With actions in -1..1. Without a floor, all effort would go to the actions that never vary.
_LEAST_STD = 0.1
# Nats for each dimension, which leave an action in doubt.
_HIGH_ENTROPY = 0.3
# Random logs show up to this much purpose, since a network fits some of their noise.
_FITTED_NOISE = 0.2


class Mixture(NamedTuple):
    """Gaussians over the continuous actions of `[N]` states."""

    log_share: tf.Tensor  # `[N, components]`
    mean: tf.Tensor  # `[N, components, A]`
    std: tf.Tensor
    # The bounds `[A]`.
    low: tf.Tensor | float = -1.0
    high: tf.Tensor | float = 1.0

    def nll(self, actions: tf.Tensor) -> tf.Tensor:
        """`[N, M]` for `[N, M, A]`: the negative log-likelihood a dimension, above the least."""
        mean, std = self.mean[:, None], self.std[:, None]
        nats = 0.5 * tf.square((actions[:, :, None] - mean) / std) + tf.math.log(std / _LEAST_STD)
        joint = self.log_share[:, None] - tf.reduce_sum(nats, -1)
        return -tf.reduce_logsumexp(joint, -1) / self.mean.shape[-1]

    def entropy(self) -> tf.Tensor:
        """`[N]`, for each dimension of a Gaussian with the same variance, above the least."""
        share = tf.exp(self.log_share)[:, :, None]
        offset = self.mean - self._centre()[:, None]
        variance = tf.reduce_sum(share * (tf.square(self.std) + tf.square(offset)), 1)
        return 0.5 * tf.reduce_mean(tf.math.log(variance / _LEAST_STD**2), -1)

    def purpose(self) -> tf.Tensor:
        """`[N]`: from 0, where the logged actions are all noise, to 1, where they have none."""
        # Not `mode`: noise that is fitted with several components has a heaviest one too.
        signal = tf.reduce_mean(tf.square(self._centre()), -1) / _LEAST_STD**2
        return (signal + 1) / (signal + tf.exp(2 * self.entropy()))

    def mode(self) -> tf.Tensor:
        """`[N, A]`: the mean of the components that overlap the heaviest, and not of others."""
        share, variance = tf.exp(self.log_share), tf.square(self.std)
        distance = tf.square(self.mean[:, None] - self.mean[:, :, None])
        distance = tf.reduce_mean(distance / (variance[:, None] + variance[:, :, None]), -1)
        near = share[:, None] * tf.exp(-tf.square(distance / 4))
        weights = tf.gather(near, tf.argmax(tf.reduce_sum(near, -1), -1), batch_dims=1)[:, :, None]
        mean = tf.reduce_sum(weights * self.mean, 1) / tf.reduce_sum(weights, 1)
        return tf.clip_by_value(mean, self.low, self.high)

    def alternatives(self, seed: tf.Tensor) -> tf.Tensor:
        """`[N, M, A]`: each component, and a sample on either side of it."""
        step = self.std * tf.random.stateless_normal(self.mean.shape[1:], seed)
        actions = tf.concat([self.mean, self.mean + step, self.mean - step], 1)
        return tf.clip_by_value(actions, self.low, self.high)

    def _centre(self) -> tf.Tensor:
        return tf.reduce_sum(tf.exp(self.log_share)[:, :, None] * self.mean, 1)


class Choices(NamedTuple):
    """The same for discrete actions, with a distribution for each group of choices."""

    log_chances: tuple[tf.Tensor, ...]  # Each `[N, classes]`.

    def nll(self, actions: tf.Tensor) -> tf.Tensor:
        """Probabilities in place of one-hot actions give the expectation."""
        joined = tf.concat(self.log_chances, -1)[:, None]
        return -tf.reduce_sum(joined * actions, -1) / len(self.log_chances)

    def entropy(self) -> tf.Tensor:
        return self.nll(tf.exp(tf.concat(self.log_chances, -1))[:, None])[:, 0]

    def purpose(self) -> tf.Tensor:
        # The chance that two draws agree, above that for even odds.
        agree = [tf.reduce_sum(tf.exp(2 * part), -1) for part in self.log_chances]
        even = [1 / max(2, part.shape[-1]) for part in self.log_chances]
        return tf.reduce_mean([(x - y) / (1 - y) for x, y in zip(agree, even, strict=True)], 0)

    def mode(self) -> tf.Tensor:
        return self._best(tf.concat(self.log_chances, -1))

    def alternatives(self, seed: tf.Tensor) -> tf.Tensor:
        joined = tf.concat(self.log_chances, -1)[:, None]
        uniform = tf.random.stateless_uniform([3 * _COMPONENTS, joined.shape[-1]], seed, 1e-6, 1.0)
        return self._best(joined - tf.math.log(-tf.math.log(uniform)))

    def _best(self, scores: tf.Tensor) -> tf.Tensor:
        return one_hot_argmax(scores, [part.shape[-1] for part in self.log_chances])


ActionDistribution = Mixture | Choices


class BehaviourCloning(tf.Module):
    """A network from embeddings to distributions.

    Attributes:
        recall: Maps states to embeddings, for imagined ones. A decoded frame may omit too much.
        caution: From 1, where all that a run knows is logged, to 0, where it has tried all itself.
    """

    def __init__(self, maker: Maker, spec: Spec, hidden: int, features: int) -> None:
        super().__init__()
        action = self._spec = spec.action
        outputs = action.size if action.discrete else _COMPONENTS * (1 + 2 * action.size)
        self.net = MLP(maker, 2 * hidden + 1, hidden, outputs, "behaviour", gain=0.3)
        self.recall = MLP(maker, features, hidden, hidden, "behaviour/recall", gain=0.0)
        self.caution = tf.Variable(1.0, trainable=False, name="behaviour/caution")

    def __call__(
        self, embedding: tf.Tensor, before: tf.Tensor, known: tf.Tensor
    ) -> ActionDistribution:
        """Takes `[N, E]` embeddings, those of the rows before, and whether `[N]` to use those."""
        known = tf.cast(known, tf.float32)[:, None]
        x = self.net(tf.concat([embedding, 3 * known * (embedding - before), known], -1))
        if self._spec.discrete:
            return Choices(tuple(map(tf.nn.log_softmax, tf.split(x, self._spec.classes, -1))))
        components = tf.reshape(x, [-1, _COMPONENTS, 1 + 2 * self._spec.size])
        share, mean, std = tf.split(components, [1, self._spec.size, self._spec.size], -1)
        fixed = map(tf.constant, self._spec.limits)
        std = _LEAST_STD + tf.sigmoid(std)
        return Mixture(tf.nn.log_softmax(share[:, :, 0]), mean, std, *fixed)

    def for_acting(
        self, embedding: tf.Tensor, before: tf.Tensor, known: tf.Tensor
    ) -> ActionDistribution:
        """It heeds motion only where a still view leaves the action in doubt.

        Where the logs seem aimless, motion must also settle that doubt, as it fits more noise.
        """
        still, moving = (self(embedding, before, x) for x in (tf.zeros_like(known), known))
        aimless = still.purpose() <= _FITTED_NOISE
        needed = still.entropy() - tf.where(aimless, moving.entropy(), 0.0) > _HIGH_ENTROPY

        def pick(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
            if len(np.shape(first)) < 2:  # It is the same for all rows.
                return first
            return tf.where(tf.reshape(needed, [-1] + [1] * (first.shape.rank - 1)), second, first)

        return tf.nest.map_structure(pick, still, moving)
