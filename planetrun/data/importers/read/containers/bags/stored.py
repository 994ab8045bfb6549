"""What any file of a bag gives."""

import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple, Protocol

from planetrun.data.episode import BadEpisode

MOST_BYTES = 2**30  # Of a message or a chunk.
Place = tuple[int, int, int]  # Of a message, in its file's own terms.


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str  # Of its messages: "ros1", "cdr", or one that is not ROS's.
    definition: str  # Of the type, if the file holds it.


class Storage(Protocol):
    channels: dict[int, Channel]  # Complete once `messages` has ended.
    faults: list[BadEpisode]  # Likewise.

    def messages(self) -> Iterator[tuple[Channel, int, Place]]:
        """Each whole message, with the nanosecond at which the recorder received it."""

    def fetch(self, place: Place) -> bytes: ...


def zstd() -> ModuleType:
    recent = sys.version_info >= (3, 14)
    return importlib.import_module("compression.zstd" if recent else "backports.zstd")
