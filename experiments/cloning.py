"""Plain behaviour cloning from pixels: the baseline for learning from logs.

    python experiments/cloning.py DIR env.name=ENV [section.key=value]... [--design NAME]...

DIR holds episodes with one camera and continuous actions. A small convolutional network regresses
the actions, and then plays the 50 episodes that `planetrun visualize` would for the same `seed`.
Without `--design` it tries all. Choosing the best by its real score favours the baseline, since
someone with only logs could not.
"""

import argparse
import itertools
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config import resolve
from planetrun.data import rollout
from planetrun.envs.workers import Workers

BATCH, UPDATES, SHIFT, EPISODES = 64, 4000, 2, 50


class Design(NamedTuple):
    frames: int
    head: str  # "points" takes each channel's soft maximum, and "flat" the whole map.


DESIGNS = {f"{h}{n}": Design(n, h) for h, n in itertools.product(("points", "flat"), (1, 3))}


def read(folder: Path, spec: ActionSpec, frames: int) -> tuple[np.ndarray, ...]:
    """All images, the rows `[N, frames]` that led to each action, and those actions."""
    images, rows, actions, start = [], [], [], 0
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as episode:
            images.append(episode["image"])
            actions.append(spec.encode(episode["action"][1:]))
        rows.append(start + np.maximum(np.arange(len(actions[-1]))[:, None] - np.arange(frames), 0))
        start += len(images[-1])
    return tuple(map(np.concatenate, (images, rows, actions)))


def soft_maxima(maps: tf.Tensor) -> tf.Tensor:
    height, width, channels = maps.shape[1:]
    grid = np.stack(np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j]).reshape(2, -1)
    weights = tf.nn.softmax(tf.reshape(maps, [-1, height * width, channels]), 1)
    return tf.reshape(tf.matmul(3 * grid.astype("f"), weights), [-1, 2 * channels])


def network(design: Design, actions: int) -> keras.Model:
    layers = keras.layers
    if design.head == "points":
        head = [layers.Conv2D(16, 1), layers.Lambda(soft_maxima)]
    else:
        head = [layers.Conv2D(32, 3, 2, activation="relu"), layers.Flatten()]
    return keras.Sequential(
        [
            layers.Rescaling(1 / 64, -2),
            layers.Conv2D(16, 4, 2, activation="relu"),
            layers.Conv2D(32, 3, 2, activation="relu"),
            *head,
            layers.Dense(256, activation="relu"),
            layers.Dense(256, activation="relu"),
            layers.Dense(actions),
        ]
    )


def stacked(frames: np.ndarray) -> np.ndarray:
    """From `[N, frames, H, W, C]` to `[N, H, W, frames * C]`."""
    return np.concatenate(frames.swapaxes(0, 1), -1)


def fit(folder: Path, spec: ActionSpec, design: Design, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    images, rows, actions = read(folder, spec, design.frames)
    side, rng = images.shape[1:3], np.random.default_rng(seed)
    images = np.pad(images, [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)], "edge")
    model = network(design, spec.size)
    schedule = keras.optimizers.schedules.CosineDecay(2e-3, UPDATES)
    model.compile(keras.optimizers.Adam(schedule), "mse")
    for _ in range(UPDATES):
        picked, (y, x) = rng.integers(len(rows), size=BATCH), rng.integers(2 * SHIFT + 1, size=2)
        shifted = images[rows[picked], y : y + side[0], x : x + side[1]]
        model.train_on_batch(stacked(shifted), actions[picked])
    return model


class Clone:
    """A policy, as `planetrun.data.rollout` defines it. Its memory is the last frames."""

    def __init__(self, model: keras.Model, spec: ActionSpec, frames: int) -> None:
        self._model, self.action_spec, self._frames = model, spec, frames

    def __call__(
        self, observation: Mapping[str, np.ndarray], previous: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        image = observation["image"]
        frames = [image, *(memory or [image] * self._frames)][: self._frames]
        return self._model.predict_on_batch(np.concatenate(frames, -1)).clip(-1, 1), frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="+")
    parser.add_argument("--design", action="append", choices=DESIGNS)
    args = parser.parse_args()
    settings = resolve.resolve(resolve.parse_assignments(args.settings))
    with Workers(settings.env, settings.env.workers) as workers:
        spec = workers.describe().spec.action
        for name in args.design or DESIGNS:
            began = time.process_time()
            model = fit(args.data, spec, DESIGNS[name], settings.seed)
            minutes = (time.process_time() - began) / 60
            clone = Clone(model, spec, DESIGNS[name].frames)
            seeds = rollout.evaluation_seeds(settings.seed, EPISODES)
            played = [episode for _, episode in rollout.play(workers, clone, seeds)]
            line = f"{name}: return {np.mean([x['reward'].sum() for x in played]):.1f}"
            if "log_success" in played[0]:
                line += f", success {np.mean([x['log_success'][-1] for x in played]):.0%}"
            print(f"{line}, {minutes:.1f} core-minutes", flush=True)


if __name__ == "__main__":
    main()
