"""The agent as a SavedModel that needs only TensorFlow."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from planetrun.agent.interface import Trained
from planetrun.checkpoint_files import literal_path
from planetrun.export import signatures

FILES = ("saved_model.pb",)


def write(trained: Trained, out: Path) -> dict[str, Any]:
    """Fills a folder, and returns the contents of its planetrun.json."""
    module, entries, about = signatures.build(trained)
    with literal_path(out) as place:
        tf.saved_model.save(module, place, entries)
    return about
