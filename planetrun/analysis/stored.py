"""Reads stored episodes to go with a trained run."""

import itertools
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from planetrun.control.dream import Dream
from planetrun.data.cache import shuffled
from planetrun.data.catalog import Catalog
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.model.trained import Trained
from planetrun.specs import Episode

# Episodes to start from, and the observations that are kept of each.
_MOST_STARTS, _GLIMPSES = 64, 4


def catalog(trained: Trained, data: Path | None) -> Catalog:
    """The episodes in `data`, or else those that the run learned from, checked against it."""
    settings = trained.settings
    stores = [Store(path) for path in ([data] if data else settings.data.places)]
    if not data and (not stores or Store(trained.run.episodes).names()):
        stores.append(Store(trained.run.episodes))
    for store in stores:
        store.require_episodes()
    found = Catalog(stores, settings.data.max_episode_mb, settings.data.action_units or "env")
    found.refresh()
    rewarded = found.infer_spec().reward
    found.require(trained.spec.model_copy(update={"reward": rewarded}), "the run")
    return found


def read(source: Catalog, names: Iterable[str], count: int) -> Iterator[Episode]:
    """The first `count` of the named episodes that are readable."""
    return itertools.islice(filter(None, map(source.load, list(names))), count)


def dream(trained: Trained, data: Path | None) -> Dream:
    source, observed = catalog(trained, data), trained.spec.observations
    episodes = [
        {
            key: x[:: math.ceil(len(x) / _GLIMPSES)].copy() if key in observed else x
            for key, x in episode.items()
        }
        for episode in read(source, shuffled(list(source.episodes), 0), _MOST_STARTS)
    ]
    if not episodes:
        raise PlanetrunError("None of the episodes could be read. planetrun inspect says why.")
    return Dream(trained.networks, trained.spec, episodes)
