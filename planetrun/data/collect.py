"""Adds episodes to a store."""

import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from absl import logging

from planetrun import interrupts
from planetrun.config import resolve
from planetrun.config.settings import EnvSettings, Settings
from planetrun.data import episode as episode_file
from planetrun.data import rollout
from planetrun.data.findings import judge
from planetrun.data.store import Record, Store
from planetrun.envs.workers import Workers
from planetrun.errors import PlanetrunError
from planetrun.progress import Progress
from planetrun.specs import Episode


def add_episodes(
    store: Store,
    workers: Workers,
    policy: rollout.Policy | None,
    count: int,
    seed: int,
    noise: rollout.Noise,
    stop: threading.Event,
    task: str | None = None,
    pause_every: int = 0,
) -> Iterator[Episode | rollout.Pause]:
    """Plays the store's next `count` seeds, and yields each episode once it is on disk.

    A command's first round is checked for grave faults, such as black frames.
    """
    first = None if store.claimed else judge.Judge(workers.describe().spec, True, collected=True)
    numbers, named = store.claim(count), {"meta_task": np.array(task)} if task else {}
    seeds = [rollout.collection_seed(seed, number) for number in numbers]
    for event in rollout.play_with_pauses(workers, policy, seeds, noise, stop, pause_every):
        if isinstance(event, rollout.Pause):
            yield event
            continue
        index, episode = event
        name = store.add(numbers[index], episode | named)
        if first:
            first.add(name, episode)
        yield episode
    if first:
        judge.warn(workers.describe().settings.name, first.findings())


def collect(
    store: Store,
    workers: Workers,
    settings: Settings,
    episodes: int | None,
    next_policy: Callable[[], tuple[rollout.Policy, float]] | None = None,
    task: str | None = None,
) -> int:
    """Adds `episodes` episodes, or goes on until stopped. Returns how many were added.

    Args:
        next_policy: Gives the policy and the exploration rate before each round of episodes.
            Without it, actions are uniformly random and independent.
        task: Is stored with each episode.
    """
    spec, env = workers.describe().spec, workers.describe().settings
    store.check_accepts(env, spec, "Use another --out.")
    store.create(Record(env=env, spec=spec))
    for note in workers.describe().notes:
        logging.warning("%s", note)
    added = 0
    with interrupts.stop_request() as stop, Progress("collect", episodes, "episodes") as progress:
        while added != episodes and not stop.is_set():
            count = workers.count if episodes is None else min(workers.count, episodes - added)
            policy, rate = next_policy() if next_policy else (None, 0.0)
            noise = rollout.Noise(rate, settings.explore.correlation if policy else 0.0)
            played = add_episodes(store, workers, policy, count, settings.seed, noise, stop, task)
            for episode in played:
                assert not isinstance(episode, rollout.Pause)
                added += 1
                progress.advance(note=f"score {episode_file.score(episode):.1f}")
    return added


def start_workers(env: EnvSettings, episodes: int | None, policy: str | None = None) -> Workers:
    """Starts no more envs than there are episodes to collect."""
    return Workers(env, min(env.workers, episodes or env.workers), policy=policy)


def collect_without_run(
    out: Path, given: resolve.Overrides, episodes: int | None, policy: str | None, task: str | None
) -> int:
    """`planetrun collect` with the user's own policy or, for None, the random one."""
    settings = resolve.resolve(given)
    if not settings.env.name:
        raise PlanetrunError("There is no env to collect from. Pass --env, such as Pendulum-v1.")
    env = Store(out).record().continued(settings.env, given.get("env", {}))
    with start_workers(env, episodes, policy) as workers:
        if policy is None:
            return collect(Store(out), workers, settings, episodes, task=task)
        scripted = rollout.InWorkers(workers)
        noise = "epsilon" if scripted.action_spec.discrete else "noise"
        rate = getattr(settings.explore, noise) if noise in given.get("explore", {}) else 0.0
        return collect(Store(out), workers, settings, episodes, lambda: (scripted, rate), task)
