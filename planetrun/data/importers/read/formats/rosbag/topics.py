"""One pass through a bag, which counts each topic's messages and keeps what the flags ask for."""

import array
import collections
import contextlib
import fnmatch
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers import bags
from planetrun.data.importers.read.containers.bags.stored import Channel, Storage
from planetrun.data.importers.read.formats.rosbag import messages

_MOST_FORMS = 64
_KINDS = {
    "sensor_msgs/Image": "images",
    "sensor_msgs/CompressedImage": "images",
    "std_msgs/String": "text",
}


class Stream:
    """Rows of one form. Only their times stay in memory."""

    def __init__(self, columns: tuple[str, ...], whole: bool, stack: contextlib.ExitStack) -> None:
        self.columns, self.dtype = columns, np.dtype(np.int64 if whole else np.float64)
        self.heard = array.array("q")  # When each message came.
        self._times, self._order = array.array("q"), np.zeros(0, int)
        self._file = stack.enter_context(tempfile.SpooledTemporaryFile(2**18))  # noqa: SIM115
        self.times = np.zeros(0, np.int64)  # From when each row holds, in order. Set by `finish`.

    def add(self, time: int, values: Sequence[float]) -> None:
        self._times.append(time)
        self._file.write(np.array(values).astype(self.dtype).tobytes())

    def finish(self) -> bool:
        """Sorts the rows. Says whether they are one run of the clock, and not several mixed."""
        self.times = np.frombuffer(self._times, np.int64)
        if (self.times[1:] < self.times[:-1]).any():
            self._order = self.times.argsort(kind="stable")
            self.times.sort()
        return bool((np.abs(np.diff(self._order)) > 20).sum() <= max(10, len(self.times) / 20))

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        result = np.empty((len(numbers), len(self.columns)), self.dtype)
        for row, number in zip(
            result, self._order[numbers] if len(self._order) else numbers, strict=True
        ):
            self._file.seek(int(number) * row.nbytes)
            row[:] = np.frombuffer(self._file.read(row.nbytes), self.dtype)
        return result


class Tap:
    """What a --key takes from a topic: numbers, or else where its images or its texts are.

    Several nodes may each send some of a robot's joints, so each set of columns is a stream.
    """

    def __init__(self, topic: str, field: str, stack: contextlib.ExitStack) -> None:
        self.topic, self.field, self._stack = topic, field, stack
        self.kind = "numbers"
        self.streams: dict[frozenset[str], Stream] = {}
        self.offered: tuple[str, ...] = ()  # The paths of a message's numbers.
        self.refusal = ""  # Why the topic cannot be read.
        self.bad = 0  # How many of its messages could not.
        self._planned = list[tuple[int, Stream, list[float]]]()  # A trajectory's later points.

    def add_place(self, kind: str, time: int, place: tuple[int, ...]) -> None:
        self.kind = kind
        stream = self._stream(("source", "chunk", "start", "stop"), True)
        stream.heard.append(time)
        stream.add(time, place)

    def add_numbers(self, time: int, message: Any) -> None:
        self._settle(time)  # A new trajectory replaces the rest of the old one.
        for due, numbers in messages.timed(message, time):
            self.offered = tuple(numbers) or self.offered
            if columns := messages.select(tuple(numbers), self.field):
                stream = self._stream(columns, all(isinstance(numbers[x], int) for x in columns))
                stream.heard.extend([time] * (not self._planned))
                self._planned.append((due, stream, [numbers[x] for x in stream.columns]))

    def finish(self) -> None:
        self._settle(2**63)
        usual: dict[frozenset[str], frozenset[str]] = {}
        for form in sorted(self.streams, key=lambda x: -len(self.streams[x].heard)):
            # An array without names means nothing at another length than its usual one.
            fields = frozenset(re.sub(r"\[\d+\]", "", column) for column in form)
            if usual.setdefault(fields, form) != form:
                self.bad += len(self.streams.pop(form).heard)
            elif not self.streams[form].finish():
                self.refusal = "its times start again, as after a simulator's reset. Split the bag"
        self.streams = {k: x for k, x in self.streams.items() if len(x.times) and x.heard}

    def _settle(self, now: int) -> None:
        for due, stream, values in self._planned:
            if due <= now or due in stream.heard[-1:]:  # Times may be a little out of order.
                stream.add(due, values)
        self._planned = []

    def _stream(self, columns: tuple[str, ...], whole: bool) -> Stream:
        if (form := frozenset(columns)) not in self.streams:
            if len(self.streams) == _MOST_FORMS:
                raise messages.Unreadable("its messages keep changing in length or in their names")
            self.streams[form] = Stream(columns, whole, self._stack)
        return self.streams[form]


class Bag:
    """The files of one recording. `wanted` has topics, fields of topics and patterns of topics."""

    def __init__(
        self, files: Sequence[Path], wanted: Sequence[str], stack: contextlib.ExitStack
    ) -> None:
        self._wanted, self._stack = wanted, stack
        self.faults = list[BadEpisode]()
        self.taps: dict[tuple[str, str], Tap] = {}  # By what is wanted, and the topic.
        self._sources = list[tuple[Storage, Callable[[bytes], Any]]]()
        self._types: dict[str, str] = {}
        self._counts = collections.Counter[str]()
        self._spans: dict[str, tuple[int, int]] = {}
        for path in files:
            try:
                self._read(bags.open_file(path, stack), path.parent)
            except BadEpisode as error:
                self.faults.append(error)
        for tap in self.taps.values():
            tap.finish()

    @property
    def topics(self) -> list[str]:
        return sorted(self._types)

    @property
    def start(self) -> int:
        return min(first for first, _ in self._spans.values())

    @property
    def overview(self) -> str:
        """The topics in one sentence, for an error."""
        found = (f"{x} ({self._types[x].rpartition('/')[2]})" for x in self.topics)
        return f"Its topics: {ascii(', '.join(found))[1:-1] or 'none'}."

    def listing(self) -> list[str]:
        """A line for each topic, with its type and its mean rate."""
        rows = []
        for topic in self.topics:
            count, (first, last) = self._counts[topic], self._spans.get(topic, (0, 0))
            rate = f", {(count - 1) * 1e9 / (last - first):,.2f} Hz" if last > first else ""
            rows.append((topic, self._types[topic], f"{count:,} message{'s' * (count != 1)}{rate}"))
        rows = [(ascii(a)[1:-1], ascii(b)[1:-1], c) for a, b, c in rows]
        wide = [max((len(row[n]) for row in rows), default=0) for n in (0, 1)]
        return [f"  {a:<{wide[0]}}  {b:<{wide[1]}}  {c}" for a, b, c in rows]

    def message(self, row: np.ndarray) -> Any:
        """The image or the text of a tap's row."""
        source, chunk, start, stop = row.tolist()
        storage, decode = self._sources[source]
        return decode(storage.fetch((chunk, start, stop)))

    def _read(self, storage: Storage, folder: Path) -> None:
        routes: dict[Channel, tuple[int, list[Tap]]] = {}
        for channel, time, place in storage.messages():
            first, last = self._spans.get(channel.topic, (time, time))
            self._spans[channel.topic] = min(first, time), max(last, time)
            self._counts[channel.topic] += 1
            if channel not in routes:
                routes[channel] = len(self._sources), self._route(channel, storage, folder)
            source, taps = routes[channel]
            for tap in (tap for tap in taps if not tap.refusal):
                try:
                    if kind := _kind(channel.type):
                        tap.add_place(kind, time, (source, *place))
                    else:
                        tap.add_numbers(time, self.message(np.array((source, *place))))
                except messages.Unreadable as error:
                    tap.refusal = str(error)
                except (ValueError, OverflowError):
                    tap.bad += 1
        self._types |= {channel.topic: channel.type for channel in storage.channels.values()}
        self.faults += storage.faults

    def _route(self, channel: Channel, storage: Storage, folder: Path) -> list[Tap]:
        """The taps that a channel's messages go to."""
        taps, topic = [], channel.topic.strip("/")
        for part in self._wanted:
            inside = re.fullmatch(rf"{re.escape(topic)}[/.](.+)", part.strip("/"))
            if fnmatch.fnmatchcase(topic, part.strip("/")) or (inside and not _kind(channel.type)):
                tap = Tap(channel.topic, inside[1] if inside else "", self._stack)
                taps.append(self.taps.setdefault((part, channel.topic), tap))
        try:
            self._sources += [(storage, messages.decoder(channel, folder))] if taps else []
        except messages.Unreadable as error:
            for tap in taps:
                tap.refusal = str(error)
        return taps


def _kind(name: str) -> str | None:
    """What a type holds, unless it is numbers."""
    return _KINDS.get(name.replace("/msg/", "/"))
