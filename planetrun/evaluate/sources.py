"""The episodes that `visualize` looks at: played in an env, or read from a store."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from planetrun.agent.interface import Policy, Trained
from planetrun.agent.runner import Runner
from planetrun.data import episode as episode_file
from planetrun.data import rollout
from planetrun.envs.workers import Workers
from planetrun.errors import PlanetrunError
from planetrun.evaluate import judge, offline_evaluation, stored
from planetrun.specs import Episode, Spec

EPISODES_DRAWN = 10
_MOST_RANDOM_EPISODES = 10


class Source(NamedTuple):
    description: str
    played: bool
    size: int
    episodes: Iterator[tuple[int, Episode]]  # Each with its number, in any order.
    random_returns: Callable[[], list[float]]
    policy: Policy | None  # None for stored episodes.
    evaluate: Callable[[], judge.Verdict | None] = lambda: None
    held_out: bool = True  # Whether the run never learned from those that measure its error.
    measured: Iterator[Episode] | None = None  # Those, if they are not `episodes`.


@contextlib.contextmanager
def open_source(
    trained: Trained, data: Path | None, count: int, seed: int, goal: Path | None, task: str | None
) -> Iterator[Source]:
    """Checks the env or the data against the run. Episodes are played or read as they are used."""
    _, settings, spec, agent, _ = trained
    if data or not settings.env.name:
        if goal:
            raise PlanetrunError("--goal needs an env to act in. Pass --env, and no --data.")
        yield _stored(trained, data, count, task)
        return
    aim = read_goal(goal, spec, settings.data.max_episode_mb) if goal else {}
    runner = Runner(agent.policy(aim), spec, aim)
    if task is not None or not aim:
        runner.assign(task)
    seeds = rollout.evaluation_seeds(seed, count)
    with Workers(settings.env, min(settings.env.workers, count), video=True) as workers:
        acting = runner.action_spec = workers.describe().actions_for(spec, settings)

        def played(seeds: list[int]) -> Iterator[tuple[int, Episode]]:
            for index, episode in rollout.play(workers, runner, seeds):
                if acting.bounds != spec.action.bounds:  # Back to the units of the run's logs.
                    episode["action"] = spec.action.decode(acting.encode(episode["action"]))
                yield index, episode

        def episodes() -> Iterator[tuple[int, Episode]]:
            yield from played(seeds[:EPISODES_DRAWN])
            workers.call("stop_video", dict.fromkeys(range(workers.count), ()))
            for index, episode in played(seeds[EPISODES_DRAWN:]):
                yield EPISODES_DRAWN + index, episode

        def random_returns() -> list[float]:
            played = rollout.play(workers, None, seeds[:_MOST_RANDOM_EPISODES])
            return [episode_file.score(episode) for _, episode in played]

        towards = f" towards {goal.name}" if goal else ""
        yield Source(
            f"played in {settings.env.name}{towards}",
            True,
            count,
            episodes(),
            random_returns,
            runner.policy,
        )


def _stored(trained: Trained, data: Path | None, count: int, task: str | None) -> Source:
    catalog = stored.catalog(trained, data)
    names = list(catalog.episodes) if task is None else stored.of_task(catalog, trained.spec, task)
    unseen: list[str] = []
    with contextlib.suppress(stored.UnknownSplit):
        unseen = [name for name in stored.held_out(trained, catalog) if name in names]
    tests = [] if data else unseen
    return Source(
        "stored in " + ", ".join(store.path.name for store in catalog.stores),
        False,
        min(count, len(names)),
        enumerate(stored.read(catalog, names, count)),
        list,
        None,
        lambda: offline_evaluation.evaluate(trained, catalog, count, task),
        bool(tests) or set(names[:count]) <= set(unseen),
        stored.read(catalog, tests, count) if tests else None,
    )


def read_goal(path: Path, spec: Spec, max_mb: float) -> dict[str, np.ndarray]:
    """A picture, or the last row of an episode file, as stored observations."""
    if path.suffix.lower() == ".npz":
        episode = episode_file.read(path, max_mb)
        return spec.convert_goal({key: x[-1] for key, x in episode.items() if x.ndim})
    cameras = [spec.observations[key] for key in spec.keys("image")]
    if len(cameras) != 1 or cameras[0].dtype != "uint8" or cameras[0].shape[2] not in (1, 3):
        raise PlanetrunError(
            "A picture is a goal only for a run with one colour or grey camera. Pass an episode "
            "file, whose last row is the goal."
        )
    (key,), colours = spec.keys("image"), cameras[0].shape[2]
    try:
        with Image.open(path) as picture:
            upright = ImageOps.exif_transpose(picture).convert("RGB" if colours == 3 else "L")
    except (UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise PlanetrunError(f"{path} is neither a picture nor an .npz episode: {error}") from None
    return spec.convert_goal({key: np.asarray(upright)})
