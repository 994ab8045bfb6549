"""Keeps track of the usable episodes in some stores."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from absl import logging

from planetrun.actions import ActionSpec
from planetrun.data import episode as episode_file
from planetrun.data import units
from planetrun.data.episode import BadEpisode, EpisodeInfo, Header
from planetrun.data.matching import Matching
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.observations import ObservationSpec
from planetrun.specs import Episode, Spec, is_observation


class Catalog:
    """Lists episodes by a name that stays the same when their store is moved.

    Each file is checked once. A bad one gets one warning, and is left where it is.

    Args:
        action_units: `data.action_units`. With None, `require` refuses logs that leave it open.
    """

    def __init__(
        self, stores: Sequence[Store], max_mb: float, action_units: str | None = "env"
    ) -> None:
        self.stores = stores
        self.episodes: dict[str, EpisodeInfo] = {}
        self._max_mb, self._action_units = max_mb, action_units
        self._normalised: set[Store] = set()
        self._matching: Matching | None = None
        self._spec: Spec | None = None
        self._seen: set[str] = set()
        self._rejected: dict[str, tuple[Path, int]] = {}

    def refresh(self) -> list[str]:
        """Looks for new files, and returns the names of the usable ones."""
        # A file that another tool was still copying is tried again once it has grown.
        for name, (path, size) in list(self._rejected.items()):
            if _size(path) != size:
                self._seen.discard(name)
                del self._rejected[name]
        added = []
        for number, store in enumerate(self.stores):
            for file in store.fetch():
                if (name := f"{number}/{file}") not in self._seen:
                    self._seen.add(name)
                    added += [name] if self._add(name, store.path / file) else []
        return added

    def _add(self, name: str, path: Path) -> bool:
        size = _size(path)
        try:
            info = episode_file.read_info(path, self._max_mb)
            if self._spec:
                _check(self._arranged(name, info), self._spec, "the run")
        except BadEpisode as error:
            logging.warning("Leaving out %s", error)
            self._rejected[name] = path, size
            return False
        # Episodes of a store share one description, which keeps a large catalog small.
        last = next(reversed(self.episodes.values()), info)
        shared = last.columns if last.columns == info.columns else info.columns
        self.episodes[name] = info._replace(columns=shared)
        return True

    def infer_spec(self) -> Spec:
        """The spec that a store records, or else the one that its files imply."""
        if not self.episodes:
            places = ", ".join(str(store.path) for store in self.stores)
            raise PlanetrunError(f"No usable episode in {places}. planetrun inspect says why.")
        infos = list(self.episodes.values())
        # One with rewards, if there is any, so that a file without them cannot hide the others'.
        first = next((info for info in infos if info.score is not None), infos[0])
        shared = first.columns.keys() & {"action", "reward"}
        for info in infos:
            _require_columns(info, {key: first.columns[key] for key in shared}, first.path.name)
        recorded = [record.spec for store in self.stores if (record := store.record()).spec]
        if recorded:
            return recorded[0]
        return spec_of([self._arranged(name, info) for name, info in self.episodes.items()])

    def require(self, spec: Spec, source: str) -> Spec:
        """Raises if a listed episode does not fit `spec`. Later ones that do not are left out.

        Returns:
            The spec, with the rate and the names that the stores add to it.
        """
        self._matching = matching = Matching(self.stores, spec)
        for name, info in self.episodes.items():
            _check(self._arranged(name, info), spec, source)
        self._spec = spec
        self._normalised = {
            store
            for store in self.stores
            if (held := self.held_by(store))
            and units.normalised(store, self.logged_range(held), spec.action, self._action_units)
        }
        return spec.model_copy(update={"fps": matching.fps, "names": matching.names})

    def logged_range(self, names: Iterable[str]) -> np.ndarray:
        """The lowest and the highest actions `[2, N]` of some episodes, in their files' units."""
        infos = [self._arranged(name, self.episodes[name]) for name in names]
        low, high = [info.action_low for info in infos], [info.action_high for info in infos]
        return np.array([np.min(low, axis=0), np.max(high, axis=0)])

    def summary(self, name: str) -> Episode:
        """An episode's `EpisodeInfo.summary`, in the order and the units of the spec."""
        return self._converted(name, self.episodes[name].summary)

    def _store_of(self, name: str) -> Store:
        return self.stores[int(name.partition("/")[0])]

    def _in_order(self, name: str, arrays: Episode) -> Episode:
        self._matching = self._matching or Matching(self.stores)
        return self._matching.arranged(self._store_of(name), arrays)

    def _arranged(self, name: str, info: EpisodeInfo) -> EpisodeInfo:
        ends = {"action": np.array([info.action_low, info.action_high])}
        low, high = self._in_order(name, ends)["action"]
        return info._replace(action_low=low, action_high=high)

    def _converted(self, name: str, arrays: Episode) -> Episode:
        """An episode's arrays in the order and the units of the spec."""
        arrays = self._in_order(name, arrays)
        if self._spec and self._store_of(name) in self._normalised:
            action = self._spec.action
            arrays["action"] = action.clip(action.stretch(arrays["action"]))
        return arrays

    def held_by(self, store: Store) -> dict[str, EpisodeInfo]:
        """The episodes of one of the stores."""
        prefix = f"{self.stores.index(store)}/"
        return {name: info for name, info in self.episodes.items() if name.startswith(prefix)}

    def load(self, name: str) -> Episode | None:
        """Reads an episode to fit the spec, or drops it if it turns out to be unreadable."""
        if name not in self.episodes:
            return None
        path = self.episodes[name].path
        try:
            if self._spec is None:
                return episode_file.read(path, self._max_mb)
            observations = self._spec.observations
            sizes = {key: observations[key].shape[:2] for key in self._spec.keys("image")}
            episode = episode_file.read(path, self._max_mb, observations, sizes)
        except BadEpisode as error:
            logging.warning("Leaving out %s", error)
            self._rejected[name] = path, _size(path)
            del self.episodes[name]
            return None
        episode = self._converted(name, episode)
        episode["action"][0] = 0
        return episode


def spec_of(infos: Sequence[EpisodeInfo]) -> Spec:
    """Infers a spec from files. Each column of the action is bounded by its logged range."""
    columns = infos[0].columns
    low = np.min([info.action_low for info in infos], axis=0)
    high = np.max([info.action_high for info in infos], axis=0)
    discrete = columns["action"].dtype.kind == "i"
    if discrete and (high - low).max() >= 1000:
        raise PlanetrunError(
            f"'action' in {infos[0].path.parent} holds integers up to {high.max()}, which are "
            "read as discrete choices. Save continuous actions as floats."
        )
    observations = {
        key: ObservationSpec.model_validate(
            {
                "kind": "image" if episode_file.is_image(column) else "vector",
                "shape": column.shape,
                "dtype": column.dtype.name,
                "raw_shape": column.shape,
            }
        )
        for key, column in columns.items()
        if is_observation(key)
    }
    action = ActionSpec(
        discrete=discrete,
        shape=columns["action"].shape,
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        source="logs",
    ).rescaled()
    return Spec(observations=observations, action=action, reward="reward" in columns)


def columns_of(spec: Spec) -> Mapping[str, Header]:
    """The columns that an episode needs, to fit `spec`."""
    columns = {key: Header(s.shape, np.dtype(s.dtype)) for key, s in spec.observations.items()}
    kind = np.int64 if spec.action.discrete else np.float32
    columns["action"] = Header(spec.action.stored_shape, np.dtype(kind))
    return columns | ({"reward": Header((), np.dtype(np.float32))} if spec.reward else {})


def column_difference(
    found: Mapping[str, Header], expected: Mapping[str, Header], source: str
) -> str | None:
    """Names the first key in which two sets of columns differ."""
    for key in sorted(found.keys() | expected.keys()) if found != expected else ():
        ours, theirs = (c[key].describe() if key in c else "missing" for c in (found, expected))
        if ours != theirs:
            return f"'{key}' is {ours}, but in {source} it is {theirs}."
    return None


def _require_columns(info: EpisodeInfo, expected: Mapping[str, Header], source: str) -> None:
    found = {key: column for key, column in info.columns.items() if key in expected}
    if reason := column_difference(found, expected, source):
        raise BadEpisode(
            info.path,
            f"{reason} Episodes that are used together must match: move this file, or use other "
            "--data or --obs.",
        )


def _check(info: EpisodeInfo, spec: Spec, source: str) -> None:
    expected = dict(columns_of(spec))
    for key in spec.keys("image"):
        found, wanted = info.columns.get(key), expected[key]
        if found and found != wanted and _shrinks_to(found, wanted):
            expected[key] = found
    _require_columns(info, expected, source)
    action = spec.action
    if (
        action.discrete
        and ((info.action_low < action.low) | (info.action_high > action.high)).any()
    ):
        raise BadEpisode(info.path, f"'action' holds choices that {source} does not have.")


def _shrinks_to(found: Header, wanted: Header) -> bool:
    return (
        episode_file.is_image(found)
        and (found.dtype, found.shape[2]) == (wanted.dtype, wanted.shape[2])
        and all(ours >= theirs for ours, theirs in zip(found.shape, wanted.shape, strict=True))
    )


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else -1
