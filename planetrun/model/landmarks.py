"""Points that lock on to single objects, whatever else a camera sees.

Reconstruction spends a model on whatever covers the most pixels, and would miss a small object.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.model import constants
from planetrun.model.layers import Dense, Maker
from planetrun.model.patches import Patches


class Marks(NamedTuple):
    points: tf.Tensor  # `[N, 2, K]`, rows and columns in -1..1.
    shape: tf.Tensor  # `[N, 3, K]`, the covariance of what each responds to: yy, xx and yx.

    @property
    def variance(self) -> tf.Tensor:
        return tf.nn.relu(self.shape[:, 0] + self.shape[:, 1])

    @property
    def trust(self) -> tf.Tensor:
        """`[N, 1, K]`, near 1 for a landmark on one object, and near 0 for a scattered one."""
        return tf.stop_gradient(constants.BLUR / (constants.BLUR + self.variance))[:, None]

    @property
    def code(self) -> tf.Tensor:
        """`[N, 5 * K]`, in which a scattered landmark is faded out."""
        both = [constants.PLACE_GAIN * self.points, constants.SPREAD_GAIN * self.shape]
        return tf.reshape(self.trust * tf.concat(both, 1), [-1, 5 * self.points.shape[2]])

    @property
    def blur(self) -> tf.Tensor:
        """A loss `[N]` that draws each landmark to one place."""
        return tf.reduce_mean(tf.math.log1p(self.variance / constants.BLUR), -1) / 3


def pair_offsets(count: int) -> np.ndarray:
    """Maps `[N, count]` coordinates to the offsets `[N, pairs]` within each pair."""
    first, second = np.eye(count, dtype=np.float32)[np.stack(np.triu_indices(count, 1))]
    return (first - second).T


def nearness(places: tf.Tensor) -> tf.Tensor:
    """How near `[N, pairs]` each two are, of `[N, 2 * K]` places in a code.

    It makes a contact that was seen in one place recognisable in every other.
    """
    offsets = pair_offsets(places.shape[1] // 2) / constants.LANDMARK_GAIN
    y, x = (tf.square(tf.matmul(axis, offsets)) for axis in tf.split(places, 2, -1))
    return -constants.NEARNESS_GAIN * tf.math.log(y + x + constants.TOUCHING**2)


def smoothing(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two thin matrices whose product blurs values at `[patches, 2]` places, at little cost."""
    places = np.stack([np.unique(axis, return_inverse=True)[1] for axis in grid.T], 1)
    near = np.exp(-0.5 * np.square((places[:, None] - places) / constants.SURROUND).sum(-1))
    left, strengths, right = np.linalg.svd(near / near.sum(1, keepdims=True))
    kept = strengths > 0.15
    return (left[:, kept] * strengths[kept]).astype("f"), right[kept].astype("f")


class Finder(tf.Module):
    """Finds landmarks in one camera's patches."""

    def __init__(self, maker: Maker, layout: Patches, count: int, name: str) -> None:
        super().__init__()
        self.layout, hidden = layout, 2 * count
        self.stem = Dense(maker, layout.width, hidden, f"{name}/stem", tf.nn.relu, gain=0.3)
        # It starts out seeing mostly a patch's mean colour, which noise and texture hardly move.
        colours = maker.rng.standard_normal((layout.colours, hidden), np.float32)
        pixels = layout.width // layout.colours
        self.stem.kernel.assign(self.stem.kernel.numpy() + np.tile(colours, (pixels, 1)) / pixels)
        self.respond = Dense(maker, hidden, count, f"{name}/respond", bias=False)
        self._spread, self._gather = smoothing(layout.grid)

    def __call__(self, prepared: tf.Tensor) -> Marks:
        layout = self.layout
        response = self.respond(self.stem(tf.reshape(prepared, [-1, layout.width])))
        response = tf.reshape(response, [-1, layout.count, response.shape[-1]])
        # Only what stands out from its surroundings counts, so backdrops, light and noise do not.
        response -= tf.matmul(self._spread, tf.matmul(self._gather, response))
        even = np.full((1, layout.count), 1 / layout.count, np.float32)
        mean = tf.matmul(even, response)
        spread = tf.nn.relu(tf.matmul(even, tf.square(response)) - tf.square(mean)) + 1e-4
        mass, y, x, yy, xx, yx = layout.moments(
            tf.square(tf.nn.relu(response - (mean + constants.STANDS_OUT * tf.sqrt(spread))))
        )
        prior = constants.PRIOR * spread[:, 0]
        wide = constants.PRIOR_VARIANCE * prior
        y, x, yy, xx, yx = (total / (mass + prior) for total in (y, x, yy + wide, xx + wide, yx))
        return Marks(tf.stack([y, x], 1), tf.stack([yy - y * y, xx - x * x, yx - y * x], 1))
