"""The records of an MCAP file: a byte for the kind, a length, and then the contents."""

import re
import struct
import zlib

from planetrun.data.importers.read.containers.bags.stored import MOST_BYTES, Channel
from planetrun.data.importers.read.containers.records import Data, Record

MAGIC = b"\x89MCAP0\r\n"
MARK = re.compile(rb"(?s)[\x03-\x06].{4}\0{4}")
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE, _CHUNK = range(2, 7)


def record(data: Data, at: int) -> Record:
    head = data[at : at + 64]
    kind, length = struct.unpack_from("<BQ", head)
    start, stop = at + 9, at + 9 + length
    if not kind or not (22 if kind == _MESSAGE else 4) <= length < 2**32:
        raise ValueError("No record starts here.")
    if kind == _MESSAGE:
        channel, _, time = struct.unpack_from("<HIq", head, 9)
        return Record("message", start + 22, stop, stop, {"channel": channel, "time": time})
    if kind != _CHUNK:
        name = {_SCHEMA: "schema", _CHANNEL: "channel"}.get(kind, "other")
        return Record(name, start, stop, stop + len(MAGIC) * (kind == _FOOTER))
    size, crc, letters = struct.unpack_from("<QII", head, 25)
    start, stop = at + 49 + letters, min(stop, at + 49 + letters + _length(head, letters))
    if not letters:
        checked = crc and stop <= min(len(data), start + MOST_BYTES)
        if not checked or zlib.crc32(data[start:stop]) == crc:
            return Record("other", start, start, start)  # Its records are read as the file's own.
    said = {"compression": head[41 : 41 + letters].decode(), "size": size, "crc": crc}
    return Record("chunk", start, stop, at + 9 + length, said)


def _length(head: bytes, letters: int) -> int:
    return int(struct.unpack_from("<Q", head, 41 + letters)[0])


def is_closed(data: Data) -> bool:
    return len(data) > len(MAGIC) and data[len(data) - len(MAGIC) : len(data)] == MAGIC


class Channels:
    def __init__(self) -> None:
        self._schemas = {0: ("no type", "")}

    def read(self, record: Record, body: bytes) -> dict[int, Channel]:
        number, schema = struct.unpack_from("<HH", body)
        if record.kind == "schema":
            name, _, definition = _texts(body, 2, 3)
            self._schemas[number] = name, definition
            return {}
        (topic, encoding), (name, definition) = _texts(body, 4, 2), self._schemas[schema]
        return {number: Channel(topic, name, encoding, definition)}


def _texts(body: bytes, at: int, count: int) -> list[str]:
    texts = []
    for _ in range(count):
        start, at = at + 4, at + 4 + struct.unpack_from("<I", body, at)[0]
        texts.append(body[start:at].decode(errors="replace"))
    return texts
