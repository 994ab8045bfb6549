"""What ROS 1 bags and MCAP files share: records, of which some are compressed chunks of others."""

import bz2
import contextlib
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers import records
from planetrun.data.importers.read.containers.bags.stored import MOST_BYTES, Channel, Place, zstd
from planetrun.data.importers.read.containers.records import Data, Record

_LOOSE = -1  # In place of a chunk, for a message that lies in the file as it is.


class Chunked:
    """`framing` has the format's `MAGIC`, `MARK`, `record`, `Channels` and `is_closed`."""

    def __init__(self, path: Path, data: Data, framing: ModuleType) -> None:
        self._path, self._data, self._framing = path, data, framing
        self._lost, self._held = list[range](), (_LOOSE, b"")
        self.channels: dict[int, Channel] = {}
        self.faults: list[BadEpisode] = []

    def messages(self) -> Iterator[tuple[Channel, int, Place]]:
        definitions, early = self._framing.Channels(), []
        for chunk, data, record in self._records():
            if record.kind == "message":
                number, time = int(record.fields["channel"]), int(record.fields["time"])
                place = chunk, record.start, record.stop
                if number in self.channels:
                    yield self.channels[number], time, place
                else:  # Its channel was lost to damage, and the file's end may repeat it.
                    early.append((number, time, place))
            elif record.kind in ("schema", "channel"):
                with contextlib.suppress(*records.MALFORMED):
                    self.channels |= definitions.read(record, data[record.start : record.stop])
        yield from ((self.channels[n], time, x) for n, time, x in early if n in self.channels)
        size = len(self._data)
        if not self._framing.is_closed(self._data) and all(x.stop < size for x in self._lost):
            self._lost.append(range(size, size))
        if self._lost:
            self.faults.append(records.loss(self._path, self._lost, size))

    def fetch(self, place: Place) -> bytes:
        chunk, start, stop = place
        return (self._data if chunk == _LOOSE else self._chunk(chunk))[start:stop]

    def _records(self) -> Iterator[tuple[int, Data, Record]]:
        parse, mark = self._framing.record, self._framing.MARK
        for at, record in records.walk(
            self._data, len(self._framing.MAGIC), parse, mark, self._lost
        ):
            if record.kind != "chunk":
                yield _LOOSE, self._data, record
                continue
            data, lost = self._chunk(at), list[range]()
            yield from ((at, data, x) for _, x in records.walk(data, 0, parse, mark, lost))
            if (lost or len(data) != record.fields["size"]) and record.stop <= len(self._data):
                self._lost.append(range(at, record.stop))

    def _chunk(self, at: int) -> bytes:
        """A chunk's records: all, those before the file's end, or none if it is damaged."""
        import lz4.frame

        if self._held[0] != at:
            record, data = self._framing.record(self._data, at), b""
            packed = self._data[record.start : min(record.stop, record.start + MOST_BYTES)]
            kinds = {
                "bz2": bz2.BZ2Decompressor,
                "lz4": lz4.frame.LZ4FrameDecompressor,
                "zstd": zstd().ZstdDecompressor,
            }
            with contextlib.suppress(KeyError, OSError, RuntimeError, zstd().ZstdError):
                most = min(record.fields["size"] or 16 * len(packed), MOST_BYTES)
                data = kinds[record.fields["compression"]]().decompress(packed, most + 1)
            whole, crc = record.stop <= len(self._data), record.fields.get("crc")
            if whole and (len(data) != record.fields["size"] or (crc and zlib.crc32(data) != crc)):
                data = b""
            self._held = at, data
        return self._held[1]
