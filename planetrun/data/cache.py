"""Decides which episodes are in memory at each update."""

import hashlib
import math
from collections.abc import Collection, Sequence

import numpy as np

from planetrun.data.catalog import Catalog, columns_of
from planetrun.errors import PlanetrunError
from planetrun.specs import Episode, Spec

# For every row read from disk, this many are trained on: in the first round of the ring, in the
# second, and so on. The first reuses nothing, so that a short run sees as much as it can. The pace
# does not follow the run's length, since a run that is extended must equal one that was longer.
_REUSE = (1, 2, 4, 8)


def shuffled(names: Sequence[str], seed: int) -> list[str]:
    """A random order in which names keep their relative places when more are added."""
    return sorted(names, key=lambda name: hashlib.blake2b(f"{seed}/{name}".encode()).digest())


class Cache:
    """Holds at most `megabytes` of episodes.

    The episodes form a shuffled ring, and the cache is an arc that moves along it with the update
    number. So it visits all of them, and a resumed run finds the same ones in it.

    Attributes:
        capacity: In rows.
    """

    def __init__(
        self, catalog: Catalog, spec: Spec, megabytes: float, batch_rows: int, seed: int
    ) -> None:
        self._catalog, self._spec, self._seed = catalog, spec, seed
        columns = columns_of(spec)
        row_bytes = sum(math.prod(c.shape) * c.dtype.itemsize for c in columns.values())
        self._row_mb = (row_bytes + 4 * spec.action.size + 1) / 2**20
        self.capacity = int(megabytes / self._row_mb)
        self._speeds = [max(1, min(batch_rows // n, self.capacity // 4)) for n in _REUSE]
        self._offset = self._step = self._ring = 0
        self._loaded: dict[str, Episode] = {}
        self._arc = range(0)
        self.names: list[str] = []
        self.rows = self._starts = np.zeros(0, np.int64)

    def update(self, names: Sequence[str], favoured: Collection[str] = ()) -> None:
        """Sets the episodes. Favoured ones stay in memory, as many as fit in half of it."""
        first = self.names[self._arc.start] if self._arc else None
        order, episodes = shuffled(names, self._seed), self._catalog.episodes
        pinned = [name for name in order if name in favoured]
        sizes = np.cumsum([episodes[name].rows for name in pinned])
        longest = max((episodes[name].rows for name in order), default=0)
        pinned = pinned[: int(np.sum(sizes <= min(self.capacity // 2, self.capacity - longest)))]
        self.names = sorted(order, key=set(pinned).__contains__)
        self._ring = len(order) - len(pinned)
        self.rows = np.array([self._catalog.episodes[name].rows for name in self.names], np.int64)
        if self.rows.max(initial=0) > self.capacity:
            largest = episodes[self.names[self.rows.argmax()]]
            raise PlanetrunError(
                f"{largest.path} takes {largest.rows * self._row_mb:.1f} MB in memory, more than "
                f"the {self.capacity * self._row_mb:.1f} MB that the cache has for it. Raise "
                "data.cache_mb."
            )
        self._starts = np.concatenate([[0], np.cumsum(np.tile(self.rows[: self._ring], 2))])
        if first in self.names[: self._ring]:  # Stay in place, or new files would force a reload.
            self._offset = int(self._starts[self.names.index(first)]) - self._distance(self._step)
        self._arc = range(0)

    def resident(self, step: int) -> np.ndarray:
        """Moves to `step`, and returns the indices into `names` that may be loaded."""
        count = self._ring
        room = self.capacity - self.rows[count:].sum()
        arc, total = range(count), self._starts[count]
        if total > room:
            position = (self._distance(step) + self._offset) % total
            first = int(np.searchsorted(self._starts, position, "right")) - 1
            end = np.searchsorted(self._starts, self._starts[first] + room, "right")
            arc = range(first, int(end) - 1)
        indices = np.r_[np.arange(arc.start, arc.stop) % max(1, count), count : len(self.names)]
        if arc != self._arc:
            kept = {self.names[index] for index in indices}
            self._loaded = {name: value for name, value in self._loaded.items() if name in kept}
        self._arc, self._step = arc, step
        return indices

    def load(self, index: int) -> Episode | None:
        """A resident episode, with actions in the model's units. None if it is unreadable."""
        if episode := self.read(index):
            self._loaded[self.names[index]] = episode
        return episode

    def read(self, index: int) -> Episode | None:
        """As `load`, for any episode, which it does not keep."""
        name = self.names[index]
        if name in self._loaded:
            return self._loaded[name]
        if episode := self._catalog.load(name):
            episode["action"] = self._spec.action.encode(episode["action"])
            episode["action"][0] = 0
        return episode

    def _distance(self, step: int) -> int:
        """How many rows the arc has moved after so many updates."""
        rows = 0
        for speed in self._speeds[:-1]:
            updates = min(step, int(self._starts[self._ring]) // speed)
            rows, step = rows + updates * speed, step - updates
        return rows + step * self._speeds[-1]
