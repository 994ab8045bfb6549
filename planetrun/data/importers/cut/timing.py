"""Finds the rate of each episode, from the flags, the format or a clock."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planetrun.data import agreement
from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, names
from planetrun.data.importers.cut import ordering
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles import clocks
from planetrun.data.importers.roles.table import Table

DRIFT = 0.1  # A loop that is timed by a wall clock runs this share slower on one day than another.
_FEWEST_INTERVALS = 20  # For an episode with an unsteady clock to have a rate of its own.


class Timing(NamedTuple):
    """When an episode's rows were recorded."""

    fps: float | None = None
    measured: bool = False  # Whether a clock gave the rate.
    intervals: tuple[float, ...] = ()  # Between its rows, in usual ones. Empty if they are even.
    tick: tuple[str, float] | None = None  # A clock of unknown unit, and its usual interval.

    def matches(self, fps: float | None) -> bool:
        if self.measured and self.fps and fps:
            return math.isclose(self.fps, fps, rel_tol=DRIFT)
        return agreement.same_rate(self.fps, fps)


def timings(log: Log, table: Table, spans: Sequence[range], options: Options) -> list[Timing]:
    """The timing of each span of observations: by --source-fps, the format, or else a clock."""
    if (stated := options.source_fps or log.fps) is not None:
        if not (isinstance(stated, int | float | np.number) and 0 < stated < math.inf):
            raise BadEpisode(log.where, f"its rate is {stated!r}. Pass --source-fps N.")
        return [Timing(float(stated))] * len(spans)
    found = [x for key in table.records if (x := _measure(table, key, spans))]
    return min(found, key=lambda x: x[0].fps is None, default=[Timing()] * len(spans))


def _measure(table: Table, key: str, spans: Sequence[range]) -> list[Timing]:
    """What a record says of the rate. Nothing, if it is no clock of time."""
    field = table.records[key]
    if not arrays.is_numeric(field.array) or arrays.width(field.array) != 1 or not spans:
        return []
    if field.rows < spans[-1].stop - 1:  # It has no row for each episode's last observation.
        spans = [range(x.start - n, x.stop - n - 1) for n, x in enumerate(spans)]
    values = arrays.column(table.where, field.array).astype(np.float64)
    with np.errstate(invalid="ignore"):
        rises = [np.diff(values[span.start : span.stop]) for span in spans]
        every = np.concatenate(rises)
    if not len(every) or (every > 0).mean() < 0.8:
        return []
    usual = _usual(every)
    # --key log_time=NAME says what a clock is, and log_time_ms=NAME its unit.
    name = key.removeprefix("log_") if field.chosen else field.theirs
    unit = clocks.unit_of(name, values[0], usual)
    if (unit is None and not clocks.named_like_one(name)) or names.clock_rank(name) in (0, 2):
        return []
    found = []
    for rise in rises:
        tick = _usual(rise) if (rise > 0).any() else usual
        steady = len(rise) > 2 and bool((np.abs(rise - tick) < tick * DRIFT).all())
        if math.isclose(tick, usual, rel_tol=DRIFT) or not (
            steady or len(rise) >= _FEWEST_INTERVALS
        ):
            tick = usual
        if unit is None:
            found.append(Timing(tick=(field.theirs, tick)))
            continue
        # A pause counts as one ordinary step.
        shares = np.where((rise >= 0) & (rise <= ordering.PAUSE * tick), rise / tick, 1)
        uneven = (np.abs(shares - 1) > 0.6).any()
        found.append(Timing(_tidy(1 / (tick * unit)), True, tuple(shares) if uneven else ()))
    return found


def _usual(rises: np.ndarray) -> float:
    """The mean interval, stalls aside. The median alone would keep a coarse clock's rounding."""
    rises = rises[rises > 0]
    return float(rises[rises < 1.75 * np.median(rises)].mean())


def _tidy(fps: float) -> float:
    return float(round(fps) if agreement.same_rate(fps, round(fps) or 1) else f"{fps:.3g}")
