"""Opens npz, HDF5 and zarr files as arrays by name. The values stay on disk until sliced."""

import contextlib
import functools
import importlib.util
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.reader import Array
from planetrun.errors import PlanetrunError, missing_extra

_HDF5_SUFFIXES = (".h5", ".hdf5")


class Opened(NamedTuple):
    path: Path
    arrays: dict[str, Array]
    attributes: dict[str, Any]  # Of an HDF5 file's root and its group `data`.
    attribute: Callable[[str, str], Any] = lambda group, name: None  # Of any HDF5 group.

    def group(self, name: str) -> dict[str, Array]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): x for k, x in self.arrays.items() if k.startswith(prefix)}


class Damaged(BadEpisode):
    """A failed checksum, which also condemns the rows that were read before it."""


def claims(path: Path) -> bool:
    if path.is_dir():
        return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()
    return path.name.lower().endswith((".npz", ".zarr.zip", *_HDF5_SUFFIXES))


def stored_bytes(path: Path) -> int:
    return sum(x.stat().st_size for x in (path, *path.rglob("*")) if x.is_file())


def require(package: str, what: object) -> None:
    if not importlib.util.find_spec(package):
        raise missing_extra(str(what), "import")


@contextlib.contextmanager
def open_arrays(path: Path, max_mb: float) -> Iterator[Opened]:
    suffix = path.suffix.lower()
    try:
        with contextlib.ExitStack() as stack:
            if suffix in _HDF5_SUFFIXES and path.is_file():
                yield _open_hdf5(path, stack)
            elif suffix == ".npz" and path.is_file():
                yield _open_npz(path, stack, max_mb)
            else:
                yield _open_zarr(path, stack)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise BadEpisode(path, f"it is empty, truncated or unreadable ({error}).") from None


def _open_hdf5(path: Path, stack: contextlib.ExitStack) -> Opened:
    require("h5py", path)
    import h5py

    with contextlib.suppress(ImportError):
        importlib.import_module("hdf5plugin")  # Gives h5py Blosc, Zstandard and LZ4.
    file = stack.enter_context(h5py.File(path, "r", locking=False))
    found: dict[str, Array] = {}

    def view(key: str, dataset: Any) -> Array:
        # An open dataset keeps a cache of chunks, which thousands of groups would add up.
        if not dataset.shape:
            numeric = dataset.shape is not None and arrays.is_numeric(dataset)
            return np.asarray(dataset if numeric else "")
        return arrays.View(dataset.shape, dataset.dtype, functools.partial(read, key))

    def read(key: str, start: int, stop: int) -> np.ndarray:
        dataset = file[key]
        try:
            return dataset[start:stop]
        except OSError:
            layout = dataset.id.get_create_plist()
            filters = (layout.get_filter(number)[0] for number in range(layout.get_nfilters()))
            if all(map(h5py.h5z.filter_avail, filters)):
                raise
        raise PlanetrunError(
            f"{path}: '{key}' is compressed with a plugin of HDF5. Run: pip install hdf5plugin"
        )

    file.visititems(
        lambda key, x: found.update({key: view(key, x)} if isinstance(x, h5py.Dataset) else {})
    )
    inner = file["data"].attrs if "data" in file else {}
    return Opened(path, found, {**file.attrs, **inner}, lambda x, name: file[x].attrs.get(name))


def _open_zarr(path: Path, stack: contextlib.ExitStack) -> Opened:
    require("zarr", path)
    import zarr

    store: Any = path
    if path.is_file():
        store = stack.enter_context(zarr.storage.ZipStore(path, mode="r"))
    found: dict[str, Array] = {}
    try:
        root = zarr.open_group(store, mode="r")
        for key, member in sorted(root.members(max_depth=None), key=lambda pair: pair[0]):
            if isinstance(member, zarr.Array):
                found[key] = _zarr_view(member)
    except (KeyError, TypeError, ValueError) as error:
        raise BadEpisode(
            path,
            f"zarr cannot open it ({error}). If it needs another codec, save it again with one "
            "of numcodecs' own.",
        ) from None
    return Opened(path, found, {})


def _zarr_view(array: Any) -> Array:
    codecs = str(array.metadata.to_dict()).lower()
    if "pickle" in codecs or not arrays.is_numeric(array):
        # Never decoded: zarr would run whichever codec the file names.
        return np.broadcast_to(np.array(""), array.shape)
    if not array.shape:
        return np.asarray(array[()])
    held: dict[int, np.ndarray] = {}
    rows = array.chunks[0]

    def read(start: int, stop: int) -> np.ndarray:
        """Unpacks a chunk once, however many episodes or blocks it holds."""
        if stop - start > rows:
            return array[start:stop]
        parts = []
        for first in range(start - start % rows, stop, rows):
            if first not in held:
                held.clear()
                held[first] = array[first : first + rows]
            parts.append(held[first][max(0, start - first) : stop - first])
        return np.concatenate(parts)

    return arrays.View(array.shape, array.dtype, read)


def _open_npz(path: Path, stack: contextlib.ExitStack, max_mb: float) -> Opened:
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
