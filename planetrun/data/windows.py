"""Cuts batches of masked windows out of episodes, as a function of the seed and the step."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from planetrun import clip
from planetrun.config.settings import Settings
from planetrun.data import rewards
from planetrun.data.cache import Cache
from planetrun.data.catalog import Catalog
from planetrun.data.examples import ExampleSampler
from planetrun.data.priorities import Priorities
from planetrun.errors import PlanetrunError
from planetrun.specs import Episode, Spec

# Batch-major arrays, with L = burn-in + sequence length:
#   observation  {key: [B, L, ...]}
#   action       [B, L, A] in the model's units, zero at a reset
#   reward, terminal  [B, L]
#   mask         [B, L], 1 on rows that take a loss: neither padding nor burn-in
#   acted        [B, L], the mask less the reset, whose reward is a placeholder
#   weight       [B], the importance weight
#   bonus        [B], the weight of the reward for exploring, the same for all
#   copied       [B, L], 1 on rows whose next action is to be imitated
#   examples     for the imitation policy, as `data.examples` lays them out, if the run has one
#   clips        for the frame editor, as `planetrun.clip` lays them out, if the run has one
#   source       [B, 2], the episode's entry in `numbers`, and the block that it was drawn for;
#                -1 for an episode in progress
#   noise        {name: [B, ...]}, standard normal
Batch = dict[str, Any]

# Maps achieved and desired goals `[N, ...]` to rewards `[N]`.
GoalReward = Callable[[np.ndarray, np.ndarray], np.ndarray]

# One window in so many is from an episode in progress, so that a mistake is corrected within it.
_UNFINISHED_EVERY = 8


class NoEpisodes(PlanetrunError):
    """Every episode of a sampler turned out to be unreadable."""


class Sampler:
    """Draws windows from some of a catalog's episodes.

    Args:
        noise: The shape of each kind of noise that one window needs. Noise travels with the
            batch, so that it does not depend on the device or on the number of replicas.
        goal_reward: Turns hindsight relabelling on.
    """

    def __init__(
        self,
        catalog: Catalog,
        spec: Spec,
        settings: Settings,
        noise: Mapping[str, tuple[int, ...]],
        goal_reward: GoalReward | None = None,
    ) -> None:
        self._catalog, self._spec, self._settings = catalog, spec, settings
        self._noise, self._goal_reward = noise, goal_reward
        train = settings.train
        self.size, self._length = train.batch_size, train.burn_in + train.sequence_length
        # So many more draws start a window at the reset, or else the first rows would be rare.
        self._lead = train.burn_in + train.sequence_length // 2
        self.cache = Cache(
            catalog, spec, settings.data.cache_mb, self.size * self._length, settings.seed
        )
        self.priorities = Priorities(self._length, settings.data.priority_exponent)
        self.losses = self.priorities.losses
        self.reward_limit = math.inf  # Rewards beyond it are compressed.
        self.bonus = 0.0
        self.demos: Collection[str] = ()  # Names of the episodes that keep a share of each batch.
        count = settings.imitation.examples_for(cameras=bool(spec.keys("image")))
        self.examples = ExampleSampler(self.cache, spec, count)
        self._imitates = settings.model.imitation
        self._edits = settings.model.editor and spec.keys("image")
        # Each episode's identity and rows, by a number that stays when others are dropped.
        self._sources: list[tuple[str, int]] = []
        self.numbers: dict[str, int] = {}
        self._totals: np.ndarray | None = None
        self._unfinished: list[Episode] = []

    def use(self, names: Sequence[str]) -> None:
        """Sets the episodes to draw from."""
        self.cache.update(names, self.demos)
        self._is_demo = np.array([name in self.demos for name in self.cache.names], bool)
        for name in (name for name in names if name not in self.numbers):
            self.numbers[name], info = len(self._sources), self._catalog.episodes[name]
            self._sources.append((info.identity, info.rows))
        self._totals = None

    def use_unfinished(self, episodes: Sequence[Episode], reward_limit: float) -> None:
        """Sets the latest rows of the episodes in progress, which get a share of each batch."""
        self._unfinished = [
            episode
            | {
                "action": self._spec.action.encode(episode["action"]),
                "reward": rewards.compress(episode["reward"], reward_limit),
            }
            for episode in episodes
            if len(episode["action"]) > self._length
        ]

    def record(self, source: np.ndarray, losses: np.ndarray) -> None:
        """Takes the losses `[B]` of a batch."""
        for (number, block), loss in zip(source, losses, strict=True):
            if number >= 0:
                identity, rows = self._sources[number]
                self.priorities.record(identity, rows, block, loss)

    def commit(self) -> None:
        """Lets the recorded losses steer the batches from here on."""
        self.priorities.commit()
        self._totals = None

    def blank(self, size: int) -> Batch:
        """A batch of padding."""
        shape = (size, self._length)
        rows = ("reward", "terminal", "mask", "acted", "copied")
        return {
            "observation": {
                key: np.zeros(shape + spec.shape, spec.dtype)
                for key, spec in self._spec.observations.items()
            },
            "action": np.zeros((*shape, self._spec.action.size), np.float32),
            **{key: np.zeros(shape, np.float32) for key in rows},
            "weight": np.ones(size, np.float32),
            "bonus": np.full(size, self.bonus, np.float32),
            **({"examples": self.examples.blank(size)} if self._imitates else {}),
            **({"clips": clip.blank(self._spec, size)} if self._edits else {}),
            "source": np.zeros((size, 2), np.int32),
            "noise": {key: np.zeros((size, *s), np.float32) for key, s in self._noise.items()},
        }

    def batch(self, step: int, share: slice = slice(None)) -> Batch:
        """The batch of the update that follows `step` finished ones, or a worker's share of it."""
        while True:
            rng = np.random.default_rng([self._settings.seed, step])
            indices, anchors, weights = self._draw(rng, step)
            episodes = [self.cache.load(index) for index in indices[share]]
            if None not in episodes:
                break
            self.use([name for name in self.cache.names if name in self._catalog.episodes])
        rows = self.cache.rows[indices]
        starts = self._starts(rng, anchors, rows)
        goals = rng.integers(starts + 1, rows)
        relabel = rng.random(self.size) < self._settings.data.hindsight
        batch = self.blank(len(episodes))
        for i, episode in enumerate(episodes):
            assert episode is not None
            self._fill(batch, i, episode, starts[share][i])
            if self._goal_reward and relabel[share][i]:
                count = min(self._length, (rows - starts)[share][i])
                self._relabel(batch, i, count, episode["achieved_goal"][goals[share][i]])
        batch["weight"][:] = weights[share]
        names = [self.cache.names[index] for index in indices]
        for i, (name, start) in enumerate(zip(names[share], starts[share], strict=True)):
            if copied := self.examples.copied.get(name):
                first, last = np.searchsorted(copied.starts, [start, start + self._length - 1])
                batch["copied"][i, copied.starts[first:last] - start] = 1
        numbers = [self.numbers[name] for name in names]
        batch["source"][:] = np.stack([numbers, anchors // self._length], axis=1)[share]
        if self._unfinished:
            self._fill_unfinished(batch, step, share)
        if self.reward_limit < math.inf:
            batch["reward"][:] = rewards.compress(batch["reward"], self.reward_limit)
        for key, shape in self._noise.items():
            batch["noise"][key] = rng.standard_normal((self.size, *shape), np.float32)[share]
        if self._imitates:
            batch["examples"] = self.examples.draw(rng, step, self.size, share)
        every = self._settings.editor_every
        if self._edits and step % every == 0:
            batch["clips"]["weight"][:] = every / self.size
            for i, draws in enumerate(rng.random((self.size, 4))[share]):
                clip.fill(batch["clips"], i, episodes[i] or {}, draws)
        return batch

    def _places(self, rows: np.ndarray) -> np.ndarray:
        """How many draws of a window there are in episodes of so many rows.

        A window may run past the end, for as long as it has a step to learn from. If an ending were
        always a window's last row, the GRU would learn to count to it, and foresee none in use.
        """
        return self._lead + np.maximum(rows - self._settings.train.burn_in - 1, 1)

    def _starts(
        self, rng: np.random.Generator, anchors: np.ndarray, rows: np.ndarray
    ) -> np.ndarray:
        """The first rows of windows that are as far along their episodes as `anchors` are."""
        along = (anchors + rng.random(self.size)) / rows
        return np.maximum((along * self._places(rows)).astype(int) - self._lead, 0)

    def _draw(self, rng: np.random.Generator, step: int) -> tuple[np.ndarray, ...]:
        """Draws an episode, a row of it and an importance weight for each window."""
        cache, data = self.cache, self._settings.data
        if not cache.names:
            raise NoEpisodes("No usable episode is left. planetrun inspect says why.")
        resident = cache.resident(step)
        if not data.priority_exponent:
            indices = self._pick(rng, resident, self._places(cache.rows))
            return indices, rng.integers(cache.rows[indices]), np.ones(self.size)
        if self._totals is None:
            masses = np.array([self._mass(name).sum() for name in cache.names])
            self._totals = masses * self._places(cache.rows) / cache.rows
        indices = self._pick(rng, resident, self._totals)
        anchors, chances = [], []
        for index in indices:
            mass = self._mass(cache.names[index])
            block = _choose(rng, mass, 1)[0]
            size = self.priorities.sizes(int(cache.rows[index]))[block]
            anchors.append(block * self._length + rng.integers(size))
            chances.append(mass[block] / size)
        weights = np.array(chances) ** -data.importance_exponent
        return indices, np.array(anchors), weights / weights.mean()

    def _pick(self, rng: np.random.Generator, resident: np.ndarray, mass: np.ndarray) -> np.ndarray:
        """An episode for each window, by its mass. The first windows are kept for demos."""
        indices = resident[_choose(rng, mass[resident], self.size)]
        if len(demos := resident[self._is_demo[resident]]):
            count = math.ceil(self._settings.data.demo_share * self.size)
            indices[:count] = demos[_choose(rng, mass[demos], count)]
        return indices

    def _mass(self, name: str) -> np.ndarray:
        return self.priorities.mass(*self._sources[self.numbers[name]])

    def _fill(self, batch: Batch, i: int, episode: Mapping[str, np.ndarray], start: int) -> None:
        window = slice(start, start + self._length)
        count = len(episode["action"][window])
        for key, values in batch["observation"].items():
            values[i, :count] = episode[key][window]
        batch["action"][i, :count] = episode["action"][window]
        batch["terminal"][i, :count] = episode["is_terminal"][window]
        if self._spec.reward:
            batch["reward"][i, :count] = episode["reward"][window]
        # At a reset the empty state is the true one, so there is nothing to warm up.
        burn_in = min(self._settings.train.burn_in, start)
        batch["mask"][i, burn_in:count] = 1
        batch["acted"][i, max(burn_in, int(start == 0)) : count] = 1

    def _fill_unfinished(self, batch: Batch, step: int, share: slice) -> None:
        """Replaces the first windows, which are the chief's. No other worker has such episodes."""
        rng = np.random.default_rng([self._settings.seed, step, 1])
        for i in range(math.ceil((self.size - 1) / _UNFINISHED_EVERY))[share]:
            episode = self._unfinished[rng.integers(len(self._unfinished))]
            for key in ("mask", "acted", "copied"):
                batch[key][i] = 0
            # Never from the first row, which may not be the reset.
            start = 1 + int(rng.integers(len(episode["action"]) - self._length))
            self._fill(batch, i, episode, start)
            batch["weight"][i], batch["source"][i] = 1, -1

    def _relabel(self, batch: Batch, i: int, count: int, goal: np.ndarray) -> None:
        assert self._goal_reward is not None
        achieved, desired = (batch["observation"][f"{k}_goal"][i] for k in ("achieved", "desired"))
        desired[:count] = goal
        batch["reward"][i, :count] = self._goal_reward(achieved[:count], desired[:count])
        batch["terminal"][i] = 0  # The episode ended, if at all, for the goal that it really had.


def _choose(rng: np.random.Generator, mass: np.ndarray, count: int) -> np.ndarray:
    edges = np.cumsum(mass)
    return np.searchsorted(edges[:-1], rng.random(count) * edges[-1], "right")
