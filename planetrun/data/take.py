"""The episode that is being recorded. Its observations wait on disk, so memory stays bounded."""

import dataclasses
import io
import tempfile
import weakref
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planetrun import files, folders, images, remote
from planetrun.data import episode as episode_file
from planetrun.data import numerics
from planetrun.data.episode import Header
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.specs import Episode

_BLOCK_BYTES = 2**23
# More than this would take too long to compress inside a control loop.
_QUICK_BYTES = 2**20


class Step(NamedTuple):
    action: np.ndarray
    scalars: dict[str, float]  # The reward and `log_*` flags, where they were given.


@dataclasses.dataclass
class _Part:
    """Rows with no gap between them, which make one episode file."""

    first: int
    steps: list[Step]
    last: bool = True  # Whether nothing came after it, not even a gap.

    @property
    def rows(self) -> range:
        return range(self.first, self.first + len(self.steps) + 1)


class Take:
    """Holds rows from a reset until they are written. A gap splits them into episodes.

    Args:
        first: The reset's observations. Vectors may be float64, which is kept only where needed.
        hurried: Whether large episodes are written uncompressed, so that writing takes no time.

    Attributes:
        terminal, success: How the take ended, which is set before it is written.
    """

    def __init__(self, store: Store, first: Episode, task: str | None, hurried: bool) -> None:
        self._store, self._task, self._hurried = store, task, hurried
        self._layout = np.dtype([(key, x.dtype, x.shape) for key, x in first.items()])
        # Beside the episodes, because the system's temporary folder may be in memory.
        self._file = tempfile.TemporaryFile(dir=store.path, prefix=".", suffix=".tmp")  # noqa: SIM115
        self._close = weakref.finalize(self, self._file.close)
        self._close.atexit = False  # The program's own exit handler may still write the take.
        self._rows = 0
        self._parts: list[_Part] = []
        self.terminal = False
        self.success: bool | None = None
        self._begin(first)

    @property
    def steps(self) -> Iterator[Step]:
        return (step for part in self._parts for step in part.steps)

    def add(self, step: Step, row: Episode) -> None:
        """After a gap, the step's start is unknown, so its observation begins the next episode."""
        if not self._parts[-1].last:
            self._begin(row)
            return
        self._spool(row)
        # Training leaves out a file past its limit, so a longer episode goes on in the next one.
        row_bytes = self._layout.itemsize + 8 * step.action.size + 32  # With its action and flags.
        if (len(self._parts[-1].rows) + 1) * row_bytes > episode_file.DEFAULT_MAX_MB * 2**20:
            self.cut()
            self._parts.append(_Part(self._rows - 2, []))
        self._parts[-1].steps.append(step)

    def cut(self) -> None:
        """Notes that a step is missing."""
        self._parts[-1].last = False

    def write(self, action: Header, orders: Mapping[str, Sequence[int]]) -> list[PlanetrunError]:
        """Writes each part that has a step. After an error, another call writes what is left.

        Args:
            action: The form of a stored action.
            orders: By key, the indices that put columns in the store's order.

        Returns:
            What will keep training from using the files.
        """
        faults = []
        while self._parts:
            if self._parts[0].steps:
                faults += self._write(self._parts[0], action, orders)
            del self._parts[0]
        self._close()
        return faults

    def _begin(self, row: Episode) -> None:
        self._spool(row)
        self._parts.append(_Part(self._rows - 1, []))

    def _spool(self, row: Episode) -> None:
        self._file.seek(self._rows * self._layout.itemsize)  # Past a write that failed halfway.
        self._file.write(b"".join(row[key].tobytes() for key in self._keys))
        self._file.flush()
        self._rows += 1

    @property
    def _keys(self) -> tuple[str, ...]:
        return self._layout.names or ()

    def _blocks(self, key: str, rows: range) -> Iterator[np.ndarray]:
        """`[rows, numbers]` of one key, a few megabytes at a time."""
        size = self._layout.itemsize
        count = max(2, _BLOCK_BYTES // size)
        for first in rows[::count]:
            self._file.seek(first * size)
            raw = self._file.read(min(count, rows.stop - first) * size)
            block = np.frombuffer(raw, self._layout)[key]
            yield block.reshape(len(block), -1)

    def _write(
        self, part: _Part, action: Header, orders: Mapping[str, Sequence[int]]
    ) -> list[PlanetrunError]:
        path = self._store.path / f"episode-{self._store.claim(1)[0]:08d}.npz"
        folders.require_free([path], "directory")
        actions = np.stack([step.action.ravel() for step in part.steps]).astype(np.float64)
        blurred = (
            {"action": _rounded(path, "action", [actions])} if action.dtype.kind == "f" else {}
        )
        for key in self._keys:
            if self._layout[key].base == np.float64:
                blurred[key] = _rounded(path, key, self._blocks(key, part.rows))
        small = self._flags(part)
        actions = np.insert(actions[:, orders.get("action", slice(None))], 0, 0, axis=0)
        exact = np.float64 if blurred.get("action") else action.dtype
        small["action"] = actions.reshape(-1, *action.shape).astype(exact)
        large = len(part.rows) * self._layout.itemsize > _QUICK_BYTES
        method = zipfile.ZIP_STORED if large and self._hurried else zipfile.ZIP_DEFLATED
        with (
            files.atomic_write(path) as file,
            zipfile.ZipFile(file, "w", method, compresslevel=1) as archive,
        ):
            for key in self._keys:
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    member.writelines(self._npy(key, part, orders.get(key), bool(blurred.get(key))))
            for key, value in small.items():
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, value, allow_pickle=False)
        remote.publish(path)
        return [fault for fault in blurred.values() if fault]

    def _npy(
        self, key: str, part: _Part, order: Sequence[int] | None, exact: bool
    ) -> Iterator[bytes]:
        held, header = self._layout[key], io.BytesIO()
        dtype = np.dtype(np.float32) if held.base == np.float64 and not exact else held.base
        shape = (len(part.rows), *held.shape)
        described = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, described)
        yield header.getvalue()
        for block in self._blocks(key, part.rows):
            yield (block[:, order] if order else block).astype(dtype, copy=False).tobytes()

    def _flags(self, part: _Part) -> Episode:
        """Everything in a part's file but its observations and actions."""
        keys = dict.fromkeys(key for step in part.steps for key in step.scalars)
        flags = {
            key: np.array([0, *(step.scalars.get(key, 0) for step in part.steps)], np.float32)
            for key in keys
        }
        ending = (np.array(part.rows) == part.rows[-1]) & part.last
        flags["is_terminal"] = ending & self.terminal
        # A part before a gap did not reach the success, but it must not count as a failure.
        if self.success is not None and (part.last or not self.success):
            flags["log_success"] = (ending & self.success).astype(np.float32)
        if self._task:
            flags["meta_task"] = np.array(self._task)
        for key in self._keys:
            if images.layout(self._layout[key].shape) == "grey":
                flags[episode_file.matrix_marker(key)] = np.array(True)
        return flags


def _rounded(path: Path, key: str, blocks: Iterable[np.ndarray]) -> PlanetrunError | None:
    for block in blocks:
        if (lost := numerics.rounded_away(block)).any():
            return PlanetrunError(
                f"Column {lost.argmax()} of '{key}' lies near {block[0, lost.argmax()]:.9g}, where "
                "the model's float32 would round its motion away. Subtract a fixed origin before "
                f"recording and acting. {remote.shown(path)} holds the exact values, which "
                "training leaves out until planetrun import --origin has converted them."
            )
    return None
