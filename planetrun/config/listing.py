"""`planetrun settings`: settings with their values and meanings."""

import functools
import importlib.resources
import json
import shutil
import textwrap
import tomllib
from typing import Any

from planetrun.config.resolve import setting_names
from planetrun.config.settings import Settings
from planetrun.trees import flatten

# Those that users change.
_EVERYDAY = (
    "preset",
    "seed",
    "env.obs",
    "env.action_repeat",
    "env.image_size",
    "env.workers",
    "train.steps",
    "train.env_steps",
    "train.batch_size",
    "train.learning_rate",
    "train.update_ratio",
    "planner.method",
    "planner.horizon",
)


@functools.cache
def meanings() -> dict[str, str]:
    """In the order of docs/settings.md, which says the same."""
    text = (
        importlib.resources.files("planetrun.config").joinpath("meanings.toml").read_text("utf-8")
    )
    return flatten(tomllib.loads(text))


def listing(settings: Settings, everything: bool) -> dict[str, dict[str, Any]]:
    """Each setting's `value` and `meaning`, by its name."""
    values = flatten(settings.model_dump(mode="json")) | {"env.kwargs": settings.env.kwargs}
    names = meanings() if everything else _EVERYDAY
    return {name: {"value": values[name], "meaning": meanings()[name]} for name in names}


def describe(listed: dict[str, dict[str, Any]]) -> str:
    """What `listing` returned, for people."""
    lines, left = [], max(map(len, listed)) + 2
    margin = " " * (left + 12)
    width = max(shutil.get_terminal_size((120, 24)).columns - len(margin), 30)
    for name, entry in listed.items():
        value = entry["value"]
        shown = (
            "(unset)" if value is None else value if isinstance(value, str) else json.dumps(value)
        )
        start = f"{name:<{left}}{shown:<12}" + (f"\n{margin}" if len(shown) > 10 else "")
        lines.append(start + f"\n{margin}".join(textwrap.wrap(entry["meaning"], width)))
    if rest := len(setting_names()) - len(listed):
        lines.append(f"\nChange one with --set NAME=VALUE. --all lists {rest} more.")
    return "\n".join(lines)
