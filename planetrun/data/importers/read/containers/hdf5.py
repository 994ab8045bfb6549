"""HDF5 files, whose datasets are read a slice at a time."""

import contextlib
import functools
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np

from planetrun.data.importers import arrays
from planetrun.data.importers.read.containers.opened import Opened, require
from planetrun.data.importers.reader import Array
from planetrun.errors import PlanetrunError


def open_arrays(path: Path, stack: contextlib.ExitStack) -> Opened:
    require("h5py", path)
    import h5py

    with contextlib.suppress(ImportError):
        importlib.import_module("hdf5plugin")  # Gives h5py Blosc, Zstandard and LZ4.
    file = stack.enter_context(h5py.File(path, "r", locking=False))
    found: dict[str, Array] = {}
    # An open dataset keeps a cache of chunks, which thousands of groups would add up.
    opened = functools.lru_cache(maxsize=4)(file.__getitem__)

    def view(key: str, dataset: Any) -> Array:
        if not dataset.shape:
            numeric = dataset.shape is not None and arrays.is_numeric(dataset)
            return np.asarray(dataset if numeric else "")
        return arrays.View(dataset.shape, dataset.dtype, functools.partial(read, key))

    def read(key: str, start: int, stop: int) -> np.ndarray:
        dataset = opened(key)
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
