"""Trains stable-baselines3's SAC, with its defaults and one thread, as a planetrun run was trained.

    pip install stable-baselines3 && python -m experiments.learning.stable_baselines RUN OUT.csv

RUN is a run of a sweep from state. SAC gets its env, seed, steps and scoring episodes, and OUT.csv
gets both curves. Core-minutes include start-up and the evaluations along the way, for both.
"""

import argparse
import csv
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

from planetrun.data.rollout import evaluation_seeds
from planetrun.evaluate import results
from planetrun.evaluate.results import Result
from planetrun.rundir import RunDir

Point = tuple[str, int, float, float]


def play(agent: SAC, env: gym.Env, seed: int) -> float:
    observation, total, ended = env.reset(seed=seed)[0], 0.0, False
    while not ended:
        action = agent.predict(observation, deterministic=True)[0]
        observation, reward, terminated, truncated, _ = env.step(action)
        total, ended = total + float(reward), terminated or truncated
    return total


def planetrun_curve(run: RunDir, ours: Result) -> Iterator[Point]:
    rows = [row for row in run.read_metrics() if "eval/score" in row]
    minutes = {row["env_steps"]: row["usage/cpu_minutes"] for row in rows}
    for steps, _ in ours.curve:
        yield "planetrun", steps, minutes[steps], ours.score_at(steps)


def sac_curve(ours: Result) -> Iterator[Point]:
    name, seed = ours.settings["env.name"], ours.settings["seed"]
    torch.set_num_threads(1)
    agent, env = SAC("MlpPolicy", name, seed=seed, device="cpu"), gym.make(name)
    for steps, _ in ours.curve:
        agent.learn(steps - agent.num_timesteps, reset_num_timesteps=False)
        minutes = time.process_time() / 60
        scores = [play(agent, env, s) for s in evaluation_seeds(seed, ours.episodes_at(steps))]
        yield "SAC", steps, minutes, float(np.mean(scores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    (ours,) = results.read(args.run)
    points = [*planetrun_curve(RunDir(args.run), ours), *sac_curve(ours)]
    with args.out.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["agent", "steps", "core_minutes", "return"])
        writer.writerows((*point[:2], f"{point[2]:.2f}", f"{point[3]:.0f}") for point in points)


if __name__ == "__main__":
    main()
