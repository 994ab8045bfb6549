"""DreamerV3's replay: each file is a piece of one env's stream, and names the piece after it."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun.data import npz
from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.options import Options
from planetrun.data.importers.read import containers
from planetrun.data.importers.reader import Log

_CHUNK = re.compile(r"\d{8}T\d{6}\w*-(\w+)-(\w+)-(\d+)")
_EXTRAS = re.compile(r"reset|id|consec|(dyn|enc|dec|log)/.*")
_Rows = dict[str, np.ndarray]


class DreamerV3:
    """Reads a whole stream when it is given the first file, and nothing for the others."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._chunks: dict[str, tuple[int, str, Path]] = {}
        self._successors: set[str] = set()

    def claims(self, path: Path) -> bool:
        if self._options.format not in (None, "dreamerv3") or not containers.claims(path):
            return False
        if match := _CHUNK.fullmatch(path.stem):
            # A chunk may have been saved several times as it grew.
            candidate = (int(match[3]), match[2], path)
            self._chunks[match[1]] = max(self._chunks.get(match[1], candidate), candidate)
        return bool(match or self._options.format)

    def read(self, path: Path) -> Iterator[Log | BadEpisode]:
        if not (match := _CHUNK.fullmatch(path.stem)):
            raise BadEpisode(path, "DreamerV3 files must keep their names, which chain them.")
        self._successors = self._successors or {after for _, after, _ in self._chunks.values()}
        name, pending = match[1], list[_Rows]()
        if name in self._successors:
            return
        while name in self._chunks:
            rows, name, path = self._chunks.pop(name)
            try:
                yield from self._split(path, rows, pending)
            except BadEpisode as error:
                yield error
                pending.clear()

    def _split(self, path: Path, rows: int, pending: list[_Rows]) -> Iterator[Log]:
        """`pending` holds the pieces of the episode that the chunks so far left unfinished."""
        options = self._options
        with containers.open_arrays(path, options.max_episode_mb) as file:
            given = options.named(file.arrays)
            used = {
                key: array
                for key, array in file.arrays.items()
                if array.shape and given.get(key, not _EXTRAS.fullmatch(key))
            }
            npz.check_size(path, used, options.max_episode_mb)
            # Early versions save a whole buffer, with garbage past the rows in the file's name.
            chunk = {key: array[:rows] for key, array in used.items()}
        unused = {key: np.zeros(()) for key in file.arrays if key not in used}
        theirs = {given.get(key, key): key for key in chunk}
        for key in {"action", "is_first", "is_last"} - theirs.keys():
            raise BadEpisode(
                path,
                f"it is not an episode: it has no '{key}' among {sorted(chunk)}. If it has another "
                f"name, pass --key {key}=NAME.",
            )
        first, last = (
            arrays.flags(path, theirs[k], chunk[theirs[k]]) for k in ("is_first", "is_last")
        )
        cuts = sorted({0, *np.flatnonzero(first), *(np.flatnonzero(last) + 1), len(first)})
        for start, end in itertools.pairwise(cuts):
            if first[start]:
                pending.clear()
            if first[start] or pending:
                pending.append({key: value[start:end] for key, value in chunk.items()})
            if last[end - 1] and pending:
                episode = _join(path, pending, theirs["action"]) | unused
                yield Log(f"{path} (up to row {end})", episode, one_hot=True, verbatim=True)


def _join(path: Path, pending: list[_Rows], action: str) -> _Rows:
    try:
        episode = {key: np.concatenate([piece[key] for piece in pending]) for key in pending[-1]}
    except (KeyError, ValueError):
        raise BadEpisode(path, "its keys or shapes differ from the chunk's before it.") from None
    pending.clear()
    moved = np.roll(episode[action], 1, axis=0)
    return episode | {action: np.clip(moved, -1, 1) if moved.dtype.kind == "f" else moved}
