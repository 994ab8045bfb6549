"""Splits arrays of `[episodes, steps, ...]` or `[steps, envs, ...]` into a log for each."""

from collections.abc import Iterator, Mapping

import numpy as np

from planetrun import images
from planetrun.data import npz
from planetrun.data.importers import arrays, names
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Array, Log
from planetrun.errors import PlanetrunError

_MASKS = ("mask", "valid", "valids")
_HELD_BYTES = 2**27  # Of the envs that one pass through an array collects.


def split(log: Log, options: Options) -> Iterator[Log]:
    """Yields the log itself if it has no such axis."""
    axis = None if log.verbatim or log.ends is not None else _time_axis(log, options)
    if axis is None:
        yield log
    else:
        yield from along(log, axis)


def along(log: Log, time_axis: int) -> Iterator[Log]:
    """A log for each index of the axis that is not time."""
    batched = {k: x for k, x in log.arrays.items() if len(x.shape) > 1 and arrays.is_numeric(x)}
    sizes = [x.shape[1 - time_axis] for x in batched.values()]
    count = max(sizes, key=sizes.count)
    batched = {k: x for k, x in batched.items() if x.shape[1 - time_axis] == count}
    parts = {key: _Parts(log.where, x, time_axis) for key, x in batched.items()}
    # An empty array is left out as metadata, and --key can still name it.
    others = {key: np.zeros(()) for key in log.arrays if key not in batched}
    steps = min(x.shape[time_axis] for x in batched.values())
    for number in range(count):
        own = {key: part[number] for key, part in parts.items()}
        if time_axis and (used := _used(log, own, number, count)) is not None:
            own = {k: arrays.window(x, 0, used + x.shape[0] - steps) for k, x in own.items()}
        where = f"{log.where} ({'episode' if time_axis else 'env'} {number})"
        yield log._replace(where=where, arrays=own | others, share=log.share / count)


def _used(log: Log, own: Mapping[str, Array], number: int, count: int) -> int | None:
    """How many of an episode's steps are not padding, if an array says."""
    steps = min(x.shape[0] for x in own.values())
    for key, array in log.arrays.items():
        if key in (*names.LENGTHS, "length") and array.shape == (count,):
            return int(np.clip(arrays.column(log.where, array)[number], 0, steps))
        if key in _MASKS and key in own and own[key].shape == (steps,):
            valid = arrays.column(log.where, own[key]) != 0
            if valid[: valid.sum()].all():
                return int(valid.sum())
    return None


class _Parts:
    """Gives each episode's or env's rows of one array."""

    def __init__(self, where: str, array: Array, time_axis: int) -> None:
        self._where, self._time_axis = where, time_axis
        self._array = array
        self._first, self._held = 0, np.zeros(0)

    def __getitem__(self, number: int) -> Array:
        array = self._array
        shape = (array.shape[self._time_axis], *array.shape[2:])
        fit = _HELD_BYTES // max(1, arrays.size_of(array) // array.shape[1 - self._time_axis])

        def read(start: int, stop: int) -> np.ndarray:
            if not self._time_axis and not fit:
                blocks = arrays.blocks(self._where, array, start, stop)
                return np.concatenate([block[:, number].copy() for block in blocks])
            if not 0 <= number - self._first < len(self._held):
                self._hold(number, fit)
            return self._held[number - self._first, start:stop]

        return arrays.View(shape, array.dtype, read)

    def _hold(self, number: int, fit: int) -> None:
        self._first, self._held = number, np.zeros(0)
        if self._time_axis:
            self._held = arrays.take(self._where, self._array, number, number + 1)
        else:
            blocks = arrays.blocks(self._where, self._array, 0, self._array.shape[0])
            columns = [block[:, number : number + fit].copy() for block in blocks]
            self._held = np.concatenate(columns).swapaxes(0, 1)


def _time_axis(log: Log, options: Options) -> int | None:
    given = {**log.keys, **options.named(log.arrays)}
    action, outcomes, seen = None, [], {}
    for key, array in log.arrays.items():
        name = given.get(key, names.plain(key))
        role = names.USUAL.get(name) or names.RARER.get(name)
        if not name or not array.shape or not arrays.is_numeric(array) or names.is_metadata(key):
            continue
        if role == "action":
            action = array
        elif role:
            outcomes += [array] * (role == "reward" or len(array.shape) > 1)
        elif len(array.shape) > 1:
            seen[key] = array
    if action is None or len(action.shape) < 2 or not seen or 0 in action.shape:
        return None
    rows, columns = action.shape[:2]
    if any(x.shape[0] - rows not in (0, 1) or x.shape[1:2] == () for x in outcomes):
        return None
    if any(
        x.shape[0] - rows not in (0, 1) or x.shape[1] - columns not in (0, 1) for x in seen.values()
    ):
        return None
    key, widest = max(seen.items(), key=lambda pair: arrays.width(pair[1]))
    if outcomes and columns > 1:
        if any(x.shape[1] - columns not in (0, 1) for x in outcomes):
            return None
    elif (
        len(widest.shape) < 3
        or (len(widest.shape) == 4 and images.layout(widest.shape[1:]))
        or (len(action.shape) < 3 and (action.dtype.kind == "f" or widest.shape[1] == columns))
    ):
        return None
    if widest.shape[:2] != (rows, columns):
        return int(widest.shape[1] > columns)
    if columns == 1 or rows == 1:
        return int(rows == 1)
    if rows != columns and options.episode_length in (rows, columns):
        return int(options.episode_length == columns)
    npz.check_size(log.where, {key: arrays.window(widest, 0, 1)}, options.max_episode_mb)
    sample = _sample(log.where, widest)
    drifts = [_drifts(sample.swapaxes(0, axis)) for axis in (0, 1)]
    if min(sample.shape[:2]) >= 8 and drifts[0] != drifts[1]:
        return 1 if drifts[1] else 0 if outcomes else None
    down, across = (np.median(np.abs(np.diff(sample, axis=i)).mean(axis=2)) for i in (0, 1))
    if min(down, across) < max(down, across) / 2:
        return 1 if across < down else 0 if outcomes else None
    raise PlanetrunError(
        f"{log.where}: '{key}' has shape {list(widest.shape)}, and nothing says which of its first "
        f"two axes is time. For [episodes, steps, ...] pass --episode-length {columns}, and for "
        f"[steps, envs, ...] pass --episode-length {rows}."
    )


def _sample(where: str, array: Array) -> np.ndarray:
    """The start of the first two axes, as `[rows, columns, values]`."""
    count = max(2, min(64, arrays.rows_in_block(array)))
    parts = []
    for row in range(min(count, array.shape[0])):
        values = arrays.take(where, array, row, row + 1)[0, :64]
        values = values.reshape(len(values), -1)
        parts.append(values[:, :: values.shape[1] // 1024 | 1].astype(np.float64))
    return np.nan_to_num(np.stack(parts))


def _drifts(sample: np.ndarray) -> bool:
    """Whether values grow apart along the first axis, as they do in time but not between envs."""
    lag = min(8, len(sample) // 2)
    near, far = (np.abs(sample[n:] - sample[:-n]).mean(axis=(0, 1)) for n in (1, lag))
    return bool((near < 0.6 * far).sum() > (far > 0).sum() / 4)
