"""What `planetrun import` was told."""

import fnmatch
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from planetrun.data.importers.names import plain
from planetrun.errors import PlanetrunError

RESAMPLINGS = ("last", "sum", "mean")


class Options(NamedTuple):
    format: str | None
    keys: Mapping[str, str]  # From their name to ours. An empty name drops the key.
    alignment: str | None
    done_means: str | None
    actions: str | None
    max_episode_mb: float
    episode_length: int | None = None
    image_size: int | None = None
    fps: float | None = None
    source_fps: float | None = None
    resample: tuple[str, ...] = ()  # One of `RESAMPLINGS` for all columns of the action, or each.
    # By our key: one value for all of its columns, or for each.
    names: Mapping[str, tuple[str, ...]] = {}
    origin: Mapping[str, tuple[float, ...]] = {}
    scale: Mapping[str, tuple[float, ...]] = {}
    same_units: bool = False

    @property
    def reading(self) -> dict[str, object]:
        """The flags that decide what the episodes hold."""
        limits = ("max_episode_mb", "same_units")
        return {name: x for name, x in self._asdict().items() if x and name not in limits}

    @property
    def by_number(self) -> bool:
        """Whether to read demo_2 before demo_10.

        Version 0.1 read robots' HDF5 logs only with these flags, in the order of text, and a
        command that worked then must give the same store.
        """
        return not (self.alignment or self.done_means or self.keys)

    def named(self, names: Collection[str]) -> dict[str, str]:
        """Our name for each of `names` that a --key speaks of, in the order of the flags."""
        return {name: ours for flag, ours in self.keys.items() for name in matches(flag, names)}

    def unknown(self, names: Collection[str]) -> list[str]:
        """What the flags speak of that is not among `names`."""
        parts = (part for flag in self.keys for part in _parts(flag, names))
        return [part for part in parts if not matches(part, names)]


def parse_keys(flags: Iterable[str]) -> dict[str, str]:
    keys: dict[str, str] = {}
    for flag in flags:
        ours, _, theirs = (part.strip() for part in flag.partition("="))
        if not theirs or theirs in keys or "/" in ours or "\\" in ours:
            raise PlanetrunError(
                f"--key takes OURS=THEIRS, with each of their names once and no slash in ours, "
                f"but got '{flag}'."
            )
        keys[theirs] = ours
    return keys


def parse_lists(flag: str, given: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Reads flags of the form KEY=A,B."""
    lists: dict[str, tuple[str, ...]] = {}
    for text in given:
        key, _, rest = (part.strip() for part in text.partition("="))
        values = tuple(value.strip() for value in rest.split(","))
        if not key or key in lists or not all(values):
            raise PlanetrunError(
                f"{flag} takes KEY=VALUE or KEY=VALUE,VALUE, once for each key, but got '{text}'."
            )
        lists[key] = values
    return lists


def parse_numbers(flag: str, given: Iterable[str]) -> dict[str, tuple[float, ...]]:
    numbers = {}
    for key, values in parse_lists(flag, given).items():
        try:
            numbers[key] = tuple(map(float, values))
        except ValueError:
            numbers[key] = (math.nan,)
        if not all(map(math.isfinite, numbers[key])):
            raise PlanetrunError(f"{flag} takes numbers, but got '{key}={','.join(values)}'.")
        if flag == "--scale" and not all(numbers[key]):
            raise PlanetrunError(f"A --scale of 0 would erase a column of '{key}'. 1 keeps it.")
    return numbers


def parse_resample(text: str | None) -> tuple[str, ...]:
    kinds = tuple(kind.strip() for kind in text.split(",")) if text else ()
    if not set(kinds) <= set(RESAMPLINGS):
        raise PlanetrunError(
            f"--resample takes {', '.join(RESAMPLINGS)} or a list of them, but got '{text}'."
        )
    return kinds


def matches(theirs: str, names: Collection[str]) -> list[str]:
    """What a --key stands for: a name, a list, a pattern, a group or numbered columns."""
    if theirs in names:
        return [theirs]
    if "," in theirs:
        return [name for part in _parts(theirs, names) for name in matches(part, names)]
    found = (
        name
        for name in names
        if fnmatch.fnmatchcase(name, theirs)
        or name.startswith(f"{theirs}/")
        or stem(name) == theirs
    )
    return sorted(found, key=natural) or [name for name in names if plain(name) == theirs.lower()]


def _parts(theirs: str, names: Collection[str]) -> list[str]:
    return [theirs] if theirs in names else [part.strip() for part in theirs.split(",")]


def stem(name: str) -> str | None:
    """`q` for a numbered column such as `q0`, `q_1` or `q[2]`."""
    match = re.fullmatch(r"(.*?[^\W\d_])[ _.\[]?\d+\]?(?: ?[(\[].*[)\]])?", name)
    return match[1] if match else None


def natural(name: object) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", str(name)))]
