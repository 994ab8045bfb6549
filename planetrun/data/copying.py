"""Decides which logged actions the imitation policy copies, and for which task."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from absl import logging

from planetrun.config.settings import Settings
from planetrun.data.catalog import Catalog
from planetrun.data.episode import EpisodeInfo
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.specs import Spec, list_tasks


class Copied(NamedTuple):
    """The fields of a `Demonstration` that are known without reading its episode."""

    starts: np.ndarray
    stops: np.ndarray
    task: int


def demos(catalog: Catalog, settings: Settings) -> set[str]:
    """The names of the episodes in `data.demos`."""
    shown = {Store(path).path for path in settings.data.demos}
    return set().union(*(catalog.held_by(x) for x in catalog.stores if x.path in shown))


def offered(catalog: Catalog, settings: Settings) -> dict[str, EpisodeInfo]:
    """The demos if there are any, and otherwise all that the run did not collect itself."""
    own = catalog.held_by(catalog.stores[0]) if settings.train.online else {}
    names = demos(catalog, settings) or catalog.episodes.keys() - own
    return {name: info for name, info in catalog.episodes.items() if name in names}


def select(episodes: Mapping[str, EpisodeInfo], tasks: Sequence[str]) -> dict[str, Copied]:
    """What to copy of each episode that has anything."""
    numbers, found = {task: number for number, task in enumerate(tasks)}, {}
    for name, steps in _worth_copying(episodes).items():
        task = episodes[name].task
        if task in numbers or not tasks or (task is None and len(tasks) == 1):
            starts = np.flatnonzero(steps).astype(np.int32)
            ends = starts[np.diff(starts, append=len(steps) + 1) > 1]
            stops = 1 + ends[np.searchsorted(ends, starts)]
            found[name] = Copied(starts, stops, numbers.get(task or "", 0))
    return found


def check(catalog: Catalog, settings: Settings, spec: Spec, resumed: bool) -> tuple[str, ...]:
    """Says what will be copied, and gives the run's tasks. Raises if there is nothing."""
    episodes = offered(catalog, settings)
    marked = [info.success for info in episodes.values() if info.success is not None]
    if episodes and not any(_steps(info).any() for info in episodes.values()):
        reason = f"None of the {len(episodes):,} episodes is marked as a success"
        if settings.data.demos or not spec.reward:
            way = "as --data" if settings.data.demos else "with --set model.imitation=false"
            raise PlanetrunError(
                f"{reason}, so there is nothing to imitate. Add some that succeed, or pass these "
                f"{way} to train the world model on them."
            )
        logging.warning("%s, so the policy starts from all, and follows their rewards.", reason)
    elif not all(marked):
        logging.info(
            "%d of %d marked episodes succeed. The world model learns from all, and the policy "
            "does not copy the others.",
            sum(marked),
            len(marked),
        )
    good = [episodes[name] for name in _worth_copying(episodes)]
    if corrected := sum(bool(info.interventions) for info in good):
        logging.info("Of %d episodes in which a person took over, only that is copied.", corrected)
    tasks = tuple(sorted({info.task for info in good if info.task}))
    if resumed:
        tasks = _known(tasks, spec.tasks)
    if failed := {info.task for info in episodes.values() if info.task} - set(tasks):
        logging.warning("No episode succeeds at %s, so that is not learned.", list_tasks(failed))
    if len(tasks) > 1 and settings.train.online:
        raise PlanetrunError(
            f"The demonstrations have the tasks {list_tasks(tasks)}, and an env has one. Give "
            "only those of its task as --demos, and the others as --data."
        )
    if len(tasks) > 1 and (unnamed := [info for info in good if not info.task]):
        logging.warning(
            "%d episodes, such as %s, do not say which task they show, and are not copied.",
            len(unnamed),
            unnamed[0].path,
        )
    return tasks


def _known(found: Collection[str], known: tuple[str, ...]) -> tuple[str, ...]:
    """The tasks of a resumed run. One that had no name for its task takes the first."""
    if not known and len(found) == 1:
        return tuple(found)
    if new := set(found) - set(known):
        raise PlanetrunError(
            f"This run was not made for the tasks {list_tasks(new)}. Start one in another "
            "--logdir on all the episodes, with --init to keep these weights."
        )
    return known


def _worth_copying(episodes: Mapping[str, EpisodeInfo]) -> dict[str, np.ndarray]:
    """The steps `[T]` of each. If all failed, a run with rewards still has logs to stay near."""
    good = {name: steps for name, info in episodes.items() if (steps := _steps(info)).any()}
    return good or {name: np.ones(info.rows - 1, bool) for name, info in episodes.items()}


def _steps(info: EpisodeInfo) -> np.ndarray:
    """For each of an episode's steps, whether it shows what to do."""
    steps = np.zeros(info.rows - 1, bool)
    if not info.interventions:
        return steps | (info.success is not False)
    steps[list(info.interventions)] = True
    if info.success is False:  # A correction that ran into the failure did not mend it.
        steps &= ~np.logical_and.accumulate(steps[::-1])[::-1]
    return steps
