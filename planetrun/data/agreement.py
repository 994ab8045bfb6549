"""Whether episodes from two sources mean the same, in their rate, their columns and their units."""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from planetrun.errors import PlanetrunError
from planetrun.specs import is_observation

# Clocks that differ by less, such as at 29.97 and 30 fps, count as one rate.
_RATE_TOLERANCE = 0.02
_UNITS = {
    180 / math.pi: "radians and degrees",
    100.0: "metres and centimetres, or shares and percentages",
    1000.0: "metres and millimetres",
}
_NEAR_A_UNIT = 1.6
_LEAST_FACTOR = 15  # Two sessions in one unit can differ by less.
_FEWEST_STEPS, _MOST_SPLITS = 8, 32


def same_rate(ours: float | None, theirs: float | None) -> bool:
    """A rate that is not known agrees with any."""
    return not (ours and theirs) or math.isclose(ours, theirs, rel_tol=_RATE_TOLERANCE)


def require_rate(
    ours: float | None, theirs: float | None, where: str, other: str, advice: str
) -> None:
    if not same_rate(ours, theirs):
        raise PlanetrunError(
            f"The rate is {ours:g} fps in {where}, but {theirs:g} fps in {other}. {advice}"
        )


def column_order(
    key: str, names: Sequence[str], wanted: Sequence[str], where: str, other: str, advice: str
) -> list[int]:
    """The indices that put columns called `names` in the order of `wanted`."""
    if list(names) == list(wanted):
        return list(range(len(names)))
    if sorted(names) != sorted(wanted) or len(set(names)) < len(names):
        raise PlanetrunError(
            f"The columns of '{key}' are {list(names)} in {where}, but {list(wanted)} in {other}. "
            f"{advice}"
        )
    return [list(names).index(name) for name in wanted]


class Spread(NamedTuple):
    """What some episodes say about the columns of one vector. Each array is `[columns]`."""

    episodes: int
    steps: int
    low: np.ndarray
    high: np.ndarray
    start: np.ndarray  # The magnitudes of the episodes' first values, summed.
    travel: np.ndarray  # The magnitudes of the changes from row to row, summed.
    changes: np.ndarray  # How many of those are not zero.

    @property
    def reach(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)

    @property
    def step(self) -> np.ndarray:
        return self.travel / max(1, self.steps)


Spreads = Mapping[str, Spread]  # By key.


class Mismatch(NamedTuple):
    """Two sources that seem to be in different units."""

    small: str  # The source with the smaller numbers.
    large: str
    factors: dict[str, np.ndarray]  # By key: how much larger each column is, or 1 if it agrees.

    def describe(self) -> str:
        factor = float(np.median([x for row in self.factors.values() for x in row if x != 1]))
        places = [
            f"'{key}'" + ("" if (x != 1).all() else f" (columns {np.flatnonzero(x != 1).tolist()})")
            for key, x in self.factors.items()
        ]
        unit = _UNITS.get(nearest_unit(factor), "two different units")
        return (
            f"The ranges of {' and '.join(places)} differ about {nearest_unit(factor):.0f}-fold "
            f"between {self.small} and {self.large}, as those of {unit} do."
        )


def spreads(episode: Mapping[str, np.ndarray]) -> dict[str, Spread]:
    """Measures the continuous actions and the vectors of an episode in the standard form."""
    found = {}
    for key, value in episode.items():
        if (key == "action" or is_observation(key)) and value.dtype.kind == "f" and value.ndim < 4:
            rows = value[key == "action" :].astype(np.float64)
            rows = rows.reshape(len(rows), -1)
            steps = np.abs(np.diff(rows, axis=0))
            extent = rows.min(axis=0), rows.max(axis=0), np.abs(rows[0])
            found[key] = Spread(1, len(steps), *extent, steps.sum(axis=0), (steps > 0).sum(axis=0))
    return found


def pooled(parts: Iterable[Spreads]) -> dict[str, Spread]:
    """The spreads of several episodes or sources, taken together. Their shapes must match."""
    found: dict[str, Spread] = {}
    for part in parts:
        for key, new in part.items():
            if old := found.get(key):
                total = Spread(*(a + b for a, b in zip(old, new, strict=True)))  # type: ignore[operator]
                new = total._replace(
                    low=np.minimum(old.low, new.low), high=np.maximum(old.high, new.high)
                )
            found[key] = new
    return found


def nearest_unit(factor: float) -> float:
    """The ratio of two common units that a measured factor is close to, or else the factor."""
    nearest = min(_UNITS, key=lambda unit: abs(math.log(unit / factor)))
    return nearest if _within(nearest / factor, _NEAR_A_UNIT) else float(f"{factor:.2g}")


def unit_mismatch(sources: Mapping[str, Spreads]) -> Mismatch | None:
    """Finds sources, given by name, whose columns are in other units than the rest.

    A change of unit multiplies every measure of a column alike: its magnitude, its range, its
    steps and its first values. Nothing else does. A joint at rest keeps its magnitude, or else is
    noise, whose steps are as large as its range. Short episodes keep their steps, and two policies
    in one env start from the same states.
    """
    sources = {name: found for name, found in sources.items() if found}
    keys = [key for key in next(iter(sources.values()), ()) if _comparable(key, sources.values())]
    for lower in _splits([{key: found[key] for key in keys} for found in sources.values()]):
        sides = [
            [name for name, low in zip(sources, lower, strict=True) if low == side]
            for side in (True, False)
        ]
        small, large = (pooled({k: sources[x][k] for k in keys} for x in side) for side in sides)
        # Among many sources, one column of a few will be odd by chance.
        alone = min(map(len, sides)) >= len(sources) / 10
        factors = {key: _factors(small[key], large[key], alone) for key in keys}
        factors = {key: found for key, found in factors.items() if (found != 1).any()}
        if factors and not (list(factors) == ["action"] and _gentler(small, large, factors)):
            return Mismatch(sides[0][0], sides[1][0], factors)
    return None


def _comparable(key: str, sources: Iterable[Spreads]) -> bool:
    return len({found[key].low.shape if key in found else None for found in sources}) == 1


def _splits(sources: Sequence[Spreads]) -> list[tuple[bool, ...]]:
    """The ways in which a wide gap in a magnitude parts the sources. True is below the gap."""
    found: collections.Counter[tuple[bool, ...]] = collections.Counter()
    for key in sources[0] if sources else ():
        reach = np.array([source[key].reach for source in sources])
        reach = np.column_stack([reach.max(axis=1), reach])
        ranked = np.sort(reach, axis=0)
        gaps = (ranked[1:] > _LEAST_FACTOR / 2 * ranked[:-1]) & (ranked[:-1] > 0)
        for rank, column in np.argwhere(gaps):
            found[tuple((reach[:, column] <= ranked[rank, column]).tolist())] += 1
    return [split for split, _ in found.most_common(_MOST_SPLITS)]


def _factors(small: Spread, large: Spread, alone: bool) -> np.ndarray:
    """For each column, how much larger its unit makes it in `large`, or 1.

    With `alone`, a single column counts if its factor is that of two common units.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        reach, step = large.reach / small.reach, large.step / small.step
        extent = (large.high - large.low) / (small.high - small.low)
        start = (large.start / large.episodes) / (small.start / small.episodes)
        noise = (small.step > (small.high - small.low) / 8) & (extent > 2 * step)
        moving = (small.travel > 0) & (large.travel > 0)
        larger = moving & (reach > _LEAST_FACTOR) & (extent > _LEAST_FACTOR / 2)
        # These start alike in both, so `large` merely goes further.
        further = larger & (start > 0) & (start < _LEAST_FACTOR / 4)
        scaled = larger & ~further & ~noise & _within(step / extent, 4)
        if scaled.sum() <= 1.5 * further.sum() or min(small.steps, large.steps) < _FEWEST_STEPS:
            return np.ones_like(reach)
        alike = scaled & _within(reach / np.sort(reach[scaled])[scaled.sum() // 2], 3)
        if alike.sum() >= 2 and alike.sum() >= moving.sum() / 3:
            return np.where(scaled, reach, 1)
        units = np.array(list(_UNITS))[:, None]
        near = _within(reach / units, _NEAR_A_UNIT) & _within(extent / units, _NEAR_A_UNIT)
        # A sensor that seldom fires, such as touch, has no range to speak of.
        busy = (small.changes > small.steps / 2) & (large.changes > large.steps / 2)
        exact = _within(extent / units, 1.01)
        return np.where(scaled & alone & (near & (busy | exact)).any(axis=0), reach, 1)


def _gentler(small: Spreads, large: Spreads, factors: Mapping[str, np.ndarray]) -> bool:
    """Whether the smaller actions also move less, as they do when the unit is the same."""
    ours, theirs = (
        np.concatenate([[], *(found[key].step for key in found if key != "action")])
        for found in (small, large)
    )
    return bool((theirs > ours * math.sqrt(factors["action"].max())).any())


def _within(ratio: Any, factor: float) -> Any:
    return (ratio < factor) & (ratio > 1 / factor)
