"""The network that learns what in an observation decides the next actions."""

import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.demonstration import CHUNK
from planetrun.model import custom
from planetrun.model.layers import Dense, Maker, silu
from planetrun.model.vectors import column_scales
from planetrun.policy.imitation.keypoints import Keypoints
from planetrun.specs import Spec

_BLOCKS = 3
_CHANNELS = 3 / 16  # Of a camera's encoder, for each unit of the network's width.
# In a column's scales: the noise on it in training, the most on its change, and its farthest value.
_NOISE, _MOTION_NOISE, _FARTHEST = 0.03, 0.3, 10.0

# An observation as the network reads it: a part for each camera, and one for all vectors.
View = list[tf.Tensor]


def join_vectors(spec: Spec, observation: Mapping[str, tf.Tensor]) -> tf.Tensor:
    """`[N, D]`, in the order of their keys. A run without any has one column of zeros."""
    parts = [
        tf.reshape(observation[key], [-1, spec.observations[key].size])
        for key in spec.keys("vector")
    ]
    rows = tf.shape(next(iter(observation.values())))[0]
    return tf.concat(parts, -1) if parts else tf.zeros([rows, 1])


class UsersEncoder(tf.Module):
    """A second copy of `model.encoder`, with the methods of `Keypoints`."""

    def __init__(self, encoder: custom.Custom) -> None:
        super().__init__()
        self.encoder, self.shape, self.size = encoder, (encoder.size,), 2 * encoder.size

    def fit(self, sample: np.ndarray) -> None:
        """It normalises for itself."""

    def prepare(self, frames: tf.Tensor) -> tf.Tensor:
        return self.encoder(custom.encoder_input(frames))

    def augment(
        self, now: tf.Tensor, before: tf.Tensor, seeds: tf.Tensor, blur: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return now, before

    def __call__(self, now: tf.Tensor, before: tf.Tensor) -> tf.Tensor:
        return tf.concat([now, now - before], -1)


class Network(tf.Module):
    """A residual network from two views and a task to features, and from those to a chunk.

    It never sees the previous action. A policy that does learns to repeat it, which fits the logs
    and fails on the robot.

    Attributes:
        shapes: Of one row of each part of a view.
    """

    def __init__(self, maker: Maker, settings: Settings, spec: Spec) -> None:
        super().__init__()
        width, encoder = settings.imitation.hidden_size, settings.model.encoder
        self._spec, channels = spec, math.ceil(_CHANNELS * width)
        self.cameras = [
            UsersEncoder(custom.encoder(encoder, spec.observations[key], maker.rng))
            if ":" in encoder
            else Keypoints(maker, spec.observations[key], channels, f"imitation/camera{number}")
            for number, key in enumerate(spec.keys("image"))
        ]
        columns = sum(spec.observations[key].size for key in spec.keys("vector")) or 1
        self.shapes = (*(camera.shape for camera in self.cameras), (columns,))
        self.mean, self.scale = (
            tf.Variable(np.zeros(columns, np.float32), trainable=False, name=f"imitation/{name}")
            for name in ("mean", "scale")
        )
        inputs = sum(camera.size for camera in self.cameras) + 2 * columns
        self.first = Dense(maker, inputs, width, "imitation/first")
        self.tasks = maker.weights((len(spec.tasks) or 1, width), 1, 0.3, "imitation/tasks")
        self.blocks = [
            (
                Dense(maker, width, width, f"imitation/block{i}/inner", silu, gain=1.4),
                Dense(maker, width, width, f"imitation/block{i}/outer", gain=0.3),
            )
            for i in range(_BLOCKS)
        ]
        self.out = Dense(maker, width, CHUNK * spec.action.size, "imitation/out", gain=0.0)

    def fit(self, sample: Mapping[str, np.ndarray]) -> None:
        for key, camera in zip(self._spec.keys("image"), self.cameras, strict=True):
            camera.fit(sample[key])
        values = join_vectors(self._spec, sample).numpy().astype(np.float64)
        self.mean.assign(values.mean(axis=0).astype(np.float32))
        self.scale.assign(column_scales(values).astype(np.float32))

    def view(self, observation: Mapping[str, tf.Tensor]) -> View:
        """Normalises stored `[N, ...]` rows."""
        cameras = zip(self._spec.keys("image"), self.cameras, strict=True)
        offset = join_vectors(self._spec, observation) - self.mean
        vectors = tf.clip_by_value(tf.math.divide_no_nan(offset, self.scale), -_FARTHEST, _FARTHEST)
        return [*(camera.prepare(observation[key]) for key, camera in cameras), vectors]

    def noise_shapes(self, examples: int) -> dict[str, tuple[int, ...]]:
        """What `augment` needs for one window's examples."""
        return {"shifts": (len(self.shapes), 4), "vectors": (2, examples, *self.shapes[-1])}

    def augment(
        self, now: View, before: View, noise: Mapping[str, tf.Tensor], blur: tf.Tensor
    ) -> tuple[View, View]:
        """Perturbs the views of `[B * K]` examples, with `[B, ...]` noise.

        Args:
            blur: From 0 to 1, how much of slow motion to hide, since it gives the last action away.
        """
        seeds = tf.bitcast(noise["shifts"], tf.int32)
        pairs = [
            camera.augment(now[i], before[i], seeds[:, i], blur)
            for i, camera in enumerate(self.cameras)
        ]
        both, apart = (tf.reshape(x, now[-1].shape) for x in tf.unstack(noise["vectors"], axis=1))
        both, apart = _NOISE * both, _MOTION_NOISE * blur * apart
        pairs.append((now[-1] + both, before[-1] + both + apart))
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def features(self, now: View, before: View, task: tf.Tensor) -> tf.Tensor:
        codes = [camera(now[i], before[i]) for i, camera in enumerate(self.cameras)]
        x = self.first(tf.concat([*codes, now[-1], now[-1] - before[-1]], -1))
        x += tf.matmul(tf.one_hot(task, self.tasks.shape[0]), self.tasks)
        for inner, outer in self.blocks:
            normed = x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-6)
            x += outer(inner(normed))
        return x

    def chunk(self, features: tf.Tensor) -> tf.Tensor:
        """`[N, CHUNK, A]`, as `ActionProfile.relative` gives them."""
        return tf.reshape(self.out(features), [-1, CHUNK, self._spec.action.size])
