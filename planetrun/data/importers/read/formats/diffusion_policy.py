"""Diffusion Policy's replay buffer: joined arrays in `data/`, and `meta/episode_ends`."""

from collections.abc import Iterator

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.options import Options
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.reader import Log

_ENDS = "meta/episode_ends"


def recognises(file: Opened, options: Options) -> bool:
    return _ENDS in file.arrays


def read(file: Opened, options: Options) -> Iterator[Log]:
    if _ENDS not in file.arrays:
        raise BadEpisode(file.path, f"it has no '{_ENDS}'. Pass --format logs.")
    ends = arrays.column(file.path, file.arrays[_ENDS]).tolist()
    notes = []
    if (file.path.parent / "videos").is_dir():
        notes.append(f"The cameras in {file.path.parent / 'videos'} are not read.")
    yield Log(str(file.path), file.group("data"), "after", ends=ends, notes=notes)
