"""Opens npz, HDF5 and zarr files as arrays by name. The values stay on disk until sliced."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers import hdf5, npz_files, zarr_groups
from planetrun.data.importers.read.containers.opened import Opened

_HDF5_SUFFIXES = (".h5", ".hdf5")


def claims(path: Path) -> bool:
    if path.is_dir():
        return (path / ".zgroup").is_file() or (path / "zarr.json").is_file()
    return path.name.lower().endswith((".npz", ".zarr.zip", *_HDF5_SUFFIXES))


def stored_bytes(path: Path) -> int:
    return sum(x.stat().st_size for x in (path, *path.rglob("*")) if x.is_file())


@contextlib.contextmanager
def open_arrays(path: Path, max_mb: float) -> Iterator[Opened]:
    suffix = path.suffix.lower()
    try:
        with contextlib.ExitStack() as stack:
            if suffix in _HDF5_SUFFIXES and path.is_file():
                yield hdf5.open_arrays(path, stack)
            elif suffix == ".npz" and path.is_file():
                yield npz_files.open_arrays(path, stack, max_mb)
            else:
                yield zarr_groups.open_arrays(path, stack)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise BadEpisode(path, f"it is empty, truncated or unreadable ({error}).") from None
