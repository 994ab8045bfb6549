"""Plays episodes in env workers with a policy."""

import math
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from absl import logging

from planetrun.actions import ActionSpec
from planetrun.envs.simulator import Step
from planetrun.envs.workers import Workers
from planetrun.specs import Episode


class Policy(Protocol):
    """Chooses actions for several envs at once."""

    # The units of its actions. They differ from the env's if it learned them from logs.
    action_spec: ActionSpec

    def __call__(
        self,
        observation: Mapping[str, np.ndarray],
        previous: np.ndarray,
        memory: Sequence[Any] | None,
    ) -> tuple[np.ndarray, Sequence[Any]]:
        """Maps observations and the actions `[envs, A]` that led to them to actions.

        `memory` is None at the start. Its arrays have a leading env axis, so that finished envs
        can be dropped from it.
        """

    def spread(self, memory: Sequence[Any]) -> np.ndarray:
        """How far `[envs, A]` the last call's actions could as well have been off."""


class InWorkers:
    """The user's policy, of which each env's worker runs its own."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self.action_spec = workers, workers.describe().spec.action

    def __call__(
        self,
        observation: Mapping[str, np.ndarray],
        previous: np.ndarray,
        memory: Sequence[Any] | None,
    ) -> tuple[np.ndarray, Sequence[Any]]:
        live = np.arange(len(previous)) if memory is None else memory[0]
        actions = self._workers.call("decide", dict.fromkeys(live.tolist(), (memory is None,)))
        return self.action_spec.encode(np.stack(list(actions.values()))), [live]

    def spread(self, memory: Sequence[Any]) -> np.ndarray:
        return np.zeros((len(memory[0]), self.action_spec.size))


_SEEDS = 2**31
# The chance that a burst starts at a decision, and how many it lasts.
_BURST_CHANCE, _BURST = 0.1, 10
# The idle decisions before that, which episodes take in turn: some rewards need a long approach.
_PATIENCE = (15, 60, 15, math.inf)
# Random actions are uniform until the reward has been the same for so many decisions. Stronger ones
# find sparse rewards sooner, but throw a body on its back, where it then learns to move.
_UNCHANGED = 15
# Of an episode in progress. Copying all of a long one at every pause would take too long.
_ROWS_SHOWN = 256


def collection_seed(seed: int, number: int) -> int:
    """The reset seed of a store's episode. Each `seed` has a million of its own."""
    return (seed * 1_000_003 + number) % _SEEDS


def evaluation_seeds(seed: int, count: int) -> list[int]:
    """Reset seeds that no collected episode ever has."""
    return [_SEEDS + collection_seed(seed, number) for number in range(count)]


class Bursts(NamedTuple):
    """Random actions that take over now and then, from a policy that rests where nothing pays."""

    rate: float
    idle_reward: float


class Noise(NamedTuple):
    rate: float = 0.0  # Epsilon for discrete actions, and otherwise a standard deviation.
    correlation: float = 0.0  # From one decision to the next.
    bursts: Bursts | None = None


NO_NOISE = Noise()


class Exploration:
    """The randomness in one episode's actions."""

    def __init__(self, spec: ActionSpec, seed: int, noise: Noise) -> None:
        self._spec, self._rate, self._correlation = spec, noise.rate, noise.correlation
        self._bursts, self._patience = noise.bursts, _PATIENCE[seed % len(_PATIENCE)]
        self._idle = self._left = self._unchanged = 0
        self._reward = math.nan
        # Not the env's own stream, which starts from the same seed.
        self._rng = np.random.default_rng([seed, 1])
        self._noise = self._rng.standard_normal(spec.size)

    def paid(self, reward: float) -> None:
        """Takes the reward for the last action."""
        self._idle += 1
        self._unchanged = self._unchanged + 1 if reward == self._reward else 1
        self._reward = reward
        if not self._bursts or np.float32(reward) > self._bursts.idle_reward:
            self._idle = self._left = 0

    def __call__(self, action: np.ndarray | None, spread: np.ndarray | float = 0.0) -> np.ndarray:
        """Perturbs an action in the model's units, or draws one for None.

        Args:
            spread: Replaces the rate where it is larger, unless the rate is zero.
        """
        fresh = np.sqrt(1 - self._correlation**2) * self._rng.standard_normal(self._spec.size)
        self._noise = self._correlation * self._noise + fresh
        restless = self._idle >= self._patience
        if self._bursts and restless and (self._left or self._rng.random() < _BURST_CHANCE):
            self._left = (self._left or _BURST) - 1
            return self._drawn(self._bursts.rate)
        if action is None:
            return self._drawn(self._rate if self._unchanged >= _UNCHANGED else 0)
        if self._spec.discrete:
            return self._noise if self._rng.random() < self._rate else action
        return action + (self._rate and np.maximum(self._rate, spread)) * self._noise

    def _drawn(self, rate: float) -> np.ndarray:
        """The noise alone or, if the rate is zero, uniform within the bounds."""
        if self._spec.discrete:
            return self._noise
        if rate:
            return rate * self._noise
        return np.array([math.erf(x / math.sqrt(2)) for x in self._noise])


class Pause(NamedTuple):
    """What there is so far of the episodes in progress."""

    latest: Sequence[Episode] = ()  # The last rows of each.
    env_steps: int = 0


def play(
    workers: Workers,
    policy: Policy | None,
    seeds: Sequence[int],
    noise: Noise = NO_NOISE,
    stop: threading.Event | None = None,
) -> Iterator[tuple[int, Episode]]:
    """Plays an episode for each seed, and yields each with its seed's index as it finishes.

    No policy means random actions. Once `stop` is set, unfinished episodes are abandoned.
    """
    events = play_with_pauses(workers, policy, seeds, noise, stop, every=0)
    return (event for event in events if not isinstance(event, Pause))


def play_with_pauses(
    workers: Workers,
    policy: Policy | None,
    seeds: Sequence[int],
    noise: Noise,
    stop: threading.Event | None,
    every: int,
) -> Iterator[tuple[int, Episode] | Pause]:
    """As `play`, and yields a `Pause` after every so many decisions, or for 0 never."""
    spec, settings = workers.describe().spec, workers.describe().settings
    units = policy.action_spec if policy else spec.action
    for first in range(0, len(seeds), workers.count):
        batch = dict(enumerate(seeds[first : first + workers.count]))
        explore = {i: Exploration(spec.action, seed, noise) for i, seed in batch.items()}
        resets = workers.call("reset", {i: (seed,) for i, seed in batch.items()})
        steps = {i: [step] for i, step in resets.items()}
        actions: dict[int, list[np.ndarray]] = {i: [] for i in batch}
        live, state = list(batch), None
        previous = np.zeros((len(live), spec.action.size), np.float32)
        while live:
            if stop and stop.is_set():
                return
            chosen: Any = [None] * len(live)
            spread = np.zeros(len(live))
            if policy:
                now = [steps[i][-1].row for i in live]
                seen = {key: np.stack([row[key] for row in now]) for key in spec.observations}
                chosen, state = policy(seen, previous, state)
                spread = policy.spread(state)
            noisy = np.stack([explore[i](chosen[n], spread[n]) for n, i in enumerate(live)])
            stored = spec.action.clip(units.decode(noisy))
            results = workers.call("step", {i: (stored[n, ...],) for n, i in enumerate(live)})
            going = []
            for n, i in enumerate(live):
                steps[i].append(results[i])
                actions[i].append(stored[n])
                explore[i].paid(results[i].reward)
                if not results[i].done and len(actions[i]) < settings.max_decisions:
                    going.append(n)
                    continue
                if not results[i].done:
                    logging.log_first_n(
                        logging.WARNING,
                        "Cut an episode at env.max_decisions = %d.",
                        1,
                        len(actions[i]),
                    )
                yield first + i, _assemble(steps.pop(i), actions.pop(i), batch[i])
            if state is not None and len(going) < len(live):
                state = [np.asarray(part)[going] for part in state]
            live, previous = [live[n] for n in going], units.encode(stored[going])
            if live and every and len(actions[live[0]]) % every == 0:
                rows = _ROWS_SHOWN
                latest = [_assemble(steps[i][-rows:], actions[i][1 - rows :], 0) for i in live]
                yield Pause(latest, sum(step.env_steps for i in live for step in steps[i]))


def successes(episode: Episode) -> dict[str, float]:
    """`success` at the last step and `any_success` at any, if the episode tells of them."""
    if "log_success" not in episode:
        return {}
    # With an action repeat, `log_success` speaks only of each decision's last step.
    flags = episode.get("log_any_success", episode["log_success"])
    return {"success": float(episode["log_success"][-1]), "any_success": float(flags[1:].max())}


def _assemble(steps: list[Step], actions: list[np.ndarray], seed: int) -> Episode:
    # An env may report success on some steps only.
    last = {key: value for step in steps for key, value in step.row.items()}
    blanks = {key: np.zeros_like(value) for key, value in last.items()}
    episode = {
        key: np.stack([step.row.get(key, blank) for step in steps]) for key, blank in blanks.items()
    }
    return episode | {
        "action": np.stack([np.zeros_like(actions[0]), *actions]),
        "reward": np.array([step.reward for step in steps], np.float32),
        "is_terminal": np.array([step.terminal for step in steps]),
        "meta_env_steps": np.array(sum(step.env_steps for step in steps)),
        "meta_seed": np.array(seed),
    }
