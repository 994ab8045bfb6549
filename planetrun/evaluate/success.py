"""Learns from stored episodes which of a model's states are a success. It needs no rewards."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.agent.forecast import Forecast
from planetrun.specs import Episode

# Where only an episode's end is known, this share of its rows counts as the success. A person stops
# recording a while after succeeding, so this further share counts as neither.
_ENDING, _UNSURE = 0.03, 0.07
_MOST_ROWS = 200  # Of each kind, that are kept of an episode.
_HIDDEN, _UPDATES, _BATCH, _RATE = 64, 600, 128, 0.01
# In a column's standard deviations. It stands for the model's drift over a long episode.
_NOISE = 0.02
# On each input's weights together, so that a few dozen endings do not teach their accidents.
_SPARSITY = 3e-3


class Examples(NamedTuple):
    """Descriptions `[N, W]` of one episode's states, both as seen and as imagined."""

    achieved: np.ndarray
    others: np.ndarray
    task: int


def marks(episode: Episode) -> np.ndarray | None:
    """`[T+1]`, true where the episode is marked as a success. None if it does not say."""
    key = next((x for x in ("log_any_success", "log_success") if x in episode), None)
    return np.ravel(episode[key] > 0) if key else None


def labels(episode: Episode) -> np.ndarray:
    """`[T+1]`: 1 at a success, 0 elsewhere, and -1 where that is unsure."""
    rows, marked = len(episode["action"]), marks(episode)
    # A mark on the last row alone, or on every row, speaks of the episode and not of a moment.
    if marked is not None and (not marked.any() or (marked[:-1].any() and not marked[1:].all())):
        return marked.astype(int)
    left = np.arange(rows)[::-1]
    ending = math.ceil(_ENDING * rows)
    return np.select([left < ending, left < ending + int(_UNSURE * rows)], [1, -1], 0)


def examples(forecast: Forecast, episode: Episode, task: int) -> Examples:
    rng, found = np.random.default_rng(0), labels(episode)
    rows = [rng.permutation(np.flatnonzero(found == x))[:_MOST_ROWS] for x in (1, 0)]
    described = np.split(forecast.descriptions(np.concatenate(rows), rng), [len(rows[0])], axis=1)
    achieved, others = (x.reshape(-1, x.shape[-1]) for x in described)
    return Examples(achieved, others, task)


class Detector:
    """A small classifier, which weighs successes and all else equally, and has an output a task."""

    def __init__(self, episodes: Sequence[Examples], tasks: int) -> None:
        rng, sides = np.random.default_rng(0), []
        for name in ("achieved", "others"):
            rows = np.concatenate([getattr(x, name) for x in episodes])
            owners = np.concatenate([np.full(len(getattr(x, name)), x.task) for x in episodes])
            picked = rng.integers(len(rows), size=(_UPDATES, _BATCH // 2))
            sides.append((rows, owners.astype(np.int32), picked))
        everything = np.concatenate([rows for rows, _, _ in sides])
        self._mean, self._scale = everything.mean(axis=0), everything.std(axis=0) + 1e-3
        sizes = everything.shape[1], _HIDDEN, _HIDDEN, tasks
        self._layers = [
            (
                tf.Variable(rng.normal(0, inputs**-0.5, (inputs, outputs)), dtype=tf.float32),
                tf.Variable(tf.zeros(outputs)),
            )
            for inputs, outputs in zip(sizes, sizes[1:], strict=False)
        ]
        weights = tf.nest.flatten(self._layers)
        moments = [[tf.Variable(tf.zeros_like(x)) for _ in range(2)] for x in weights]
        sign = np.repeat(np.float32([1, -1]), _BATCH // 2)

        @tf.function(autograph=False)
        def update(x: tf.Tensor, task: tf.Tensor, rate: tf.Tensor) -> None:
            loss = tf.reduce_mean(tf.nn.softplus(-sign * self._logits(x, task)))
            loss += _SPARSITY * tf.reduce_sum(tf.sqrt(tf.reduce_sum(weights[0] ** 2, 1) + 1e-8))
            for weight, (m, v), g in zip(
                weights, moments, tf.gradients(loss, weights), strict=True
            ):
                step = m.assign(0.9 * m + 0.1 * g) / (
                    tf.sqrt(v.assign(0.99 * v + 0.01 * g**2)) + 1e-8
                )
                weight.assign_sub(rate * step)

        for step in range(_UPDATES):
            x, task = (np.concatenate([side[i][side[2][step]] for side in sides]) for i in (0, 1))
            x += _NOISE * self._scale * rng.standard_normal(x.shape, np.float32)
            update(x, task, tf.constant(_RATE * (1 - step / _UPDATES)))

    def __call__(self, described: np.ndarray, task: np.ndarray | int) -> np.ndarray:
        """Whether each of `[..., W]` descriptions is of a success at its task."""
        leading = described.shape[:-1]
        tasks = np.broadcast_to(task, leading).ravel().astype(np.int32)
        logits = self._logits(described.reshape(len(tasks), -1), tasks)
        return logits.numpy().reshape(leading) > 0

    def _logits(self, x: tf.Tensor, task: tf.Tensor) -> tf.Tensor:
        x = (x - self._mean) / self._scale
        for number, (kernel, bias) in enumerate(self._layers):
            x = tf.matmul(tf.nn.relu(x) if number else x, kernel) + bias
        return tf.gather(x, task, batch_dims=1)
