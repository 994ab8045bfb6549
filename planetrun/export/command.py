"""`planetrun export`."""

import json
from pathlib import Path

from planetrun import folders, unrecorded
from planetrun.agent.interface import Trained
from planetrun.errors import PlanetrunError
from planetrun.export import description, litert, saved_model


def export(trained: Trained, out: Path, form: str) -> None:
    """Writes in place of an earlier export, or into an empty directory."""
    output = folders.Output(out, "export", unrecorded.of_export)
    if any(out.glob("[!.]*")) and not output.used:
        raise PlanetrunError(f"{out} holds other files than an export. Use another --out.")
    writer = litert if form == "litert" else saved_model
    about, write = writer.build(trained)  # First, so that a refusal leaves no folder behind.
    with output.replacing([description.NAME, *writer.FILES]) as stage:
        write(stage)
        (stage / description.NAME).write_text(json.dumps(about, indent=2) + "\n")
