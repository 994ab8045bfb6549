"""What the monitor measures of an observation. It reads no network."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun import images
from planetrun.policy.imitation.network import join_vectors
from planetrun.specs import Spec

Tensors = Mapping[str, Any]

_SIDE, _MOST_PIXELS, _MOST_COLUMNS = 12, 1300, 256  # Of a thumbnail, of all, and of the vectors.
STALE_STEPS = 2  # A camera that is slower than the control loop repeats a frame once.
FAR = 1e6


class Glance:
    """A glance has a part for each camera's thumbnail, and then one for the vectors.

    Attributes:
        sizes: Of the parts.
        colours: Of each thumbnail.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec, self.cameras, self.vectors = spec, spec.keys("image"), spec.keys("vector")
        self.colours = [spec.observations[key].shape[2] for key in self.cameras]
        self._side = max(2, min(_SIDE, math.isqrt(_MOST_PIXELS // max(1, sum(self.colours)))))
        measured = sum(spec.observations[key].size for key in self.vectors) or 1
        self._stride = math.ceil(measured / _MOST_COLUMNS)
        self.sizes = [self._side**2 * x for x in self.colours] + [-(-measured // self._stride)]
        self._orders = _mountings(self._side, self.sizes)

    def __call__(self, observation: Tensors) -> list[tf.Tensor]:
        """The parts, each `[N, size]`, of stored rows."""
        parts = []
        for key in self.cameras:
            height, width, colours = self._spec.observations[key].shape
            down, across = (images.resize_matrix(x, self._side) for x in (height, width))
            rows = tf.reshape(tf.cast(observation[key], tf.float32), [-1, height, width * colours])
            rows = tf.reshape(tf.matmul(down.T, rows), [-1, width * colours])
            small = tf.matmul(rows, np.kron(across, np.eye(colours, dtype=np.float32)))
            parts.append(tf.reshape(small, [-1, self._side**2 * colours]))
        return [*parts, join_vectors(self._spec, observation)[:, :: self._stride]]

    def strengths(self, observation: Tensors, thumbnails: Sequence[tf.Tensor]) -> tf.Tensor:
        """`[N, keys]`: each camera's contrast, and then each vector's mean size."""
        found = []
        for thumbnail, colours in zip(thumbnails, self.colours, strict=True):
            cells = tf.reshape(thumbnail, [-1, self._side**2, colours])
            found.append(tf.reduce_mean(tf.abs(cells - tf.reduce_mean(cells, 1, True)), [1, 2]))
        for key in self.vectors:
            values = tf.reshape(observation[key], [-1, self._spec.observations[key].size])
            found.append(tf.reduce_mean(tf.abs(values), -1))
        return tf.stack(found, 1)

    def distances(self, glances: Any, mean: Any, gain: Any, whitening: Any) -> tf.Tensor:
        """Mahalanobis distances `[N, parts + 1]` of joined glances.

        Each part's is given the parts before it. The last says how much nearer the whole would be
        if the cameras were mounted otherwise.

        Args:
            whitening: The transposed inverse of the Cholesky factor of the scaled covariance.
        """
        variants = scaled(tf.gather(glances, self._orders, axis=1), mean, gain)
        white = tf.matmul(tf.reshape(variants, [-1, sum(self.sizes)]), whitening)
        squares = tf.reshape(tf.square(white), [-1, *self._orders.shape])
        totals = tf.reduce_sum(squares, -1)
        parts = [tf.reduce_sum(x, -1) for x in tf.split(squares[:, 0], self.sizes, -1)]
        return tf.sqrt(tf.stack([*parts, tf.nn.relu(totals[:, 0] - tf.reduce_min(totals, 1))], 1))


def scaled(x: tf.Tensor, mean: tf.Tensor, gain: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value((x - mean) * gain, -FAR, FAR)


def _mountings(side: int, sizes: Sequence[int]) -> np.ndarray:
    """`[M, D]` orders of a glance: its own, and those that undo a mistake with the cameras."""
    own = np.arange(sum(sizes), dtype=np.int32)
    cameras = [x.reshape(side, side, -1) for x in np.split(own, np.cumsum(sizes)[:-1])[:-1]]
    # Mirrored either way, upside down, and with red for blue.
    moves = [[(x, np.flip(x, axes))] for x in cameras for axes in (0, 1, (0, 1), 2)]
    moves += [[(x, y), (y, x)] for x, y in itertools.combinations(cameras, 2) if x.size == y.size]
    orders = np.tile(own, (1 + len(moves), 1))
    for order, move in zip(orders[1:], moves, strict=True):
        for places, sources in move:
            order[places] = sources
    return orders
