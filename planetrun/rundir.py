"""The files of a run directory."""

import contextlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic
import tomli_w

from planetrun import files, folders, remote
from planetrun.config import resolve
from planetrun.config.migrations import FORMAT_VERSION
from planetrun.config.settings import Settings
from planetrun.errors import PlanetrunError, check_version
from planetrun.specs import Spec


class RunDir:
    """Names a run's files, and reads and writes the plain-text ones. Making one touches nothing."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = remote.local(path)
        self.config = self.path / "config.toml"
        self.checkpoints = self.path / "checkpoints"
        self.best = self.checkpoints / "best"
        self.episodes = self.path / "episodes"
        self.metrics = self.path / "metrics.jsonl"
        self.tensorboard = self.path / "tensorboard"
        self.train_rewards = self.path / "train_rewards" / "rewards.npz"

    def has_config(self) -> bool:
        remote.fetch(self.config)
        return self.config.exists()

    def read_config(self) -> tuple[Settings, Spec]:
        if not (self.has_config() and self.config.is_file()):
            raise PlanetrunError(
                f"{self.path} is not a run: it has no config.toml or checkpoint. Pass the "
                "--logdir of a `planetrun train`."
            )
        values = resolve.read_toml(self.config)
        if not values.keys() & {"format_version", "spec"}:
            raise PlanetrunError(
                f"{self.path} is not a run: planetrun did not write its config.toml. Use another "
                "--logdir."
            )
        version = values.pop("format_version", None)
        check_version(self.config, version, FORMAT_VERSION)
        try:
            spec = Spec.model_validate(values.pop("spec", None))
        except pydantic.ValidationError:
            raise PlanetrunError(
                f"The [spec] table of {self.config} is missing or damaged. Restore it from a copy, "
                "or upgrade planetrun if a newer release wrote it."
            ) from None
        settings, action = resolve.saved(self.config, version, values), spec.action
        if version < 3 and action.unit_bounds and not (action.discrete or settings.train.online):
            # Only its data can tell whether these were an env's bounds.
            guessed = action.model_copy(update={"source": "guess"})
            spec = spec.model_copy(update={"action": guessed})
        return settings, spec

    def version(self) -> int:
        """That of a config.toml which `read_config` accepts."""
        return resolve.read_toml(self.config)["format_version"]

    def write_config(self, settings: Settings, spec: Spec) -> None:
        values = {
            "format_version": FORMAT_VERSION,
            **settings.model_dump(exclude_none=True),
            "spec": spec.model_dump(exclude_none=True),
        }
        files.write_text(self.config, tomli_w.dumps(values))

    def require_unused(self) -> None:
        """Before a new run, refuses a folder that holds files under a run's names."""
        self._fetch()
        found = [*self.checkpoints.glob("**/ckpt-*"), *self.checkpoints.glob("**/checkpoint")]
        if any(self.checkpoints.glob("ckpt-*.index")) and (self.episodes / "store.json").exists():
            raise PlanetrunError(
                f"{self.path} has checkpoints but no config.toml. Restore it, or use another "
                "--logdir."
            )
        found += self.tensorboard.glob("**/events.out.*")
        parents = self.checkpoints, self.best, self.episodes, self.tensorboard
        found += [path for path in (*parents, self.train_rewards.parent) if not path.is_dir()]
        folders.require_free([self.metrics, self.train_rewards, *found], "--logdir")

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Makes the directory and keeps other trainers out."""
        with folders.locked(self.path / ".lock", "--logdir", "trainer"):
            self._fetch()
            yield
            self.publish()

    def publish(self) -> None:
        """Brings a run in a bucket up to its working copy, so that it is whole at every moment.

        What a checkpoint refers to goes first, the index that makes it count next, and deletions
        last. Episodes are there already, since their store sends each as it is added.
        """
        changed = [*remote.changes(self.tensorboard), *remote.changes(self.checkpoints)]
        gone = [path for path in changed if not path.exists()]
        # Replacing a checkpoint's two files is not atomic, and one of the same step is as good.
        sent = [
            path
            for path in changed
            if path not in gone and not remote.is_published(path.with_suffix(".index"))
        ]
        last = {".index": 1, "": 2}  # TensorFlow's file `checkpoint` names the newest.
        sent.sort(key=lambda path: last.get(path.suffix, 0))
        gone.sort(key=lambda path: path.suffix != ".index")
        for path in (self.config, self.metrics, self.train_rewards, *sent, *gone):
            remote.publish(path)

    def _fetch(self) -> None:
        remote.fetch(self.config, self.metrics, self.train_rewards, self.episodes / "store.json")
        remote.fetch_folder(self.checkpoints, "ckpt-*", "checkpoint", deep=True)
        remote.fetch_folder(self.tensorboard, "events.out.*", deep=True)

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows of metrics.jsonl, without a last line that is still being written."""
        remote.fetch(self.metrics)
        if not self.metrics.is_file():
            return []
        rows = []
        for number, line in enumerate(self.metrics.read_bytes().split(b"\n")[:-1], 1):
            try:
                rows += [json.loads(line)] if line.strip() else []
            except ValueError:
                raise PlanetrunError(
                    f"Line {number} of {self.metrics} is not JSON. Delete that line."
                ) from None
        return rows

    def append_metrics(self, row: Mapping[str, float]) -> None:
        with self.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def rewind_metrics(self, step: int) -> None:
        """Drops the rows after `step`, which a resumed run is about to write again."""
        rows = [row for row in self.read_metrics() if row["step"] <= step]
        files.write_text(self.metrics, "".join(json.dumps(row) + "\n" for row in rows))
