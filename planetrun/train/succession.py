"""Training on from a run whose networks have been replaced, with its episodes alone."""

import shutil

from absl import logging

from planetrun import checkpoint_files, remote
from planetrun.config import resolve
from planetrun.config.resolve import Overrides
from planetrun.data.store import Store
from planetrun.loading import released_networks
from planetrun.rundir import RunDir

# The settings that say what a run learns from. The rest were made for its networks.
_KEPT = {
    "preset": True,
    "seed": True,
    "env": True,
    "data": True,
    "train": {"online", "steps", "env_steps", "wait_for_data"},
}


def is_due(run: RunDir) -> bool:
    """Whether a directory holds a run whose networks can no longer be trained."""
    return run.has_config() and released_networks(run) is not None


def continued(run: RunDir, given: Overrides) -> Overrides:
    """The settings of the run that takes such a run's place."""
    kept = run.read_config()[0].model_dump(include=_KEPT)  # type: ignore[arg-type]
    if {"steps", "env_steps"} & given.get("train", {}).keys():
        kept["train"] |= {"steps": None, "env_steps": None}
    return resolve.merge(kept, given)


def with_episodes_of(source: RunDir, given: Overrides) -> Overrides:
    """Adds to the data of a new run all that the run of its `--init` learned from."""
    own = [remote.shown(source.episodes)] if Store(source.episodes).names() else []
    ours = resolve.resolve(given).data.directories
    places = [*source.read_config()[0].data.places, *own, *ours]
    return resolve.merge(given, {"data": {"directories": places}})


def updates_owed(init: str | None) -> int:
    """How many updates a run makes before it acts, in place of the weights of its `--init`."""
    if not (init and is_due(source := RunDir(init))):
        return 0
    logging.warning(
        "%s has the networks of an earlier release, so this run learns from its episodes and "
        "does not take its weights.",
        source.path,
    )
    return max(checkpoint_files.steps(source.checkpoints), default=0)


def set_aside(run: RunDir) -> None:
    """Moves all of a locked run but its episodes to a folder in it, where it still loads.

    Its config.toml stays until the new one replaces it, so the next command mends a kill.
    """
    kept = RunDir(run.path / f"released-{run.version()}")
    kept.path.mkdir(exist_ok=True)
    shutil.copyfile(run.config, kept.config)
    for path in (run.checkpoints, run.metrics, run.tensorboard, run.train_rewards.parent):
        if path.exists():
            path.rename(kept.path / path.name)
    kept.publish()
    run.publish()
    logging.warning(
        "%s has the networks of an earlier release. They are kept as the run %s, and today's are "
        "trained on its episodes before it acts again.",
        run.path,
        kept.path,
    )
