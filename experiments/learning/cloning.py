"""Plain behaviour cloning from pixels, on any logs: the baseline for learning from them.

    python -m experiments.learning.cloning DIR env.name=ENV [KEY=VALUE]... [--design NAME]...

DIR holds episodes with one camera and continuous actions. The network of baselines/cloning.py
learns them, and then plays the 50 episodes that `planetrun visualize` would for the same `seed`.
Without `--design` it tries all. Choosing the best by its real score favours the baseline, since
someone with only logs could not.
"""

import argparse
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from experiments.learning.baselines.cloning import DESIGNS, UPDATES, Clone, fit
from experiments.learning.job import read_episodes
from planetrun.actions import ActionSpec
from planetrun.config import resolve
from planetrun.data import rollout
from planetrun.envs.workers import Workers

EPISODES = 50


class Played:
    """A policy, as `planetrun.data.rollout` defines it. Its memory is the last frames."""

    def __init__(self, clone: Clone, spec: ActionSpec, frames: int) -> None:
        self._clone, self.action_spec, self._frames = clone, spec, frames

    def __call__(
        self, observation: Mapping[str, np.ndarray], previous: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        image = observation["image"]
        frames = [image, *(memory or [image] * self._frames)][: self._frames]
        return self._clone.predict({"image": np.concatenate(frames, -1)}), frames

    def spread(self, memory: list[np.ndarray]) -> np.ndarray:
        return np.zeros((len(memory[0]), self.action_spec.size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--design", action="append", choices=DESIGNS)
    args = parser.parse_args()
    settings = resolve.resolve(resolve.parse_assignments(args.settings))
    with Workers(settings.env, settings.env.workers) as workers:
        spec = workers.describe().spec.action
        logs = [
            {"image": episode["image"], "action": spec.encode(episode["action"])}
            for episode in read_episodes(args.data)
        ]
        encoded = gym.spaces.Box(-1, 1, (spec.size,))
        for name in args.design or DESIGNS:
            began = time.process_time()
            clone = fit(logs, encoded, DESIGNS[name], settings.seed, UPDATES)
            minutes = (time.process_time() - began) / 60
            policy = Played(clone, spec, DESIGNS[name].frames)
            seeds = rollout.evaluation_seeds(settings.seed, EPISODES)
            played = [episode for _, episode in rollout.play(workers, policy, seeds)]
            line = f"{name}: return {np.mean([x['reward'].sum() for x in played]):.1f}"
            if "log_success" in played[0]:
                line += f", success {np.mean([x['log_success'][-1] for x in played]):.0%}"
            print(f"{line}, {minutes:.1f} core-minutes", flush=True)


if __name__ == "__main__":
    main()
