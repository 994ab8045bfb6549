"""Goes through a file of records from its start, and finds its way past damage."""

import contextlib
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO, NamedTuple

from planetrun.data.episode import BadEpisode

_WINDOW, _LONGEST_MARK = 2**20, 64


class FileBytes:
    """A file that is sliced like bytes. Unlike a memory map, it takes no memory as it is read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, 2)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> bytes:
        self._file.seek(min(part.start, self._size))
        return self._file.read(max(0, min(part.stop, self._size) - part.start))


Data = bytes | FileBytes


class Record(NamedTuple):
    kind: str
    start: int  # Of its contents.
    stop: int
    following: int  # Where the next record starts.
    fields: Mapping[str, int | str] = {}


Parser = Callable[[Data, int], Record]  # Raises one of `MALFORMED` where no record starts.
MALFORMED = (struct.error, ValueError, KeyError, IndexError)


def walk(
    data: Data, at: int, parse: Parser, mark: re.Pattern[bytes], lost: list[range]
) -> Iterator[tuple[int, Record]]:
    """Yields each record with its place, and adds the bytes that it passes over to `lost`.

    A "message" has no checksum, so the one in which damage may have begun is passed over too. A
    "chunk" is given even if it is cut off, since its start can still be unpacked.

    Args:
        mark: Matches where a record may start.
    """
    size, waiting = len(data), list[tuple[int, Record]]()
    while at < size:
        record = _parsed(data, at, parse)
        if record and record.following <= size:
            yield from waiting
            waiting, at = [(at, record)], record.following
            continue
        resumed = _search(data, at + 1, parse, mark)
        cut_off = resumed == size and (record or size - at < _LONGEST_MARK)
        if waiting and waiting[0][1].kind == "message" and not cut_off:
            lost.append(range(waiting.pop()[0], resumed))
        else:
            lost.append(range(at, resumed))
        yield from waiting
        waiting, at = [(at, record)] if record and record.kind == "chunk" else [], resumed
    yield from waiting


def _parsed(data: Data, at: int, parse: Parser) -> Record | None:
    with contextlib.suppress(*MALFORMED):
        return parse(data, at)
    return None


def _search(data: Data, start: int, parse: Parser, mark: re.Pattern[bytes]) -> int:
    """The next place at which a whole record is followed by the start of another, or the end."""
    for first in range(start, len(data), _WINDOW):
        window, offset = data[first : first + _WINDOW + _LONGEST_MARK], 0
        while match := mark.search(window, offset):
            record, offset = _parsed(data, first + match.start(), parse), match.start() + 1
            if record and (record.following == len(data) or _parsed(data, record.following, parse)):
                return first + match.start()
    return len(data)


def loss(where: object, lost: list[range], size: int) -> BadEpisode:
    """Names the parts of a file that could not be read."""
    lost = sorted(set(lost), key=lambda part: part.start)
    parts = [
        f"from byte {x.start:,} to {'its end' if x.stop >= size else f'{x.stop:,}'}" for x in lost
    ]
    more = f" and in {len(parts) - 3} more places" if len(parts) > 3 else ""
    return BadEpisode(
        f"part of {where}",
        f"it is damaged or cut off {', '.join(parts[:3])}{more}. What is whole was read. If "
        "there is another copy, import that.",
    )
