"""Opens any npz file safely: within a size limit, without pickles, and one array at a time."""

import contextlib
import functools
import hashlib
import io
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from planetrun.errors import PlanetrunError

DEFAULT_MAX_MB = 2048.0
# An npy file starts with 8 bytes of magic and version, and 2 or 4 that give its header's length.
_NPY_PREFIX, _LONGEST_NPY_HEADER = 12, 10_000
_PIECE_BYTES = 2**23


class BadEpisode(PlanetrunError):
    """A file that cannot be used. `reason` names the key at fault, if there is one."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


class Header(NamedTuple):
    """An array's shape and type."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def describe(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class _Member(NamedTuple):
    header: Header
    order: Literal["C", "F"]
    start: int  # Of the values, in the unpacked npy file.


@functools.lru_cache(4096)  # Most files repeat a header, and parsing one costs more than unzipping.
def _parse_header(raw: bytes) -> _Member:
    file, npy = io.BytesIO(raw), np.lib.format
    old = npy.read_magic(file) == (1, 0)
    shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    return _Member(Header(shape, dtype), "F" if fortran else "C", file.tell())


class Archive:
    """An open npz whose headers passed the size limit. Arrays are unpacked only when asked for."""

    def __init__(
        self, path: Path, archive: zipfile.ZipFile, max_mb: float, ignored: Collection[str]
    ) -> None:
        self._path, self._archive = path, archive
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        self._members = {key: self._describe(key) for key in names if key not in ignored}
        self.headers = {key: member.header for key, member in self._members.items()}
        check_size(path, self.headers, max_mb)

    @property
    def identity(self) -> str:
        """A digest of the checksums that the zip holds, so that nothing need be unpacked."""
        members = sorted((m.filename, m.CRC, m.file_size) for m in self._archive.infolist())
        return hashlib.blake2b(repr(members).encode(), digest_size=8).hexdigest()

    def _describe(self, key: str) -> _Member:
        with self._archive.open(key + ".npy") as file:
            # The header is one line, whose length in the prefix may itself read as a line end.
            member = _parse_header(file.read(_NPY_PREFIX) + file.readline(_LONGEST_NPY_HEADER))
        shape, dtype = member.header
        if dtype.hasobject:
            raise BadEpisode(
                self._path,
                f"'{key}' is a pickled object array, which is never loaded. Save it as numbers.",
            )
        if min(shape, default=0) < 0:
            raise BadEpisode(self._path, f"'{key}' claims the shape {list(shape)}.")
        return member

    def __getitem__(self, key: str) -> np.ndarray:
        (shape, dtype), order, start = self._members[key]
        count = math.prod(shape)
        with self._archive.open(key + ".npy") as file:
            raw = file.read(start + count * dtype.itemsize)
        return np.frombuffer(raw, dtype, count, start).reshape(shape, order=order).copy()

    def pieces(self, key: str) -> Iterator[np.ndarray]:
        """The rows of an array, a few megabytes at a time."""
        (shape, dtype), order, start = self._members[key]
        if order == "F":
            yield self[key]
            return
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        step = max(1, _PIECE_BYTES // row_bytes)
        with self._archive.open(key + ".npy") as file:
            file.read(start)
            for first in range(0, shape[0], step):
                count = min(step, shape[0] - first)
                yield np.frombuffer(file.read(count * row_bytes), dtype).reshape(count, *shape[1:])


def check_size(path: object, headers: Mapping[str, Header], max_mb: float) -> None:
    sizes = {key: math.prod(h.shape) * h.dtype.itemsize for key, h in headers.items()}
    if sum(sizes.values()) > max_mb * 2**20:
        raise BadEpisode(
            path,
            f"it would unpack to {sum(sizes.values()) / 2**20:,.0f} MB, most of it in "
            f"'{max(sizes, key=sizes.__getitem__)}', and the limit is {max_mb:g} MB. Raise "
            "data.max_episode_mb (--max-episode-mb for import and inspect) if that is right.",
        )


@contextlib.contextmanager
def open_npz(
    path: Path, max_mb: float = DEFAULT_MAX_MB, ignored: Collection[str] = ()
) -> Iterator[Archive]:
    """Opens any npz. Damage found on opening or on reading is raised as `BadEpisode`."""
    damage = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError)
    try:
        with zipfile.ZipFile(path) as archive:
            yield Archive(path, archive, max_mb, ignored)
    except damage as error:
        raise BadEpisode(path, f"it is empty, truncated or unreadable ({error}).") from None
