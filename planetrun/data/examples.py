"""Draws the imitation policy's share of a batch."""

import collections
from collections.abc import Iterator, Mapping

import numpy as np

from planetrun.data.cache import Cache
from planetrun.data.copying import Copied
from planetrun.demonstration import CHUNK, Demonstration, Demonstrations, Examples
from planetrun.specs import Episode, Spec
from planetrun.trees import flatten

_EPISODES = 4  # For each window. With more, cutting them would take as long as the update.
# The most that is read for the policy's memory, in caches. That is done for every checkpoint.
_MOST_READ = 4


class ExampleSampler:
    """Draws `count` examples for each window, from the episodes in a cache.

    Their arrays are `[B, count, ...]`, with a `weight` that is 0 while there is nothing to copy.

    Attributes:
        copied: By the names of episodes.
    """

    def __init__(self, cache: Cache, spec: Spec, count: int) -> None:
        self._cache, self._spec, self._count = cache, spec, count
        self.copied: Mapping[str, Copied] = {}

    def blank(self, size: int) -> Examples:
        shape, observations = (size, self._count), self._spec.observations
        return {
            **{
                name: {key: np.zeros(shape + x.shape, x.dtype) for key, x in observations.items()}
                for name in ("observation", "before")
            },
            "action": np.zeros((*shape, CHUNK, self._spec.action.size), np.float32),
            "task": np.zeros(shape, np.int32),
            "weight": np.zeros(shape, np.float32),
        }

    def draw(self, rng: np.random.Generator, step: int, size: int, share: slice) -> Examples:
        """A worker's share of the examples of `size` windows."""
        drawn, indices = self.blank(len(range(size)[share])), self._resident(step)
        if not indices:
            return drawn
        lengths = np.array([len(self.copied[self._cache.names[i]].starts) for i in indices])
        owners = rng.choice(len(indices), (size, _EPISODES), p=lengths / lengths.sum())
        owners = owners[:, np.arange(self._count) % _EPISODES]
        rows, owners, arrays = rng.integers(lengths[owners])[share], owners[share], flatten(drawn)
        for owner in np.unique(owners):
            if shown := self._load(indices[owner]):
                places = np.nonzero(owners == owner)
                cut = shown.examples(self._spec.observations, rows[places])
                for name, values in flatten(cut | {"weight": 1}).items():
                    arrays[name][places] = values
        return drawn

    def first_demonstrations(self) -> Iterator[Demonstration]:
        """All that the cache holds before the first update."""
        return filter(None, map(self._load, self._resident(0)))

    def all_demonstrations(self) -> Demonstrations:
        """In the cache or not. Of too many to read, each task has as many as the others."""
        cache, turns = self._cache, {}
        counts = collections.Counter[int]()
        for index, name in enumerate(cache.names):
            if name in self.copied:
                counts[self.copied[name].task] += 1
                turns[index] = counts[self.copied[name].task]
        in_turn = np.array(sorted(turns, key=turns.__getitem__), int)
        fits = cache.rows[in_turn].cumsum() <= _MOST_READ * cache.capacity
        indices = sorted(in_turn[fits | (np.arange(len(in_turn)) < len(counts))].tolist())
        lengths = [len(self.copied[cache.names[index]].starts) for index in indices]
        reading = (self._shown(index, cache.read(index)) for index in indices)
        return Demonstrations(lengths, filter(None, reading))

    def _resident(self, step: int) -> list[int]:
        names = self._cache.names
        return [i for i in self._cache.resident(step).tolist() if names[i] in self.copied]

    def _load(self, index: int) -> Demonstration | None:
        return self._shown(index, self._cache.load(index))

    def _shown(self, index: int, episode: Episode | None) -> Demonstration | None:
        return Demonstration(episode, *self.copied[self._cache.names[index]]) if episode else None
