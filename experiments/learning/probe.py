"""Screens perception in a minute: how well can the true state be read from a pixel model?

    python experiments/probe.py TRAIN_DIR TEST_DIR [section.key=value]...

Both directories hold episodes with pixels and state (`collect --obs both`). The model trains on the
pixels alone, for 1,000 updates. A ridge regression on its features, and on 400 random ReLU features
of them, is fitted to each state key. The script prints the share of variance left unexplained on
the test episodes, after observing and after imagining three decisions.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import planetrun

from planetrun import load
from planetrun.specs import is_observation

AHEAD = 3
PLAIN = "critic.enabled=false", "data.validation_share=0", "train.summaries=none"


def read(model, directory: str) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Observed states, the same ones imagined from `AHEAD` rows earlier, and the truth."""
    observed, imagined, truth = [], [], {}
    for path in sorted(Path(directory).glob("*.npz")):
        episode = dict(np.load(path))
        action = episode["action"]
        states = model.observe(episode, action).states
        observed.append(states[2 * AHEAD :])
        for t in range(AHEAD, len(states) - AHEAD):
            imagined.append(model.imagine(states[t], action[t + 1 : t + 1 + AHEAD]).states[-1])
        for key in filter(is_observation, episode.keys() - {"image"}):
            truth.setdefault(key, []).append(episode[key].reshape(len(states), -1)[2 * AHEAD :])
    joined = {key: np.concatenate(parts) for key, parts in truth.items()}
    return np.concatenate(observed), np.array(imagined), joined


def unexplained(model, train: str, test: str) -> dict[str, list[float]]:
    """By state key, the share of its variance that the probe misses: observed, then imagined."""
    (states, _, known), (*held_out, truth) = read(model, train), read(model, test)
    size = states.shape[1]
    projection = np.random.default_rng(0).normal(size=(size, 400)) / np.sqrt(size)

    def features(x: np.ndarray) -> np.ndarray:
        x = (x - states.mean(0)) / (states.std(0) + 1e-3)
        return np.c_[x, np.maximum(x @ projection, 0), np.ones(len(x))]

    inputs = features(states)
    solver = np.linalg.solve(inputs.T @ inputs + 3 * np.eye(inputs.shape[1]), inputs.T)
    shares = {}
    for key in sorted(truth):
        errors = (np.square(features(x) @ (solver @ known[key]) - truth[key]) for x in held_out)
        shares[key] = [np.mean(error.mean(0) / truth[key].var(0)) for error in errors]
    return shares


def main(train: str, test: str, *settings: str) -> None:
    with tempfile.TemporaryDirectory() as run:
        flags = [f"--set={setting}" for setting in (*PLAIN, *settings)]
        planetrun("train", "--logdir", run, "--data", train, "--obs=pixels", "--steps=1000", *flags)
        model = load(run).model
    for key, shares in unexplained(model, train, test).items():
        print("{}: {:.3f} observed, {:.3f} imagined".format(key, *shares))


if __name__ == "__main__":
    main(*sys.argv[1:])
