"""A small classifier of successes, which is trained in about a second."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.config.settings import TrainSettings
from planetrun.train.optim.optimizer import Optimizer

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
    exact: bool  # Whether the moments of success were marked, and are not only its ending.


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
            for inputs, outputs in itertools.pairwise(sizes)
        ]
        weights = tf.nest.flatten(self._layers)
        optimizer = Optimizer({str(i): x for i, x in enumerate(weights)}, TrainSettings(), _RATE)
        sign = np.repeat(np.array([1, -1], np.float32), _BATCH // 2)

        def descend(x: tf.Tensor, task: tf.Tensor, factor: tf.Tensor) -> None:
            logits = tf.gather(self._logits(x), task, batch_dims=1)
            loss = tf.reduce_mean(tf.nn.softplus(-sign * logits))
            loss += _SPARSITY * tf.reduce_sum(tf.sqrt(tf.reduce_sum(weights[0] ** 2, 1) + 1e-8))
            optimizer.apply(tf.gradients(loss, weights), factor)

        update = tf.function(
            lambda *x: tf.distribute.get_strategy().run(descend, x), autograph=False
        )
        for step in range(_UPDATES):
            x, task = (np.concatenate([side[i][side[2][step]] for side in sides]) for i in (0, 1))
            x += _NOISE * self._scale * rng.standard_normal(x.shape, np.float32)
            update(x, task, tf.constant(1 - step / _UPDATES))
        self._layers = tf.nest.map_structure(lambda x: x.numpy(), self._layers)
        self._bars = np.array([self._possible_bars(episodes, task) for task in range(tasks)])

    def __call__(self, described: np.ndarray, task: np.ndarray | int) -> np.ndarray:
        """The chance that each of `[N, W]` descriptions is of a success at its task."""
        logits = self._logits(described)[np.arange(len(described)), task]
        return (logits[:, None] > self._bars[task]).mean(axis=1)

    def resembles(self, described: np.ndarray, task: int) -> np.ndarray:
        """Whether each is more like a success than like the rest."""
        return self._logits(described)[:, task] > 0

    def _possible_bars(self, episodes: Sequence[Examples], task: int) -> np.ndarray:
        """Logits above which a state may count as a success, each as likely as the others.

        Endings alone do not say how good is good enough, so that is taken to be anywhere among the
        worse half of them.
        """
        own = [x for x in episodes if x.task == task and len(x.achieved)]
        best = [0 if x.exact else self._logits(x.achieved)[:, task].max() for x in own]
        return np.maximum(np.quantile(best or [0], np.linspace(0.05, 0.5, 10)), 0)

    def _logits(self, x: Any) -> Any:
        """`[N, tasks]`, in NumPy or in TensorFlow."""
        x = (x - self._mean) / self._scale
        for number, (kernel, bias) in enumerate(self._layers):
            x = ((x + abs(x)) / 2 if number else x) @ kernel + bias
        return x
