"""Refuses, from their headers alone, files that would exhaust memory or take long to no purpose."""

import contextlib
import importlib.util
import math
import os
import sys
from pathlib import Path

from planetrun import images
from planetrun.data.episode import DEFAULT_MAX_MB, BadEpisode
from planetrun.data.importers import arrays, names
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Log

# Finding episodes holds numbers, flags and measures of motion for every row of a log at once.
_BYTES_A_ROW = 56
# Deflate packs zeros 1,000 to 1. Real vectors stay far below that, and plain scenes may pass it.
_MOST_PACKED, _MOST_PACKED_IMAGES = 800, 10_000
_PARQUET_WIDTHS = {"BOOLEAN": 1, "INT32": 1, "INT64": 8, "FLOAT": 4, "DOUBLE": 8}  # At least.
_WIDEST_HELD = 1024  # Wider columns of a Parquet file stay on disk.


def check_log(log: Log, stored: int, options: Options) -> None:
    """Checks the arrays that will be read of a log whose file has `stored` bytes."""
    given = dict.fromkeys(filter(names.is_metadata, log.arrays), "")
    given |= {**log.keys, **options.named(log.arrays)}
    read = {
        key: array
        for key, array in log.arrays.items()
        if given.get(key) != "" and array.shape and arrays.is_numeric(array)
    }
    # An array may hold many episodes, so a lowered limit on one does not count.
    limit = max(options.max_episode_mb, DEFAULT_MAX_MB) * 2**20
    for key, array in sorted(read.items(), key=lambda pair: -arrays.size_of(pair[1])):
        size, what = arrays.size_of(array), f"'{key}' has shape {list(array.shape)}"
        packed = _MOST_PACKED_IMAGES if images.layout(array.shape[1:][-3:]) else _MOST_PACKED
        if size > max(limit, packed * stored):
            raise BadEpisode(
                log.where,
                f"{what}, which is {_gb(size)}, in a file of {stored / 2**10:,.0f} KB, so nearly "
                "all of it is blank or was never written. Save only the rows that were filled, or "
                f"drop it with --key ={key}. If it is real data, pass --max-episode-mb "
                f"{math.ceil(size / 2**20)}.",
            )
        if log.ends is None:
            _check_memory(log.where, what, array.shape[0] * _BYTES_A_ROW)


def check_parquet(path: Path) -> None:
    """Checks a table, whose numbers are read whole. Its reader reports any other fault."""
    if not importlib.util.find_spec("pyarrow"):
        return
    import pyarrow.parquet

    with contextlib.suppress(pyarrow.ArrowException, OSError):
        table = pyarrow.parquet.read_metadata(path)
        groups = map(table.row_group, range(table.num_row_groups))
        size = sum(
            column.num_values * _PARQUET_WIDTHS.get(column.physical_type, 0)
            for group in groups
            for column in map(group.column, range(group.num_columns))
            if column.num_values <= _WIDEST_HELD * group.num_rows
        )
        what = f"it has {table.num_rows:,} rows of {table.num_columns:,} columns"
        _check_memory(path, what, size + table.num_rows * _BYTES_A_ROW)


def _check_memory(where: object, what: str, needed: int) -> None:
    if needed > (memory := _memory()):
        raise BadEpisode(
            where,
            f"{what}, so importing it would take at least {_gb(needed)} of memory, and this "
            f"process may use {_gb(memory)}. Split it into files of fewer episodes.",
        )


def _memory() -> float:
    """The bytes that the machine, a container and `ulimit` allow."""
    if sys.platform == "win32":
        return math.inf
    import resource

    caps = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    caps += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    with contextlib.suppress(OSError, ValueError):  # It holds "max" where there is no cap.
        caps.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(cap for cap in caps if cap > 0)


def _gb(size: float) -> str:
    return f"{size / 2**30:,.1f} GB"
