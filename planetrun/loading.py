"""Loads a run for use. It needs the run's logs only if the run did not record their range."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planetrun import checkpoint_files
from planetrun.actions import ActionSpec
from planetrun.agent import factory, released
from planetrun.agent.interface import Trained
from planetrun.config import resolve
from planetrun.config.settings import Settings
from planetrun.data import bounds
from planetrun.data.catalog import Catalog
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.rundir import RunDir
from planetrun.specs import Spec


def load_trained(
    path: str | os.PathLike[str],
    checkpoint: str = "latest",
    given: Mapping[str, Any] | None = None,
    data: Path | None = None,
) -> Trained:
    """Loads a run's weights, with `given` changes to its settings.

    Args:
        data: Where its logs may be, if they have moved.
    """
    run = RunDir(path)
    saved, spec = run.read_config()
    settings = resolve.resume(saved, given or {})
    if checkpoint not in ("latest", "best"):
        raise PlanetrunError(f"The checkpoint must be 'latest' or 'best', not {checkpoint!r}.")
    evaluated = checkpoint == "best" and checkpoint_files.steps(run.best)
    if checkpoint == "best" and not evaluated and saved.train.online:
        raise PlanetrunError(
            f"{run.path} has no best checkpoint, because it was never evaluated. Use the latest."
        )
    told = "action_bounds" in (given or {}).get("env", {})
    action = bounds.of_trained(spec.action, settings.env, told)
    if action.source == "guess":
        action = _recovered(run, settings, spec, data)
    spec = spec.model_copy(update={"action": action})
    agent = (released.builder(run.version(), saved) or factory.build)(settings, spec)
    # An offline run has no evaluations, and its last weights are its best.
    directory = run.best if evaluated else run.checkpoints
    step, _ = checkpoint_files.restore(directory, agent.weights)
    return Trained(run, settings, spec, agent, step)


def released_networks(run: RunDir) -> released.Builder | None:
    """What builds a run's agent, if today's networks are not the ones that it was trained with."""
    settings, _ = run.read_config()  # First, since it refuses a file that is not a run's.
    return released.builder(run.version(), settings)


def _recovered(run: RunDir, settings: Settings, spec: Spec, data: Path | None) -> ActionSpec:
    """The bounds that a run's logs show. Its checkpoint says whether these are the same logs."""
    known = checkpoint_files.trained_on(run.checkpoints, 0)
    own = [*map(Store, settings.data.places), Store(run.episodes)]
    for stores in own, [Store(data)] if data else []:
        catalog = Catalog(stores, settings.data.max_episode_mb)
        catalog.refresh()
        infos = catalog.episodes.values()
        fitting = {info.columns["action"].shape for info in infos} == {spec.action.stored_shape}
        if fitting and (known is None or any(info.identity in known for info in infos)):
            return bounds.as_logged(spec.action, catalog)
    # A run on collected episodes has their env's name, and had that env's bounds.
    return spec.action.bounded(spec.action.bounds, "declared") if settings.env.name else spec.action
