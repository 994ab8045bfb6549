"""Parquet and Arrow columns as arrays. Those that hold images stay on disk."""

import contextlib
import importlib.util
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, frames
from planetrun.data.importers.read.containers import lfs
from planetrun.data.importers.reader import Array

_BATCH_ROWS = 16


@contextlib.contextmanager
def _reading(path: object) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise BadEpisode(path, f"it is empty, truncated or unreadable ({reason}).") from None


def _open(path: Path) -> Any:
    import pyarrow.parquet

    lfs.refuse_pointer(path)
    # With a buffer, a column is read a page at a time, and not a row group at a time.
    return pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)


def has_columns(path: Path, wanted: Collection[str]) -> bool:
    with contextlib.suppress(BadEpisode):
        if importlib.util.find_spec("pyarrow"):
            with _reading(path), _open(path) as file:
                return set(wanted) <= set(file.schema_arrow.names)
    return False


def rows(path: Path) -> Iterator[dict[str, Any]]:
    """Each row of a Parquet file or an Arrow stream, as columns of one value."""
    import pyarrow

    with _reading(path):
        if path.suffix == ".arrow":
            batches = pyarrow.ipc.open_stream(pyarrow.memory_map(str(path)))
        else:
            batches = _open(path).iter_batches(1)
        for batch in batches:
            for row in range(len(batch)):
                yield {name: batch[name][row : row + 1] for name in batch.schema.names}


def records(path: Path, wanted: re.Pattern[str]) -> list[dict[str, Any]]:
    """The rows of a small file as Python values, in the columns whose names match."""
    with _reading(path), _open(path) as file:
        names = [name for name in file.schema_arrow.names if wanted.fullmatch(name)]
        return file.read(names).to_pylist()


def columns(path: Path, wanted: Collection[str] | None = None) -> dict[str, Array]:
    """A file's columns. A struct's fields are columns of their own, unless it is an image."""
    found: dict[str, Array] = {}
    with _reading(path):
        file = _open(path)
        if not file.metadata.num_rows:
            raise BadEpisode(path, "it has no rows.")
        for field in file.schema_arrow:
            for name in _leaves(field.name, field.type):
                if wanted is None or field.name in wanted:
                    found["/".join(name)] = _Column(path, file, name).view()
    return found


def _leaves(name: str, kind: Any) -> Iterator[tuple[str, ...]]:
    import pyarrow

    if pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") < 0:
        for field in kind:
            yield from ((name, *rest) for rest in _leaves(field.name, field.type))
    else:
        yield (name,)


class _Column:
    """Reads on from where it last stopped."""

    def __init__(self, path: Path, file: Any, name: tuple[str, ...]) -> None:
        self._path, self._file, self._name = path, file, name
        self._batches: Iterator[np.ndarray] = iter(())
        self._first, self._held = 0, next(self._read(0, 1))
        self._shape = (file.metadata.num_rows, *self._held.shape[1:])
        self._size = _BATCH_ROWS
        if self._held.dtype.kind != "O":
            self._size = max(1, arrays.BLOCK_BYTES // max(1, self._held.nbytes))
        self._dtype, self._held = self._held.dtype, self._held[:0]

    def view(self) -> Array:
        """A column of vectors is read whole, since a missing row changes its type."""
        small = len(self._shape) == 1 or (len(self._shape) == 2 and self._shape[1] <= 1024)
        if small and self._dtype.kind != "O":
            with contextlib.suppress(BadEpisode):  # Raised again if the column is used.
                return np.concatenate(list(self._read(0, self._size)))
        return arrays.View(self._shape, self._dtype, self._rows)

    def _read(self, group: int, size: int) -> Iterator[np.ndarray]:
        groups, key = range(group, self._file.num_row_groups), "/".join(self._name)
        with _reading(self._path):
            for batch in self._file.iter_batches(size, groups, [self._name[0]], use_threads=False):
                values = batch[self._name[0]]
                for field in self._name[1:]:
                    values = values.field(field)
                yield to_numpy(self._path, key, values)

    def _rows(self, start: int, stop: int) -> np.ndarray:
        if start < self._first or not len(self._held):
            sizes = [
                self._file.metadata.row_group(i).num_rows for i in range(self._file.num_row_groups)
            ]
            group = int(np.cumsum(sizes).searchsorted(start, "right"))
            self._first, self._held = sum(sizes[:group]), self._held[:0]
            self._batches = self._read(group, self._size)
        parts = []
        while start < stop:
            while start >= self._first + len(self._held):
                self._first, self._held = self._first + len(self._held), self._held[:0]
                self._held = next(self._batches)
            parts.append(self._held[start - self._first : stop - self._first])
            start += len(parts[-1])
        return np.concatenate(parts)


def to_numpy(where: object, key: str, values: Any) -> np.ndarray:
    """`[rows, ...]` for nested lists, bytes for image files, and seconds for times."""
    import pyarrow
    import pyarrow.compute

    types, shape = pyarrow.types, [len(values)]
    while True:
        kind = values.type
        if isinstance(kind, pyarrow.BaseExtensionType):
            values = values.storage
            if isinstance(kind, pyarrow.FixedShapeTensorType):
                return to_numpy(where, key, values).reshape(*shape, *kind.shape)
        elif types.is_dictionary(kind):
            values = values.dictionary_decode()
        elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
            lengths = pyarrow.compute.list_value_length(values).drop_null().unique().to_pylist()
            if len(lengths) > 1 or (values.null_count and len(shape) > 1):
                raise BadEpisode(
                    where, f"the rows of '{key}' differ in length. Drop it with --key ={key}."
                )
            if values.null_count:  # A missing row, such as the last action, reads as NaN.
                there = to_numpy(where, key, values.drop_null())
                filled = np.full((len(values), *there.shape[1:]), np.nan)
                filled[values.is_valid().to_numpy(zero_copy_only=False)] = there
                return filled
            values, shape = values.flatten(), [*shape, lengths[0] if lengths else 0]
        else:
            break
    if types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        values, kind = values.field("bytes"), pyarrow.binary()
    if types.is_binary(kind) or types.is_large_binary(kind):
        return values.to_numpy(zero_copy_only=False).astype(frames.FILES).reshape(shape)
    if types.is_string(kind) or types.is_large_string(kind):
        return np.array(values.fill_null("").to_pylist(), str).reshape(shape)
    if types.is_decimal(kind) or (types.is_boolean(kind) and values.null_count):
        values = values.cast(pyarrow.float64())
    result = values.to_numpy(zero_copy_only=False)
    if result.dtype.kind in "mM":
        result = (result - np.zeros((), result.dtype)) / np.timedelta64(1, "s")
    return np.full(shape, "") if result.dtype.kind == "O" else result.reshape(shape)
