"""Reads stored episodes to go with a trained run."""

import contextlib
import itertools
import math
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

import numpy as np

from planetrun import checkpoint_files, remote
from planetrun.agent.interface import Trained
from planetrun.data.cache import shuffled
from planetrun.data.catalog import Catalog
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.rundir import RunDir
from planetrun.specs import Episode, Spec, list_tasks

# Episodes to start from, and the observations that are kept of each.
_MOST_STARTS, _GLIMPSES = 64, 4


class UnknownSplit(PlanetrunError):
    """Nothing says which episodes some weights have learned from."""


def catalog(trained: Trained, data: Path | None) -> Catalog:
    """The episodes in `data`, or else those that the run learned from, checked against it."""
    settings = trained.settings
    stores = [Store(data)] if data else _stores(trained)
    for store in stores:
        store.require_episodes()
    found = Catalog(stores, settings.data.max_episode_mb, settings.data.action_units or "env")
    found.refresh()
    rewarded = found.infer_spec().reward
    found.require(trained.spec.model_copy(update={"reward": rewarded}), "the run")
    return found


def read(source: Catalog, names: Iterable[str], count: int) -> Iterator[Episode]:
    """The first `count` of the named episodes that are readable."""
    return itertools.islice(filter(None, map(source.load, list(names))), count)


def marked(source: Catalog, names: Iterable[str]) -> Iterator[Episode]:
    """The named episodes that are readable, with a `log_success` for each row if marked."""
    for name in names:
        if episode := source.load(name):
            info = source.episodes[name]
            if info.success is not None:
                with np.load(info.path, allow_pickle=False) as file:
                    marks = file.get("log_any_success", file.get("log_success")).ravel() > 0
                episode["log_success"] = (
                    marks if len(marks) == info.rows else np.full(info.rows, info.success)
                )
            yield episode


def of_task(source: Catalog, spec: Spec, task: str | None) -> list[str]:
    """The names of a task's episodes. With None, of those that show any task that the run knows."""
    if task is not None:
        spec.task_number(task)
    if len(spec.tasks) <= 1:
        return list(source.episodes)
    wanted = set(spec.tasks) if task is None else {task}
    if names := [name for name, info in source.episodes.items() if info.task in wanted]:
        return names
    raise PlanetrunError(f"None of the episodes shows {list_tasks(wanted)}. Pass other --data.")


def sample(source: Catalog, names: list[str], first: Container[str] = ()) -> Iterator[Episode]:
    """Those of the named episodes that imagined ones start from. There is at least one."""
    episodes = read(source, sorted(shuffled(names, 0), key=lambda x: x not in first), _MOST_STARTS)
    if (one := next(episodes, None)) is None:
        raise PlanetrunError("None of the episodes could be read. planetrun inspect says why.")
    return itertools.chain([one], episodes)


def glimpsed(spec: Spec, episode: Episode) -> Episode:
    """An episode with only a few of its observations, beginning with the first."""
    return {
        key: x[:: math.ceil(len(x) / _GLIMPSES)].copy() if key in spec.observations else x
        for key, x in episode.items()
    }


def held_out(trained: Trained, source: Catalog) -> list[str]:
    """The distinct episodes that neither the weights nor their `--init` ever learned from."""
    learned = _learned(trained)
    unseen = {info.identity: name for name, info in source.episodes.items()}
    names = [name for identity, name in unseen.items() if identity not in learned]
    # Logs that were imported again, or saved with other keys, have other identities. Their actions
    # give them away, for as long as the run's own episodes can be read.
    copied = set()
    if {store.path for store in source.stores} - {store.path for store in _stores(trained)}:
        with contextlib.suppress(PlanetrunError):
            own = catalog(trained, None).episodes.values()
            copied = {_actions(info.path) for info in own if info.identity in learned}
    elif _trained_on(trained.run, trained.step) - unseen.keys():
        # Some of its episodes are gone, and the new ones may be those, imported again.
        aside = checkpoint_files.held_out(trained.run.checkpoints, trained.step) or ()
        names = [name for name in names if source.episodes[name].identity in aside]
    fresh = [x for x in names if not copied or _actions(source.episodes[x].path) not in copied]
    return shuffled(fresh, 0)


def _stores(trained: Trained) -> list[Store]:
    stores = [Store(path) for path in trained.settings.data.places]
    if not stores or Store(trained.run.episodes).names():
        stores.append(Store(trained.run.episodes))
    return stores


def _learned(trained: Trained) -> set[str]:
    """The identities of all episodes that went into the weights."""
    learned = _trained_on(trained.run, trained.step)
    init, visited = trained.settings.train.init, set()
    while init and init not in visited:
        visited.add(init)
        run = RunDir(init)
        steps = checkpoint_files.steps(run.checkpoints)
        if not (steps and run.has_config()):
            raise UnknownSplit(
                f"The model is untested, because it started from {init}, which is no longer there "
                "to say which episodes it learned from. Put that run back."
            )
        learned |= _trained_on(run, steps[0])
        init = run.read_config()[0].train.init
    return learned


def _trained_on(run: RunDir, step: int) -> set[str]:
    if (learned := checkpoint_files.trained_on(run.checkpoints, step)) is None:
        raise UnknownSplit(
            f"The model is untested, because the checkpoint of {remote.shown(run.path)} does not "
            "say which episodes it learned from. Train that run a little further, and it will."
        )
    return learned


def _actions(path: Path) -> int:
    """A hash of the actions in a file that a catalog has checked."""
    with np.load(path, allow_pickle=False) as file:
        return hash(file["action"][1:].astype(np.float32).tobytes())
