"""The acting half of an online run."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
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

    Attributes:
        pause: Where the round last paused. It is empty between rounds.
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
        self._round: Iterator[Episode | rollout.Pause] = iter(())
        self._playing: Future[tuple[list[Episode], rollout.Pause]] | None = None
        self.pause = rollout.Pause()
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
        return self._playing is not None

    def start(self, count: int, env_steps: int | None, idle_reward: float | None = None) -> None:
        """Starts `count` episodes, with the exploration of `env_steps`, or random ones for None."""
        settings, explore = self._settings, self._settings.explore
        policy, rate, every = None, explore.random_std, 0
        if env_steps is not None:
            policy, every = self, settings.sync_every
            rate = schedules.exploration_rate(explore, self.action_spec.discrete, env_steps)
            self._refresh()
        bursts = None if idle_reward is None else rollout.Bursts(explore.random_std, idle_reward)
        noise = rollout.Noise(rate, explore.correlation, bursts)
        self._round = collect.add_episodes(
            self._store, self._workers, policy, count, settings.seed, noise, self._stop, None, every
        )
        self._playing = self._thread.submit(self._until_pause)

    def play_on(self) -> None:
        """Goes on with a round that has paused, with the newest weights."""
        self._refresh()
        self._playing = self._thread.submit(self._until_pause)

    def finish(self) -> list[Episode]:
        """Waits for the round to pause or end, and returns the episodes that it stored."""
        playing, self._playing = self._playing, None
        if not playing:
            return []
        stored, self.pause = playing.result()
        return stored

    def evaluate(self) -> list[Episode]:
        """Plays the same seeds as always, without noise. Returns none if it is stopped."""
        self._refresh()
        seeds = rollout.evaluation_seeds(self._settings.seed, self._settings.train.eval_episodes)
        with self._timed():
            played = list(rollout.play(self._workers, self, seeds, stop=self._stop))
        return [episode for _, episode in played] if len(played) == len(seeds) else []

    def close(self) -> None:
        """Abandons a round that is still running, which only a failure leaves behind."""
        if self.busy:
            self._stop.set()
        self._thread.shutdown()

    def _until_pause(self) -> tuple[list[Episode], rollout.Pause]:
        stored: list[Episode] = []
        with self._timed():
            for event in self._round:
                if isinstance(event, rollout.Pause):
                    return stored, event
                stored.append(event)
        return stored, rollout.Pause()

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        start, self._planning = time.monotonic(), 0.0
        try:
            yield
        except PlanetrunError as error:
            raise EnvFailed(str(error)) from None
        self._clock.add("planning", self._planning)
        self._clock.add("simulating", time.monotonic() - start - self._planning)


class NoCollector:
    """The collector of an offline run, which can only wait for other processes to collect."""

    busy = overlaps = False
    pause = rollout.Pause()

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

    play_on = close
