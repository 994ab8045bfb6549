"""Small predictors of the next step, whose disagreement says how unsure the model is."""

import numpy as np
import tensorflow as tf

from planetrun.model.layers import Maker

_HIDDEN = 64
# Speeds up the learning of the usual disagreement, which falls by orders of magnitude at first.
_PACE = 20.0
# It keeps one strange state from swamping the critic's targets.
_LARGEST_DISAGREEMENT = 10.0


class Ensemble(tf.Module):
    """Its members start apart, and come to agree only where there is data."""

    def __init__(self, maker: Maker, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        sizes = [(inputs, _HIDDEN), (_HIDDEN, _HIDDEN), (_HIDDEN, outputs)]
        self.kernels = [
            maker.weights((members, *size), size[0], 2**0.5, f"ensemble/kernel{i}")
            for i, size in enumerate(sizes)
        ]
        self.biases = [
            tf.Variable(np.zeros((members, 1, size[1]), np.float32), name=f"ensemble/bias{i}")
            for i, size in enumerate(sizes)
        ]
        self.log_usual = tf.Variable(0.0, name="ensemble/log_usual")

    def disagreement(self, features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """The disagreement `[N]` about states and actions, where the data's mean is 1."""
        return self._disagreement(self._guesses(features, action))

    def loss(self, features: tf.Tensor, action: tf.Tensor, following: tf.Tensor) -> tf.Tensor:
        """`[N]`, for what was novel `[N, Z]` next. It trains nothing but the ensemble."""
        guesses = self._guesses(tf.stop_gradient(features), action)
        error = tf.math.squared_difference(guesses, tf.stop_gradient(following))
        # Least where the disagreement has a mean of 1.
        calibration = self._disagreement(tf.stop_gradient(guesses)) + _PACE * self.log_usual
        return tf.reduce_mean(error, [0, 2]) + calibration

    def _guesses(self, features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        x = tf.concat([features, action], -1)[None]
        for i, (kernel, bias) in enumerate(zip(self.kernels, self.biases, strict=True)):
            x = tf.matmul(tf.nn.relu(x) if i else x, kernel) + bias
        return x

    def _disagreement(self, guesses: tf.Tensor) -> tf.Tensor:
        spread = tf.math.squared_difference(guesses, tf.reduce_mean(guesses, 0))
        return tf.reduce_mean(spread, [0, 2]) * tf.exp(-_PACE * self.log_usual)


def exploration_reward(disagreement: tf.Tensor) -> tf.Tensor:
    """Its mean is zero, so it pays nothing for staying alive."""
    return tf.minimum(disagreement, _LARGEST_DISAGREEMENT) - 1


def trust(disagreement: tf.Tensor) -> tf.Tensor:
    """How far to believe a predicted step: 1 up to the usual disagreement, and then less."""
    return 1 / tf.square(tf.maximum(1.0, disagreement))


def bonus(
    ensemble: Ensemble, features: tf.Tensor, action: tf.Tensor, weight: tf.Tensor
) -> tf.Tensor:
    """The exploration reward `[N]` times `weight`. At a weight of zero the ensemble is not run."""
    features, action = tf.stop_gradient(features), tf.stop_gradient(action)
    paid = tf.cond(
        weight != 0,
        lambda: weight * exploration_reward(ensemble.disagreement(features, action)),
        lambda: tf.zeros_like(features[:, 0]),
    )
    return tf.stop_gradient(paid)
