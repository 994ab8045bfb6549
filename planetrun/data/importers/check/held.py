"""The episodes that the store holds already."""

import functools
import math
from collections.abc import Collection

import numpy as np

from planetrun.data import agreement, catalog, npz
from planetrun.data import episode as episode_file
from planetrun.data.episode import BadEpisode, EpisodeInfo
from planetrun.data.importers.check import digests, origins
from planetrun.data.store import Store, digest_in
from planetrun.specs import Episode, is_observation


class Held:
    """One file. Its observations are read only if they are asked about."""

    def __init__(self, info: EpisodeInfo) -> None:
        self.info, self.digest = info, digest_in(info.path.name)
        self.origin = origins.Origin()
        with npz.open_npz(info.path, math.inf) as archive:
            found = {key: archive[key] for key in digests.LABELS if key in archive.headers}
        self.identity = self.digest, digests.labels(found)

    @functools.cached_property
    def spreads(self) -> agreement.Spreads:
        return agreement.spreads(self._read(self._vectors()))

    @functools.cached_property
    def seen(self) -> np.ndarray:
        return digests.seen(self._read(self._vectors() or None))

    @functools.cached_property
    def whole(self) -> np.ndarray:
        return digests.whole(self._read(None))

    def _vectors(self) -> list[str]:
        columns = self.info.columns
        return [k for k in columns if is_observation(k) and not episode_file.is_image(columns[k])]

    def _read(self, observations: Collection[str] | None) -> Episode:
        return episode_file.read(self.info.path, math.inf, observations)


class Holdings:
    def __init__(self, store: Store, max_mb: float) -> None:
        self._store, self._catalog = store, catalog.Catalog([store], max_mb)
        self._held: dict[str, Held] = {}

    def look(self) -> list[Held]:
        """The usable episodes that are there now."""
        for name in self._catalog.refresh():
            try:
                self._held[name] = Held(self._catalog.episodes[name])
            except BadEpisode:  # Another import has just replaced it.
                continue
        there, known = set(self._store.names()), origins.read(self._store.path)
        found = [held for held in self._held.values() if held.info.path.name in there]
        for held in found:
            held.origin = known.get(held.info.path.name, origins.Origin())
        return found
