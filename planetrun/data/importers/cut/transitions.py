"""Compares each `next_` observation with the following row. Where they differ, an episode ends."""

import numpy as np

from planetrun.data.importers import arrays, names
from planetrun.data.importers.cut import ordering
from planetrun.data.importers.roles.table import Table
from planetrun.errors import PlanetrunError


def links(table: Table, count: int, numbered: bool, notes: list[str]) -> np.ndarray | None:
    """Whether each row's `next_` observation is the following row's own. None without them."""
    if not table.next_observations or count < 2:
        return None
    apart, moved = _disagreements(table, count)
    step, noise = np.median(moved), np.quantile(apart[:-1], 0.25)
    # A sensor that is read twice differs by its noise, which is far below a step.
    chained = apart <= (10 * noise if noise < step / 4 else 0)
    if count >= 12 and chained[:-1].mean() < 0.2:
        field = next(iter(table.next_observations.values()))
        flagged = sum(table.flag(key).sum() for key in table.flags)
        if flagged < count * 0.8:
            raise PlanetrunError(
                f"{table.where}: '{field.theirs}' is hardly ever the next row's observation, so "
                "the rows are shuffled, or several envs are interleaved. Save them in order, or "
                f"with a column env_id. If they are in order, pass --key ={field.theirs}."
            )
    flagged = np.zeros(count, bool)
    for key in table.flags:
        flagged |= np.roll(table.flag(key), -(key == names.FIRST))
    seams = np.flatnonzero(~chained & ~flagged)
    # An episode that runs from the last row on into the first, and a cut that no flag explains.
    if len(seams) == 1 and chained[-1] and not flagged[-1] and flagged.any() and not numbered:
        order = np.roll(np.arange(count), -(seams[0] + 1))
        ordering.reorder(table, order)
        chained = chained[order]
        notes.append("It is a ring buffer that wrapped around, and was read from its oldest row.")
    return chained[:-1]


def _disagreements(table: Table, count: int) -> tuple[np.ndarray, np.ndarray]:
    """How far each `next_` observation is from the following row's, and from its own row's.

    Both are `[count]`, in the file's units. The last row is compared with the first.
    """
    keys = [key for key in table.next_observations if not table.is_image(key)] or [
        *table.next_observations
    ][:1]
    apart, moved = np.zeros((2, count))
    for key in keys:
        before, after = table.observations[key].array, table.next_observations[key].array
        step = max(1, arrays.rows_in_block(before) // (1 if before.dtype.itemsize > 2 else 4))
        first = last = None
        for start in range(0, count, step):
            stop = min(count, start + step)
            own, following = (
                arrays.take_flat(table.where, x, start, stop) for x in (before, after)
            )
            moved[start:stop] += _distance(own, following)
            apart[start : stop - 1] += _distance(own[1:], following[:-1])
            if last is not None:
                apart[start - 1] += _distance(own[:1], last)[0]
            first, last = own[:1] if first is None else first, following[-1:]
        if first is not None and last is not None:
            apart[-1] += _distance(first, last)[0]
    return apart, moved


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        kind = np.float32 if a.dtype.itemsize <= 2 else np.float64
        difference = np.abs(np.subtract(a, b, dtype=kind))
        if a.dtype != b.dtype:  # One of them was rounded.
            difference[difference <= 1e-3 * np.abs(a)] = 0
        return np.nan_to_num(difference.sum(axis=1, dtype=np.float64))
