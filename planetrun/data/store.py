"""A directory of episodes, with the record of where they came from."""

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import filelock
import numpy as np
import pydantic

from planetrun import files, folders, remote
from planetrun.config.settings import EnvSettings
from planetrun.data import agreement
from planetrun.data import episode as episode_file
from planetrun.envs.make import draws_fast
from planetrun.errors import PlanetrunError, check_version
from planetrun.specs import Spec

# Version 2 added env.revision and the parts of an action, and 3 fps, names and action_repeat.
FORMAT_VERSION = 3
# A bucket lists 1,000 files a request, so a large store is looked at less often.
_SECONDS_A_PAGE = 3
_NAME = re.compile(r"episode-(\d+)(?:-(\w+))?\.npz")

# The env settings that change what an episode means, so that a store holds one value of each.
IDENTITY = ("name", "action_repeat", "render", "camera", "kwargs")
_RECORDED = {*IDENTITY, "obs", "image_size", "action_bounds", "revision"}


class Record(pydantic.BaseModel, extra="forbid"):
    """The contents of store.json. Imported episodes have no env, and a spec only if it is known."""

    format_version: int = FORMAT_VERSION
    env: EnvSettings | None = None
    spec: Spec | None = None
    fps: pydantic.PositiveFloat | None = None  # Rows a second.
    names: dict[str, tuple[str, ...]] = {}  # Of the columns of `action` and of vectors, by key.
    action_repeat: pydantic.PositiveInt | None = None  # Of episodes that were recorded in an env.

    def check_env(self, where: Path, env: EnvSettings, advice: str) -> None:
        """Refuses an env that is not the one that made these episodes."""
        if self.env is None:
            return
        ours, theirs = self.env.model_dump(mode="json"), env.model_dump(mode="json")
        # Whatever else a revision changes shows in the spec.
        seen = draws_fast(env) and "state" not in (env.obs, self.env.obs)
        for name in (*IDENTITY, "revision") if seen else IDENTITY:
            if ours[name] != theirs[name]:
                raise PlanetrunError(
                    f"{where} holds episodes with env.{name} = {ours[name]!r}, but this command "
                    f"has {theirs[name]!r}. {advice}"
                )

    def continued(self, env: EnvSettings, given: Mapping[str, Any]) -> EnvSettings:
        """`env` with the look of these episodes, whose defaults may have been others."""
        if self.env is None or self.env.name != env.name:
            return env
        kept = {name: getattr(self.env, name) for name in ("camera", "revision")}
        return env.model_copy(update={k: x for k, x in kept.items() if k not in given})


class Store:
    """Any number of processes may add to a store while others read it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = remote.local(path)
        self._record = self.path / "store.json"
        self._exclusions = self.path / "exclude.txt"
        self._highest_seen: int | None = None
        self._claims: remote.Claims | None = None
        self._next_fetch = 0.0
        self.claimed = 0  # By this object.

    def names(self) -> list[str]:
        """The sorted names of the npz files, less hidden ones such as macOS's `._*`."""
        return _episodes(remote.names(self.path))

    def fetch(self) -> list[str]:
        """Like `names`, less the excluded, for a reader. Files in a bucket are downloaded."""
        if due := time.monotonic() >= self._next_fetch:
            remote.fetch_folder(self.path, "[!.]*.npz")
            remote.fetch(self._exclusions)
        names = _episodes(os.listdir(self.path) if self.path.is_dir() else [])  # noqa: PTH208
        if due:
            self._next_fetch = time.monotonic() + len(names) // 1000 * _SECONDS_A_PAGE
        excluded = self._excluded(names)
        return [name for name in names if name not in excluded]

    def _excluded(self, names: Sequence[str]) -> set[str]:
        """Of `names`, those in the user's list. A line is a file's name or path, or a comment."""
        if not self._exclusions.is_file():
            return set()
        try:
            lines = self._exclusions.read_text(encoding="utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise PlanetrunError(f"{self._exclusions} is not UTF-8 text. Save it so.") from None
        listed = (re.split(r"(?:^|\s)#", line)[0].strip().strip("\"'") for line in lines)
        files = {PureWindowsPath(x).name.removesuffix(".npz") + ".npz" for x in listed if x}
        if unknown := sorted(files.difference(names)):
            raise PlanetrunError(
                f"{self._exclusions} names {unknown[0]!r:.80}, which is not in that folder. "
                "Correct that line, or remove it."
            )
        return files

    def require_episodes(self) -> None:
        if not (self.path.is_dir() or remote.url(self.path)):
            raise PlanetrunError(f"{self.path} is not a directory. Check the path.")
        if not self.names():
            nested = Store(self.path / "episodes")
            advice = (
                f"Did you mean {nested.path}?"
                if nested.names()
                else ("Fill it with planetrun collect or planetrun import.")
            )
            raise PlanetrunError(f"{self.path} holds no episodes (*.npz). {advice}")

    def record(self) -> Record:
        """What store.json says. A plain directory has an empty record."""
        remote.fetch(self._record)
        if not self._record.is_file():
            return Record()
        try:
            values = dict(json.loads(self._record.read_text(encoding="utf-8-sig")))
            check_version(self._record, values.get("format_version"), FORMAT_VERSION)
            if values.get("env"):
                values["env"] = {"revision": 1, **values["env"]}
            return Record.model_validate(values)
        except (ValueError, TypeError):
            raise PlanetrunError(
                f"{self._record} is damaged. Restore it, or delete it to use the episodes as a "
                "plain directory."
            ) from None

    def check_accepts(self, env: EnvSettings, spec: Spec, advice: str) -> None:
        """Refuses to mix another env's episodes with those that are here."""
        record = self.record()
        record.check_env(self.path, env, advice)
        if record.spec:
            theirs = spec.difference(record.spec)
            found = record.spec.difference(spec) or (theirs and theirs[::-1])
            if found:
                raise PlanetrunError(
                    f"{self.path} holds episodes with {found[0]}, but {env.name} gives "
                    f"{found[1]}. {advice}"
                )
            if record.env and record.spec.action.bounds != spec.action.bounds:
                raise PlanetrunError(
                    f"{self.path} holds episodes with other action bounds than this command has. "
                    f"Check env.action_bounds. {advice}"
                )
        if record.env is None and self.names():
            raise PlanetrunError(
                f"{self.path} holds episodes of an unknown env, which {env.name} cannot join. "
                f"{advice} train accepts several --data directories."
            )

    def require_own_names(self) -> None:
        """Refuses a folder that holds the user's files under the names of a store's hidden ones."""
        self._lock()
        if not self._record.exists() and not any(map(_NAME.fullmatch, self.names())):
            folders.require_free([self.path / ".next"], "--out")

    def create(self, record: Record, advice: str = "Use another --out.") -> None:
        """Makes the directory and adds to its record what that lacks. The rest must match."""
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock():
            self.require_own_names()
            if record.env and record.spec:
                self.check_accepts(record.env, record.spec, advice)
            held = self.record()
            agreement.require_rate(record.fps, held.fps, "the new episodes", str(self.path), advice)
            for key in record.names.keys() & held.names.keys():
                if record.names[key] != held.names[key]:
                    raise PlanetrunError(
                        f"The columns of '{key}' are {list(held.names[key])} in {self.path}, but "
                        f"{list(record.names[key])} in the new episodes. {advice}"
                    )
            spec = held.spec or (None if self._record.exists() and self.names() else record.spec)
            merged = Record(
                env=held.env or record.env,
                spec=record.spec if record.env and not held.env else spec,
                fps=held.fps or record.fps,
                names=record.names | held.names,
                action_repeat=held.action_repeat or record.action_repeat,
            )
            current = held.model_copy(update={"format_version": FORMAT_VERSION})
            if merged != current or not self._record.exists():
                self._write(merged)

    def rewrite(self, record: Record) -> None:
        """Replaces the record, for a writer that is replacing every episode."""
        with self._lock():
            self._write(record)

    def _write(self, record: Record) -> None:
        include: Any = dict.fromkeys(Record.model_fields, True) | {"env": _RECORDED}
        files.write_text(self._record, record.model_dump_json(indent=2, include=include) + "\n")
        remote.publish(self._record)

    def claim(self, count: int) -> range:
        """Reserves the next episode numbers, which no other collector will get."""
        counter = self.path / ".next"
        if self._highest_seen is None:
            # The counter is hidden, so a copy of the store may lack it.
            found = map(_NAME.fullmatch, self.names())
            self._highest_seen = max((int(match[1]) for match in found if match), default=-1)
        self.claimed += count
        if remote.url(self.path):
            self._claims = self._claims or remote.Claims(self.path, self._highest_seen + 1)
            return self._claims.take(count)
        with self._lock():
            first = max(self._highest_seen + 1, self._counted(counter))
            files.write_text(counter, str(first + count))
        return range(first, first + count)

    @staticmethod
    def _counted(counter: Path) -> int:
        text = counter.read_bytes().strip() if counter.exists() else b"0"
        folders.require_free([] if text.isdigit() else [counter], "--out")
        return int(text)

    def add(self, number: int, episode: Mapping[str, np.ndarray], digest: str = "") -> str:
        """Stores an episode under a claimed number, and gives the file's name.

        An imported one has a digest.
        """
        name = f"episode-{number:08d}" + (f"-{digest}.npz" if digest else ".npz")
        folders.require_free([self.path / name], "--out")
        episode_file.write(self.path / name, episode)
        remote.publish(self.path / name)
        return name

    def _lock(self) -> filelock.BaseFileLock:
        return folders.file_lock(self.path / ".lock", "--out")


def digest_in(name: str) -> str | None:
    """The digest in the name of an imported episode's file, without the number of its copy."""
    match = _NAME.fullmatch(name)
    return match[2].partition("_")[0] if match and match[2] else None


def _episodes(names: list[str]) -> list[str]:
    return sorted(name for name in names if name.endswith(".npz") and name[0] != ".")
