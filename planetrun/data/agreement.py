"""Whether episodes from two sources mean the same, in their rate and the order of their columns."""

import math
from collections.abc import Sequence

from planetrun.errors import PlanetrunError

# Clocks that differ by less, such as at 29.97 and 30 fps, count as one rate.
_RATE_TOLERANCE = 0.02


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
