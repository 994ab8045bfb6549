"""stable-worldmodel's HDF5: joined rows, `ep_len`, and actions moved one row earlier."""

from collections.abc import Iterator

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.options import Options
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.reader import Log

_INDEX = ("ep_len", "ep_offset")


def recognises(file: Opened, options: Options) -> bool:
    return all(key in file.arrays and key not in options.keys for key in _INDEX)


def read(file: Opened, options: Options) -> Iterator[Log]:
    if not all(key in file.arrays for key in _INDEX):
        raise BadEpisode(file.path, "it lacks 'ep_len' or 'ep_offset'. Pass --format logs.")
    lengths, offsets = (arrays.column(file.path, file.arrays[key]) for key in _INDEX)
    ends = np.cumsum(lengths, dtype=np.int64)
    if not np.array_equal(offsets, ends - lengths):
        raise BadEpisode(file.path, "'ep_offset' and 'ep_len' disagree about its episodes.")
    keys = dict.fromkeys(_INDEX, "")
    yield Log(str(file.path), file.arrays, "action-after", ends=ends.tolist(), keys=keys)
