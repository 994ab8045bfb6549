"""`planetrun export`: the agent as a SavedModel that needs only TensorFlow."""

import json
from pathlib import Path

import tensorflow as tf

from planetrun import folders, unrecorded
from planetrun.agent.interface import Trained
from planetrun.checkpoint_files import literal_path
from planetrun.errors import PlanetrunError
from planetrun.export import signatures

_DESCRIPTION = "planetrun.json"


def export(trained: Trained, out: Path) -> None:
    """Writes the SavedModel in place of an earlier export, or into an empty directory."""
    output = folders.Output(out, "export", unrecorded.of_export)
    if any(out.glob("[!.]*")) and not output.used:
        raise PlanetrunError(f"{out} holds other files than an export. Use another --out.")
    module, entries, description = signatures.build(trained)
    with output.replacing([_DESCRIPTION, "saved_model.pb"]) as stage, literal_path(stage) as place:
        tf.saved_model.save(module, place, entries)
        (stage / _DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
