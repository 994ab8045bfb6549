"""Holds converted episodes in a hidden folder of the store until every source has been checked.

An import that is interrupted leaves the folder, and the same command goes on from it.
"""

import collections
import contextlib
import json
import math
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from planetrun import folders, remote
from planetrun.actions import ActionSpec
from planetrun.data import agreement, npz
from planetrun.data import episode as episode_file
from planetrun.data.episode import BadEpisode
from planetrun.data.importers.check import digests, origins
from planetrun.data.importers.check.duplicates import Changes
from planetrun.data.importers.check.held import Held
from planetrun.data.importers.check.staged import Staged
from planetrun.data.importers.cut.episodes import Found
from planetrun.data.store import Record, Store
from planetrun.errors import PlanetrunError

PREFIX = ".import-"


class Staging:
    """With `dry`, nothing is written. Use it as a context manager."""

    def __init__(
        self, store: Store, command: str, held: Iterable[tuple[str | None, str]], dry: bool
    ) -> None:
        self._store, self._dry = store, dry
        self.folder = store.path / f"{PREFIX}{command}"
        self._journal = self.folder / "journal.jsonl"
        self._lock = contextlib.ExitStack()
        self._made = [path for path in (store.path, *store.path.parents) if not path.exists()]
        self._copies = collections.Counter(held)  # That need not be written again, by identity.
        self._done: dict[str, dict[str, Any]] = {}
        self.resumed = 0

    def __enter__(self) -> "Staging":
        if not self._dry:
            self._lock.enter_context(folders.locked(self.folder / "lock", "--out", "import"))
        for line in self._journal.read_bytes().splitlines() if self._journal.exists() else ():
            with contextlib.suppress(ValueError):  # A kill may have cut a line short.
                entry = json.loads(line)
                self._done[entry["key"]] = entry
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._dry:
            return
        self._lock.close()
        # A refusal needs another command, but Ctrl-C and a full disk need the same one again.
        if kind is None or issubclass(kind, PlanetrunError):
            shutil.rmtree(self.folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                for path in self._made if kind else ():
                    path.rmdir()

    def add(
        self,
        key: str,
        where: str,
        origin: origins.Origin,
        convert: Callable[[], Found],
        notes: list[str],
    ) -> Staged | None:
        """Converts an episode, unless an interrupted import has done so under the same key."""
        file = self.folder / f"{key}.npz"
        earlier = self._earlier(key, file)
        episode, action, said = earlier or convert()
        notes += said
        if episode is None:
            return None
        staged = Staged(
            episode_file.describe(Path(where), episode),
            *(digests.digest(episode), digests.labels(episode), action, file, origin),
            *(agreement.spreads(episode), digests.seen(episode), digests.whole(episode)),
        )
        self._copies[staged.identity] -= 1
        self.resumed += bool(earlier)
        if self._copies[staged.identity] < 0 and not (self._dry or earlier):
            episode_file.write(file, episode)
            entry = {"key": key, "notes": said, "action": action and action.model_dump()}
            with self._journal.open("a", encoding="utf-8") as journal:
                journal.write("\n" + json.dumps(entry))
        return staged

    def _earlier(self, key: str, file: Path) -> Found | None:
        if (entry := self._done.get(key)) and file.exists():
            with contextlib.suppress(BadEpisode), npz.open_npz(file, math.inf) as archive:
                markers = set(map(episode_file.matrix_marker, archive.headers))
                episode = {name: archive[name] for name in archive.headers if name not in markers}
                action = entry["action"] and ActionSpec.model_validate(entry["action"])
                return Found(episode, action, entry["notes"])
        return None

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Keeps other imports from changing the store, and waits for one that is doing so."""
        self._store.require_own_names()  # Before the lock leaves its file there.
        lock = self._store.path / ".import.lock"
        busy = PlanetrunError(
            f"Another import is adding to {lock.parent}. Repeat this one after it."
        )
        with folders.file_lock(lock, "--out"), remote.lease(lock, busy):
            yield

    def commit(self, changes: Changes, record: Record, anew: bool) -> None:
        """Changes the store. With `anew`, `record` replaces its record, and does not add to it.

        A kill at any point leaves one reading of each source, and every row that only the store
        holds. The same command then finishes the job.
        """
        store = self._store
        if not all(staged.file.exists() for _, staged in changes.new):
            raise PlanetrunError(f"{store.path} changed during this import. Repeat it.")
        if anew:
            store.rewrite(Record())  # True of both readings.
        else:
            store.create(record)
        numbers = store.claim(len(changes.new)) if changes.new else ()
        new = {
            f"episode-{number:08d}-{name}.npz": staged
            for number, (name, staged) in zip(numbers, changes.new, strict=True)
        }
        folders.require_free([store.path / name for name in new], "--out")
        origins.write(store.path, changes.origins | {name: x.origin for name, x in new.items()})
        _remove(changes.reread)
        if anew:
            store.rewrite(record)
        for name, staged in new.items():
            staged.file.replace(store.path / name)
            remote.publish(store.path / name)
        _remove(changes.outgrown)


def _remove(episodes: Iterable[Held]) -> None:
    for episode in episodes:
        episode.info.path.unlink(missing_ok=True)
        remote.publish(episode.info.path)
