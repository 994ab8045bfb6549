"""What the logged actions are measured from, and how fast they change."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.demonstration import CHUNK

LONGEST_PLAYED = CHUNK // 2
# A chunk is played for as long as the actions' mean squared change is below this share of their
# variance. That is 8 steps for a person pushing a block, and 1 for a walking body.
_MOST_CHANGE = 0.4
# An action is a target for a measured column if it is this much nearer to that than to its mean.
_TARGET = 0.5
# The shares of the steps, and of the episodes, whose largest jumps may be glitches.
_RARE_STEPS, _RARE_EPISODES = 0.05, 0.02
_NO_LIMIT = 1e30  # Infinity would make the weights look unfit to be saved.


def target_columns(actions: np.ndarray, poses: np.ndarray) -> np.ndarray:
    """For each column of `[N, A]`, that of `[N, D]` which it is a target for, or -1."""
    spread = np.abs(actions - actions.mean(axis=0)).mean(axis=0)
    errors = np.array([np.abs(column[:, None] - poses).mean(axis=0) for column in actions.T])
    return np.where(errors.min(axis=1) < _TARGET * spread, errors.argmin(axis=1), -1)


def played_steps(chunks: np.ndarray) -> int:
    """How many actions of `[N, CHUNK, A]` chunks to play before looking again."""
    variance = chunks[:, 0].var(axis=0)
    moving = variance > 1e-12
    change = np.square(chunks[:, 1 : LONGEST_PLAYED + 1] - chunks[:, :1]).mean(axis=0)
    shares = (change[:, moving] / variance[moving]).sum(axis=1) / max(1, moving.sum())
    return max(1, int(np.cumprod(shares < _MOST_CHANGE).sum()))


def largest_jumps(runs: Sequence[np.ndarray]) -> np.ndarray:
    """The largest change `[A]` from one row to the next in some `[T, A]` runs, glitches aside.

    A rare jump, such as a gripper's, counts if the new value stays and other runs have one too.
    """
    steps = np.concatenate([np.abs(np.diff(run, axis=0)) for run in runs])
    if not len(steps):
        return np.full(runs[0].shape[1], _NO_LIMIT)
    lasting = []
    for run in runs:
        padded = np.pad(run, [(1, 1), (0, 0)], "edge")
        spike = np.abs(run - np.median([padded[:-2], run, padded[2:]], axis=0))
        step = np.abs(np.diff(run, axis=0))
        lasting.append(np.max(step, 0, initial=0, where=spike[:-1] + spike[1:] <= step / 2))
    rare = min(math.ceil(_RARE_EPISODES * len(runs)), (len(runs) - 1) // 2)
    ranked = np.sort(lasting, axis=0)
    common = np.quantile(steps, 1 - _RARE_STEPS, axis=0, method="lower")
    usual = np.maximum(ranked[-1 - rare], common)
    # A column must be able to get to where the logs have it, even if they never show it moving.
    whole = np.where(ranked[-1] > 0, ranked[-1], np.ptp(np.concatenate(runs), axis=0))
    return np.where(usual > 0, usual, whole)


class ActionProfile(tf.Module):
    """Actions are in the model's units, and poses are the joined vectors in their own.

    Attributes:
        column: `[A]`, of the pose that each action is a target for, or -1.
        scale: `[A]`, the spread of chunks about their origin.
        played: How many actions of a chunk are taken.
        jump, step: `[A]`, the largest and the median change from one action to the next.
        change: The mean of that change over all columns.
        variance: `[A]`, of the actions.
    """

    def __init__(self, spec: ActionSpec) -> None:
        super().__init__()
        self._spec = spec

        def kept(name: str, value: float, shape: tuple[int, ...] = (spec.size,)) -> tf.Variable:
            values = np.full(shape, value, np.float32)
            return tf.Variable(values, trainable=False, name=f"imitation/{name}")

        self.column, self.gain, self.zero = kept("column", -1), kept("gain", 0), kept("zero", 0)
        self.offset, self.scale = kept("offset", 0), kept("action_scale", 1)
        self.jump, self.step = kept("jump", _NO_LIMIT), kept("step", 0)
        self.played, self.change = kept("played", 1, ()), kept("change", 0, ())
        self.variance = kept("variance", 1)

    def fit(self, chunks: np.ndarray, poses: np.ndarray | None) -> None:
        """From `[N, CHUNK, A]` chunks, and the `[N, D]` poses at their starts, if there are any."""
        first = chunks[:, 0]
        self.offset.assign(first.mean(axis=0))
        if poses is not None and not self._spec.discrete:
            low, high = np.array(self._spec.scale or self._spec.bounds, np.float32)
            columns = target_columns(low + (first + 1) / 2 * (high - low), poses)
            targets = columns >= 0
            self.column.assign(columns.astype(np.float32))
            self.zero.assign(low)
            self.gain.assign(np.divide(2, high - low, np.zeros_like(low), where=targets))
            self.offset.assign(np.where(targets, -1, first.mean(axis=0)))
        origin = self.origin(np.zeros((len(first), 1), "f") if poses is None else poses).numpy()
        spread = (chunks - origin[:, None]).std(axis=(0, 1))
        self.scale.assign(np.where(spread > 1e-6, spread, 1))
        self.variance.assign(first.var(axis=0))
        self.played.assign(played_steps(chunks))

    def measure_changes(self, runs: Sequence[np.ndarray], poses: tf.Tensor) -> None:
        """From `[T, A]` runs of actions, and the poses `[runs, D]` at which they began."""
        steps = np.abs(np.concatenate([np.diff(run, axis=0) for run in runs]))
        if len(steps):
            self.step.assign(np.median(steps, axis=0))
            self.change.assign(steps.mean())
        if not self._spec.discrete:
            firsts = self._before_the_first(np.stack([run[0] for run in runs]), poses).numpy()
            whole = [np.vstack([first, run]) for first, run in zip(firsts, runs, strict=True)]
            self.jump.assign(largest_jumps(whole).astype(np.float32))

    def origin(self, pose: tf.Tensor) -> tf.Tensor:
        """What chunks are measured from `[N, A]`: the pose for targets, and otherwise the mean."""
        columns = tf.cast(tf.maximum(self.column, 0), tf.int32)
        return (tf.gather(pose, columns, axis=1) - self.zero) * self.gain + self.offset

    def relative(self, chunk: tf.Tensor, pose: tf.Tensor) -> tf.Tensor:
        """`[N, T, A]` chunks as the network predicts them, and as the memory holds them."""
        return (chunk - self.origin(pose)[:, None]) / self.scale

    def absolute(self, chunk: tf.Tensor, pose: tf.Tensor) -> tf.Tensor:
        return chunk * self.scale + self.origin(pose)[:, None]

    def limit(
        self, action: tf.Tensor, previous: tf.Tensor, pose: tf.Tensor, first: tf.Tensor
    ) -> tf.Tensor:
        """The nearest `[N, A]` actions that jump no further than the logs' do.

        Args:
            first: `[N]`, whether there is no previous action. A target then starts from the pose.
        """
        start = tf.where(first[:, None], self._before_the_first(action, pose), previous)
        return tf.clip_by_value(action, start - self.jump, start + self.jump)

    def _before_the_first(self, action: tf.Tensor, pose: tf.Tensor) -> tf.Tensor:
        return tf.where(self.column >= 0, self.origin(pose), action)
