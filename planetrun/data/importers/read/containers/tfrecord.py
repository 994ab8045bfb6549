"""TFRecord files of `tf.train.Example`s, read without TensorFlow."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers import records
from planetrun.data.importers.read.containers.records import Data, Record

# A length below 4 GB, its checksum, and the first byte of an Example.
_MARK = re.compile(rb"(?s).{4}\0{4}.{4}\n")
_BYTES, _FLOATS = 1, 2  # The fields of a Feature. The third holds integers.
Example = dict[str, memoryview]  # Each Feature, still encoded.


def examples(path: Path, max_mb: float) -> Iterator[Example | BadEpisode]:
    """Yields each record or why it is unusable, and then what could not be read at all."""
    lost = list[range]()
    with path.open("rb") as file:
        data = records.FileBytes(file)
        for at, record in records.walk(data, 0, _record, _MARK, lost):
            if (size := (record.stop - record.start) / 2**20) > max_mb:
                yield BadEpisode(
                    f"{path} (from byte {at:,})",
                    f"the episode has {size:,.0f} MB, and the limit is {max_mb:g} MB. Raise "
                    "--max-episode-mb if that is right.",
                )
                continue
            body = data[record.start : record.stop]
            if _checksum(body) != data[record.stop : record.following]:
                lost.append(range(at, record.following))
                continue
            try:
                yield _example(body)
            except records.MALFORMED:
                yield BadEpisode(f"{path} (from byte {at:,})", "it is not a tf.train.Example.")
    if lost:
        yield records.loss(path, lost, len(data))


def values(feature: memoryview) -> list[memoryview] | np.ndarray:
    """A Feature's strings, or its float32 or int64 numbers."""
    kind, inner = next(_fields(feature), (_BYTES, feature))
    parts = [part for _, part in _fields(inner)]
    if kind == _BYTES:
        return parts
    packed = b"".join(parts)
    return np.frombuffer(packed, "<f4") if kind == _FLOATS else _integers(packed)


def _record(data: Data, at: int) -> Record:
    head = data[at : at + 12]
    if _checksum(head[:8]) != head[8:]:
        raise ValueError("The length has a wrong checksum.")
    stop = at + 12 + struct.unpack("<Q", head[:8])[0]
    return Record("example", at + 12, stop, stop + 4)


def _checksum(data: bytes) -> bytes:
    import google_crc32c

    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _example(body: bytes) -> Example:
    entries = (dict(_fields(x)) for _, part in _fields(memoryview(body)) for _, x in _fields(part))
    return {str(entry[1], "utf-8"): entry.get(2, memoryview(b"")) for entry in entries}


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The fields of a protocol buffer, without copies. In an Example, all have a length."""
    at = 0
    while at < len(message):
        tag, size, shift = message[at], 0, 0
        while shift == 0 or message[at] & 128:
            at += 1
            size, shift = size | (message[at] & 127) << shift, shift + 7
        if tag & 7 != 2 or at + size >= len(message):
            raise ValueError("a field is malformed")
        yield tag >> 3, message[at + 1 : at + 1 + size]
        at += 1 + size


def _integers(packed: bytes) -> np.ndarray:
    """Decodes varints, which hold seven bits a byte and set the eighth on all but their last."""
    digits = np.frombuffer(packed, np.uint8)
    lasts = np.flatnonzero(digits < 128)
    lengths, numbers = np.diff(lasts, prepend=-1), digits[lasts].astype(np.int64)
    for back in range(1, min(10, lengths.max(initial=0))):
        longer = lengths > back
        numbers[longer] = numbers[longer] << 7 | digits[lasts[longer] - back] & 127
    return numbers
