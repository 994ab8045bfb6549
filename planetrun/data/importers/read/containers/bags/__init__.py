"""The files in which ROS stores messages: ROS 1 bags, MCAP and SQLite.

They are read from their start, and never by their index, which a recorder writes only when it is
stopped in good order, and which is the first thing that a cut-off file loses.
"""

import contextlib
import tempfile
from pathlib import Path

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers import lfs, records
from planetrun.data.importers.read.containers.bags import chunked, mcap, ros1, sqlite
from planetrun.data.importers.read.containers.bags.stored import Storage, zstd


def open_file(path: Path, stack: contextlib.ExitStack) -> Storage:
    lfs.refuse_pointer(path)
    plain = _unpacked(path, stack) if path.suffix.lower() == ".zstd" else path
    data = records.FileBytes(stack.enter_context(plain.open("rb")))
    for framing in (ros1, mcap):
        if data[0 : len(framing.MAGIC)] == framing.MAGIC:
            return chunked.Chunked(path, data, framing)
    if data[0 : len(sqlite.MAGIC)] == sqlite.MAGIC:
        return sqlite.Database(path, plain, data, stack)
    raise BadEpisode(
        path, "it is empty, or does not begin as a ROS bag 2.0, an MCAP file or a database does."
    )


def _unpacked(path: Path, stack: contextlib.ExitStack) -> Path:
    """A temporary copy of as much as can be unpacked. Its reader finds out if it is cut off."""
    copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.stem)
    with (
        zstd().open(path) as packed,
        copy.open("wb") as file,
        contextlib.suppress(EOFError, zstd().ZstdError),
    ):
        while block := packed.read1(2**20):
            file.write(block)
    return copy
