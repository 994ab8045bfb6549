"""zarr groups, in a directory or a zip file."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.read.containers.opened import Opened, require
from planetrun.data.importers.reader import Array


def open_arrays(path: Path, stack: contextlib.ExitStack) -> Opened:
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
