"""What standing still means in some logs, whether actions are velocities, targets or choices."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planetrun.actions import ActionSpec

# A policy rests if its actions depart from standing still by less than this share of the logs'.
_RESTING = 0.3
# It is watched for the last quarter of an episode, and for at least this many steps.
_FEWEST_STEPS = 5
# In long episodes, actions are averaged over this many steps, so that trembling is not moving.
_SMOOTHING = 4
# It has arrived once no more than this share of the way is left.
_WAY_LEFT = 0.25
# A weaker correlation with the observed motion says nothing about an action.
_LEAST_CORRELATION = 0.1


class Trajectory(NamedTuple):
    """A logged or an imagined episode of T steps, without its frames."""

    actions: np.ndarray  # `[T, K]`, from `columns`.
    vectors: np.ndarray  # `[T+1, D]`, standardised. A run without vectors has no columns.
    rewards: np.ndarray | None  # `[T]`


def columns(spec: ActionSpec, actions: np.ndarray) -> np.ndarray:
    """Stored actions as `[N, K]` without a unit: choices as they are, and the rest in -1..1."""
    flat = actions.reshape(len(actions), len(spec.low)) if spec.discrete else spec.encode(actions)
    return flat.astype(np.float64)


def motion(vectors: np.ndarray, cameras: Sequence[np.ndarray]) -> np.ndarray:
    """How much changes in each of T steps: of standardised vectors, or without any, of frames."""
    if vectors.size:
        return np.square(np.diff(vectors, axis=0)).sum(axis=1)
    changes = [
        [np.square(after.astype("f") - before).mean() for before, after in itertools.pairwise(x)]
        for x in cameras
    ]
    return np.sum(changes, axis=0)


class Stillness:
    """Any column of the action can stand still by keeping one value, such as a velocity of zero.

    A column that is a target can also repeat its last value, or name the place where the robot is.

    Args:
        motions: `motion` for each of the logs.
    """

    def __init__(
        self, discrete: bool, logs: Sequence[Trajectory], motions: Sequence[np.ndarray]
    ) -> None:
        self._discrete, self._logs = discrete, logs
        actions, previous, vectors = _rows(logs)
        self._choices = np.unique(actions) if discrete else np.zeros(0)
        moved = np.concatenate(motions).argsort(kind="stable").argsort()
        # A velocity is the larger, the more moves. A target changes the more, the more moves.
        self._quiet = quiet = self._usual(actions[moved <= len(moved) // 4])
        size, change = (
            _correlation(np.sqrt(self._miss(actions, x)), moved) for x in (quiet, previous)
        )
        velocities = size > np.maximum(change, _LEAST_CORRELATION)
        self._places = np.zeros((vectors.shape[1] + 1, actions.shape[1]))
        self._placed = np.zeros(actions.shape[1], bool)
        if vectors.size and not discrete:
            steps = np.concatenate([np.diff(log.vectors, axis=0) for log in logs])
            self._places = _places(actions, vectors, steps)
            self._placed[:] = self._places[:-1].any(axis=0)
        constant, *following = self._misses(logs)
        self._targets = ~velocities & (np.min(following, axis=0) < constant)

        self._window = max(_FEWEST_STEPS, max(len(log.actions) for log in logs) // 4)
        self._width = 1 if discrete or self._window < 4 * _SMOOTHING else _SMOOTHING
        self._usual_effort = self._effort([_smoothed(log, self._width) for log in logs])
        self._goal_reward = _goal_reward(logs)

    def rest(self, first: np.ndarray) -> np.ndarray:
        """The columns `[K]` that stand still in an episode whose first action has these."""
        return np.where(self._targets, first, self._quiet)

    def agreement(self, chosen: np.ndarray, logs: Sequence[Trajectory]) -> float | None:
        """The share of standing still's error that `[N, K]` guesses at the logs' actions avoid.

        It is 0 if they do no better, and None if the logs themselves stand still.
        """
        still = self._effort(logs)
        error = self._miss(_rows(logs)[0], chosen).mean(axis=0).sum()
        return max(0.0, float(1 - error / still)) if still > 1e-12 else None

    def stalls(self, played: Trajectory, start: int) -> bool:
        """Whether an episode from the start of one of the logs comes to rest short of the goal."""
        steps = self._window
        ending = Trajectory(played.actions[-steps:], played.vectors[-steps - 1 :], None)
        if self._effort([_smoothed(ending, self._width)]) > _RESTING**2 * self._usual_effort:
            return False
        paid = played.rewards
        if paid is not None and paid[0] < self._goal_reward <= paid[-1]:
            return False
        if _arrives(*(x.vectors - x.vectors[0] for x in (played, *self._logs)), start=start):
            return False
        # Adding up the actions is immune to things that move by themselves. But a target says
        # only where the robot is, and vectors may also say what it has done.
        if played.vectors.size and self._targets.any():
            return True
        rest = self._usual(ending.actions)
        paths = (self._path(x.actions, played.actions[0], rest) for x in (played, *self._logs))
        return not _arrives(*paths, start=start)

    def _path(self, actions: np.ndarray, first: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Where `[T, K]` actions lead: targets from `first`, and the sum of others less `rest`."""
        if self._discrete:
            taken = (actions == self._choices[:, None, None]) & (actions != rest)
            return np.hstack(list(taken)).cumsum(axis=0)
        return np.where(self._targets, actions - first, (actions - rest).cumsum(axis=0))

    def _effort(self, episodes: Sequence[Trajectory]) -> float:
        """The error of taking the actions for the nearest way of standing still."""
        misses = self._misses(episodes)
        return float(np.where(self._targets, misses.min(axis=0), misses[0]).sum())

    def _misses(self, episodes: Sequence[Trajectory]) -> np.ndarray:
        """`[3, K]`: each column's error as one value, as its last value, and as a place."""
        actions, previous, vectors = _rows(episodes)
        place = vectors @ self._places[:-1] + self._places[-1]
        guesses = self._usual(actions), previous, np.where(self._placed, place, previous)
        return np.stack([self._miss(actions, guess).mean(axis=0) for guess in guesses])

    def _miss(self, actions: np.ndarray, guess: np.ndarray) -> np.ndarray:
        return 1.0 * (actions != guess) if self._discrete else np.square(actions - guess)

    def _usual(self, actions: np.ndarray) -> np.ndarray:
        """The one action `[K]` that misses `[N, K]` the least."""
        if not self._discrete:
            return actions.mean(axis=0)
        counted = (np.unique(column, return_counts=True) for column in actions.T)
        return np.array([choices[counts.argmax()] for choices, counts in counted])


def _rows(episodes: Sequence[Trajectory]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All actions, the ones before them, and the vectors that they answered."""
    return (
        np.concatenate([x.actions for x in episodes]),
        np.concatenate([np.concatenate([x.actions[:1], x.actions[:-1]]) for x in episodes]),
        np.concatenate([x.vectors[:-1] for x in episodes]),
    )


def _arrives(path: np.ndarray, *logged: np.ndarray, start: int) -> bool:
    """Whether a path `[T, N]` from zero gets as far as one of the logs', and ends where it does.

    Both are needed, since a log may return to where it began.
    """
    ours, *theirs = (np.linalg.norm(x, axis=1).max() for x in (path, *logged))
    missed = max(theirs[start] - ours, np.linalg.norm(path[-1] - logged[start][-1]))
    return bool(missed < _WAY_LEFT * max(theirs[start], np.mean(theirs)))


def _correlation(values: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of each column of `[N, K]` with `[N]`. It is 0 for a constant."""
    covariance = (other - other.mean()) @ values / len(values)
    return covariance / np.maximum(values.std(axis=0) * other.std(), 1e-9)


def _places(actions: np.ndarray, vectors: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Weights `[D+1, K]` from vectors and a one to the targets that leave the robot in place.

    Each column of the actions is fitted to the one of the vectors that it follows best and to that
    one's step, which is then taken as zero.
    """
    weights = np.zeros((vectors.shape[1] + 1, actions.shape[1]))
    least = np.full(actions.shape[1], np.inf)
    for column in range(vectors.shape[1]):
        inputs = np.stack([vectors[:, column], steps[:, column], np.ones(len(actions))], axis=1)
        fitted = np.linalg.lstsq(inputs, actions, rcond=1e-5)[0]
        error = np.square(inputs @ fitted - actions).sum(axis=0)
        better, least = error < least, np.minimum(error, least)
        weights[:, better] = 0
        weights[column, better], weights[-1, better] = fitted[0, better], fitted[2, better]
    return weights


def _smoothed(episode: Trajectory, width: int) -> Trajectory:
    width = min(width, len(episode.actions))
    actions, vectors = (
        np.lib.stride_tricks.sliding_window_view(x, width, axis=0).mean(axis=-1)
        for x in (episode.actions, episode.vectors)
    )
    return Trajectory(actions, vectors, None)


def _goal_reward(logs: Sequence[Trajectory]) -> float:
    """Most of the way from the usual first reward to the best last ones, if those are higher."""
    ends = np.array([log.rewards[[0, -1]] for log in logs if log.rewards is not None])
    if not len(ends):
        return np.inf
    first, last = np.median(ends[:, 0]), np.percentile(ends[:, 1], 90)
    return float(last - _WAY_LEFT * (last - first)) if last > first else np.inf
