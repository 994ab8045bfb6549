"""The part of the state that follows landmarks: their places, their motion, and how near they are.

A place is carried over and then moved, so what is at rest or hidden stays where it was at no cost.
Nearness makes a contact that was seen in one place recognisable in every other.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from planetrun.model.landmarks import Marks, differences
from planetrun.model.layers import Dense, Maker

# In an image that spans -1..1: a brisk step, and the distance below which things count as touching.
_STEP, _CLOSE = 0.1, 0.05
# These make places and nearness vary about as much as the rest of the state.
_PLACE, _NEAR = 2.0, 0.2
# Too faint for a network to lean on, while the points can still be read back.
_MUTED = 1e-3


def size(cameras: int, count: int) -> int:
    """The columns that `count` landmarks in each camera add to a state."""
    return cameras * (4 * count + count * (count - 1) // 2)


class Tracks(tf.Module):
    """Works on `[N, 2 * K]` points, which hold all rows and then all columns.

    Attributes:
        width: 2 * K.
    """

    def __init__(self, maker: Maker, cameras: int, count: int, memory: int) -> None:
        super().__init__()
        self.width, self.size = 2 * cameras * count, size(cameras, count)
        self._differences = differences(cameras, count)
        self.move = Dense(maker, memory, self.width, "tracks/move", gain=0.0)
        self.strength = tf.Variable(
            np.ones(self.size, "f"), trainable=False, name="tracks/strength"
        )

    def fit(self, followed: Sequence[bool]) -> None:
        """Mutes the cameras whose landmarks are not worth following."""
        each = np.where(followed, 1, _MUTED).astype("f")
        count = self.width // (2 * len(followed))
        pairs = count * (count - 1) // 2
        self.strength.assign(np.append(np.tile(each.repeat(count), 4), each.repeat(pairs)))

    @property
    def following(self) -> tf.Tensor:
        return tf.reduce_any(self.strength == 1)

    def points(self, places: tf.Tensor) -> tf.Tensor:
        """From the first `width` columns of a description."""
        return places / (_PLACE * self.strength[: self.width])

    def predict(self, before: tf.Tensor, memory: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(before + _STEP * self.move(memory), -1.0, 1.0)

    def describe(self, points: tf.Tensor, before: tf.Tensor) -> tf.Tensor:
        """`[N, size]`: places, motion, and the nearness of each pair in one camera."""
        y, x = tf.split(tf.square(tf.matmul(points, self._differences)), 2, -1)
        near = -_NEAR * tf.math.log(y + x + _CLOSE**2)
        motion = tf.tanh((points - before) / _STEP)
        return self.strength * tf.concat([_PLACE * points, motion, near], -1)

    def error(
        self, before: tf.Tensor, memory: tf.Tensor, marks: Marks, weight: tf.Tensor
    ) -> tf.Tensor:
        """The loss `[N]` of predicting. It grows slowly, as a landmark may jump between objects.

        Args:
            weight: `[N, K]`.
        """
        moved = tf.stop_gradient(tf.reshape(marks.points, before.shape) - before)
        y, x = tf.split(tf.square(_STEP * self.move(memory) - moved), 2, -1)
        return tf.reduce_mean(weight * tf.math.log1p((y + x) / _CLOSE**2), -1)
