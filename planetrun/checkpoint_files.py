"""Checkpoint files: written whole, read with every check, and never deleted for a failure."""

import contextlib
import itertools
import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from planetrun import folders, remote
from planetrun.errors import PlanetrunError, check_version

# Version 3 gives a column of a vector that has never moved the scale 0.
VERSION = 3
_VERSION_KEY = "version/.ATTRIBUTES/VARIABLE_VALUE"
_REPLAY_KEY = "replay/.ATTRIBUTES/VARIABLE_VALUE"
# TensorFlow's checkpoint reader turns some of its errors into the last two.
_READ_ERRORS = (tf.errors.OpError, IndexError, RuntimeError)

# An agent's `weights`: by name, all of them, or those to restore from a checkpoint with some keys.
Weights = Callable[[Iterable[str] | None], dict[str, Any]]


def steps(directory: Path) -> list[int]:
    """The steps of a directory's checkpoints, newest first. An index is moved in last."""
    remote.fetch_folder(directory, "ckpt-*")
    try:
        names = [path.name for path in directory.iterdir()]  # glob would hide an unreadable one.
    except (FileNotFoundError, NotADirectoryError):
        return []
    found = (re.fullmatch(r"ckpt-(0|[1-9]\d*)\.index", name) for name in names)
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


def save(directory: Path, step: int, kept: int, weights: Weights, **rest: Any) -> None:
    """Saves, then removes all but `kept` of the run's checkpoints."""
    with tf.device("CPU:0"):
        parts = {
            "version": tf.Variable(VERSION),
            "networks": tf.train.Checkpoint(**weights(None)),
        } | rest
    # Saved aside and moved in, because TensorFlow writes the index in place, where a kill cuts it.
    with folders.scratch(directory) as aside, literal_path(aside) as place:
        manager = tf.train.CheckpointManager(tf.train.Checkpoint(**parts), place, max_to_keep=1)
        manager.save(step, options=_on_this_host())
        for path in (*reversed(_files(aside, step)), aside / "checkpoint"):
            path.replace(directory / path.name)
    found = steps(directory)
    for old in set(found) - set([old for old in found if old <= step][:kept]):
        with contextlib.suppress(*_READ_ERRORS), literal_path(directory) as place:
            tf.train.load_variable(f"{place}/ckpt-{old}", _VERSION_KEY)  # Or it is not ours.
            for path in _files(directory, old):
                path.unlink()


def restore(
    directory: Path, weights: Weights, rest: Callable[[int], dict[str, Any]] = lambda _: {}
) -> tuple[int, int]:
    """Restores every variable from the newest whole checkpoint. Returns its step and version.

    Args:
        rest: Gives what to restore beside the weights, for a format version.
    """
    found = steps(directory)
    for step in found:
        # Twice, because TensorFlow reports a read that failed once as it reports damage.
        for _ in range(2):
            try:
                return step, _read(directory, step, weights, rest)
            except _READ_ERRORS as error:
                failure = error
        _require_damage(directory, step, failure)
        # Not through absl, which would configure the logging of a program that loads a run.
        logging.getLogger(__name__).warning(
            "Checkpoint %s is damaged. Trying the one before it.", directory / f"ckpt-{step}"
        )
    if found:
        raise PlanetrunError(
            f"Every checkpoint in {directory} is damaged. Restore one from a copy."
        )
    raise PlanetrunError(
        f"{directory} holds no checkpoint. Run planetrun train until it saves one."
    )


def trained_on(directory: Path, step: int) -> set[str] | None:
    """The identities of the episodes that a checkpoint learned from, if it or a later one says."""
    return _split(directory, step, "trained_on")


def held_out(directory: Path, step: int) -> set[str] | None:
    """The same for the episodes that its training set aside."""
    return _split(directory, step, "held_out")


def _split(directory: Path, step: int, side: str) -> set[str] | None:
    for later in sorted(found for found in steps(directory) if found >= step):
        with contextlib.suppress(*_READ_ERRORS), literal_path(directory) as place:
            state = tf.train.load_variable(f"{place}/ckpt-{later}", _REPLAY_KEY)
            return set(json.loads(state)[side])
    return None


def set_aside_after(directory: Path, step: int) -> None:
    """Moves each checkpoint after `step` to a folder of its own under `damaged`."""
    for later in (found for found in steps(directory) if found > step):
        places = (directory / "damaged" / str(number) for number in itertools.count(1))
        place = next(place for place in places if not place.exists())
        place.mkdir(parents=True)
        for path in reversed(_files(directory, later)):
            path.rename(place / path.name)
        logging.getLogger(__name__).warning("Moved ckpt-%d to %s.", later, place)


def _read(
    directory: Path, step: int, weights: Weights, rest: Callable[[int], dict[str, Any]]
) -> int:
    shown = directory / f"ckpt-{step}"
    with literal_path(directory) as place:
        prefix = f"{place}/ckpt-{step}"
        reader = tf.train.load_checkpoint(prefix)
        version = int(reader.get_tensor(_VERSION_KEY))
        check_version(shown, version, VERSION)
        networks = tf.train.Checkpoint(**weights(reader.get_variable_to_shape_map()))
        try:
            checkpoint = tf.train.Checkpoint(networks=networks, **rest(version))
            status = checkpoint.read(prefix, _on_this_host())
            status.expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError):
            raise PlanetrunError(
                f"{shown} does not fit the model in config.toml. Undo any edits to that file, "
                "or to the weights of your own parts."
            ) from None
    return version


def _on_this_host() -> tf.train.CheckpointOptions:
    """Without this, each of a pod's hosts would use its own disk for its variables."""
    with tf.device("CPU:0"):
        return tf.train.CheckpointOptions(experimental_io_device=tf.identity(0).device)


def _require_damage(directory: Path, step: int, failure: Exception) -> None:
    """Raises if a checkpoint could not be read, as opposed to holding the wrong bytes."""
    for path in _files(directory, step):
        try:
            path.read_bytes()
        except FileNotFoundError:
            return  # A trainer has just replaced it with a newer one.
        except OSError as error:
            failure = error
    unreadable = (OSError, tf.errors.PermissionDeniedError, tf.errors.UnavailableError)
    if isinstance(failure, unreadable) or "Input/output error" in str(failure):
        cause = getattr(failure, "strerror", None) or getattr(failure, "message", failure)
        raise PlanetrunError(
            f"Cannot read {directory / f'ckpt-{step}'}: {cause}. Nothing was changed; repeat the "
            "command when the file is readable."
        )


def _files(directory: Path, step: int) -> list[Path]:
    """A checkpoint's index, and then its data."""
    data = directory.glob(f"ckpt-{step}.data-?????-of-?????")
    return [directory / f"ckpt-{step}.index", *sorted(data)]
