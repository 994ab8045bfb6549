"""Combines presets, saved settings, files and flags into checked settings."""

import difflib
import functools
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import pydantic

from planetrun.config import migrations
from planetrun.config.migrations import FORMAT_VERSION
from planetrun.config.presets import PRESETS
from planetrun.config.settings import Settings
from planetrun.errors import PlanetrunError, check_version
from planetrun.trees import flatten

# Some settings, nested by section as in a TOML file.
Overrides = dict[str, Any]

_FLAGS = {
    "preset": "preset",
    "seed": "seed",
    "env": "env.name",
    "obs": "env.obs",
    "workers": "env.workers",
    "steps": "train.steps",
    "env_steps": "train.env_steps",
}

# These shape the weights or give the run's episodes their meaning, so a run keeps them for life.
FIXED = (
    "preset",
    "seed",
    "model.",
    "loss.extra",
    "imitation.hidden_size",
    "imitation.memory",
    "critic.enabled",
    "critic.hidden_size",
    "critic.states",
    "train.optimizer",
    "train.averaging",
    "train.init",
    "env.obs",
    "env.image_size",
    "env.action_repeat",
    "env.action_bounds",
    "env.revision",
)
# A run on logs may not know these, and can be told them later. Its spec is checked against them.
_TOLD_LATER = ("env.obs", "env.image_size", "env.action_repeat")


def merge(*layers: Mapping[str, Any]) -> Overrides:
    """Merges nested settings. Later layers win, and None means that a layer says nothing."""
    merged: Overrides = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                before = merged.get(key, {})
                # A value in a section's place is a mistake, and stays so that it is reported.
                merged[key] = merge(before, value) if isinstance(before, dict) else before
            elif value is not None:
                merged[key] = value
    return merged


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file, with or without the byte order mark that Windows editors add."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise PlanetrunError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise PlanetrunError(f"{path} is not valid TOML: {error}.") from None


def read_file(path: Path) -> Overrides:
    """Reads a settings file, which may be a run's config.toml."""
    values = read_toml(path)
    version = values.pop("format_version", FORMAT_VERSION)
    check_version(path, version, FORMAT_VERSION)
    if values.pop("spec", None) is None:
        return values
    values = migrations.without_removed(version, values)
    return merge(nest(migrations.earlier_values(version, str(values.get("preset")))), values)


def nest(values: Mapping[str, Any]) -> Overrides:
    """Turns dotted names into nested sections."""
    layers = []
    for name, value in values.items():
        for part in reversed(name.split(".")):
            value = {part: value}
        layers.append(value)
    return merge(*layers)


def parse_assignments(assignments: Iterable[str]) -> Overrides:
    """Parses `section.key=value` flags. A value that is not TOML is taken as a string."""
    layers = []
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals or not name.strip():
            raise PlanetrunError(f"--set takes section.key=value, but got '{assignment}'.")
        value: Any
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            # Python's spelling would otherwise reach an env's constructor as a true string.
            value = {"True": True, "False": False}.get(text.strip(), text.strip())
        layers.append(nest({name.strip(): value}))
    return merge(*layers)


def of_flags(flags: Mapping[str, Any], assigned: Overrides) -> Overrides:
    """Merges the settings file, the assigned settings and the other flags, in that order."""
    named = {setting: flags.get(flag) for flag, setting in _FLAGS.items()}
    named["data.directories"] = [str(path) for path in flags.get("data") or ()] or None
    named["data.demos"] = [str(path) for path in flags.get("demos") or ()] or None
    named["train.init"] = flags.get("init") and str(flags["init"])
    return merge(read_file(flags["config"]) if flags.get("config") else {}, assigned, nest(named))


def resolve(*layers: Mapping[str, Any]) -> Settings:
    """Applies the layers in order, on top of the preset that they name."""
    given = merge(*layers)
    return _checked(merge(PRESETS.get(str(given.get("preset", "fast")), {}), given))


def revise(settings: Settings, *layers: Mapping[str, Any]) -> Settings:
    """Applies the layers to complete settings. What is unset stays so, whatever its default."""
    return _checked(_filled(merge(*layers), settings.model_dump()))


def saved(path: Path, version: int, values: Overrides) -> Settings:
    """A run's settings. Those that it lacks have the values of the release that wrote it."""
    values = migrations.without_removed(version, values)
    for name in flatten(values):
        if name not in setting_names() and not name.startswith("env.kwargs."):
            raise PlanetrunError(
                f"{path} has the setting {name}, which this planetrun does not know. If a newer "
                "release wrote it, upgrade planetrun. Otherwise, remove that line."
            )
    preset = values.get("preset", "fast")
    defaults = resolve({"preset": preset}).model_dump()
    for name, value in migrations.earlier_values(version, preset).items():
        section, key = name.split(".")
        defaults[section][key] = value
    return _checked(_filled(values, defaults))


def resume(saved: Settings, *layers: Mapping[str, Any]) -> Settings:
    """Applies the layers to a run's saved settings, refusing changes that it cannot honour."""
    settings = revise(saved, *layers)
    before, after = flatten(saved.model_dump()), flatten(settings.model_dump())
    meets_env = settings.env.name and not saved.env.name
    for name, old in before.items():
        told = old is None and (name in _TOLD_LATER or (meets_env and name.startswith("env.")))
        told = told or (name == "env.action_bounds" and not saved.train.online)
        if name.startswith(FIXED) and not told and after[name] != old:
            was = f"without {name}" if old is None else f"with {name} = {old!r}"
            raise PlanetrunError(
                f"This run was made {was}, which cannot change to {after[name]!r}. Leave it out, "
                "or start a run in another --logdir."
            )
    return settings


def _filled(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> Overrides:
    """Like `merge`, but a default of None is kept."""
    filled = {**defaults, **values}
    for key, default in defaults.items():
        if isinstance(default, dict) and isinstance(values.get(key), dict):
            filled[key] = _filled(values[key], default)
    return filled


def _checked(values: Overrides) -> Settings:
    try:
        return Settings.model_validate(values)
    except pydantic.ValidationError as error:
        raise PlanetrunError(_explain(error.errors())) from None


@functools.cache
def setting_names() -> list[str]:
    """Every setting's dotted name."""
    return sorted([*flatten(Settings().model_dump()), "env.kwargs"])


def _explain(errors: list[Any]) -> str:
    first = errors[0]
    name = ".".join(str(part) for part in first["loc"][:2])
    if first["type"] == "extra_forbidden":
        name = next(iter(flatten(first["input"], name)), name)
        close = _similar(name)
        advice = f"Did you mean {' or '.join(close)}?" if close else "See docs/settings.md."
        return f"Unknown setting {name}. {advice}"
    if not name:
        return f"{first['ctx']['error']}."
    reasons = [
        error["msg"].removeprefix("Value error, ")
        for error in errors
        if error["loc"][:2] == first["loc"][:2]
    ]
    return f"Setting {name} cannot be {first['input']!r}: {'; or '.join(dict.fromkeys(reasons))}."


def _similar(name: str) -> list[str]:
    """Settings with the same key, else those that it abbreviates, else those that it misspells."""
    section, _, key = name.lower().replace("-", "_").rpartition(".")
    keys = {known: known.rpartition(".")[2] for known in setting_names()}
    spelled = difflib.get_close_matches(key, set(keys.values()), 1, 0.75)
    tests: list[Callable[[str], bool]] = [
        lambda known: known == key,
        lambda known: "_" in known and "".join(word[0] for word in known.split("_")) == key,
        lambda known: len(key) > 2 and any(word.startswith(key) for word in known.split("_")),
        lambda known: known in spelled,
    ]
    for test in tests:
        if found := [known for known in keys if test(keys[known])]:
            return ([known for known in found if known.startswith(f"{section}.")] or found)[:3]
    return []
