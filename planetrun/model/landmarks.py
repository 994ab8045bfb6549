"""Points that lock on to single objects, whatever else a camera sees.

Reconstruction spends a model on whatever covers the most pixels. Landmarks have other teachers,
none of which needs rewards: each must lie in one place, and their motion must reveal the action.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.model.layers import MLP, Dense, Maker
from planetrun.model.patches import Patches, channel_span

# The variance of a landmark that is half trusted, in an image that spans -1..1.
_BLUR = 0.02
# The weight of an even prior under each landmark, which stands in when it finds nothing.
_PRIOR = 0.02
_PRIOR_VARIANCE = 0.4
# A background is still if this share of pixels is within `_SAME` of the median, as a share of the
# range. A render has half or more, even with a scrolling floor. Noise or light leave next to none.
_STILL_SHARE, _SAME = 0.25, 1.5 / 256
_JUDGED_FRAMES = 200
# Of `turning`. Discs and boxes that slide have up to 0.05, and poles and limbs 0.16 or more.
_TURNS = 0.1
# Of `steering`. Things that slide have 0.39 or more even in clutter, and poles and limbs up to 0.2.
_STEERED = 0.28
# The width, in patches, of the surroundings that a response is compared with.
_SURROUND = 1.8
# By how many standard deviations of its frame a response must stand out.
_STANDS_OUT = 2.0
# The distance within which a direction fades out.
_NO_BEARING = 0.1


class Marks(NamedTuple):
    points: tf.Tensor  # `[N, 2, K]`, rows and columns in -1..1.
    shape: tf.Tensor  # `[N, 3, K]`, the covariance of what each responds to: yy, xx and yx.

    @property
    def variance(self) -> tf.Tensor:
        return tf.nn.relu(self.shape[:, 0] + self.shape[:, 1])

    @property
    def trust(self) -> tf.Tensor:
        """`[N, 1, K]`, near 1 for a landmark on one object, and near 0 for a scattered one."""
        return tf.stop_gradient(_BLUR / (_BLUR + self.variance))[:, None]

    @property
    def gain(self) -> tf.Tensor:
        """`[N, K]`, how far each replaces a track. Never zero, or that would drift for ever."""
        return tf.clip_by_value(2 * self.trust[:, 0] - 0.1, 0.1, 1.0)

    @property
    def blur(self) -> tf.Tensor:
        """A loss `[N]` that draws each landmark to one place."""
        return tf.reduce_mean(tf.math.log1p(self.variance / _BLUR), -1) / 3


def differences(cameras: int, count: int) -> np.ndarray:
    """Maps `[N, 2 * K]` points to the offsets `[N, 2 * pairs]` of all pairs in the same camera."""
    first, second = np.eye(count, dtype="f")[np.stack(np.triu_indices(count, 1))]
    return np.kron(np.eye(2 * cameras, dtype="f"), (first - second).T)


def turning(foreground: np.ndarray) -> float:
    """From 0 to 1, how much the direction of the edges differs between `[N, H, W, C]` frames."""
    down, across = np.gradient(foreground, axis=(1, 2))
    edges = across + 1j * down
    # Squaring doubles each angle, so that the two sides of a rod add up.
    directions = np.square(edges).sum((1, 2, 3))
    return float(len(edges) * directions.std() / (np.square(np.abs(edges)).sum() + 1e-9))


def steering(steps: np.ndarray, actions: np.ndarray) -> float:
    """The best correlation, in size, of a column of `[N, M]` steps with one of the actions."""
    # Squashed, since a landmark may jump between objects.
    x, y = (x - x.mean(0) for x in (np.tanh(steps / _NO_BEARING), actions))
    sizes = np.outer(np.linalg.norm(x, axis=0), np.linalg.norm(y, axis=0))
    return float(np.abs(x.T @ y / (sizes + 1e-6)).max())


def smoothing(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two thin matrices whose product blurs values at `[patches, 2]` places, at little cost."""
    places = np.stack([np.unique(axis, return_inverse=True)[1] for axis in grid.T], 1)
    near = np.exp(-0.5 * np.square((places[:, None] - places) / _SURROUND).sum(-1))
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
        self.still = tf.Variable(0.0, trainable=False, name=f"{name}/still")
        self.followed = tf.Variable(1.0, trainable=False, name=f"{name}/followed")

    def fit(self, sample: np.ndarray) -> bool:
        """Judges the camera. False if landmarks are not worth following in it.

        On a pole or a limb they jump from part to part, and before a still background the
        keypoints describe those well.
        """
        self.layout.fit(sample)
        spaced = sample[:: math.ceil(len(sample) / _JUDGED_FRAMES)].astype(np.float32)
        foreground = (spaced - np.median(spaced, axis=0)) / channel_span(sample)
        still = np.mean(np.abs(foreground).max(axis=-1) < _SAME) > _STILL_SHARE
        followed = not (still and turning(foreground) > _TURNS)
        self.still.assign(float(still))
        self.followed.assign(float(followed))
        return followed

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
            tf.square(tf.nn.relu(response - (mean + _STANDS_OUT * tf.sqrt(spread))))
        )
        prior = _PRIOR * spread[:, 0]
        wide = _PRIOR_VARIANCE * prior
        y, x, yy, xx, yx = (total / (mass + prior) for total in (y, x, yy + wide, xx + wide, yx))
        return Marks(tf.stack([y, x], 1), tf.stack([yy - y * y, xx - x * x, yx - y * x], 1))


class Landmarks(tf.Module):
    """The landmarks of all cameras, side by side, and the actions that they reveal."""

    def __init__(
        self, maker: Maker, layouts: Sequence[Patches], count: int, hidden: int, actions: int
    ) -> None:
        super().__init__()
        self.finders = [Finder(maker, x, count, f"landmarks{i}") for i, x in enumerate(layouts)]
        total = self._total = count * len(layouts)
        self._differences = differences(len(layouts), count)
        inputs = 5 * total + self._differences.shape[1]
        self.code = maker.hidden(inputs, 2 * hidden, "landmarks/code")
        self.code_size = 2 * hidden
        self.inverse = MLP(maker, 6 * total, hidden, actions, "landmarks/inverse", gain=0.0)

    @property
    def still(self) -> list[tf.Variable]:
        """For each camera, 1 if its background keeps still, as in a render, and otherwise 0."""
        return [finder.still for finder in self.finders]

    def fit(self, samples: Sequence[np.ndarray]) -> list[bool]:
        return [finder.fit(x) for finder, x in zip(self.finders, samples, strict=True)]

    def unsteered(self, steps: np.ndarray, actions: np.ndarray) -> list[bool]:
        """Which cameras seem to see only things that turn, from `[N, 2, K]` steps of the points.

        Without a still background, edges do not show that. But no action moves what turns in the
        same direction everywhere.
        """
        return [
            not finder.still.numpy() and steering(x.reshape(len(x), -1), actions) < _STEERED
            for finder, x in zip(self.finders, np.split(steps, len(self.finders), -1), strict=True)
        ]

    def mute(self, cameras: Sequence[bool]) -> list[bool]:
        """Returns which cameras are still followed."""
        for finder in itertools.compress(self.finders, cameras):
            finder.followed.assign(0.0)
        return [bool(finder.followed.numpy()) for finder in self.finders]

    def prepare(self, frames: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [finder.layout.prepare(x) for finder, x in zip(self.finders, frames, strict=True)]

    def find(self, prepared: Sequence[tf.Tensor]) -> Marks:
        found = [finder(x) for finder, x in zip(self.finders, prepared, strict=True)]
        return Marks(*(tf.concat(parts, -1) for parts in zip(*found, strict=True)))

    def encode(self, marks: Marks) -> tf.Tensor:
        trusted = marks.trust * tf.concat([3 * marks.points, 10 * marks.shape], 1)
        trusted = tf.reshape(trusted, [-1, 5 * self._total])
        return self.code(tf.concat([trusted, *self._bearings(marks)], -1))

    def _bearings(self, marks: Marks) -> list[tf.Tensor]:
        """The direction from each landmark to each other, as two `[N, pairs]`.

        Heading for something is linear in these, so a few demonstrations of it carry over.
        """
        offsets = tf.matmul(tf.reshape(marks.points, [-1, 2 * self._total]), self._differences)
        y, x = tf.split(offsets, 2, -1)
        members = np.abs(self._differences[: self._total, : y.shape[1]])
        both_gains = tf.exp(tf.matmul(tf.math.log(marks.gain), members))
        used = tf.repeat([1 * x.followed for x in self.finders], y.shape[1] // len(self.finders))
        scale = used * both_gains * tf.math.rsqrt(y * y + x * x + _NO_BEARING**2)
        return [y * scale, x * scale]

    def inverse_dynamics(self, points: tf.Tensor) -> tf.Tensor:
        """Guesses the actions `[B, L - 1, A]` between the rows of `[B, L, 2, K]`."""
        size, length = points.shape[:2]
        flat = tf.reshape(points, [size, length, -1])
        step = 10 * (flat[:, 1:] - flat[:, :-1])
        # A force shows only in how one step differs from the one before.
        before = tf.pad(step[:, :-1], [[0, 0], [1, 0], [0, 0]])
        x = tf.reshape(tf.concat([3 * flat[:, :-1], step, before], -1), [-1, 6 * self._total])
        return tf.reshape(self.inverse(x), [size, length - 1, -1])
