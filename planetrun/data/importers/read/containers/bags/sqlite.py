"""The SQLite files of ROS 2. The messages of a damaged one are taken straight from its pages."""

import contextlib
import itertools
import math
import shutil
import sqlite3
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers.bags.stored import Channel, Place
from planetrun.data.importers.read.containers.records import MALFORMED, Data

MAGIC = b"SQLite format 3\0"
_ROW, _CELL = 0, 1  # The two kinds of place.
_LEAF = b"\x0d"  # Begins a page of a table's rows.
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8, 8: 0, 9: 0}  # By serial type.


class Database:
    """`file` is `path`, or its unpacked copy."""

    def __init__(self, path: Path, file: Path, data: Data, stack: contextlib.ExitStack) -> None:
        self._path, self._data, self.faults = path, data, list[BadEpisode]()
        self._page = max(512, int.from_bytes(data[16:18]) if data[16:18] != b"\0\1" else 2**16)
        self._cut_off = len(data) < self._page * int.from_bytes(data[28:32])
        address, recent = f"{file.resolve().as_uri()}?immutable=1", Path(f"{file}-wal")
        if recent.is_file() and recent.stat().st_size:
            # A killed recorder left messages there. SQLite writes to read them, so it gets a copy.
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            shutil.copyfile(recent, Path(folder, "bag-wal"))
            address, self._cut_off = shutil.copyfile(file, Path(folder, "bag")).as_uri(), False
        try:
            self._db = stack.enter_context(contextlib.closing(sqlite3.connect(address, uri=True)))
            self._db.execute("PRAGMA writable_schema = ON")  # Or a cut-off file would not open.
            definitions = {}
            with contextlib.suppress(sqlite3.DatabaseError):  # Bags have them since ROS 2 Iron.
                query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
                definitions = dict(self._db.execute(query))
            topics = self._db.execute("SELECT id, name, type, serialization_format FROM topics")
            self.channels = {
                number: Channel(str(name), str(kind), str(encoding), str(definitions.get(kind, "")))
                for number, name, kind, encoding in topics
            }
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise BadEpisode(path, f"its list of topics cannot be read ({error}).") from None

    def messages(self) -> Iterator[tuple[Channel, int, Place]]:
        for topic, time, place in self._queried() if self._is_sound() else self._salvaged():
            if topic in self.channels and isinstance(time, int):
                yield self.channels[topic], time, place

    def fetch(self, place: Place) -> bytes:
        if place[0] == _CELL:
            return self._cell(place[1])[3]
        return self._db.execute("SELECT data FROM messages WHERE id = ?", place[1:2]).fetchone()[0]

    def _is_sound(self) -> bool:
        """SQLite would read a damaged page as rubbish, and fill up one that is cut off."""
        with contextlib.suppress(sqlite3.DatabaseError, UnicodeDecodeError):
            self._db.execute("SELECT id, topic_id, timestamp, data FROM messages LIMIT 0")
            verdict = self._db.execute("PRAGMA quick_check(1)").fetchone()
            return verdict == ("ok",) and not self._cut_off
        return False

    def _queried(self) -> Iterator[tuple[int, int, Place]]:
        query = "SELECT id, topic_id, timestamp FROM messages WHERE typeof(data) = 'blob'"
        for number, topic, time in self._db.execute(query):
            yield topic, time, (_ROW, number, 0)

    def _salvaged(self) -> Iterator[tuple[int, int, Place]]:
        """The rows whose neighbours are whole too. Damage may begin or end within the others."""
        before, waiting = 0, list[tuple[int, int, Place]]()
        for at in self._cells():
            try:
                number, topic, time, _ = self._cell(at)
            except MALFORMED:
                continue
            follows = number == before + 1
            yield from waiting * follows
            before, waiting = number, [(topic, time, (_CELL, at, 0))] * follows
        last = None
        with contextlib.suppress(sqlite3.DatabaseError):
            (last,) = self._db.execute("SELECT max(id) FROM messages").fetchone()
        yield from waiting * (self._cut_off or before == last)
        state = f"cut off at byte {len(self._data):,}" if self._cut_off else "damaged"
        self.faults.append(
            BadEpisode(
                f"part of {self._path}",
                f"it is {state}. What is whole was read. If there is another copy, import that.",
            )
        )

    def _cells(self) -> Iterator[int]:
        """Where each row of any table starts."""
        for page in range(self._page, len(self._data) - self._page + 1, self._page):
            if self._data[page : page + 1] == _LEAF:
                count = min(int.from_bytes(self._data[page + 3 : page + 5]), self._page // 4)
                offsets = struct.unpack(f">{count}H", self._data[page + 8 : page + 8 + 2 * count])
                yield from (page + offset for offset in offsets if 8 < offset < self._page)

    def _cell(self, at: int) -> tuple[int, int, int, bytes]:
        """A message's id, topic, time and data, as SQLite's file format lays them out."""
        data, page = self._data, self._page
        (size, number), used = _varints(data[at : at + 18], 2)
        least = (page - 12) * 32 // 255 - 23
        local = size if size <= page - 35 else least + (size - least) % (page - 4)
        local = local if local <= page - 35 else least
        start = at + used + local
        parts, link = [data[at + used : start]], data[start : start + 4]
        (header, key, topic, time, blob), used = _varints(parts[0], 5)
        ends = [*itertools.accumulate([header, _INTEGER_BYTES[topic], _INTEGER_BYTES[time]])]
        if key or used != header or 2 * (size - ends[2]) != blob - 12 or size > len(data):
            raise ValueError("It is a row of another table.")
        for _ in range(math.ceil((size - local) / (page - 4))):
            start = (int.from_bytes(link) - 1) * page
            if not 0 < start <= len(data) - page:
                raise ValueError("The rest of the row is lost.")
            link = data[start : start + 4]
            parts.append(data[start + 4 : start + page])
        row = b"".join(parts)
        topic, time = (
            int.from_bytes(row[a:b], signed=True) + (kind == 9)
            for kind, (a, b) in zip((topic, time), itertools.pairwise(ends), strict=True)
        )
        return number, topic, time, row[ends[2] : size]


def _varints(data: bytes, count: int) -> tuple[list[int], int]:
    """The first numbers, and the bytes that they take."""
    numbers, at = [0] * count, 0
    for place in range(count):
        more = 128
        while more:
            numbers[place], more, at = numbers[place] << 7 | data[at] & 127, data[at] & 128, at + 1
    return numbers, at
