"""What opening a container gives, or why it cannot be opened."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.reader import Array
from planetrun.errors import missing_extra


class Opened(NamedTuple):
    path: Path
    arrays: dict[str, Array]
    attributes: dict[str, Any]  # Of an HDF5 file's root and its group `data`.
    attribute: Callable[[str, str], Any] = lambda group, name: None  # Of any HDF5 group.

    def group(self, name: str) -> dict[str, Array]:
        prefix = f"{name}/"
        return {k.removeprefix(prefix): x for k, x in self.arrays.items() if k.startswith(prefix)}


class Damaged(BadEpisode):
    """A failed checksum, which also condemns the rows that were read before it."""


def require(package: str, what: object) -> None:
    if not importlib.util.find_spec(package):
        raise missing_extra(str(what), "import")
