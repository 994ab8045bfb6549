"""Brings an episode down to a lower rate.

Each new row is the latest old row at its time, so nothing is interpolated and nothing comes from
the future. The actions since the row before become one, in the way that has the same effect: the
last of targets, the sum of moves, and the mean of velocities or forces.
"""

from collections.abc import Sequence

import numpy as np

from planetrun.data import agreement
from planetrun.data.importers import names
from planetrun.data.importers.cut.timing import Timing
from planetrun.specs import Episode

_MARKS = ("is_terminal", names.SUCCESS, names.INTERVENTION)


def ratio_of(timing: Timing, fps: float) -> float:
    """How many old rows make a new one."""
    ratio = (timing.fps or fps) / fps
    return round(ratio) if agreement.same_rate(ratio, round(ratio)) else ratio


def resample(episode: Episode, timing: Timing, fps: float, kinds: Sequence[str]) -> Episode:
    """`kinds` says how to combine each column of the actions, or all of them."""
    count = len(episode["action"])
    intervals = np.r_[timing.intervals, np.ones(count)][: count - 1]
    times = np.r_[0, np.cumsum(intervals)]
    grid = np.arange(0, times[-1] + 1e-6, ratio_of(timing, fps))
    rows = np.unique(times.searchsorted(grid + 1e-6) - 1)
    # The rows left over make a shorter step, which is kept for its outcome only.
    outcomes = (episode[k] for k in ("reward", "is_terminal", names.SUCCESS) if k in episode)
    if rows[-1] < count - 1 and (len(rows) < 2 or any(x[rows[-1] + 1 :].any() for x in outcomes)):
        rows = np.append(rows, count - 1)
    starts = np.r_[0, rows[:-1] + 1]  # Row 0 stands alone.

    def over_steps(how: np.ufunc, values: np.ndarray) -> np.ndarray:
        return how.reduceat(values[: rows[-1] + 1], starts)

    result = {key: value[rows] if np.ndim(value) else value for key, value in episode.items()}
    result |= {key: over_steps(np.maximum, episode[key]) for key in _MARKS if key in episode}
    if "reward" in episode:
        result["reward"] = over_steps(np.add, episode["reward"].astype(float)).astype(np.float32)
    if set(kinds) != {"last"}:
        action, weight = episode["action"].astype(float), np.r_[1, intervals][:, None] + 1e-12
        mean = over_steps(np.add, action * weight) / over_steps(np.add, weight)
        chosen = [np.array(kinds) == kind for kind in ("sum", "mean")]
        combined = np.select(chosen, [over_steps(np.add, action), mean], action[rows])
        result["action"] = combined.astype(np.float32)
    return result
