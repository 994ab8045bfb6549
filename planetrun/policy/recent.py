"""The states of the latest batches, from which the critic and the goal distance draw transitions.

A batch's rows come from few episodes, and encoding others would cost far more than an update of
the critic does. The encoder hardly changes in the time that a state stays here.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.policy.actor_critic import uniform


class Rows(NamedTuple):
    """Consecutive rows of windows. Each array is `[N, ...]`, and speaks of what followed a row."""

    weight: tf.Tensor  # How often the row is drawn. It is 0 if nothing followed.
    state: tf.Tensor
    action: tf.Tensor
    copied: tf.Tensor  # 1 if that action is to be imitated.
    reward: tf.Tensor  # The next.
    total: tf.Tensor  # The discounted sum of the next `steps`, with any bonus.
    discount: tf.Tensor  # Of the value after them.
    steps: tf.Tensor


class Transitions(NamedTuple):
    """Drawn rows, each with the next state and with the row that its `steps` lead to."""

    first: Rows
    following: tf.Tensor
    last: Rows


def draw(rows: Rows, noise: tf.Tensor) -> Transitions:
    """A transition for each of `[...]` standard normal numbers."""
    edges = tf.cumsum(rows.weight)
    size, places = edges.shape[0], edges[-1] * uniform(tf.reshape(noise, [-1]))
    index = tf.reshape(tf.searchsorted(edges, places, "right"), noise.shape) % size
    first = Rows(*(tf.gather(x, index) for x in rows))
    last = (index + tf.cast(first.steps, tf.int32)) % size
    following = tf.gather(rows.state, (index + 1) % size)
    return Transitions(first, following, Rows(*(tf.gather(x, last) for x in rows)))


class Recent(tf.Module):
    """A ring of `Rows`. It overwrites them in order, so a row never outlives those after it."""

    def __init__(self, size: int, features: int, actions: int) -> None:
        super().__init__()
        widths = {"state": (features,), "action": (actions,)}
        self.columns = {
            name: tf.Variable(np.zeros((size, *widths.get(name, ())), "f"), trainable=False)
            for name in Rows._fields
        }
        self.next = tf.Variable(0, trainable=False)
        self._size = size

    @property
    def rows(self) -> Rows:
        return Rows(**self.columns)

    def add(self, rows: Rows, sound: tf.Tensor) -> None:
        """Adds every replica's rows. Call it in a replica context.

        Args:
            sound: False stores blank rows in their place.
        """
        context = tf.distribute.get_replica_context()
        if (replicas := context.num_replicas_in_sync) > 1:
            shapes = [(replicas * x.shape[0], *x.shape[1:]) for x in rows]
            rows = Rows(*map(tf.ensure_shape, context.all_gather(rows, 0), shapes))
        kept = Rows(*(tf.where(sound, x[-self._size :], 0.0) for x in rows))
        count = kept.weight.shape[0]
        index = (self.next + tf.range(count)) % self._size
        context.merge_call(self._write, (index, (self.next + count) % self._size, kept))

    def _write(self, strategy: tf.distribute.Strategy, index: Any, end: Any, rows: Any) -> None:
        def scatter(variable: Any, index: tf.Tensor, values: tf.Tensor) -> Any:
            return variable.scatter_update(tf.IndexedSlices(values, index))

        for name, values in rows._asdict().items():
            strategy.extended.update(self.columns[name], scatter, (index, values))
        strategy.extended.update(self.next, lambda variable, x: variable.assign(x), (end,))
