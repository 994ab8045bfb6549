"""Which episodes a LeRobot data set's Parquet files really hold, and at what rate."""

import collections
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.options import natural
from planetrun.data.importers.read.containers import parquet
from planetrun.data.importers.read.formats.lerobot import columns
from planetrun.data.importers.read.formats.lerobot.meta import Entry, number
from planetrun.data.importers.reader import Array

_RATE_RATIO = 1.25  # A clock that is further from the stated rate shows another rate.
_UNIT_RATIO = 8  # One that is this far does not count seconds.


class Part(NamedTuple):
    """The rows that one file has of one episode."""

    path: Path
    label: int  # Their `episode_index`.
    rows: int
    period: float  # The usual step of their timestamps, or 0.


def survey(root: Path, faults: list[BadEpisode]) -> list[Part]:
    parts = []
    for path in sorted(root.glob("data/**/[!.]*.parquet"), key=natural):
        try:
            table = parquet.columns(path, ("episode_index", "frame_index", "timestamp"))
            stamps = columns.numbers(path, table, "timestamp")
            for index, rows in split(path, table):
                own = np.zeros(0) if stamps is None else stamps[rows][np.isfinite(stamps[rows])]
                period = float(np.median(np.diff(own))) if len(own) > 1 else 0.0
                parts.append(Part(path, index, len(rows), period))
        except BadEpisode as error:
            faults.append(error)
    if not parts and not faults:
        raise BadEpisode(root, "it has no Parquet files in data/. Download them.")
    return parts


def split(path: Path, table: Mapping[str, Array]) -> Iterator[tuple[int, np.ndarray]]:
    """Each `episode_index` of a file, with its rows in order."""
    indices, steps = (columns.numbers(path, table, key) for key in ("episode_index", "frame_index"))
    if indices is None or not np.isfinite(indices).all():
        raise BadEpisode(path, "it has no 'episode_index' that numbers each of its rows.")
    order = np.lexsort((indices,) if steps is None else (steps, indices))
    for rows in np.split(order, np.flatnonzero(np.diff(indices[order])) + 1):
        yield int(indices[rows[0]]), rows


def by_episode(parts: list[Part], listed: Mapping[int, Entry]) -> dict[int, list[Part]]:
    """Goes by the files' names where those fit the list better than their `episode_index` does.

    Scripts that delete or merge v2 episodes often rename the files and leave the column.
    """
    shared = collections.Counter(part.path for part in parts)
    by_column, by_name = collections.defaultdict(list), collections.defaultdict(list)
    for part in parts:
        named = _named(part.path) if shared[part.path] == 1 else None
        by_column[part.label].append(part)
        by_name[part.label if named is None else named].append(part)
    return dict(
        max(by_column, by_name, key=lambda x: len(x.keys() & listed.keys() if listed else x))
    )


def choose(
    root: Path, held: Mapping[int, list[Part]], listed: Mapping[int, Entry]
) -> tuple[dict[int, Part], list[BadEpisode]]:
    """The rows of each listed episode, and what is wrong with all other rows."""
    chosen, faults = {}, []
    for episode, parts in held.items():
        where = f"{root} (episode {episode})"
        if episode not in listed:
            faults.append(BadEpisode(where, f"{parts[0].path.name} has it, but meta/ does not."))
            continue
        stated = number(listed[episode].get("length"))
        fitting = [part for part in parts if part.rows == stated or len(parts) == 1]
        if fitting:
            chosen[episode] = min(fitting, key=lambda part: len(part.path.name))  # Not its copy.
        if len(parts) > 1:
            files = " and ".join(part.path.name for part in parts)
            taken = f"Only {chosen[episode].path.name} was read" if fitting else "Keep one of them"
            faults.append(BadEpisode(where, f"{files} each have rows of it. {taken}."))
    return chosen, faults


def rate(parts: list[Part], stated: float | None) -> float | None:
    """The stated rate, unless there is none or the timestamps clearly show another."""
    periods = [part.period for part in parts if part.period > 0]
    if not periods:
        return stated
    found = 1 / float(np.median(periods))
    if stated and not _RATE_RATIO < max(found / stated, stated / found) < _UNIT_RATIO:
        return stated
    return float(round(found) if found >= 10 else f"{found:.2g}")


def _named(path: Path) -> int | None:
    match = re.fullmatch(r"episode_(\d+)", path.stem)
    return int(match[1]) if match else None
