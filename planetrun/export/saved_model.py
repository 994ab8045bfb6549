"""The agent as a SavedModel that needs only TensorFlow."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from planetrun.agent.interface import Trained
from planetrun.checkpoint_files import literal_path
from planetrun.export import signatures

FILES = ("saved_model.pb",)


def build(trained: Trained) -> tuple[dict[str, Any], Callable[[Path], None]]:
    """The contents of planetrun.json, and what writes the other files into a folder."""
    module, entries, about = signatures.build(trained)

    def write(out: Path) -> None:
        with literal_path(out) as place:
            tf.saved_model.save(module, place, entries)

    return about, write
