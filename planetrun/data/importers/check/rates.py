"""Keeps an import, and its store, to one rate."""

import math

from planetrun.data import agreement
from planetrun.data.importers.cut.timing import DRIFT, Timing
from planetrun.data.importers.options import Options
from planetrun.errors import PlanetrunError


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
            if not math.isclose(tick, first, rel_tol=DRIFT):
                raise PlanetrunError(
                    f"'{name}' rises by {tick:.3g} a row in {where}, but by {first:.3g} in "
                    f"{other}, so their rates differ. Give the clock's unit, as in --key "
                    f"log_time_ms={name} (or _s, _us, _ns), and resample with --fps N. If the "
                    "rate is the same, state it with --source-fps N."
                )
