"""npz files, whose large arrays are unpacked a slice at a time."""

import contextlib
import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.read.containers.opened import Damaged, Opened
from planetrun.data.importers.reader import Array


def open_arrays(path: Path, stack: contextlib.ExitStack, max_mb: float) -> Opened:
    archive = stack.enter_context(zipfile.ZipFile(path))
    found: dict[str, Array] = {}
    for name in archive.namelist():
        if name.endswith(".npy"):
            member = _Member(path, name[:-4], stack.enter_context(archive.open(name)), max_mb)
            scalar = not member.shape and arrays.is_numeric(member)
            view = arrays.View(member.shape, member.dtype, member.read)
            found[name[:-4]] = member.read(0, 1).reshape(()) if scalar else view
    return Opened(path, found, {})


class _Member:
    """An npy file in a zip. A large one is unpacked as its rows are asked for."""

    def __init__(self, path: Path, key: str, file: Any, max_mb: float) -> None:
        self._path, self._key, self._file, self._max_mb = path, key, file, max_mb
        npy = np.lib.format
        old = npy.read_magic(file) == (1, 0)
        header = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        self.shape, self._fortran, self.dtype = header
        self._start = file.tell()
        self._whole: np.ndarray | None = None
        if min(self.shape, default=0) < 0:
            raise BadEpisode(path, f"'{key}' claims the shape {list(self.shape)}.")

    def read(self, start: int, stop: int) -> np.ndarray:
        if self.dtype.hasobject:
            raise BadEpisode(
                self._path,
                f"'{self._key}' is a pickled object array, which is never loaded. Save it as "
                f"numbers, or drop it with --key ={self._key}.",
            )
        size = arrays.size_of(self)
        if size > arrays.SMALL_BYTES and not self._fortran:
            row = arrays.width(self)
            return self._values(start * row, (stop - start) * row).reshape(-1, *self.shape[1:])
        if size > max(self._max_mb * 2**20, arrays.SMALL_BYTES):
            raise BadEpisode(
                self._path,
                f"'{self._key}' is in Fortran order, so its {size / 2**20:,.0f} MB must be read "
                f"at once, and the limit is {self._max_mb:g} MB. Raise --max-episode-mb.",
            )
        if self._whole is None:
            values = self._values(0, math.prod(self.shape))
            self._whole = values.reshape(self.shape or 1, order="F" if self._fortran else "C")
        return self._whole[start:stop]

    def _values(self, first: int, count: int) -> np.ndarray:
        try:
            self._file.seek(self._start + first * self.dtype.itemsize)
            return np.frombuffer(self._file.read(count * self.dtype.itemsize), self.dtype, count)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise Damaged(self._path, f"it is empty, truncated or unreadable ({error}).") from None
