"""ROS 1 and ROS 2 bags. The flags name the topics, and each row takes their latest messages.

A row's action is the last command before its observations, which is the one that led to them.
"""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planetrun import images
from planetrun.data.episode import BadEpisode
from planetrun.data.importers import names
from planetrun.data.importers.options import Options, natural
from planetrun.data.importers.read.containers.opened import require
from planetrun.data.importers.read.formats.rosbag import clock, columns, messages
from planetrun.data.importers.read.formats.rosbag.topics import Bag, Tap
from planetrun.data.importers.reader import Array, Log
from planetrun.errors import PlanetrunError
from planetrun.specs import is_observation

ADVICE = (
    "A bag does not say which topic is the action and which are observed. Name them, as in "
    "--key action=/cmd_vel --key state=/joint_states --key image=/camera/image_raw."
)
_ROS2 = (".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
_TIME = "time in the bag"
# A longer stretch becomes several episodes, so that memory does not grow with a bag's length.
_MOST_ROWS, _MOST_MB = 10_000, 256
_SLACK = 1.1  # A topic may be this much slower than the rows, and still count as having their rate.


class Bags:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._fps: float | None = options.fps  # Or else that of the first bag.

    def claims(self, path: Path) -> bool:
        """A file, or the folder of a ROS 2 bag. A recorder that was killed left no metadata."""
        files = _files(path)
        if not (files and path.is_dir()):
            return bool(files)
        numbered = (re.match(rf"{re.escape(path.name)}_\d+\.(mcap|db3)", x.name) for x in files)
        return "rosbag2_bagfile_information" in _metadata(path) or all(numbered)

    def listing(self, path: Path) -> list[str]:
        """Lines that give the bag's topics, and what is wrong with it."""
        with contextlib.ExitStack() as stack:
            bag = _open(path, [], stack)
            heading = [f"topics of {path}"] * bool(bag.topics or not bag.faults)
            return [*heading, *bag.listing(), *map(str, bag.faults)]

    def question(self, path: Path) -> PlanetrunError:
        """The error for a command that does not name the topics."""
        with contextlib.ExitStack() as stack:
            bag = _open(path, [], stack)
        if bag.faults and not bag.topics:
            return bag.faults[0]
        return PlanetrunError(f"{path}: {ADVICE} {bag.overview} --dry-run gives their rates.")

    def read(self, path: Path) -> Iterator[Log | BadEpisode]:
        flags = [(flag.split(","), ours) for flag, ours in self._options.keys.items()]
        wanted = [part.strip() for parts, ours in flags for part in parts if ours]
        with contextlib.ExitStack() as stack:
            bag = _open(path, wanted, stack)
            yield from bag.faults
            if bag.topics or not bag.faults:
                taps = {k: x for part in wanted for k, x in _taps(path, bag, part).items()}
                recording = _Recording(path, bag, taps, self._options, self._fps)
                self._fps = recording.fps
                yield from recording.logs()


def is_told(options: Options) -> bool:
    """Whether the flags name an action and an observation."""
    return {"action", "observation"} <= set(map(_role, options.keys.values()))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] * path.name.lower().endswith((".bag", ".bag.active", *_ROS2))
    files = {x for x in path.iterdir() if x.name.endswith(_ROS2) and not x.name.startswith(".")}
    # Playing a compressed bag leaves an unpacked copy beside it.
    return sorted((x for x in files if x.with_suffix("") not in files and x.is_file()), key=natural)


def _metadata(folder: Path) -> str:
    file = folder / "metadata.yaml"
    return file.read_text("utf-8", errors="replace") if file.is_file() else ""


def _open(path: Path, wanted: list[str], stack: contextlib.ExitStack) -> Bag:
    require("rosbags", path)
    try:
        bag = Bag(files := _files(path), wanted, stack)
    except PermissionError as error:
        raise BadEpisode(path, f"it cannot be read ({error}).") from None
    listed = set(re.findall(r"([^\s/\"']+\.(?:mcap|db3))", _metadata(path)))
    if len(listed) > len(files):
        absent = sorted(listed - {x.name.removesuffix(".zstd") for x in files}, key=natural)
        reason = f"its metadata.yaml lists files that are missing: {', '.join(absent)}."
        bag.faults.append(BadEpisode(f"part of {path}", reason))
    return bag


def _role(ours: str) -> str:
    """Gives "action", "reward", one of `names.FLAGS`, "observation" or else "record"."""
    recorded = ours in ("", "episode", *names.TASKS) or not is_observation(ours)
    return names.USUAL.get(ours) or ("record" if recorded else "observation")


def _taps(path: Path, bag: Bag, part: str) -> dict[str, Tap]:
    """What a part of a --key stands for, by the name under which the later steps will find it."""
    taps = [tap for (wanted, _), tap in bag.taps.items() if wanted == part]
    empty = part.strip("/") in {x.strip("/") for x in bag.topics} and all(x.field for x in taps)
    if empty or not taps:
        raise BadEpisode(path, f"--key names {part}, which has no messages. {bag.overview}")
    found = {tap.topic: tap for tap in taps if not tap.field}
    if not found or part.strip("/") in {topic.strip("/") for topic in found}:
        found = {part: max(taps, key=lambda tap: len(tap.topic))}
    for tap in found.values():
        if tap.refusal:
            raise BadEpisode(path, f"{tap.topic} cannot be read: {tap.refusal}.")
        if not tap.streams:
            fields = ", ".join(dict.fromkeys(re.sub(r"\[\d+\]", "", x) for x in tap.offered))
            why = f"Its fields: {fields}" if fields else "No message of it has any that can be read"
            raise BadEpisode(
                path, f"--key names {part}, but {tap.topic} has no such numbers. {why}."
            )
    return found


class _Recording:
    """The topics that the flags name, in one bag."""

    def __init__(
        self, path: Path, bag: Bag, taps: dict[str, Tap], options: Options, fps: float | None
    ) -> None:
        self._where, self._bag, self._options = str(path), bag, options
        given = options.named([*taps, *bag.topics])
        self._dropped = {name: np.zeros(()) for name, ours in given.items() if not ours}
        self._taps = {name: taps[name] for name in given if name in taps and given[name]}
        self._roles = {name: _role(given[name]) for name in self._taps}
        self._ending = any(
            given[x] == "episode" or y in names.FLAGS for x, y in self._roles.items()
        )
        self._cameras = {
            name: columns.Camera(self._where, bag, tap)
            for name, tap in self._taps.items()
            if tap.kind == "images"
        }
        self._seen, self._acted = self._pulses("observation", True), self._pulses("action", True)
        if all(x.rests for x in self._seen):
            self._seen = self._pulses("observation", False)
        if not (self._acted and any(x.rate and not x.rests for x in self._seen)):
            raise BadEpisode(path, "it needs an action, and an observation with several messages.")
        self.fps = fps or clock.usual_fps(self._seen, self._acted)
        self._notes = [f"{path}: {x}" for x in self._remarks()]

    def _pulses(self, role: str, may_rest: bool) -> list[clock.Pulse]:
        taps = (tap for name, tap in self._taps.items() if self._roles[name] == role)
        return [pulse for tap in taps for pulse in columns.pulses(tap, may_rest, role == "action")]

    def _remarks(self) -> list[str]:
        fastest = max(self._seen, key=lambda x: x.rate)
        if self.fps > fastest.rate * _SLACK:
            raise PlanetrunError(
                f"{self._where}: its fastest observation, {fastest.name}, comes at "
                f"{fastest.rate:.3g} Hz, so {self.fps:g} rows a second would only repeat it. Pass "
                f"--fps {clock.usual_fps(self._seen, self._acted):g} or less."
            )
        slow = [x for x in self._seen if not x.rests and 0 < x.rate * _SLACK < self.fps]
        return [
            *clock.remarks([*self._seen, *self._acted], self.fps, self._bag.start),
            *(f"{x.name} comes at {x.rate:.3g} Hz, so some rows repeat a message." for x in slow),
        ]

    def logs(self) -> Iterator[Log | BadEpisode]:
        longest, count = self._longest(), 0
        total = max(x.times[-1] for x in self._seen) - self._bag.start + 1
        # Pieces share a row, so that no step is lost, unless --episode-length is to cut them.
        shared = int(not self._options.episode_length)
        for rows in clock.stretches(self._seen, self._acted, self.fps):
            notes = list(self._notes)
            if len(rows.times) > longest + 1 and shared:
                notes.append(f"Long recordings were cut into episodes of {longest:,} steps.")
            for start in range(0, len(rows.times) - 1, longest):
                times, observed = (x[start : start + longest + shared] for x in rows)
                count += 1
                yield self._log(times, observed, notes, float((times[-1] - times[0]) / total))
        for topic, bad in {tap.topic: tap.bad for tap in self._taps.values() if tap.bad}.items():
            reason = "they are damaged, or have another size than the others."
            yield BadEpisode(f"{bad:,} of the messages of {topic} in {self._where}", reason)
        if not count:
            why = " ".join(x.removeprefix(f"{self._where}: ") for x in self._notes)
            yield BadEpisode(self._where, f"its topics are never all sent for a whole step. {why}")

    def _longest(self) -> int:
        """The most steps of a log."""
        size = sum(8 * len(columns.paths(tap)) for tap in self._taps.values())
        for like in (camera.like for camera in self._cameras.values()):
            stored = images.stored_size(like.shape[0], like.shape[1], self._options.image_size)
            size += math.prod(stored) * like[0, 0].nbytes
        room = min(_MOST_MB, self._options.max_episode_mb / 2) * 2**20
        longest, length = max(2, min(_MOST_ROWS, int(room / size))), self._options.episode_length
        return max(1, longest // length) * length if length else longest

    def _log(self, times: np.ndarray, observed: np.ndarray, notes: list[str], share: float) -> Log:
        seconds = (times - self._bag.start) / clock.SECOND
        found: dict[str, Array] = {_TIME: seconds, **self._dropped}
        kinds, titles = self._action_kinds(), {}
        for name, tap in self._taps.items():
            role = self._roles[name]
            if tap.kind == "images":
                found[name] = self._cameras[name].at(times)
            elif tap.kind == "text":
                found[name] = columns.text(self._bag, tap, times)
            else:
                titles[name] = messages.column_names(columns.paths(tap))
                how = ["last"] if role in ("observation", "record") else kinds.get(name, ["sum"])
                found[name] = columns.numbers(tap, observed - 1 if name in kinds else times, how)
        return Log(
            f"{self._where} (from {seconds[0]:.1f} s)",
            found,
            "before",
            ends=None if self._ending else [len(times)],
            keys={_TIME: "log_time"},
            notes=notes,
            fps=self.fps,
            names=titles,
            share=share,
            contents=[f"topics of {self._where}", *self._bag.listing()],
        )

    def _action_kinds(self) -> dict[str, list[str]]:
        """What --resample says of the columns of each part of the action."""
        parts = (name for name, role in self._roles.items() if role == "action")
        owners = [name for name in parts for _ in columns.paths(self._taps[name])]
        kinds = self._options.resample or ("last",)
        if len(kinds) not in (1, len(owners)):
            raise PlanetrunError(
                f"{self._where} has {len(owners)} action columns, but --resample has "
                f"{len(kinds)} entries. Give one for each column, or one for all."
            )
        each = list(zip(owners, np.broadcast_to(kinds, len(owners)).tolist(), strict=True))
        return {name: [kind for owner, kind in each if owner == name] for name in owners}
