"""A bounded memory of logged chunks, looked up by the network's features.

This follows VINN (Pari et al., 2022). A network that regresses actions stalls where the logs
disagree, and a logged chunk never does.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.demonstration import CHUNK

NEIGHBOURS = 16
_SURROUNDING = 64  # The nearest entries, whose poses show where the logs are.
UNTRIED = -100  # An index that is near no entry.
_KEY_SIZE = 128  # Principal components of the features.
# The squared distance between two chunks' paths, in the actions' scales, at which they are taken
# for different ways.
_SAME_WAY = 0.25
# Of the mean progress that a chunk makes. One that makes less counts as that much further away.
_LEAST_PROGRESS = 0.05
# Playing a moment of the logs and ending up at it again is a loop. So the entries within so many
# places of one that was played lately count as so many times further away.
_SAME_MOMENT, _RETRY = 2, 10.0
_ABSENT = 100.0  # Added to the distance of another task's entry. True ones are below 5.
# Row t sums a chunk up to step t. A steady difference of 1 gives paths with a mean square of 1.
_PATHS = np.tri(CHUNK, dtype=np.float32) * np.float32(3**0.5 / CHUNK)


class Entries(NamedTuple):
    """Of one demonstration, in order."""

    features: np.ndarray  # `[N, F]`
    chunks: np.ndarray  # `[N, CHUNK, A]`
    origins: np.ndarray  # `[N, A]`, what those are measured from.
    task: int


class Neighbours(NamedTuple):
    """Of `[N]` queries, nearest first."""

    chunks: tf.Tensor  # `[N, NEIGHBOURS, CHUNK, A]`
    distance: tf.Tensor  # `[N, NEIGHBOURS]`, squared.
    index: tf.Tensor  # `[N, NEIGHBOURS]`, in the memory.
    # `[N, A]`, the lowest and the highest origin of the surrounding entries.
    low: tf.Tensor
    high: tf.Tensor

    @property
    def found(self) -> tf.Tensor:
        """`[N, NEIGHBOURS]`, false where the memory had too few entries of the task."""
        return self.distance < _ABSENT / 2

    def consensus(self, farthest: tf.Tensor) -> tf.Tensor:
        """`[N, CHUNK, A]`: the weighted mean of the chunks that go the same way as the nearest.

        Paths are compared, and not single actions, so that noise is averaged out and ways are not.

        Args:
            farthest: `[A]`. A number that is further than this from the nearest chunk's is left
                out, so that a gripper is never half closed, and pi and -pi never give 0.
        """
        difference = self.chunks - self.chunks[:, :1]
        apart = tf.reduce_mean(tf.square(tf.matmul(_PATHS, difference)), [2, 3])
        further = (self.distance - self.distance[:, :1]) / (self.distance[:, :1] + 1e-6)
        weight = tf.exp(-further - apart / _SAME_WAY)[:, :, None, None]
        weight *= tf.cast(tf.abs(difference) <= farthest, tf.float32)
        return tf.reduce_sum(weight * self.chunks, 1) / tf.reduce_sum(weight, 1)


def waiting_penalties(keys: Sequence[np.ndarray], ahead: int) -> np.ndarray:
    """For the `[T, K]` keys of some demonstrations, how much further each entry counts as being.

    An entry is a wait if playing it, `ahead` rows on, leads back to its own key, and the
    demonstration moves on later. The one at which it does looks the same, and so wins. A wait for a
    signal stays, since the signal changes the key.
    """
    progress, remaining = [], []
    for run in keys:
        later = run[np.minimum(np.arange(len(run)) + ahead, len(run) - 1)]
        progress.append(np.square(run - later).sum(axis=1))
        remaining.append(np.maximum.accumulate(progress[-1][::-1])[::-1])
    made, to_come = np.concatenate(progress), np.concatenate(remaining)
    least = _LEAST_PROGRESS * made.mean()
    return np.where(to_come > least, np.maximum(least - made, 0), 0)


class Memory(tf.Module):
    """Holds at most `size` entries. An empty place has the task -1."""

    def __init__(self, size: int, features: int, actions: int) -> None:
        super().__init__()
        self.size, width = size, min(features, _KEY_SIZE)

        def kept(name: str, *shape: int, value: float = 0) -> tf.Variable:
            values = np.full(shape, value, np.float32)
            return tf.Variable(values, trainable=False, name=f"imitation/memory/{name}")

        self.centre, self.axes = kept("centre", features), kept("axes", features, width)
        self.keys, self.chunks = kept("keys", size, width), kept("chunks", size, CHUNK, actions)
        self.squares, self.penalty = kept("squares", size), kept("penalty", size)
        self.origins, self.task = kept("origins", size, actions), kept("task", size, value=-1)

    def fill(self, entries: Sequence[Entries], ahead: int) -> None:
        """Replaces the contents. Playing an entry's chunk leads to the one `ahead` of it."""
        features = np.concatenate([x.features for x in entries])
        features /= np.linalg.norm(features, axis=1, keepdims=True) + 1e-12
        centre = features.mean(axis=0)
        with tf.device("CPU:0"):
            centred = tf.constant(features - centre)
            _, vectors = tf.linalg.eigh(tf.matmul(centred, centred, transpose_a=True))
            axes = vectors[:, -self.axes.shape[1] :]
            keys = tf.matmul(centred, axes).numpy()
        counts = [len(x.features) for x in entries]
        self.centre.assign(centre)
        self.axes.assign(axes)
        for variable, values, blank in (
            (self.keys, keys, 0),
            (self.squares, np.square(keys).sum(axis=1), 0),
            (self.penalty, waiting_penalties(np.split(keys, np.cumsum(counts)[:-1]), ahead), 0),
            (self.chunks, np.concatenate([x.chunks for x in entries]), 0),
            (self.origins, np.concatenate([x.origins for x in entries]), 0),
            (self.task, np.repeat([x.task for x in entries], counts), -1),
        ):
            padded = np.full(variable.shape, blank, np.float32)
            padded[: len(values)] = values
            variable.assign(padded)

    def stride(self, lengths: Sequence[int]) -> int:
        """Every how many examples of demonstrations with these lengths there is room for."""
        stride = math.ceil(sum(lengths) / self.size)
        while stride < max(lengths) and sum(math.ceil(n / stride) for n in lengths) > self.size:
            stride += 1
        return stride

    def look_up(self, features: tf.Tensor, task: tf.Tensor, tried: tf.Tensor) -> Neighbours:
        """Takes the indices `[N, M]` of entries that were played lately."""
        query = tf.matmul(tf.math.l2_normalize(features, -1) - self.centre, self.axes)
        other = tf.not_equal(self.task, tf.cast(task, tf.float32)[:, None])
        added = self.penalty + _ABSENT * tf.cast(other, tf.float32)
        nearness = 2 * tf.matmul(query, self.keys, transpose_b=True) - self.squares - added
        nearness, around = tf.math.top_k(nearness, _SURROUNDING)
        origins = tf.gather(self.origins, around)
        origins = tf.where(nearness[:, :, None] > -_ABSENT / 2, origins, origins[:, :1])
        found, span = around[:, :NEIGHBOURS], (tf.reduce_min(origins, 1), tf.reduce_max(origins, 1))
        # Again for those few, because the sum above rounds small distances away.
        distance = tf.reduce_sum(tf.square(tf.gather(self.keys, found) - query[:, None]), -1)
        distance += tf.gather(added, found, batch_dims=1)
        again = tf.reduce_any(tf.abs(found[:, :, None] - tried[:, None]) <= _SAME_MOMENT, -1)
        distance = tf.where(again, _RETRY * distance, distance)
        nearness, order = tf.math.top_k(-distance, NEIGHBOURS)
        found = tf.gather(found, order, batch_dims=1)
        return Neighbours(tf.gather(self.chunks, found), -nearness, found, *span)
