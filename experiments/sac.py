"""Trains stable-baselines3's SAC, with its defaults and one thread, as a planetrun run was trained.

    pip install stable-baselines3 && python experiments/sac.py RESULT.json OUT.json

RESULT.json is a sweep's result from state. SAC gets its env, seed, steps and scoring episodes, and
OUT.json is a result too. Core-minutes include start-up and the evaluations along the way, as
planetrun's do.
"""

import argparse
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

from planetrun.analysis import results
from planetrun.data.rollout import evaluation_seeds


def play(agent: SAC, env: gym.Env, seed: int) -> float:
    observation, total, ended = env.reset(seed=seed)[0], 0.0, False
    while not ended:
        action = agent.predict(observation, deterministic=True)[0]
        observation, reward, terminated, truncated, _ = env.step(action)
        total, ended = total + float(reward), terminated or truncated
    return round(total, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("result", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    (ours,) = results.read(args.result)
    name, seed = ours.settings["env.name"], ours.settings["seed"]
    torch.set_num_threads(1)
    agent, env = SAC("MlpPolicy", name, seed=seed, device="cpu"), gym.make(name)
    seeds, curve = evaluation_seeds(seed, len(ours.returns)), []
    for steps, _ in ours.curve:
        agent.learn(steps - agent.num_timesteps, reset_num_timesteps=False)
        scores = [play(agent, env, s) for s in seeds[: ours.settings["train.eval_episodes"]]]
        curve.append((steps, round(float(np.mean(scores)), 3)))
    results.Result(
        name=args.out.stem,
        cpu_minutes=time.process_time() / 60,
        returns=[play(agent, env, s) for s in seeds],
        curve=curve,
        settings={"seed": seed, "env.name": name, "train.env_steps": ours.env_steps},
    ).write(args.out)


if __name__ == "__main__":
    main()
