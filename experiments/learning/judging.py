"""Compares `planetrun judge`'s ranking of eight policies with their real returns.

    python -m experiments.learning.judging {slide,pendulum} OUT [--seed N]

The logs blend noise with a good policy's actions, in five shares from none to all. The eight judged
policies are that good one, and slow, biased or unsteady forms of it.
"""

import argparse
import functools
import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import stats

import planetrun
from experiments.learning import scenes

JUDGED = 20
# Gain, bias and noise.
FLAWS = [
    (1.0, 0.0, 0.0),
    (1.0, 0.0, 1.5),
    (0.6, 0.0, 0.0),
    (0.3, 0.0, 0.0),
    (0.1, 0.0, 0.3),
    (0.7, 0.5, 0.0),
    (0.5, -0.6, 0.3),
    (-0.3, 0.0, 0.5),
]


def slide(image: np.ndarray) -> np.ndarray:
    """Steers the blue towards the orange, as far as it sees them."""
    warmth = (image[..., 0].astype(np.float32) - image[..., 2]) / 255
    body, goal = (
        np.average(scenes.PIXELS, weights=np.maximum(x - 0.2, 1e-9)) for x in (-warmth, warmth)
    )
    wish = np.array([(goal - body).real, (goal - body).imag]) / 0.15
    return wish / max(1, np.abs(wish).max())


def pendulum(state: np.ndarray) -> np.ndarray:
    """Pumps energy in, and balances near the top."""
    cos, sin, speed = state
    if cos > 0.85:
        return np.clip([-5 * sin - speed], -1, 1)
    return np.clip([speed * (15 * (1 - cos) - speed**2 / 2)], -1, 1)


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    policy: Callable[[np.ndarray], np.ndarray]
    limit: float  # Of the actions.
    episodes: int


TASKS = {
    "slide": Task(functools.partial(scenes.Scene, "room", clean=True), slide, 1.0, 100),
    "pendulum": Task(functools.partial(gym.make, "Pendulum-v1"), pendulum, 2.0, 40),
}


class Flawed:
    def __init__(self, task: Task, gain: float, bias: float, noise: float) -> None:
        self._task, self._flaws, self._rng = task, (gain, bias, noise), np.random.default_rng(0)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        gain, bias, noise = self._flaws
        action = self._rng.normal(gain * self._task.policy(observation) + bias, noise)
        return self._task.limit * np.clip(action, -1, 1).astype(np.float32)


def __getattr__(name: str) -> Any:
    """Lets `judge` find the policies, as `experiments.learning.judging:slide0` and so on."""
    if name[:-1] not in TASKS:
        raise AttributeError(name)
    return Flawed(TASKS[name[:-1]], *FLAWS[int(name[-1])])


def play(env: gym.Env, policy: Flawed, seed: int) -> float:
    observation, total, over = env.reset(seed=seed)[0], 0.0, False
    while not over:
        observation, reward, _, over, _ = env.step(policy(observation))
        total += reward
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    task, logs, run = TASKS[args.task], args.out / "episodes", args.out / f"seed{args.seed}"
    if not logs.exists():
        with planetrun.RecordEpisodes(task.make(), logs) as env:
            policies = [Flawed(task, share, 0.0, 1.1 - share) for share in np.linspace(0, 1, 5)]
            for seed in range(task.episodes):
                play(env, policies[seed % len(policies)], seed)
    planetrun.train(run, data=logs, seed=args.seed)
    names = [f"--policy={__spec__.name}:{args.task}{number}" for number in range(len(FLAWS))]
    command = [sys.executable, "-m", "planetrun", "judge", run.resolve(), *names, "--json"]
    printed = subprocess.check_output([*command, f"--episodes={JUDGED}"])
    verdicts, env = json.loads(printed)["policies"], task.make()
    policies = [Flawed(task, *flaws) for flaws in FLAWS]
    real = [np.mean([play(env, policy, 1000 + i) for i in range(50)]) for policy in policies]
    for flaws, score, verdict in zip(FLAWS, real, verdicts, strict=True):
        trust = "trusted" if verdict["trusted"] else "not trusted"
        print(f"{flaws}: real {score:.1f}, predicted {verdict['predicted_return']:.1f}, {trust}")
    predicted = [verdict["predicted_return"] for verdict in verdicts]
    print(f"Spearman correlation: {stats.spearmanr(real, predicted).statistic:.2f}")


if __name__ == "__main__":
    main()
