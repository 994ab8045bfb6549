"""CSV and Parquet tables with a row a step. Numbered columns, such as q0 to q6, form a vector."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, names
from planetrun.data.importers.options import Options, natural, stem
from planetrun.data.importers.read.containers import delimited, parquet
from planetrun.data.importers.read.containers.opened import require
from planetrun.data.importers.reader import Array, Log

_SHARD = re.compile(r"(part)[-.]\d+.*\.parquet|(.*)-\d+-of-\d+.*\.parquet")


class Tables:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._shards: dict[object, list[Path]] = {}

    def claims(self, path: Path) -> bool:
        suffixes = (
            ".csv",
            ".tsv",
            ".parquet",
            *[".txt", ".dat"] * (self._options.format == "table"),
        )
        if path.is_dir() or path.suffix.lower() not in suffixes:
            return False
        self._shards.setdefault(_table_of(path), []).append(path)
        return True

    def read(self, path: Path) -> Iterator[Log]:
        """Reads a table that is split into files when it is given the first of them."""
        require("pyarrow", path)
        paths = sorted(self._shards.pop(_table_of(path), ()), key=natural)
        parts = [self._columns(part) for part in paths]
        if len(parts) > 1 and any(map(names.is_identifier, parts[0])):
            paths, parts = paths[:1], [_stacked(paths, parts)]
        for part, columns in zip(paths, parts, strict=True):
            yield Log(str(part), columns, keys=self._vectors(columns), share=1 / len(parts))

    def _columns(self, path: Path) -> dict[str, Array]:
        options = self._options
        if path.suffix.lower() == ".parquet":
            return parquet.columns(path)
        if (size := path.stat().st_size / 2**20) > options.max_episode_mb:
            raise BadEpisode(
                path,
                f"it has {size:,.0f} MB, and the limit is {options.max_episode_mb:g} MB, since a "
                "CSV file is read whole. Split it, save it as Parquet, or raise --max-episode-mb.",
            )
        return delimited.columns(
            path, lambda x: {k for k, ours in options.named(x).items() if not ours}
        )

    def _vectors(self, columns: dict[str, Array]) -> dict[str, str]:
        """The name of the vector that each numbered column belongs to."""
        groups: dict[str, list[str]] = {}
        given = self._options.named(columns)
        for key in sorted(columns.keys() - given.keys(), key=natural):
            name = stem(key)
            if name and columns[key].shape[1:] == () and arrays.is_numeric(columns[key]):
                groups.setdefault(name, []).append(key)
        taken = {*columns, *given.values()}
        return {
            key: names.safe(name)
            for name, keys in groups.items()
            for key in keys
            if (len(keys) > 1 or name in names.GENERIC) and name not in taken
            if not (
                names.is_record(name, 1) or names.is_other_action(name) or names.is_metadata(name)
            )
        }


def _table_of(path: Path) -> object:
    match = _SHARD.fullmatch(path.name)
    return (path.parent, match[1] or match[2]) if match else path


def _stacked(paths: list[Path], parts: list[dict[str, Array]]) -> dict[str, Array]:
    shapes = [{key: x.shape[1:] for key, x in part.items()} for part in parts]
    for path, found in zip(paths, shapes, strict=True):
        if found != shapes[0]:
            raise BadEpisode(path, f"its columns differ from those of {paths[0].name}.")
    return {key: _one_after_another([part[key] for part in parts]) for key in parts[0]}


def _one_after_another(parts: list[Array]) -> Array:
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    firsts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()

    def read(start: int, stop: int) -> np.ndarray:
        pairs = zip(parts, firsts, strict=False)
        return np.concatenate([x[max(0, start - row) : max(0, stop - row)] for x, row in pairs])

    return arrays.View((firsts[-1], *parts[0].shape[1:]), parts[0].dtype, read)
