"""Finds the rate of each episode, and keeps an import to one rate."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planetrun.data import agreement
from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, clocks, names, sequence
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles import Table
from planetrun.errors import PlanetrunError

_DRIFT = 0.1  # A loop that is timed by a wall clock runs this share slower on one day than another.
_FEWEST_INTERVALS = 20  # For an episode with an unsteady clock to have a rate of its own.


class Timing(NamedTuple):
    """When an episode's rows were recorded."""

    fps: float | None = None
    measured: bool = False  # Whether a clock gave the rate.
    intervals: tuple[float, ...] = ()  # Between its rows, in usual ones. Empty if they are even.
    tick: tuple[str, float] | None = None  # A clock of unknown unit, and its usual interval.

    def matches(self, fps: float | None) -> bool:
        if self.measured and self.fps and fps:
            return math.isclose(self.fps, fps, rel_tol=_DRIFT)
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
        steady = len(rise) > 2 and bool((np.abs(rise - tick) < tick * _DRIFT).all())
        if math.isclose(tick, usual, rel_tol=_DRIFT) or not (
            steady or len(rise) >= _FEWEST_INTERVALS
        ):
            tick = usual
        if unit is None:
            found.append(Timing(tick=(field.theirs, tick)))
            continue
        # A pause counts as one ordinary step.
        shares = np.where((rise >= 0) & (rise <= sequence.PAUSE * tick), rise / tick, 1)
        uneven = (np.abs(shares - 1) > 0.6).any()
        found.append(Timing(_tidy(1 / (tick * unit)), True, tuple(shares) if uneven else ()))
    return found


def _usual(rises: np.ndarray) -> float:
    """The mean interval, stalls aside. The median alone would keep a coarse clock's rounding."""
    rises = rises[rises > 0]
    return float(rises[rises < 1.75 * np.median(rises)].mean())


def _tidy(fps: float) -> float:
    return float(round(fps) if agreement.same_rate(fps, round(fps) or 1) else f"{fps:.3g}")


class Rate:
    """The one rate of an import: that of --fps, the store or the first episode that has one."""

    def __init__(self, options: Options, held: float | None, out: str) -> None:
        self._wanted, self._held, self._out = options.fps, held, out
        if not agreement.same_rate(options.fps, held):
            raise PlanetrunError(
                f"{out} holds episodes at {held:g} fps, but --fps is {options.fps:g}. To resample "
                f"those too, import {out} and the new sources into a new --out."
            )
        self.fps = held or options.fps
        self._first: tuple[str, Timing] | None = (out, Timing(held)) if held else None
        self._ticks: dict[str, tuple[str, float]] = {}
        self._unknown: str | None = None  # An episode that has no rate.

    @property
    def notes(self) -> list[str]:
        if not (self._unknown and self.fps):
            return []
        return [
            f"{self._unknown} does not state its rate, and is taken to have the {self.fps:g} fps "
            "of the other episodes. If it has another, import it with --source-fps N."
        ]

    def admit(self, where: str, timing: Timing) -> bool:
        """Refuses an episode of another rate, or says whether it must be resampled."""
        if timing.fps is None:
            self._admit_unknown(where, timing)
            return False
        if self._wanted:
            if timing.fps < self._wanted and not timing.matches(self._wanted):
                raise PlanetrunError(
                    f"{where} has {timing.fps:g} fps, and --fps {self._wanted:g} would have to "
                    f"invent the rows between. {self._advice(timing.fps)}"
                )
            return not timing.matches(self._wanted)
        other, first = self._first = self._first or (where, timing)
        self.fps = first.fps
        if first.fps and not (timing.matches(first.fps) or first.matches(timing.fps)):
            raise PlanetrunError(
                f"The rate is {timing.fps:g} fps in {where}, but {first.fps:g} fps in {other}, and "
                f"a model learns steps of one length. {self._advice(min(timing.fps, first.fps))}"
            )
        return False

    def _advice(self, lower: float) -> str:
        if self._held and lower < self._held:
            return f"Import {self._out} and this source into a new --out, with --fps {lower:g}."
        return f"Pass --fps {lower:g} to resample them all to that rate."

    def _admit_unknown(self, where: str, timing: Timing) -> None:
        self._unknown = self._unknown or where
        if self._wanted:
            raise PlanetrunError(
                f"{where} does not state its rate and has no clock of a known unit, so it cannot "
                "be resampled. Pass --source-fps N with the rate that it was recorded at."
            )
        if timing.tick:
            name, tick = timing.tick
            other, first = self._ticks.setdefault(name, (where, tick))
            if not math.isclose(tick, first, rel_tol=_DRIFT):
                raise PlanetrunError(
                    f"'{name}' rises by {tick:.3g} a row in {where}, but by {first:.3g} in "
                    f"{other}, so their rates differ. Give the clock's unit, as in --key "
                    f"log_time_ms={name} (or _s, _us, _ns), and resample with --fps N. If the "
                    "rate is the same, state it with --source-fps N."
                )
