"""Users' own arrays, and D4RL's: one episode a file, many joined, or one in each HDF5 group."""

import re
from collections.abc import Iterable, Iterator

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import names
from planetrun.data.importers.options import Options, matches
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.reader import Array, Log


def recognises(file: Opened, options: Options) -> bool:
    return True


def read(file: Opened, options: Options) -> Iterator[Log | BadEpisode]:
    actions = [
        flag.split(",")[0].strip()
        for flag, ours in options.keys.items()
        if ours in ("action", "actions")
    ]
    actions += names.ACTIONS
    groups: dict[str, None] = {}
    if not any(matches(action, file.arrays) for action in actions):
        pattern = re.compile(rf"(.+?)/({'|'.join(map(re.escape, actions))})(/|$)")
        found = {match[1]: None for match in map(pattern.match, file.arrays) if match}
        # `demo_0/obs/actions` is an observation of `demo_0`.
        groups = {name: None for name in found if not any(p in found for p in _parents(name))}
    if not groups:
        yield Log(str(file.path), file.arrays)
        return
    for name, inner in split(file, groups).items():
        yield Log(f"{file.path} ({name})", inner, share=1 / len(groups))


def split(file: Opened, groups: Iterable[str]) -> dict[str, dict[str, Array]]:
    """The arrays of each group, and of groups named like them that lack their actions."""
    found: dict[str, dict[str, Array]] = {name: {} for name in groups}
    forms = {_form(name) for name in found}
    for key, array in file.arrays.items():
        for name in _parents(key):
            if _form(name) in forms:
                found.setdefault(name, {})[key.removeprefix(f"{name}/")] = array
                break
    return found


def _form(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _parents(name: str) -> Iterator[str]:
    return (name[: match.start()] for match in re.finditer("/", name))
