"""Predicting a real robot's cameras, on episodes that the model never learned from."""

import functools
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import planetrun
from experiments.learning.job import (
    Episode,
    Figures,
    Job,
    command,
    observation_keys,
    prepared,
    read_episodes,
    train,
)

CONTEXT, HORIZON = 5, 15
_ONE_IN = 10  # Of episodes, held out.

# Given a row of an episode and the actions `[HORIZON, A]` after it, each camera's next frames.
Predictor = Callable[[int, np.ndarray], dict[str, np.ndarray]]


class Footage:
    baselines = ("repeat",)
    episodes = 20
    screening = {"steps": 500, "episodes": 5}  # noqa: RUF012
    data = "a LeRobot data set"
    options = ("import_flags",)

    def measure_job(self, job: Job) -> Figures:
        prepared(job.store, functools.partial(_import, job))
        episodes = read_episodes(job.store / "held-out")[: job.episodes]
        repeated = errors(episodes, repeating)
        cost, predicted, misled = {"core_minutes": 0.0}, repeated, repeated
        if job.agent == "planetrun":
            steps = [f"--steps={job.steps}"] if job.steps else []
            cost = train(job, f"--data={job.store / 'train'}", *steps)
            model = functools.partial(imagining, planetrun.load(job.run).model)
            predicted, misled = errors(episodes, model), errors(episodes, model, wrong_actions=True)
        return cost | {
            "data": job.data.resolve().name,
            "import_flags": job.import_flags,
            "measure": "error ratio",
            "score": float(predicted[-1] / repeated[-1]),
            "episodes": len(episodes),
            "error": predicted.tolist(),
            "error_of_repeating": repeated.tolist(),
            "error_with_wrong_actions": misled.tolist(),
        }


def errors(
    episodes: Sequence[Episode], start: Callable[[Episode], Predictor], wrong_actions: bool = False
) -> np.ndarray:
    """The mean squared error `[HORIZON]` of pixels in 0..1, with each camera counting the same.

    Wrong actions are the next episode's, from half its length further on. At the same row they
    would often be nearly right, since demonstrations of one task are alike.
    """
    found = []
    for episode, other in zip(episodes, [*episodes[1:], episodes[0]], strict=True):
        predict = start(episode)
        for row in range(CONTEXT - 1, len(episode["action"]) - HORIZON, HORIZON):
            ahead = np.arange(row + 1, row + 1 + HORIZON)
            actions = episode["action"][ahead]
            if wrong_actions:
                actions = other["action"][1:].take(
                    ahead + len(other["action"]) // 2, 0, mode="wrap"
                )
            frames = predict(row, actions)
            for key in _cameras(episode):
                difference = (frames[key].astype(float) - episode[key][ahead]) / 255
                found.append(np.square(difference).mean((1, 2, 3)))
    return np.mean(found, 0)


def repeating(episode: Episode) -> Predictor:
    return lambda row, actions: {key: episode[key][row] for key in _cameras(episode)}


def hold_out(store: Path, held_out: Path) -> None:
    """Moves every tenth episode that is long enough to score, starting with the last."""
    paths, usable = sorted(store.glob("*.npz")), []
    for path in paths:
        with np.load(path) as episode:
            if len(episode["action"]) >= CONTEXT + HORIZON and _cameras(episode):
                usable.append(path)
    if not usable or len(paths) < 2:
        raise click.ClickException(
            f"The data set needs two episodes or more, a colour camera, and an episode of "
            f"{CONTEXT + HORIZON} frames. `planetrun import --dry-run` shows what it has."
        )
    held_out.mkdir()
    shutil.copy(store / "store.json", held_out)
    for path in usable[::-_ONE_IN]:
        path.rename(held_out / path.name)


def _import(job: Job, out: Path) -> None:
    flags = "--image-size=64", *job.import_flags  # The size that training would shrink them to.
    click.echo(command("import", job.data, f"--out={out / 'train'}", *flags), err=True)
    hold_out(out / "train", out / "held-out")


def _cameras(episode: Episode) -> list[str]:
    keys = observation_keys(episode)
    return [key for key in keys if episode[key].ndim == 4 and episode[key].dtype == np.uint8]


def imagining(model: Any, episode: Episode) -> Predictor:
    observations = {key: episode[key] for key in observation_keys(episode)}
    states = model.observe(observations, episode["action"]).states
    return lambda row, actions: model.imagine(states[row], actions).observations
