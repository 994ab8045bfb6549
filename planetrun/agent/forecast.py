"""What a model predicts along one stored episode."""

from collections.abc import Callable

import numpy as np

from planetrun.agent.predictor import Origin, Predictor
from planetrun.clip import CONTEXT, HORIZON
from planetrun.specs import Episode, Spec

_MOST_STARTS = 16
# A contest averages frames down to about this many pixels a side. No model can predict a camera's
# noise, which would otherwise hide the difference that the actions make.
_COARSE_SIDE = 16


def subjects(spec: Spec) -> list[str]:
    """What a run predicts, of "frames" and "vectors". Reports measure the first."""
    return [name for name, kind in (("frames", "image"), ("vectors", "vector")) if spec.keys(kind)]


class Forecast:
    """Errors are mean squares: of pixels in 0..1, or of vectors in standard deviations."""

    def __init__(self, predictor: Predictor, spec: Spec, episode: Episode) -> None:
        self._predictor, self._spec, self._episode = predictor, spec, episode
        self._actions = spec.action.encode(episode["action"])
        self._actions[0] = 0
        self._rows = len(self._actions)
        rows = {key: episode[key][None] for key in spec.observations}
        # `[T+1, F]`, each from the observations up to its own.
        self.states = predictor.observe(rows, self._actions[None])[0]

    def rewards(self) -> np.ndarray:
        """Each reward `[T+1]`, predicted from the rows before it and the action."""
        following = self._predictor.imagine(self.states[:-1], self._actions[1:, None])[:, 0]
        return np.append(np.float32(0), self._predictor.outcome(following)[0])

    def replayed_rewards(self) -> np.ndarray:
        """The rewards `[T]` of all actions, predicted from the first observation alone."""
        imagined = self._predictor.imagine(self.states[:1], self._actions[None, 1:])
        return self._predictor.outcome(imagined[0])[0]

    def descriptions(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`[2, N, W]` for some rows: as seen, and as imagined from a few steps before."""
        starts = np.maximum(rows - rng.integers(1, HORIZON + 1, len(rows)), 0)
        imagined = self._open_loop(starts)[0][
            np.arange(len(rows)), np.maximum(rows - starts - 1, 0)
        ]
        return self._predictor.describe(np.stack([self.states[rows], imagined]))

    def approach(self, row: int) -> np.ndarray:
        """Descriptions `[T, W]` of the steps up to a row, imagined from `HORIZON` before it."""
        start = max(0, row - HORIZON)
        return self._predictor.describe(
            self._open_loop(np.array([start]))[0][0, : max(1, row - start)]
        )

    def holding(self, action: np.ndarray) -> np.ndarray:
        """Descriptions `[T, W]` of keeping to one action `[A]`, from the first row."""
        actions = np.tile(np.float32(action), (1, self._rows - 1, 1))
        return self._predictor.describe(self._predictor.imagine(self.states[:1], actions)[0])

    def observations(self, rows: int) -> dict[str, np.ndarray]:
        """The first rows, reconstructed for `CONTEXT` and then imagined for `HORIZON`, in turn."""
        states = self.states[:rows].copy()
        origins = np.arange(len(states))
        starts = origins[CONTEXT - 1 : -1 : CONTEXT + HORIZON]
        if len(starts):
            imagined, targets = self._open_loop(starts)
            valid = targets < len(states)
            states[targets[valid]] = imagined[valid]
            origins[targets[valid]] = starts.repeat(valid.sum(axis=1))
        return self._decode(states, origins, np.arange(len(states)))

    def errors(self) -> dict[str, np.ndarray]:
        """Open-loop errors `[starts, HORIZON]`, NaN past the end, beside repeating the last row.

        The keys `frame_*` are of the first of `subjects`. Rewards have their absolute error.
        """
        last = max(self._rows - 1 - HORIZON, min(CONTEXT, self._rows - 1) - 1)
        starts = np.unique(np.linspace(min(CONTEXT - 1, last), last, _MOST_STARTS).astype(int))
        imagined, targets = self._open_loop(starts)
        valid, targets = targets < self._rows, np.minimum(targets, self._rows - 1)
        episode, subject = self._episode, subjects(self._spec)[0]
        guesses = {
            "frame_error": self._decode(
                imagined.reshape(targets.size, -1), starts.repeat(HORIZON), targets.ravel()
            ),
            "frame_baseline": self._at(starts.repeat(HORIZON)),
        }
        errors = {
            name: self._error(subject, guess, targets.ravel()).reshape(targets.shape)
            for name, guess in guesses.items()
        }
        if self._spec.reward and "reward" in episode:
            reward = episode["reward"]
            errors["reward_error"] = abs(reward[targets] - self._predictor.outcome(imagined)[0])
            errors["reward_baseline"] = abs(reward[targets] - reward[starts, None])
        return {name: np.where(valid, error, np.nan) for name, error in errors.items()}

    def contest(self, others: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Summed open-loop errors `[3]` for each of `subjects`, from all parts of the episode.

        They are with its own actions, with stretches of the actions `others` `[N, A]` in their
        place, and of repeating the last row.
        """
        starts = np.unique(np.linspace(0, self._rows - 2, _MOST_STARTS).astype(int))
        imagined, targets = self._open_loop(starts)
        borrowed = rng.integers(len(others), size=(len(starts), 1)) + np.arange(HORIZON)
        misled = self._predictor.imagine(self.states[starts], others[borrowed % len(others)])
        valid = targets < self._rows
        origins = starts.repeat(valid.sum(axis=1))
        guesses = [self._decode(x[valid], origins, targets[valid]) for x in (imagined, misled)]
        guesses.append(self._at(origins))
        return {
            name: np.array([self._error(name, x, targets[valid], _coarse).sum() for x in guesses])
            for name in subjects(self._spec)
        }

    def _decode(
        self, states: np.ndarray, origins: np.ndarray, rows: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Of `[N, F]` states that stand for some rows, and were imagined from others."""
        origin = Origin(self._episode, self.states, origins, rows - origins)
        return self._predictor.decode(states, origin)

    def _at(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {key: self._episode[key][rows] for key in self._spec.observations}

    def _error(
        self,
        subject: str,
        guess: dict[str, np.ndarray],
        rows: np.ndarray,
        view: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> np.ndarray:
        """`[N]`, for guesses at the observations in `[N]` rows. Frames are compared in a `view`."""
        truth = self._at(rows)
        if subject == "vectors":
            ours, real = map(self._predictor.standardise, (guess, truth))
            return np.square(ours - real).mean(-1)
        errors = []
        for key in self._spec.keys("image"):
            scale = 255 if self._spec.observations[key].dtype == "uint8" else 1
            difference = view(truth[key].astype(np.float32) - guess[key]) / scale
            errors.append(np.square(difference).reshape(len(rows), -1).mean(-1))
        return np.mean(errors, axis=0)

    def _open_loop(self, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Imagined states `[starts, HORIZON, F]`, and the rows that they stand for."""
        targets = starts[:, None] + 1 + np.arange(HORIZON)
        actions = self._actions[np.minimum(targets, self._rows - 1)]
        return self._predictor.imagine(self.states[starts], actions), targets


def _coarse(frames: np.ndarray) -> np.ndarray:
    """The means of square blocks of `[N, H, W, C]`."""
    count, height, width, channels = frames.shape
    size = max(1, min(height, width) // _COARSE_SIDE)
    down, across = height // size, width // size
    blocks = frames[:, : down * size, : across * size]
    return blocks.reshape(count, down, size, across, size, channels).mean(axis=(2, 4))
