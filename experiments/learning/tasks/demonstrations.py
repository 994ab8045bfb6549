"""Tasks that are learned from demonstrations without rewards, and scored in a simulator."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np

import planetrun
from experiments.learning.baselines.nearest import Nearest
from experiments.learning.job import Figures, Job, prepared, read_episodes, train
from experiments.learning.play import Policy, mean_change, play


@dataclasses.dataclass(frozen=True)
class Demonstrations:
    make_env: Callable[[], gym.Env]
    record: Callable[[Job, Path], None]
    baselines: tuple[str, ...]
    first_seed: int  # Every agent and seed is scored from the same starts.
    measure: str
    data: str | None = None

    episodes: ClassVar = 100
    screening: ClassVar = {"steps": 1000, "episodes": 20}
    options: ClassVar = ("demos",)

    def measure_job(self, job: Job) -> Figures:
        with self.make_env() as env:  # First, so that a missing simulator stops it at once.
            prepared(job.store, lambda out: self.record(job, out))
            if job.agent == "planetrun":
                steps = [f"--steps={job.steps}"] if job.steps else []
                cost = train(job, f"--data={job.store}", *steps)
                policy = planetrun.load(job.run)
            else:
                began = time.process_time()
                policy = _baseline(job, env.action_space)
                cost = {"core_minutes": (time.process_time() - began) / 60}
            seeds = range(self.first_seed, self.first_seed + job.episodes)
            logged = (np.diff(x["action"][1:], axis=0) for x in read_episodes(job.store))
            cost["logged_action_change"] = mean_change(logged)
            return cost | play(policy, env, seeds, self.measure)


def _baseline(job: Job, actions: gym.spaces.Box) -> Policy:
    episodes = read_episodes(job.store)
    if job.agent == "nearest":
        return Nearest(episodes, actions)
    from experiments.learning.baselines import cloning  # It imports TensorFlow.

    design = cloning.DESIGNS["points1"]
    return cloning.fit(episodes, actions, design, job.seed, job.steps or cloning.UPDATES)
