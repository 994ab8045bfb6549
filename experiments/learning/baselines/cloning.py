"""Plain behaviour cloning: a small network regresses the next action, with a squared error."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from experiments.learning.job import Episode, observation_keys

BATCH, UPDATES, SHIFT = 64, 4000, 2


class Design(NamedTuple):
    frames: int
    head: str  # "points" takes each channel's soft maximum, and "flat" the whole map.


DESIGNS = {f"{h}{n}": Design(n, h) for h, n in itertools.product(("points", "flat"), (1, 3))}


class Clone:
    """Sees the last frames of a camera and the newest vectors, whichever the episodes have."""

    def __init__(
        self, episodes: Sequence[Episode], actions: gym.spaces.Box, design: Design
    ) -> None:
        first, keys = episodes[0], observation_keys(episodes[0])
        self._camera = next((key for key in keys if first[key].ndim == 4), None)
        self._vectors = [key for key in keys if first[key].ndim == 2]
        self._design, self._frames = design, []
        self._middle, self._reach = (
            (actions.high + actions.low) / 2,
            (actions.high - actions.low) / 2,
        )
        inputs, features = {}, []
        if self._camera:
            *size, channels = first[self._camera].shape[1:]
            inputs["image"] = keras.Input((*size, design.frames * channels), name="image")
            features.append(_encoder(design.head)(inputs["image"]))
        if self._vectors:
            logged = np.concatenate([self._joined(episode) for episode in episodes])
            inputs["vector"] = keras.Input(logged.shape[1:], name="vector")
            normalise = keras.layers.Normalization(
                mean=logged.mean(0), variance=logged.var(0) + 1e-8
            )
            features.append(normalise(inputs["vector"]))
        hidden = keras.ops.concatenate(features, -1)
        for _ in range(2):
            hidden = keras.layers.Dense(256, activation="relu")(hidden)
        self._model = keras.Model(inputs, keras.layers.Dense(len(self._middle))(hidden))
        self._forward = tf.function(self._model, jit_compile=True, autograph=False)

    def learn(self, episodes: Sequence[Episode], rng: np.random.Generator, updates: int) -> None:
        actions = np.concatenate([episode["action"][1:] for episode in episodes])
        targets = (actions - self._middle) / self._reach
        rows = _rows_before_actions(episodes, self._design.frames)
        if self._vectors:
            vectors = np.concatenate([self._joined(episode) for episode in episodes])
        if self._camera:
            images = np.concatenate([episode[self._camera] for episode in episodes])
            height, width = images.shape[1:3]
            images = np.pad(images, [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)], "edge")
        schedule = keras.optimizers.schedules.CosineDecay(2e-3, updates)
        self._model.compile(keras.optimizers.Adam(schedule), "mse")
        for _ in range(updates):
            picked, (y, x) = (
                rng.integers(len(rows), size=BATCH),
                rng.integers(2 * SHIFT + 1, size=2),
            )
            batch = {}
            if self._camera:
                shifted = images[rows[picked], y : y + height, x : x + width]
                batch["image"] = np.concatenate(shifted.swapaxes(0, 1), -1)
            if self._vectors:
                batch["vector"] = vectors[rows[picked, 0]]
            self._model.train_on_batch(batch, targets[picked])

    def reset(self) -> None:
        self._frames = []

    def act(self, observation: Any) -> np.ndarray:
        if not isinstance(observation, Mapping):
            observation = {self._camera or self._vectors[0]: observation}
        inputs = {}
        if self._camera:
            image, count = observation[self._camera], self._design.frames
            self._frames = [image, *(self._frames or [image] * count)][:count]
            inputs["image"] = np.concatenate(self._frames, -1)[None]
        if self._vectors:
            inputs["vector"] = self._joined(observation)[None]
        return self.predict(inputs)[0]

    def predict(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """Actions `[N, A]`, for `image` with its frames joined as channels and for `vector`."""
        return self._middle + self._reach * self._forward(inputs).numpy().clip(-1, 1)

    def _joined(self, observations: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate([observations[key] for key in self._vectors], -1, dtype=np.float32)


def fit(
    episodes: Sequence[Episode], actions: gym.spaces.Box, design: Design, seed: int, updates: int
) -> Clone:
    keras.utils.set_random_seed(seed)
    clone = Clone(episodes, actions, design)
    clone.learn(episodes, np.random.default_rng(seed), updates)
    return clone


def _rows_before_actions(episodes: Sequence[Episode], frames: int) -> np.ndarray:
    """The rows `[N, frames]` of the joined episodes that led to each action, newest first."""
    rows, start = [], 0
    for episode in episodes:
        length = len(episode["action"])
        rows.append(start + np.maximum(np.arange(length - 1)[:, None] - np.arange(frames), 0))
        start += length
    return np.concatenate(rows)


def _encoder(head: str) -> keras.Layer:
    layers = keras.layers
    stem = [
        layers.Rescaling(1 / 64, -2),
        layers.Conv2D(16, 4, 2, activation="relu"),
        layers.Conv2D(32, 3, 2, activation="relu"),
    ]
    if head == "points":
        return keras.Sequential([*stem, layers.Conv2D(16, 1), layers.Lambda(_soft_maxima)])
    return keras.Sequential([*stem, layers.Conv2D(32, 3, 2, activation="relu"), layers.Flatten()])


def _soft_maxima(maps: tf.Tensor) -> tf.Tensor:
    height, width, channels = maps.shape[1:]
    grid = np.stack(np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]).reshape(2, -1)
    weights = tf.nn.softmax(tf.reshape(maps, [-1, height * width, channels]), 1)
    return tf.reshape(tf.matmul(3 * grid.astype("f"), weights), [-1, 2 * channels])
