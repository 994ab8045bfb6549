"""The acting half of an online run."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from planetrun.config import schedules
from planetrun.config.settings import Settings
from planetrun.data import collect, rollout
from planetrun.data.store import Store
from planetrun.envs.workers import Workers
from planetrun.errors import PlanetrunError
from planetrun.specs import Episode
from planetrun.train.report.clock import Clock

_SECONDS_BETWEEN_POLLS = 0.5


class EnvFailed(PlanetrunError):
    """Playing failed, between two ranges of updates. The weights are as sound as before."""


class Collector:
    """Plays rounds of episodes. A round runs on its own thread, so training can go on beside it.

    Args:
        refresh: Brings the policy's weights up to the learner's.
    """

    def __init__(
        self,
        policy: rollout.Policy,
        refresh: Callable[[], None],
        workers: Workers,
        store: Store,
        settings: Settings,
        clock: Clock,
        stop: threading.Event,
    ) -> None:
        self._policy, self._workers, self._store = policy, workers, store
        self._settings, self._clock, self._stop = settings, clock, stop
        self._thread = ThreadPoolExecutor(1, "actor")
        self._round: Future[list[Episode]] | None = None
        self._refresh, self._planning = refresh, 0.0
        self.overlaps = settings.train.overlap
        self.action_spec, self.spread = policy.action_spec, policy.spread

    def __call__(
        self,
        observation: Mapping[str, np.ndarray],
        previous: np.ndarray,
        memory: Sequence[Any] | None,
    ) -> tuple[np.ndarray, Sequence[Any]]:
        start = time.monotonic()
        result = self._policy(observation, previous, memory)
        self._planning += time.monotonic() - start
        return result

    @property
    def busy(self) -> bool:
        return self._round is not None

    def start(self, count: int, env_steps: int | None, idle_reward: float | None = None) -> None:
        """Starts `count` episodes, with the exploration of `env_steps`, or random ones for None."""
        explore, policy, rate = self._settings.explore, None, self._settings.explore.random_std
        if env_steps is not None:
            self._refresh()
            policy = self
            rate = schedules.exploration_rate(explore, self.action_spec.discrete, env_steps)
        bursts = None if idle_reward is None else rollout.Bursts(explore.random_std, idle_reward)
        noise = rollout.Noise(rate, explore.correlation, bursts)
        episodes = collect.add_episodes(
            self._store, self._workers, policy, count, self._settings.seed, noise, self._stop
        )
        self._round = self._thread.submit(self._timed, episodes)

    def finish(self) -> list[Episode]:
        """Waits for the round that was started, if any, and returns its stored episodes."""
        started, self._round = self._round, None
        return started.result() if started else []

    def evaluate(self) -> list[Episode]:
        """Plays the same seeds as always, without noise. Returns none if it is stopped."""
        self._refresh()
        seeds = rollout.evaluation_seeds(self._settings.seed, self._settings.train.eval_episodes)
        played = self._timed(rollout.play(self._workers, self, seeds, stop=self._stop))
        return [episode for _, episode in played] if len(played) == len(seeds) else []

    def close(self) -> None:
        """Abandons a round that is still running, which only a failure leaves behind."""
        if self.busy:
            self._stop.set()
        self._thread.shutdown()

    def _timed(self, episodes: Any) -> list[Any]:
        start, self._planning = time.monotonic(), 0.0
        try:
            played = list(episodes)
        except PlanetrunError as error:
            raise EnvFailed(str(error)) from None
        self._clock.add("planning", self._planning)
        self._clock.add("simulating", time.monotonic() - start - self._planning)
        return played


class NoCollector:
    """The collector of an offline run, which can only wait for other processes to collect."""

    busy = overlaps = False

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def start(self, count: int, env_steps: int | None, idle_reward: float | None = None) -> None:
        with self._clock.timing("waiting_for_data"):
            time.sleep(_SECONDS_BETWEEN_POLLS)

    def finish(self) -> list[Episode]:
        return []

    evaluate = finish

    def close(self) -> None:
        pass
