"""Reaches pictured goals, with a model of 200 random episodes that have no rewards.

    python -m experiments.learning.goals {roam,maze,pose} OUT [--clean] [--seed N] [--steps N]

Each goal is the first frame of another episode, with its own light and decoys. In the maze, goals
whose straight line crosses the wall are counted apart.
"""

import argparse
from pathlib import Path

import numpy as np

import planetrun
from experiments.learning import scenes
from planetrun.agent.public import Agent

LOGGED, PLAYED = range(200), range(1000, 1050)


def record(env: scenes.Scene, folder: Path) -> None:
    rng = np.random.default_rng(0)
    with planetrun.Recorder(folder) as recorder:
        for seed in LOGGED:
            recorder.reset(env.reset(seed=seed)[0])
            for action in rng.uniform(-1, 1, (scenes.STEPS, 2)):
                recorder.step(action, env.step(action)[0])


def attempt(agent: Agent, env: scenes.Scene, seed: int) -> tuple[bool, bool]:
    """Whether it ends at the pictured place, and whether a wall was in the way."""
    picture, goal = env.reset(seed=seed + len(PLAYED))[0], env.task.body
    image, _ = env.reset(seed=seed)
    line = np.linspace(env.task.body, goal, 50)
    walled = isinstance(env.task, scenes.Maze) and any(map(env.task.walled, line))
    agent.reset(goal=picture)
    for _ in range(scenes.STEPS):
        image = env.step(agent.act(image))[0]
    return abs(env.task.body - goal) < env.task.near, walled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", choices=["roam", "maze", "pose"])
    parser.add_argument("out", type=Path)
    parser.add_argument("--clean", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int)
    args = parser.parse_args()
    env, logs = scenes.Scene(args.scene, args.clean), args.out / "episodes"
    if not logs.exists():
        record(env, logs)
    run, settings = args.out / f"seed{args.seed}", {"model.imitation": False}  # They are random.
    agent = planetrun.train(run, data=logs, seed=args.seed, steps=args.steps, settings=settings)
    reached, walled = np.transpose([attempt(agent, env, seed) for seed in PLAYED])
    for name, kind in ("In plain sight", ~walled), ("Behind the wall", walled):
        if kind.any():
            print(f"{name}: {reached[kind].sum()} of {kind.sum()} reached")


if __name__ == "__main__":
    main()
