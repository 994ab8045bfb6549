"""Tells a clock from other columns by its values, and tells the unit that it counts in."""

import re

import numpy as np

from planetrun.data.importers import names

_SECONDS = {
    1.0: "s sec secs second seconds",
    1e-3: "ms msec millis millisecond milliseconds",
    1e-6: "us µs μs usec micros microsecond microseconds",
    1e-9: "ns nsec nanos nanosec nanosecond nanoseconds",
    60.0: "min minutes",
    3600.0: "h hours",
}
_UNITS = {word: seconds for seconds, words in _SECONDS.items() for word in words.split()}
_FEWEST_RISES = 4


def runs_like_one(values: np.ndarray, actions: np.ndarray) -> bool:
    """Whether a column `[rows]` counts steps or time, which may start again with an episode.

    A distance that only grows differs from a clock: its speed drifts, or follows the actions.
    """
    with np.errstate(invalid="ignore"):
        rise = np.diff(values.astype(np.float64))
    rises = rise[rise > 0]
    if len(rises) < max(_FEWEST_RISES, 2 * (len(rise) - len(rises)) + 1):
        return False
    usual = np.median(rises)
    if values[0] > 1e9 and len(rises) == len(rise):
        return True
    # A clock goes back only at the start of an episode, and then by more than a tick.
    if ((rise <= 0) & (rise > -0.9 * usual)).mean() > 0.02:
        return False
    if (np.abs(rises - usual) < usual / 50).mean() > 0.9:
        return True
    steady = np.abs(rise - usual) < usual * 0.6
    if steady.sum() < max(2 * _FEWEST_RISES, 0.8 * len(rises)):
        return False
    jitter = np.where(steady, rise - rise[steady].mean(), 0)
    causes = np.nan_to_num(actions.reshape(len(actions), -1).astype(np.float64)).T
    related = [abs(_correlation(jitter, x[lag:])) for x in causes for lag in (0, 1)]
    chance = min(0.8, 0.3 + 2 / np.sqrt(steady.sum()))
    return bool(max([_correlation(jitter, jitter[1:]), *related]) < chance)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    rows = min(len(a), len(b))
    a, b = a[:rows] - a[:rows].mean(), b[:rows] - b[:rows].mean()
    return float(a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1e-300))


def named_like_one(name: str) -> bool:
    """Whether a name is that of a time, and not of a count of steps."""
    leaf = re.split(r"[/.]", name)[-1]
    rank = names.clock_rank(leaf)
    return rank == 1 or (rank is None and bool(re.search("time|stamp|clock|elapsed", leaf.lower())))


def unit_of(name: str, first: float, tick: float) -> float | None:
    """The seconds in one unit of a clock, from its name, its first value or its usual interval."""
    words = re.split(r"[\s_./]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name.strip()).lower())
    if (word := names.unit(name) or words[-1]) in _UNITS:
        return _UNITS[word]
    if names.unit(name):
        return None
    for seconds in (1.0, 1e-3, 1e-6, 1e-9):
        if 1e9 < first * seconds < 4e9 and tick * seconds > 1e-4 and (seconds < 1 or tick < 100):
            return seconds  # Since 1970.
    # In any smaller unit, such an interval would mean more than a thousand rows a second.
    return 1.0 if named_like_one(name) and 1e-4 < tick < 1 else None
