"""What the observations themselves say about where episodes end."""

from collections.abc import Callable, Iterator

import numpy as np

from planetrun.data.importers import arrays, frames
from planetrun.data.importers.roles.table import Table

_JUMP = 10  # How many usual steps make a jump.
_RESIDUAL = 20  # How many usual errors of the fitted dynamics do.
_EVIDENCE = 5.0  # The least -log of the chance that steps would line up as they do.
_SAMPLE_ROWS, _MOST_INPUTS = 20_000, 512
_CACHED_VALUES = 2**15  # Measured at once, so that the many passes over them stay in the cache.


class Motion:
    """How far each row is from the one after it. Vectors count, or else frames.

    Where an env moves fast, a reset is hardly a larger step than any other. It still stands out
    as the step that a linear model of the log's own dynamics cannot predict.
    """

    def __init__(self, table: Table, measure: bool, use_frames: bool) -> None:
        keys = [key for key in table.observations if not table.is_image(key)]
        pictures = not keys
        if pictures and use_frames:
            keys = [
                k for k, x in table.observations.items() if not isinstance(x.array, frames.Frames)
            ]
        self.names = ", ".join(f"'{table.observations[key].theirs}'" for key in keys[:3])
        self._where, self._pictures = table.where, pictures
        self._parts = [table.observations[key].array for key in keys[: 1 if pictures else None]]
        rows = table.observation_rows
        action = table.steps["action"]
        self._action = action.array if action.rows >= rows - 1 and not pictures else None
        # In usual steps: of a column that moved little, the middle one and the one that moved most.
        self._slow, self._typical, self._largest = np.zeros((3, max(0, rows - 1)), np.float32)
        # In usual errors: what a quarter of the columns reach, and their mean.
        self._residual, self._error = np.zeros((2, max(0, rows - 1)), np.float32)
        self._away = np.zeros(rows, np.float32)  # From the first row.
        self.smooth = self.erratic = False
        if measure and self._parts and rows >= 8:
            with np.errstate(all="ignore"):
                self._measure(rows)

    def _measure(self, rows: int) -> None:
        first = self._blocks(min(rows, self._sample_rows()))
        sample, sample_actions = map(np.concatenate, zip(*first, strict=True))
        usual = np.quantile(self._steps(sample), 0.75, axis=0)
        moving = usual > 0
        if not moving.any():
            return
        shuffled = sample[np.random.default_rng(0).permutation(len(sample))]
        ratio = (usual / np.quantile(self._steps(shuffled), 0.75, axis=0))[moving]
        self.smooth, self.erratic = bool(ratio.min() < 0.5), bool(ratio.min() > 0.8)
        errors = self._fit(sample, sample_actions, moving, usual[moving])
        done, block, actions = 0, sample[:0], sample_actions[:0]
        for new, new_actions in self._blocks(rows):
            block, actions = np.vstack([block[-1:], new]), np.vstack([actions[-1:], new_actions])
            steps = self._steps(block)[:, moving] / usual[moving]
            here, ranked = slice(done, done + len(steps)), np.sort(steps, axis=1)
            self._typical[here] = ranked[:, (ranked.shape[1] - 1) // 2]
            self._slow[here] = ranked[:, (ranked.shape[1] - 1) // 4]
            self._largest[here] = ranked[:, -1]
            if not self._pictures:
                away = np.abs(block - sample[0])[:, moving] / usual[moving]
                self._away[done : done + len(block)] = away.mean(axis=1)
            if errors and len(steps):
                missed = np.sort(errors(block, actions, steps), axis=1)
                self._residual[here] = missed[:, 3 * (missed.shape[1] - 1) // 4]
                self._error[here] = missed.mean(axis=1)
            done += len(steps)

    def _fit(
        self, sample: np.ndarray, actions: np.ndarray, moving: np.ndarray, usual: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] | None:
        """Gives a function of a block, its actions and its steps: the errors of predicting them."""
        most = min(_MOST_INPUTS, len(sample) / 3)
        if self._action is None or sample.shape[1] + 2 * actions.shape[1] > most:
            return None

        def inputs(block: np.ndarray, actions: np.ndarray) -> np.ndarray:
            # Both rows' actions, since the alignment may not be known.
            return np.hstack([block[:-1], actions[:-1], actions[1:], np.ones_like(block[1:, :1])])

        given, change = inputs(sample, actions), np.diff(sample[:, moving], axis=0)
        size = np.abs(given).mean(axis=0) + 1e-12
        badness = (np.abs(change) / usual).max(axis=1)
        for _ in range(3):  # Each fit leaves out the worst tenth, which holds the resets.
            kept = badness <= np.quantile(badness, 0.9)
            weights = np.linalg.lstsq(given[kept] / size, change[kept], 1e-6)[0] / size[:, None]
            error = np.abs(change - given @ weights)
            scale = np.maximum(np.quantile(error, 0.75, axis=0), usual / 30)
            badness = (error / scale).mean(axis=1)

        def errors(block: np.ndarray, actions: np.ndarray, steps: np.ndarray) -> np.ndarray:
            change = np.diff(block[:, moving], axis=0)
            error = np.abs(change - inputs(block, actions) @ weights)
            wrapped = (steps < 2) & (np.abs(change) > 5 * usual)
            return np.where(wrapped, 0, error / scale)

        return errors

    def _sample_rows(self) -> int:
        return min(_SAMPLE_ROWS, 2000 if self._pictures else max(8, self._block_rows()))

    def _block_rows(self) -> int:
        return max(1, arrays.BLOCK_BYTES // (8 * sum(map(arrays.width, self._parts))))

    def _blocks(self, rows: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Observations and actions as `[rows, values]`, with zeros for what is not finite."""
        for start in range(0, rows, self._block_rows()):
            stop = min(rows, start + self._block_rows())
            flat = [arrays.take_flat(self._where, part, start, stop) for part in self._parts]
            if self._pictures:
                flat = [part[:, :: part.shape[1] // 1024 | 1] for part in flat]
            actions = self._actions(start, stop)
            size = max(1, _CACHED_VALUES // sum(part.shape[1] for part in flat))
            for row in range(0, stop - start, size):
                block = np.hstack([part[row : row + size] for part in flat], dtype=np.float64)
                yield np.where(np.isfinite(block), block, 0), actions[row : row + size]

    def _actions(self, start: int, stop: int) -> np.ndarray:
        """The last action stands in for that of a final observation."""
        if self._action is None:
            return np.zeros((stop - start, 0))
        count = self._action.shape[0]
        rows = arrays.take_flat(self._where, self._action, min(start, count - 1), min(stop, count))
        return np.nan_to_num(np.vstack([rows, rows[-1:]])[: stop - start], False, 0, 0, 0)

    def _steps(self, rows: np.ndarray) -> np.ndarray:
        step = np.abs(rows[1:] - rows[:-1])
        if self._pictures:
            return step.mean(axis=1, keepdims=True)
        # An angle that wraps, a quaternion that changes sign and a bounce are no jumps.
        flipped = np.abs(rows[1:] + rows[:-1])
        wrapped = np.minimum(np.abs(step - 2 * np.pi), np.abs(step - 360))
        return np.minimum(np.minimum(step, flipped), wrapped)

    def jumps(self) -> np.ndarray:
        """The rows that many columns leap to, between ordinary steps."""
        unpredicted = _peaks(self._residual, _RESIDUAL) & (self._largest > 3)
        rows = np.flatnonzero(_peaks(self._typical, _JUMP) | unpredicted) + 1
        return rows[rows > 1]  # Sensors often read zero at first.

    def is_plain(self, jumps: list[int]) -> bool:
        """Whether jumps lead back towards the first row, or move more than a collision would."""
        rows = np.array(jumps)
        homing = self._away[rows] < 0.7 * self._away[rows - 1]
        return bool(homing.mean() > 0.5 or _peaks(self._slow, _JUMP / 2)[rows - 1].any())

    def period(self) -> int | None:
        """The episode length whose ends stand out from the other steps by more than chance."""
        rows, best = len(self._largest) + 1, (_EVIDENCE, 0)
        lengths = np.arange(10, min(rows // 3, 100_000) + 1)
        for leaps, least in ((self._largest, _JUMP / 2), (self._error, 2)):
            ranked = np.sort(leaps)
            for length in lengths[rows % lengths == 0].tolist():
                ends = leaps[length - 1 :: length]
                share = 1 - ranked.searchsorted(ends) / len(ranked)  # Of steps as large as each.
                if np.median(ends) > least and np.median(share) < max(2 / length, 0.02):
                    # By chance, each -log(share) is exponential. This is Chernoff's bound.
                    mean = -np.log(share).mean()
                    best = max(best, (len(ends) * (mean - 1 - np.log(mean)), length))
        return best[1] or None

    def is_ordinary(self, rows: np.ndarray) -> np.ndarray:
        """Whether the step that leaves each of `rows` is like any other."""
        return (self._largest[rows] <= _JUMP / 2) & (self._residual[rows] <= _RESIDUAL)


def _peaks(values: np.ndarray, least: float) -> np.ndarray:
    """Where a value is above `least`, and far above the two on either side of it."""
    wide = np.pad(values, 2)
    around = np.maximum.reduce([wide[start : start + len(values)] for start in (0, 1, 3, 4)])
    return (values > least) & (values > 4 * around)
