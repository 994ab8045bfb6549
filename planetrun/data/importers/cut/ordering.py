"""Puts a log's rows in the order in which they happened, by its episode numbers and clocks."""

from typing import NamedTuple

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, names
from planetrun.data.importers.roles.table import Field, Table
from planetrun.errors import PlanetrunError

PAUSE = 10  # How many usual intervals make a pause.


class Sequence(NamedTuple):
    cuts: set[int]  # The rows that start an episode.
    pauses: set[int]  # Those that follow a long wait.
    known: bool  # Whether a column says where episodes start.


class _Clock(NamedTuple):
    name: str
    rank: int
    values: np.ndarray


def reorder(table: Table, order: np.ndarray) -> None:
    for group in table.groups:
        for key, field in group.items():
            group[key] = field._replace(array=arrays.picked(field.array, order))


def arrange(table: Table, count: int, notes: list[str]) -> Sequence:
    """Sorts the table if it is shuffled or interleaved, and finds where its columns start anew."""
    identifiers = [field for field in table.identifiers.values() if field.rows == count]
    ids, clocks = _numbers(table.where, identifiers, count), _clocks(table, count)
    if count > 2 and all(field.rows == count for group in table.groups for field in group.values()):
        order, by = _order(table.where, ids, clocks, identifiers)
        if (np.diff(order) != 1).any():
            reorder(table, order)
            ids, clocks = ids[order], [c._replace(values=c.values[order]) for c in clocks]
            notes.append(f"The rows were out of sequence, and were sorted by {by}.")
    same = np.diff(ids) == 0
    cuts, pauses = ~same, np.zeros_like(same)
    for clock in clocks:
        rise = np.diff(clock.values)
        if not same.any() or (clock.rank == 2 and len(clocks) > 1):
            continue
        usual = np.median(rise[same])
        if (rise[same] < 0).mean() > 0.4 or (usual == 0 and clock.rank == 0):
            if clock is clocks[0] and clock.rank < 2 and same.sum() > 4 and rise[same].any():
                raise PlanetrunError(
                    f"{table.where}: '{clock.name}' does not rise from row to row, and nothing "
                    "says how to sort the rows. If a column numbers the episodes or envs, pass "
                    f"--key episode=NAME. If the rows are in order, pass --key ={clock.name}."
                )
            continue
        cuts |= rise < (0 if clock.rank == 0 else -usual * 1.5)
        if clock.rank == 0 and (rise[same] == usual).mean() > 0.6:
            if (odd := same & (rise >= 0) & (rise != usual) & ~cuts).any():
                cuts |= odd
                notes.append(
                    f"'{clock.name}' skips or repeats steps, so episodes were split there. To "
                    f"ignore it, pass --key ={clock.name}."
                )
        elif usual > 0 and clock.rank < 2:
            pauses |= rise > PAUSE * usual
    starts, waits = (set((np.flatnonzero(x) + 1).tolist()) for x in (cuts, pauses & ~cuts))
    return Sequence(starts, waits, bool(starts) or any(map(_names_episodes, identifiers)))


def _names_episodes(field: Field) -> bool:
    return field.chosen or not names.plain(field.theirs).startswith(("env", "worker", "run"))


def _numbers(where: str, identifiers: list[Field], count: int) -> np.ndarray:
    """One number for each combination of identifiers, which sorts as they do."""
    ids = np.zeros(count, np.int64)
    for field in identifiers:
        for values in arrays.take_flat(where, field.array, 0, count).T:
            blank = values != values if values.dtype.kind == "f" else values.astype(str) == ""
            if blank.any():
                raise BadEpisode(
                    where, f"'{field.theirs}' is empty in row {blank.argmax()}. Fill in every row."
                )
            kinds, codes = np.unique(values, return_inverse=True)
            ids = np.unique(ids * len(kinds) + codes, return_inverse=True)[1]
    return ids


def _clocks(table: Table, count: int) -> list[_Clock]:
    clocks = []
    for key, field in table.records.items():
        rank = names.clock_rank(key.removeprefix("log_"))
        if rank is not None and field.rows == count and arrays.width(field.array) == 1:
            values = arrays.column(table.where, field.array)
            values = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
            if np.isfinite(values).all():
                whole = (values == np.round(values)).all()
                clocks.append(_Clock(field.theirs, rank if whole else max(rank, 1), values))
    return sorted(clocks, key=lambda clock: clock.rank)


def _order(
    where: str, ids: np.ndarray, clocks: list[_Clock], identifiers: list[Field]
) -> tuple[np.ndarray, str]:
    """The rows in sequence, and the names of the columns that say so."""
    rows, by = np.arange(len(ids)), [f"'{field.theirs}'" for field in identifiers]
    runs = np.cumsum(np.diff(ids, prepend=ids[0]) != 0)
    recurs = runs[-1] > ids.max()
    # Runs of one identifier that are mostly a row long are not episodes.
    mixed = recurs and np.median(np.bincount(runs)) < 2
    for clock in clocks:
        continues = clock.rank == 0 and recurs
        order = np.lexsort((clock.values, ids if mixed or continues else runs))
        if _sorts(clock, ids, order):
            return order, " and ".join([*by, f"'{clock.name}'"])
    if not mixed:
        return rows, ""
    order = np.argsort(ids, kind="stable")
    same = np.diff(ids[order]) == 0
    in_turn = np.unique(np.diff(order)[same], return_counts=True)[1].max() > 0.6 * same.sum()
    if in_turn or any((np.diff(c.values[order])[same] > 0).mean() > 0.75 for c in clocks):
        return order, " and ".join(by)
    raise PlanetrunError(
        f"{where}: {' and '.join(by)} changes from row to row, so the rows are shuffled, and no "
        "column gives their order. If one counts the steps, pass --key log_step=NAME."
    )


def _sorts(clock: _Clock, ids: np.ndarray, order: np.ndarray) -> bool:
    """Whether sorting by a clock gives steady steps, and does not mix episodes that restart it."""
    rise = np.diff(clock.values[order])[np.diff(ids[order]) == 0]
    if not len(rise) or (rise == 0).any():
        return False
    rise = np.abs(rise)
    usual, found = np.median(rise), np.diff(clock.values)[np.diff(ids) == 0]
    if len(found) > len(ids) / 2 and (found > 0).mean() > 0.75:
        return bool(usual > 0.7 * np.median(found[found > 0]))
    return bool((np.abs(rise - usual) <= usual / 2).mean() > 0.75)
