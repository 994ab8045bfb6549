"""What a topic holds at the times of an episode's rows."""

import collections
import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import frames
from planetrun.data.importers.read.formats.rosbag import clock, pictures
from planetrun.data.importers.read.formats.rosbag.topics import Bag, Stream, Tap

_MOST_BAD = 5  # Successive images that the one before them may stand in for.


def paths(tap: Tap) -> list[str]:
    return list(dict.fromkeys(x for stream in tap.streams.values() for x in stream.columns))


def pulses(tap: Tap, may_rest: bool, command: bool) -> Iterator[clock.Pulse]:
    """One for each group of columns that are sent together."""
    groups = collections.defaultdict[tuple[Stream, ...], list[str]](list)
    for path in paths(tap):
        groups[tuple(x for form, x in tap.streams.items() if path in form)].append(path)
    for streams, found in groups.items():
        name = tap.topic if len(groups) == 1 else f"{tap.topic} ({found[0]})"
        times = np.concatenate([stream.heard for stream in streams])
        times.sort()
        yield clock.Pulse(name, times, may_rest and tap.kind != "images", command)


def numbers(tap: Tap, times: np.ndarray, kinds: Sequence[str]) -> np.ndarray:
    """`[rows, columns]`, which are zero before the first message.

    Args:
        kinds: For all columns or for each, which of the messages since the row before count: the
            "last" one, however old, their "sum", or the "mean" of what held over that time.
    """
    order, streams = paths(tap), list(tap.streams.values())
    whole = all(x.dtype.kind == "i" for x in streams) and "mean" not in kinds
    result = np.zeros((len(times), len(order)), np.int64 if whole else np.float64)
    since = np.full(result.shape, -1)
    for stream in streams:
        last = stream.times.searchsorted(times, "right") - 1
        places = [order.index(path) for path in stream.columns]
        own = np.broadcast_to(kinds, len(order))[places]
        values = stream.rows(np.maximum(last, 0))
        if set(own) != {"last"}:
            sums, means = _over_steps(stream, times, last)
            values = np.select([own == "sum", own == "mean"], [sums, means], values)
        sent = np.where(last < 0, -1, stream.times[last])[:, None]
        result[:, places] = np.where(sent > since[:, places], values, result[:, places])
        since[:, places] = np.maximum(sent, since[:, places])
    return result


def _over_steps(
    stream: Stream, times: np.ndarray, last: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sum of each step's messages, and the mean of what held. Row 0 ends no step."""
    sums, means = np.zeros((2, len(times), len(stream.columns)))
    for row in np.flatnonzero(last[1:] >= 0) + 1:
        held = np.arange(max(last[row - 1], 0), last[row] + 1)
        values = stream.rows(held)
        lasted = np.diff(np.maximum(stream.times[held], times[row - 1]), append=times[row])
        sums[row] = values[held > last[row - 1]].sum(axis=0)
        means[row] = np.average(values, axis=0, weights=lasted) if lasted.any() else values[-1]
    return sums, means


class Camera:
    """An image that cannot be decoded counts as dropped, so the one before it stands in."""

    def __init__(self, where: str, bag: Bag, tap: Tap) -> None:
        self._where, self._bag, self._tap = where, bag, tap
        (self._stream,) = tap.streams.values()
        fault = None
        for number in range(min(_MOST_BAD, len(self._stream.times))):
            try:
                self.like = self._frame(number, None, None)
                return
            except ValueError as error:
                fault = error
        raise BadEpisode(where, f"the images of {tap.topic} cannot be read: {fault}.")

    def at(self, times: np.ndarray) -> frames.Frames:
        last, like = self._stream.times.searchsorted(times, "right") - 1, self.like

        def read(start: int, stop: int, size: frames.Size) -> np.ndarray:
            result = np.empty((stop - start, *size, like.shape[2]), like.dtype)
            for row, number in enumerate(last[start:stop].tolist()):
                result[row] = self._latest(number, size)
            return result

        return frames.Frames((len(times), *like.shape), like.dtype, read)

    def _latest(self, number: int, size: frames.Size) -> np.ndarray:
        fault = None
        for earlier in range(number, max(-1, number - _MOST_BAD), -1):
            try:
                found = self._frame(earlier, (self.like.shape[0], self.like.shape[1]), size)
                if (found.dtype, found.shape[2]) != (self.like.dtype, self.like.shape[2]):
                    raise ValueError("its encoding differs from the first one's")
                self._tap.bad += earlier < number
                return found
            except ValueError as error:
                fault = fault or error
        raise BadEpisode(self._where, f"image {number} of {self._tap.topic} is bad: {fault}.")

    def _frame(self, number: int, full: frames.Size | None, size: frames.Size | None) -> np.ndarray:
        return pictures.frame(
            self._bag.message(self._stream.rows(np.array([number]))[0]), full, size
        )


def text(bag: Bag, tap: Tap, times: np.ndarray) -> np.ndarray:
    """What held halfway through the rows, since a task is sent a little before or after a start."""
    (stream,) = tap.streams.values()
    last = stream.times.searchsorted(times[len(times) // 2], "right") - 1
    said = ""
    with contextlib.suppress(ValueError):
        said = bag.message(stream.rows(np.array([last]))[0]).data if last >= 0 else ""
    return np.broadcast_to(np.array(said), len(times))
