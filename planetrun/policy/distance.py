"""How many steps apart two observations are, learned from the episodes alone."""

import numpy as np
import tensorflow as tf

from planetrun.model.layers import Maker, Residual

_BLOCKS, _DIMENSIONS = 2, 32
_UNIT = 20.0  # Steps. Distances reach dozens, and the last layer would be slow to grow that far.
# Of a step that is longer than 1, against the logarithm of a distance. About a tenth then are.
_STEP_WEIGHT = 10.0
# Added to one end of a step, so that what never changes within an episode cannot be far apart.
_JITTER = 0.03


class Distance(tf.Module):
    """Maps codes to places that are as far apart as they can be while no step is longer than 1.

    That makes the distance between two places the steps on the shortest way, as in QRL (Wang et
    al., 2023). It is symmetric, so it does not know that some steps cannot be undone.
    """

    def __init__(self, maker: Maker, compared: np.ndarray, width: int) -> None:
        super().__init__()
        self._compared = compared.astype(np.float32)
        self.net = Residual(maker, len(compared), width, _BLOCKS, _DIMENSIONS, "distance")

    def __call__(self, code: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
        """`[N]`, for `[N, W]` codes."""
        return _apart(*tf.split(self.net(self._compared * tf.concat([code, goal], 0)), 2))

    def loss(self, code: tf.Tensor, following: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """`[B, K]`, for the two ends `[B, K, W]` of steps from anywhere, and such noise."""
        ends = tf.stack([code, following + _JITTER * noise])
        places = self.net(self._compared * tf.reshape(ends, [-1, code.shape[-1]]))
        here, there = tf.unstack(tf.reshape(places, [*ends.shape[:3], -1]))
        spread = tf.reduce_mean(tf.math.log1p(_apart(here[:, :, None], there[:, None])), -1)
        return _STEP_WEIGHT * tf.square(tf.nn.relu(_apart(here, there) - 1)) - spread


def _apart(here: tf.Tensor, there: tf.Tensor) -> tf.Tensor:
    return _UNIT * tf.sqrt(tf.reduce_mean(tf.square(here - there), -1) + 1e-8)
