"""Views of arrays that stay on disk, and reading them a block at a time."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import names
from planetrun.data.importers.reader import Array

BLOCK_BYTES = 2**24  # What is read at once.
SMALL_BYTES = 2**26  # An array up to this size may be read whole.


class View:
    """An array whose rows `read(start, stop)` gives."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[int, int], np.ndarray]
    ) -> None:
        self.shape, self.dtype, self._read = shape, np.dtype(dtype), read

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        if stop <= start:
            return np.zeros((0, *self.shape[1:]), self.dtype)
        return self._read(start, stop)


def width(array: Array) -> int:
    return math.prod(array.shape[1:])


def size_of(array: Array) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def is_numeric(array: Array) -> bool:
    return array.dtype.kind in "buif"


def take(where: object, array: Array, start: int, stop: int) -> np.ndarray:
    try:
        return np.asarray(array[start:stop])
    except (OSError, ValueError, RuntimeError) as error:
        raise BadEpisode(where, f"it is truncated or unreadable ({error}).") from None


def take_flat(where: object, array: Array, start: int, stop: int) -> np.ndarray:
    """Those rows as `[rows, values]`."""
    return take(where, array, start, stop).reshape(stop - start, -1)


def blocks(where: object, array: Array, start: int, stop: int) -> Iterator[np.ndarray]:
    step = rows_in_block(array)
    for row in range(start, stop, step):
        yield take(where, array, row, min(row + step, stop))


def rows_in_block(array: Array) -> int:
    return max(1, BLOCK_BYTES // max(1, width(array) * array.dtype.itemsize))


def column(where: object, array: Array) -> np.ndarray:
    """All rows of an array with one value a row, as `[rows]`."""
    if not array.shape or size_of(array) > 16 * SMALL_BYTES:
        raise BadEpisode(where, f"an array of shape {list(array.shape)} cannot be a column.")
    return take(where, array, 0, array.shape[0]).ravel()


def flags(where: object, name: str, array: Array) -> np.ndarray:
    """A column of flags as bool `[rows]`. Its name says whether zero or nonzero sets a flag."""
    if not array.shape or width(array) != 1 or not is_numeric(array):
        raise BadEpisode(
            where, f"'{name}' must hold one flag a row, but has shape {list(array.shape)}."
        )
    values = column(where, array)
    if not np.isfinite(values).all():
        row = np.isfinite(values).argmin()
        raise BadEpisode(where, f"'{name}' holds NaN or infinity in row {row}.")
    return (values != 0) != (names.plain(name) in names.INVERTED)


def in_memory(where: object, array: Array) -> Array:
    """Reads a small array whole, since it will be gone through several times."""
    return take(where, array, 0, array.shape[0]) if size_of(array) <= SMALL_BYTES else array


def window(array: Array, start: int, stop: int) -> Array:
    if isinstance(array, np.ndarray):
        return array[start:stop]
    shape = (stop - start, *array.shape[1:])
    return View(shape, array.dtype, lambda a, b: array[start + a : start + b])


def mapped(array: Array, function: Callable[[np.ndarray], np.ndarray]) -> View:
    """Applies a function of rows as they are read."""
    like = function(np.zeros((1, *array.shape[1:]), array.dtype))
    shape = (array.shape[0], *like.shape[1:])
    return View(shape, like.dtype, lambda a, b: function(np.asarray(array[a:b])))


def picked(array: Array, order: np.ndarray) -> Array:
    """The rows `order` of an array."""
    if isinstance(array, np.ndarray):
        return array[order]

    def read(start: int, stop: int) -> np.ndarray:
        rows = order[start:stop]
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return np.concatenate([array[run[0] : run[-1] + 1] for run in runs])

    return View((len(order), *array.shape[1:]), array.dtype, read)


def joined(parts: list[Array]) -> Array:
    """Arrays with equal numbers of rows, flattened and side by side."""
    if len(parts) == 1:
        return parts[0]

    def read(start: int, stop: int) -> np.ndarray:
        return np.hstack([np.reshape(part[start:stop], (stop - start, -1)) for part in parts])

    shape = (parts[0].shape[0], sum(map(width, parts)))
    return View(shape, np.result_type(*(part.dtype for part in parts)), read)
