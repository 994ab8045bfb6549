"""Sets an import's episodes against the store's, so that no row of a log is counted twice.

An episode of the store is replaced only if its source is unchanged, and so can give it again, or
if a new episode holds all of it. Where the two merely overlap, the import stops.
"""

import collections
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planetrun.data.importers.check.held import Held
from planetrun.data.importers.check.origins import Origin
from planetrun.data.importers.check.staged import Staged
from planetrun.errors import PlanetrunError

_TELLING = 4  # How many different rows two episodes must share for it not to be chance.
_TELLING_CHOICES = 16  # The same with discrete actions, which often take the same first steps.
_OVERLAP = 0.8  # The share of the shorter one.


class Changes(NamedTuple):
    """What an import does to its store."""

    new: list[tuple[str, Staged]]  # With the ends of their file names.
    reread: list[Held]  # Replaced by another reading of their unchanged source.
    outgrown: list[Held]  # Replaced by episodes that hold all of their rows.
    origins: dict[str, Origin]  # Of the store's files, by name, as now known.


def is_reread(held: Held, versions: Collection[str], reading: str) -> bool:
    """Whether an episode came from one of the unchanged sources, with other flags."""
    return held.origin.version in versions and held.origin.reading != reading


def changes(staged: Sequence[Staged], held: Sequence[Held], out: Path) -> Changes:
    copies, numbers = collections.Counter(x.identity for x in held), collections.Counter[str]()
    new = {}
    for number, episode in enumerate(staged):
        copies[episode.identity] -= 1
        numbers[episode.digest] += 1
        if copies[episode.identity] < 0:
            new[number] = f"{episode.digest}_{numbers[episode.digest]}"
    wanted, reading = {x.identity for x in staged}, staged[0].origin.reading
    logs, versions = {x.origin.log for x in staged}, {x.origin.version for x in staged}
    others = [x for x in held if x.digest and x.identity not in wanted]
    reread = [x for x in others if x.origin.log in logs and x.origin.reading != reading]
    others = [x for x in others if not (x.origin.log in logs and x.origin.reading != reading)]
    outgrown, within = _prefixes(staged, others) if others else ([], set[int]())
    new = {number: name for number, name in new.items() if number not in within}
    others = list(dict.fromkeys(others).keys() - set(outgrown))
    rows = _Index([x.seen[: 0 if n in within else None] for n, x in enumerate(staged) if others])
    for old in sorted(others, key=lambda x: x.info.path):
        shared = _overlap(old, rows, staged)
        same_flags = old.origin.reading == reading
        if shared is not None and same_flags and old.origin.log == staged[shared].origin.log:
            reread.append(old)
        elif is_reread(old, versions, reading):
            raise PlanetrunError(
                f"{old.info.path} was imported from these sources with other flags, and these "
                "flags give nothing in its place. Import into a new --out, or delete that file."
            )
        elif shared in new and not (same_flags and not _same_source(old, staged[shared])):
            raise PlanetrunError(
                f"{out} already holds the rows of {staged[shared].info.path}, read in another way "
                f"or from another copy, as {old.info.path.name}. A store must not hold both, and "
                "import cannot be sure of making the old one again. Import into a new --out."
            )
    named = [(name, staged[number]) for number, name in new.items()]
    return Changes(named, reread, outgrown, _origins(staged, held))


def _origins(staged: Sequence[Staged], held: Sequence[Held]) -> dict[str, Origin]:
    """Those of the held episodes. One that its source gave again is brought up to date."""
    twins, found = collections.defaultdict[object, list[Origin]](list), {}
    for episode in staged:
        twins[episode.identity].append(episode.origin)
    for old in held:
        origin, free = old.origin, twins[old.identity]
        if twin := next((x for x in free if origin.source in ("", x.source)), None):
            free.remove(origin := twin)
        if origin.source:
            found[old.info.path.name] = origin
    return found


class _Index:
    """Finds the episodes that hold some checksums."""

    def __init__(self, episodes: Sequence[np.ndarray]) -> None:
        distinct = [np.unique(x).astype(np.uint64) for x in episodes]
        values = np.concatenate([np.zeros(0, np.uint64), *distinct])
        order = values.argsort(kind="stable")
        self._values = values[order]
        self._owners = np.repeat(np.arange(len(distinct)), list(map(len, distinct)))[order]

    def counts(self, values: np.ndarray) -> np.ndarray:
        """For each value, how many episodes hold it."""
        starts, stops = self._find(values)
        return stops - starts

    def owners(self, values: np.ndarray) -> list[int]:
        starts, stops = self._find(values)
        found = zip(starts[stops > starts], stops[stops > starts], strict=True)
        return sorted({owner for a, b in found for owner in self._owners[a:b].tolist()})

    def _find(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = values.astype(np.uint64)
        return self._values.searchsorted(values), self._values.searchsorted(values, "right")


def _beginnings(seen: np.ndarray) -> np.ndarray:
    """For each row, a checksum of the rows up to it."""
    return np.cumsum(seen.astype(np.uint64) * np.arange(1, 2 * len(seen), 2, dtype=np.uint64))


def _prefixes(staged: Sequence[Staged], others: Sequence[Held]) -> tuple[list[Held], set[int]]:
    """The held episodes that a staged one holds, and the staged ones that a held one does."""
    sums = [_beginnings(x.seen) for x in staged]
    beginnings, ends = _Index(sums), _Index([x[-1:] for x in sums])
    outgrown, within = [], set()
    for old in others:
        own = _beginnings(old.seen)
        if any(_completes(staged[number], old) for number in beginnings.owners(own[-2:-1])):
            outgrown.append(old)
        else:
            within |= {n for n in ends.owners(own[:-1]) if _is_start_of(staged[n], old)}
    return outgrown, within


def _same_source(old: Held, new: Staged) -> bool:
    return old.origin.source == new.origin.source


def _is_telling(seen: np.ndarray, new: Staged) -> bool:
    """Whether two sources can share these rows only by being copies."""
    varied = (new.info.action_low != new.info.action_high).any()
    discrete = new.info.columns["action"].dtype.kind == "i"
    return bool(varied and len(np.unique(seen)) >= (_TELLING_CHOICES if discrete else _TELLING))


def _completes(new: Staged, old: Held) -> bool:
    """Whether `new` is `old` with more rows, or with its labels."""
    rows = len(old.seen)
    if len(new.whole) < rows or (new.whole[: rows - 1] != old.whole[:-1]).any():
        return False
    observed, acted = new.whole[rows - 1] == old.whole[-1]
    exact = observed and acted
    stand_in = acted and old.info.terminal and old.seen[-1] == old.seen[-2]
    if _same_source(old, new):
        # The last row of a log that was still being written may have been cut short.
        partial = stand_in or _is_telling(old.seen, new)
        return exact or (old.origin.place == new.origin.place and partial)
    if exact and len(new.whole) == rows:
        return not old.origin.source
    unfinished = stand_in or (exact and not old.info.terminal)
    return unfinished and old.info.task in (None, new.info.task) and _is_telling(old.seen, new)


def _is_start_of(new: Staged, old: Held) -> bool:
    """Whether `new` comes from an earlier copy of the log that gave `old`."""
    rows = len(new.whole)
    # A file that does not say how it was read may be longer by a made-up terminal row alone.
    alike = old.origin.reading == new.origin.reading or (
        not old.origin.reading and len(old.seen) > rows + 1
    )
    related = old.info.task == new.info.task and _is_telling(new.seen, new)
    unfinished = alike and related and not new.info.terminal
    return unfinished and np.array_equal(old.whole[:rows], new.whole)


def _overlap(old: Held, rows: _Index, staged: Sequence[Staged]) -> int | None:
    """The staged episode that has most of the same observations, if that is beyond chance."""
    distinct = np.unique(old.seen)
    counts = rows.counts(distinct)
    owners = [rows.owners(value[None])[0] for value in distinct[counts == 1][:100]]
    if len(owners) < _TELLING:
        return None
    best = collections.Counter(owners).most_common(1)[0][0]
    fewest = min(len(distinct), len(np.unique(staged[best].seen)))
    return best if (counts > 0).sum() >= _OVERLAP * fewest else None
