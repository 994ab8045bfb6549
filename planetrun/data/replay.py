"""What a run learns from, as one object: the split, the windows and their priorities."""

import collections
import contextlib
import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.data import copying, rewards
from planetrun.data.cache import shuffled
from planetrun.data.catalog import Catalog
from planetrun.data.loader import Loader, StagedLoader
from planetrun.data.windows import Batch, GoalReward, NoEpisodes, Sampler
from planetrun.demonstration import Demonstration, Demonstrations
from planetrun.specs import Episode, Spec

# Fewer episodes than this are all needed for training.
_FEWEST_TO_HOLD_OUT = 3
# The normalisation is fitted to about this many rows.
_SAMPLE_ROWS = 2000
_VALIDATION_BATCHES = 2
_MOST_USUAL = 64


class Replay:
    """Splits a catalog, whose first store is the run's own, and serves batches to one worker.

    An episode is known by its contents, and stays on the side of the split that it first fell on.

    Attributes:
        size: How many episodes there are.
        counted: How many of them `env_steps` counts. Online, data from elsewhere is a head start.
        ranges: By key, each vector's `EpisodeInfo.summary`, as `[episodes, 4, D]`.
        reward_scale: The unit of the model's rewards and values.
        bonus: The weight, in that unit, of the reward for exploring.
        idle_reward: An episode that gets no more than this for long needs bursts of random actions.
        caution: How much of the experience that shows what to do was logged, and not the run's own.
        pessimism: As `rewards.pessimism` gives it.
    """

    def __init__(
        self,
        catalog: Catalog,
        spec: Spec,
        settings: Settings,
        noise: Mapping[str, tuple[int, ...]],
        goal_reward: GoalReward | None,
        strategy: tf.distribute.Strategy,
        worker: int = 0,
        workers: int = 1,
        staged: bool = False,
    ) -> None:
        self._catalog, self._settings, self.discrete = catalog, settings, spec.action.discrete
        self._share = 0.0 if settings.train.online else settings.data.validation_share
        self._make_sampler = functools.partial(Sampler, catalog, spec, settings, noise, goal_reward)
        self._sampler = self._make_sampler()
        self._loader = (
            StagedLoader(self._sampler, strategy)
            if staged
            else Loader(self._sampler, strategy, worker, workers)
        )
        self._vectors = spec.keys("vector")
        self.ranges: dict[str, np.ndarray] = {}
        self._names: list[str] = []
        self._validated: list[str] = []
        self._held_out: list[str] = []  # Identities, as are the next.
        self._trained_on: set[str] = set()
        self._tasks = spec.tasks
        self._copied: dict[str, copying.Copied] = {}
        self._reward_limit, self._largest_reward = math.inf, 0.0
        self.validation: list[Batch] = []
        self.size = self.counted = self.env_steps = 0
        self.reward_scale, self.bonus, self.caution, self.pessimism = 1.0, 0.0, 1.0, 0.0
        self.idle_reward: float | None = None

    def refresh(self) -> None:
        """Takes in new files. Call it only between ranges of updates."""
        self._catalog.refresh()
        episodes, settings = self._catalog.episodes, self._settings
        if list(episodes) == self._names:
            return
        self._names, self.size = list(episodes), len(episodes)
        self._scale_rewards()
        self.bonus, self.idle_reward = rewards.exploration(list(episodes.values()), settings)
        self._sampler.bonus = self.bonus
        self.pessimism = rewards.pessimism(list(episodes.values()))
        summaries = [self._catalog.summary(name) for name in episodes]
        self.ranges = {key: np.stack([x[key] for x in summaries]) for key in self._vectors}
        self._sampler.demos = copying.demos(self._catalog, settings)
        offered = copying.offered(self._catalog, settings) if settings.model.imitation else {}
        self._copied = self._sampler.examples.copied = copying.select(offered, self._tasks)
        self._split()
        self._weigh_logs(offered)
        counted = [
            info
            for name, info in episodes.items()
            if name.startswith("0/") or not settings.train.online
        ]
        repeat = settings.env.action_repeat or 1
        self.counted = len(counted)
        self.env_steps = sum(info.env_steps or (info.rows - 1) * repeat for info in counted)

    def show_unfinished(self, episodes: Sequence[Episode]) -> None:
        """Sets the latest rows of the episodes in progress. Call it as `refresh`."""
        # No statistic knows their rewards yet, so those are kept near the known ones.
        self._sampler.use_unfinished(episodes, self._largest_reward or 1.0)

    @contextlib.contextmanager
    def batches(self, steps: range) -> Iterator[Callable[[int], Any]]:
        """Yields a function that gives a distributed iterator for the next so many of `steps`."""
        try:
            with self._loader.serving(steps) as take:
                yield take
        except tf.errors.OpError as error:
            raise self._loader.error or error from None

    def batch(self, step: int) -> Batch:
        """The whole batch of the update that follows `step` finished ones."""
        return self._sampler.batch(step)

    def record(self, step: int, source: np.ndarray, losses: np.ndarray) -> None:
        """Takes the losses of a batch's windows, after the update that reached `step`."""
        if self._settings.data.priority_exponent:
            self._sampler.record(source, losses)
            if step % self._settings.train.log_every == 0:  # Where every range ends.
                self._sampler.commit()

    def sample(self, step: int = 0) -> Iterator[Batch]:
        """Enough batches, from that of `step` on, to judge the data by."""
        train = self._settings.train
        count = math.ceil(_SAMPLE_ROWS / (train.batch_size * train.sequence_length))
        return map(self.batch, range(step, step + count))

    def sample_observations(self) -> dict[str, np.ndarray]:
        """Some rows of each observation, to fit the normalisation to."""
        batches = list(self.sample())
        return {
            key: np.concatenate([batch["observation"][key][batch["mask"] > 0] for batch in batches])
            for key in batches[0]["observation"]
        }

    def sample_demonstrations(self) -> list[Demonstration]:
        """What to imitate of the training episodes that are in memory at the start."""
        return list(self._sampler.examples.first_demonstrations())

    def demonstrations(self) -> Demonstrations:
        """What to imitate of the training episodes, whether they are in memory or not."""
        return self._sampler.examples.all_demonstrations()

    def usual(self) -> dict[str, Callable[[], Episode | None]]:
        """Ways to read some episodes that did not fail, by identity. Online they are the newest."""
        episodes = self._catalog.episodes
        names = [x for x in episodes if episodes[x].success is not False] or list(episodes)
        by_identity = {episodes[name].identity: name for name in names}
        own = [x for x, name in by_identity.items() if name.startswith("0/")]
        newest = own[::-1] if self._settings.train.online else []
        order = list(dict.fromkeys(newest + shuffled(list(by_identity), 0)))[:_MOST_USUAL]
        return {x: functools.partial(self._catalog.load, by_identity[x]) for x in order}

    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps, as JSON."""
        return {
            "held_out": self._held_out,
            "trained_on": sorted(self._trained_on),
            "priorities": {key: x.tolist() for key, x in self._sampler.losses.items()},
        }

    def state_from_names(
        self, held_out: Sequence[str], priorities: Mapping[str, Any]
    ) -> dict[str, Any]:
        """A `state` from a checkpoint of version 1, which knew episodes by their names."""
        known = {name: info.identity for name, info in self._catalog.episodes.items()}
        aside = [known[name] for name in held_out if name in known]
        return {
            "held_out": aside,
            "trained_on": set(known.values()) - set(aside),
            "priorities": {known[name]: x for name, x in priorities.items() if name in known},
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `state`, and takes in the episodes."""
        self._held_out, self._trained_on = state["held_out"], set(state["trained_on"])
        self._sampler.losses |= {k: np.array(x, np.float32) for k, x in state["priorities"].items()}
        self.refresh()

    def _scale_rewards(self) -> None:
        infos, settings = list(self._catalog.episodes.values()), self._settings
        largest, outliers = rewards.usual_largest(infos, settings.data.reward_outlier_ratio)
        self._largest_reward = largest
        self.reward_scale = largest if settings.model.style == "normed" and largest else 1.0
        if outliers and self._reward_limit == math.inf:
            rewards.warn(outliers, largest)
        self._reward_limit = self._sampler.reward_limit = largest if outliers else math.inf

    def _weigh_logs(self, offered: Collection[str]) -> None:
        catalog, copied = self._catalog, self._copied
        if not copied:
            self.caution = 0.0
            return
        own = catalog.held_by(catalog.stores[0]) if self._settings.train.online else {}
        others = rewards.earned_rows([own[name] for name in sorted(own)])
        # With no success held out, nothing shows whether the few that there are were luck.
        if copied.keys().isdisjoint(self._validated):
            failed = set(offered) - {*copied, *own}
            others += sum(catalog.episodes[name].rows for name in failed)
        shown = sum(catalog.episodes[name].rows for name in copied)
        self.caution = shown / max(1, shown + others)

    def _split(self) -> None:
        identities = {name: info.identity for name, info in self._catalog.episodes.items()}
        present, held = set(identities.values()), self._held_out if self._share else []
        if self._share and len(present) >= _FEWEST_TO_HOLD_OUT:
            wanted = min(max(1, round(self._share * len(present))), len(present) - 1)
            known = self._trained_on.union(held)
            new = [name for name, identity in identities.items() if identity not in known]
            spare = self._spare(shuffled(new, self._settings.seed + 1), set(held))
            order = dict.fromkeys(map(identities.__getitem__, spare))
            held = held + list(order)[: max(0, wanted - len(present.intersection(held)))]
        self._held_out, aside = held, set(held)
        self._trained_on |= present - aside
        names = {identity: name for name, identity in identities.items()}
        self._draw_validation([names[identity] for identity in held if identity in names])
        self._sampler.use([name for name, identity in identities.items() if identity not in aside])

    def _spare(self, names: list[str], held: Collection[str]) -> list[str]:
        """Those that may be held out, in order: first one to imitate, and never a task's last."""
        episodes = self._catalog.episodes
        tasks = {name: x.task for name, x in self._copied.items()}
        left = collections.Counter(tasks[x] for x in tasks if episodes[x].identity not in held)
        first = next((x for x in names if x in tasks and left[tasks[x]] >= _FEWEST_TO_HOLD_OUT), "")
        spare = []
        for name in sorted(names, key=lambda name: bool(held) or name != first):
            if name not in tasks or left[tasks[name]] > 1:
                spare.append(name)
                left.subtract([tasks[name]] if name in tasks else [])
        return spare

    def _draw_validation(self, names: list[str]) -> None:
        """Draws the windows once, an episode at a time, so that they need no cache of their own."""
        size = self._settings.train.batch_size
        names = names[: _VALIDATION_BATCHES * size]
        if names == self._validated:
            return
        self._validated, sampler = names, self._make_sampler()
        sampler.reward_limit, sampler.examples.copied = self._reward_limit, self._copied
        windows: list[Batch] = []
        for name in names:
            sampler.use([name])
            count = math.ceil(_VALIDATION_BATCHES * size / len(names))
            with contextlib.suppress(NoEpisodes):
                windows += [sampler.batch(len(windows) + i, slice(1)) for i in range(count)]
        self.validation = [
            tf.nest.map_structure(lambda *x: np.concatenate(x), *windows[start : start + size])
            for start in range(0, len(windows) - size + 1, size)
        ]
