"""All the weights of an agent, and restoring them from a checkpoint."""

import contextlib
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import logging

from planetrun.config.settings import Settings
from planetrun.errors import PlanetrunError, check_version
from planetrun.model.actor_critic import Actor, TwinQ
from planetrun.model.layers import Maker
from planetrun.model.world import WorldModel
from planetrun.specs import Spec

CHECKPOINT_VERSION = 1


class Networks(tf.Module):
    """The world model and, if the run has rewards and a critic, the actor and the Q functions."""

    def __init__(
        self, settings: Settings, spec: Spec, precision: str = "float32", blocked: bool = False
    ) -> None:
        super().__init__()
        model, critic = settings.model, settings.critic
        rng = np.random.default_rng(settings.seed)
        maker = Maker(rng, tf.as_dtype(precision), model.style == "normed", blocked)
        self.world = WorldModel(maker, spec, model)
        self.has_critic = critic.enabled and spec.reward
        if self.has_critic:
            features = model.deter_size + model.stoch_size
            self.actor = Actor(maker, spec.action, features, critic)
            self.q = TwinQ(maker, spec.action, features, critic.hidden_size, "q")
            self.target_q = TwinQ(maker, spec.action, features, critic.hidden_size, "target_q")
            copy_weights(self.q, self.target_q)


def copy_weights(source: tf.Module, destination: tf.Module) -> None:
    if source is destination:
        return
    for theirs, ours in zip(source.variables, destination.variables, strict=True):
        ours.assign(theirs.numpy())


def checkpoint_steps(directory: Path) -> list[int]:
    """The steps of a directory's checkpoints, newest first. An index is moved in last."""
    found = (re.fullmatch(r"ckpt-(\d+)\.index", path.name) for path in directory.glob("*.index"))
    return sorted((int(match[1]) for match in found if match), reverse=True)


@contextlib.contextmanager
def literal_path(directory: Path) -> Iterator[str]:
    """A name for a directory that is safe for TensorFlow, which takes paths as glob patterns."""
    directory = directory.absolute()
    if not re.search(r"[\[\]*?]", str(directory)):
        yield str(directory)
        return
    with tempfile.TemporaryDirectory() as temporary:
        link = Path(temporary) / "link"
        link.symlink_to(directory, target_is_directory=True)
        yield str(link)


def restore(checkpoint: tf.train.Checkpoint, directory: Path) -> int:
    """Restores every variable from the newest checkpoint that is whole, and returns its step."""
    steps = checkpoint_steps(directory)
    with literal_path(directory) as place:
        for step in steps:
            prefix, shown = f"{place}/ckpt-{step}", directory / f"ckpt-{step}"
            try:
                version = tf.train.load_variable(prefix, "version/.ATTRIBUTES/VARIABLE_VALUE")
                check_version(shown, int(version), CHECKPOINT_VERSION)
                checkpoint.read(prefix).expect_partial().assert_existing_objects_matched()
                return step
            except (tf.errors.OpError, IndexError, RuntimeError):
                logging.warning("Checkpoint %s is damaged. Trying the one before it.", shown)
            except (AssertionError, ValueError):
                raise PlanetrunError(
                    f"{shown} does not fit the model in config.toml. Undo any edits to that file."
                ) from None
    if steps:
        raise PlanetrunError(
            f"Every checkpoint in {directory} is damaged. Restore one from a copy."
        )
    raise PlanetrunError(
        f"{directory} holds no checkpoint. Run planetrun train until it saves one."
    )
