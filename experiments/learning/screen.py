"""Screens a design on the scenes of scenes.py, by probing for the true state and by acting.

    python experiments/screen.py [SCENE]... [section.key=value]...

Each scene has a fixed set of random episodes, half of them with smooth actions. A model without a
critic trains on their pixels, is probed as in probe.py, and then plans for the reward. Without
names, it takes the scenes that designs may be tuned on.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import probe
import scenes

import planetrun
from planetrun.config.resolve import parse_assignments
from planetrun.control.agent import Agent

TRAINING, TESTING, PLAYED, UPDATES = range(100), range(100, 130), range(130, 150), 500


def write_episodes(env: scenes.Scene, seeds: range, folder: Path) -> str:
    folder.mkdir()
    for seed in seeds:
        rng, smooth = np.random.default_rng(seed), 0.8 * (seed % 2)
        noise = rng.normal(size=env.action_space.shape)
        rows = [(env.reset(seed=seed)[0], env.true_state(), 0 * noise, 0.0)]
        for _ in range(scenes.STEPS):
            noise = smooth * noise + (1 - smooth**2) ** 0.5 * rng.normal(size=noise.shape)
            action = np.clip(noise, -1, 1)
            image, reward, *_ = env.step(action)
            rows.append((image, env.true_state(), action, reward))
        columns = map(np.array, zip(*rows, strict=True))
        keys = "image", "state", "action", "reward"
        np.savez(folder / f"{seed:03}", **dict(zip(keys, columns, strict=True)))
    return str(folder)


def succeeds(agent: Agent, env: scenes.Scene, seed: int) -> bool:
    image, _ = env.reset(seed=seed)
    agent.reset()
    for _ in range(scenes.STEPS):
        image, *_, info = env.step(agent.act(image))
    return info["is_success"]


def screen(name: str, assignments: list[str], folder: Path) -> str:
    env = scenes.Scene(name)
    train = write_episodes(env, TRAINING, folder / "train")
    test = write_episodes(env, TESTING, folder / "test")
    settings = parse_assignments([*probe.PLAIN, "model.imitation=false", *assignments])
    agent = planetrun.train(
        folder / "run", data=[train], obs="pixels", steps=UPDATES, settings=settings
    )
    observed, imagined = probe.unexplained(agent.model, train, test)["state"]
    success = np.mean([succeeds(agent, env, seed) for seed in PLAYED])
    return f"{name}: unexplained {observed:.3f}, imagined {imagined:.3f}, success {success:.0%}"


if __name__ == "__main__":
    given = [word for word in sys.argv[1:] if "=" in word]
    for scene in [word for word in sys.argv[1:] if word not in given] or scenes.TUNED:
        with tempfile.TemporaryDirectory() as scratch:
            print(screen(scene, given, Path(scratch)), flush=True)
