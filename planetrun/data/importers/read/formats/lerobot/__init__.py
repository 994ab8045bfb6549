"""LeRobot data sets, v2.0 to v3.0: Parquet rows, with cameras in MP4 files or embedded in them.

A row's action and its `next.*` columns follow its observation. In v2 an episode has files of its
own. In v3 episodes share them, and `meta/episodes` says at what time each starts in each video.
Where the files and the metadata disagree, the files count.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, frames
from planetrun.data.importers.options import Options, natural
from planetrun.data.importers.read.containers import parquet
from planetrun.data.importers.read.containers.opened import require
from planetrun.data.importers.read.formats.lerobot import columns, data_files, meta
from planetrun.data.importers.read.formats.lerobot.cameras import Camera, dropping, videos_of
from planetrun.data.importers.read.formats.lerobot.data_files import Part
from planetrun.data.importers.reader import Array, Log

_USUAL_FPS = 30  # For placing frames where nothing gives a rate.


class LeRobot:
    def __init__(self, options: Options) -> None:
        self._options = options

    def claims(self, path: Path) -> bool:
        """Also one whose info.json is damaged or lost, so that it is not read as plain tables."""
        info = path / "meta/info.json"
        if info.is_file() and b'"codebase_version"' in info.read_bytes():
            return True
        described = info.is_file() or (path / "meta/episodes.jsonl").is_file()
        chunked = described and any(path.glob("data/chunk-*/*.parquet"))
        return chunked or (path / "meta/tasks.parquet").is_file()

    def read(self, path: Path) -> Iterator[Log | BadEpisode]:
        require("pyarrow", path)
        try:
            with contextlib.closing(_Dataset(path, self._options)) as dataset:
                yield from dataset.logs()
        except OSError as error:
            raise BadEpisode(path, f"one of its files cannot be read ({error}).") from None


class _Dataset:
    def __init__(self, root: Path, options: Options) -> None:
        self._root, self._options = root, options
        self._notes, self._faults = list[str](), list[BadEpisode]()
        self._info = meta.Info(root)
        features = self._info.features
        self._dropped = {key for key, ours in options.named(features).items() if not ours}
        filmed = [key for key in features if key not in self._dropped and self._is_filmed(key)]
        parts = data_files.survey(root, self._faults)
        self._fps = data_files.rate(parts, self._info.fps)
        if self._fps != self._info.fps:
            said = f"{self._info.fps:g} fps" if self._info.fps else "no rate"
            self._notes.append(
                f"{self._info.path} states {said}, so its timestamps' {self._fps:g} fps was taken."
            )
        self._listed = self._list(filmed) if parts else {}
        self._parts = self._choose(parts)
        try:
            self._tasks = meta.tasks(root, self._info)
        except BadEpisode as error:
            self._tasks = {}
            self._notes.append(f"Went on without {error}")
        self._cameras = self._find_cameras(filmed) if self._parts else []

    def close(self) -> None:
        for camera in self._cameras:
            camera.close()

    def _is_filmed(self, key: str) -> bool:
        feature = self._info.features[key]
        shape = feature.get("shape")
        pictures = isinstance(shape, list) and len(shape) == 3 and feature.get("dtype") != "image"
        return feature.get("dtype") == "video" or (pictures and bool(videos_of(self._root, key)))

    def _list(self, filmed: list[str]) -> dict[int, meta.Entry]:
        """The metadata of each episode, or nothing if it is unusable and can be done without."""
        try:
            return meta.episodes(self._root, self._info)
        except BadEpisode as error:
            if filmed and self._info.shares_files:
                raise BadEpisode(
                    self._root,
                    f"only meta/episodes says where each episode is in the videos. {error} To "
                    f"import without the cameras, pass {dropping(filmed)}.",
                ) from None
            self._notes.append(f"Read every episode in data/, and went on without {error}")
            return {}

    def _choose(self, parts: list[Part]) -> dict[int, Part]:
        """The rows of each usable episode. Gives every listed episode its true `length`."""
        held = data_files.by_episode(parts, self._listed)
        self._listed = self._listed or {number: {} for number in held}
        if (absent := self._listed.keys() - held.keys()) and not self._faults:
            reason = f"{len(absent)} episodes have no rows in data/, such as {min(absent)}."
            self._faults.append(BadEpisode(self._root, reason))
        chosen, faults = data_files.choose(self._root, held, self._listed)
        self._faults += faults
        miscounted = False
        for number, entry in self._listed.items():
            stated = meta.number(entry.get("length"))
            entry["length"] = chosen[number].rows if number in chosen else int(stated or 0)
            miscounted |= stated not in (None, entry["length"])
        if miscounted:
            self._notes.append("Some episodes have other lengths than meta/ says. The rows count.")
        return chosen

    def _find_cameras(self, filmed: list[str]) -> list[Camera]:
        if filmed:
            require("av", self._root)
        cameras = [
            Camera(self._root, x, self._info, self._listed, self._fps or _USUAL_FPS) for x in filmed
        ]
        if absent := {camera.key: why for camera in cameras if (why := camera.absence)}:
            cause, example = next(iter(absent.values()))
            raise BadEpisode(
                self._root,
                f"the videos of {', '.join(map(repr, absent))}, such as {example}, are {cause}, or "
                f"import without them: {dropping(absent)}",
            )
        for camera in cameras:
            camera.check_claims()
        return cameras

    def logs(self) -> Iterator[Log | BadEpisode]:
        yield from self._faults
        episodes = {(part.path, part.label): number for number, part in self._parts.items()}
        for path in sorted({path for path, _ in episodes}, key=natural):
            try:
                table = parquet.columns(path)
            except BadEpisode as error:
                yield error
                continue
            columns.check_alignment(self._root, table, self._info, self._options)
            for label, rows in data_files.split(path, table):
                if (path, label) in episodes:
                    found = {key: arrays.picked(x, rows) for key, x in table.items()}
                    try:
                        yield self._log(episodes[path, label], found)
                    except BadEpisode as error:
                        yield error

    def _log(self, number: int, found: dict[str, Array]) -> Log:
        where, notes = f"{self._root} (episode {number})", list(self._notes)
        entry, rows = self._listed[number], self._listed[number]["length"]
        steps, stamps = (columns.numbers(where, found, key) for key in ("frame_index", "timestamp"))
        steps = np.arange(rows) if steps is None else steps
        if len(gaps := np.flatnonzero(np.diff(steps) != 1)):
            raise BadEpisode(
                where,
                f"its frame_index goes from {steps[gaps[0]]:g} to {steps[gaps[0] + 1]:g}, so rows "
                "are missing or repeated. Make each unbroken run of rows an episode.",
            )
        stamps = steps / (self._fps or _USUAL_FPS) if stamps is None else stamps
        for camera in self._cameras:
            found[camera.key] = camera.frames(number, steps, stamps, notes)
        for key in self._dropped:
            found.setdefault(key, np.zeros(()))  # So that --key knows its name.
        self._check_images(where, found)
        if isinstance(entry.get("success"), bool):
            found.setdefault("success", (np.arange(rows) == rows - 1) & entry["success"])
        keys = columns.keys(found, self._info, self._options)
        keys |= columns.done(where, found, self._options, notes)
        vectors = {key: x.shape[1] for key, x in found.items() if len(x.shape) == 2}
        return Log(
            where,
            found,
            "after",
            ends=[rows],
            keys=keys,
            task=columns.task(where, found, entry, self._tasks, notes),
            notes=notes,
            fps=self._fps,
            names={k: x for k, width in vectors.items() if (x := self._info.names(k, width))},
            share=1 / len(self._parts),
        )

    def _check_images(self, where: str, found: dict[str, Array]) -> None:
        """Refuses cameras that should be embedded in the rows, and would be lost as text."""
        embedded = (k for k, x in self._info.features.items() if x.get("dtype") == "image")
        lost = [
            key
            for key in embedded
            if key not in self._dropped
            and (key not in found or not arrays.is_numeric(frames.decoded(where, key, found[key])))
        ]
        if lost:
            raise BadEpisode(
                self._root,
                f"its rows hold paths or nothing for {', '.join(map(repr, lost))}, and no JPEG, "
                f"PNG or TIFF images. Embed the images, or import without them: {dropping(lost)}",
            )
