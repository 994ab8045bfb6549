"""Rows that hold no step: the unfilled end of a buffer, and NaN where there is no action."""

import numpy as np

from planetrun.data.importers import arrays, names
from planetrun.data.importers.roles.table import Field, Table


def trim_unfilled(table: Table, notes: list[str]) -> None:
    """Drops the last rows if every array is zero there, or every observation NaN."""
    count = table.action_rows
    fields = [
        *table.steps.values(),
        *table.observations.values(),
        *table.next_observations.values(),
    ]
    extra = table.observation_rows - count
    if extra > 1:
        return
    blank = count
    for field in fields:
        blank = min(blank, _blank_tail(table.where, field, blank))
    # One row of zeros, or a run of them in a single number, may be a real state.
    wide = sum(arrays.width(field.array) for field in table.observations.values()) > 1
    flags = [key for key in table.flags if key != names.FIRST and 0 < blank < count]
    ended = any(table.flag(key)[count - blank - 1 :][:2].tolist() == [1, 0] for key in flags)
    if 0 < blank < count and ((blank > 1 and wide) or ended or _is_nan(table, -1)):
        for group in table.groups:
            for key, field in group.items():
                group[key] = field._replace(array=arrays.window(field.array, 0, field.rows - blank))
        notes.append("The last rows hold only zeros or NaN, and were left out as padding.")


def _is_nan(table: Table, row: int) -> bool:
    field = next(iter(table.observations.values()))
    start = row % field.rows
    return bool(np.isnan(arrays.take(table.where, field.array, start, start + 1)).all())


def _blank_tail(where: str, field: Field, most: int) -> int:
    """How many of the last `most` rows are zero or NaN."""
    if not most:
        return 0
    start, blank = field.rows - most, 0
    for block in arrays.blocks(where, field.array, start, field.rows):
        filled = np.flatnonzero(
            ((block != 0) & (block == block)).reshape(len(block), -1).any(axis=1)
        )
        blank = len(block) - 1 - int(filled[-1]) if len(filled) else blank + len(block)
    return blank


def missing(where: str, field: Field) -> np.ndarray:
    """Which rows are all NaN."""
    if field.array.dtype.kind != "f":
        return np.zeros(field.rows, bool)
    rows = arrays.blocks(where, field.array, 0, field.rows)
    return np.concatenate([np.isnan(block).reshape(len(block), -1).all(axis=1) for block in rows])


def alignment(table: Table) -> str | None:
    """The alignment, if NaN shows which end of an episode has no action and no reward."""
    gaps = {key: missing(table.where, field) for key, field in table.steps.items()}
    first, last = ({key for key in gaps if gaps[key][row]} for row in (0, -1))
    if "action" in last - first:
        if "reward" not in gaps or "reward" in last - first:
            return "after"
        return "action-after" if "reward" in first else None
    return "before" if first == gaps.keys() and not last else None


def cuts(table: Table, flags: dict[str, np.ndarray], alignment: str | None) -> set[int]:
    """The episodes' starts, where each has a row without an action.

    A flag on the last action moves to that row, which holds the final observation.
    """
    gaps = missing(table.where, table.steps["action"])
    early = alignment == "before"
    if not gaps[0 if early else -1] or gaps.all():
        return set()
    for key in flags.keys() - {names.FIRST} if not early else ():
        moved = flags[key][:-1] & gaps[1:] & ~gaps[:-1]
        flags[key][:-1] &= ~moved
        flags[key][1:] |= moved
    if table.identifiers or any(values.any() for values in flags.values()):
        return set()  # Any other NaN is then a fault.
    edges = gaps & ~np.roll(gaps, 1 if early else -1)
    return set((np.flatnonzero(edges) + (not early)).tolist())
