"""What planetrun.json says of an export in any format."""

from typing import Any

from planetrun.agent.interface import Trained

NAME = "planetrun.json"
# Version 2 takes frames of any size, checks its inputs, and added `format`, `fps`, `names`,
# `tasks`, the `_floats` signatures, `state_was_255` and `state_uncertainty`.
FORMAT_VERSION = 2


def shared(trained: Trained, form: str) -> dict[str, Any]:
    _, settings, spec, _, step = trained
    return {
        "format_version": FORMAT_VERSION,
        "format": form,
        "env": settings.env.name,
        "step": step,
        "action_repeat": settings.env.action_repeat or 1,
        "fps": spec.fps,
        "names": spec.names,
        "tasks": spec.tasks,
        "action": spec.action.model_dump(),
    }
