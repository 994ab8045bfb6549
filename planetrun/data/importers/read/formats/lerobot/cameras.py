"""A LeRobot data set's cameras: finding their videos, and reading them as colours or as depth."""

import collections
import functools
import math
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.frames import Frames
from planetrun.data.importers.read.containers import lfs
from planetrun.data.importers.read.containers.video import Video
from planetrun.data.importers.read.formats.lerobot import frame_numbers
from planetrun.data.importers.read.formats.lerobot.frame_numbers import Claim
from planetrun.data.importers.read.formats.lerobot.meta import Entry, Info, mapping, number
from planetrun.errors import PlanetrunError

_DEPTH_BITS = 12
_DEPTH_DEFAULTS = {"video.depth_min": 0.01, "video.depth_max": 10.0, "video.shift": 3.5}  # Metres.


def dropping(keys: Iterable[str]) -> str:
    """The flags that import a data set without those cameras."""
    return " ".join(f"--key {shlex.quote(f'={key}')}" for key in keys)


def videos_of(root: Path, key: str) -> list[Path]:
    """The MP4 files in a camera's folders, wherever `video_path` says that they are."""
    folders = {key, key.removeprefix("observation.images.")}
    places = (x for depth in ("*", "*/*") for x in root.glob(f"video*/{depth}/"))
    own = (x for x in places if x.relative_to(root).parts[0] in ("video", "videos"))
    return [path for x in own if x.name in folders for path in x.rglob("[!.]*.mp4")]


class Camera:
    """One video feature. It keeps one file open at a time."""

    def __init__(
        self, root: Path, key: str, info: Info, listed: Mapping[int, Entry], fps: float
    ) -> None:
        """`listed` has every episode's metadata, with its true `length`."""
        self.key, self._root, self._info, self._fps = key, root, info, fps
        self._advice = f"To import without this camera, pass {dropping([key])}."
        self._notes: list[str] = []
        self._paths = {n: self._locate(n, entry) for n, entry in listed.items()}
        self._claims: dict[Path, list[Claim]] = collections.defaultdict(list)
        for n, entry in listed.items():
            start, stop = (number(entry.get(f"videos/{key}/{x}_timestamp")) for x in ("from", "to"))
            claim = Claim(start or 0.0, n, math.inf if stop is None else stop, entry["length"])
            self._claims[self._paths[n]].append(claim)
        self._video: Video | None = None
        self._stretches: dict[int, range] = {}

    @property
    def absence(self) -> tuple[str, Path] | None:
        """If none of its videos is there, why, and one of them."""
        if any(path.is_file() and not lfs.is_pointer(path) for path in self._claims):
            return None
        if pointer := next(filter(lfs.is_pointer, self._claims), None):
            return f"only Git LFS pointers. {lfs.PULL}", pointer
        return "missing. Download them", next(iter(self._claims))

    def check_claims(self) -> None:
        """Stops if episodes share frames, since then the others' places are in doubt too."""
        for path, claims in self._claims.items():
            if pairs := frame_numbers.clashes(claims, self._fps):
                named = ", and ".join(f"{a} and {b}" for a, b in pairs[:4])
                more = f", and {len(pairs) - 4} more pairs" if len(pairs) > 4 else ""
                where = "meta/episodes" if self._info.shares_files else "'video_path' in info.json"
                raise PlanetrunError(
                    f"{self._root}: episodes {named}{more}{',' * (len(pairs) > 1)} claim the same "
                    f"stretch of {path}, so some would get another's frames. A faulty merge does "
                    f"this: import the data sets that were merged, or correct {where}. "
                    f"{self._advice}"
                )

    def close(self) -> None:
        if self._video:
            self._video.close()
        self._video = None

    def frames(
        self, episode: int, steps: np.ndarray, stamps: np.ndarray, notes: list[str]
    ) -> Frames:
        """The frame of each row, given the rows' `frame_index` and `timestamp`."""
        video = self._open(self._paths[episode])
        stretch = self._stretches[episode]
        times = video.times[stretch.start : stretch.stop]
        chosen = frame_numbers.of_rows(times, steps, stamps, self._fps)
        if chosen is None:
            raise BadEpisode(
                video.path,
                f"it has {len(times)} frames of episode {episode}, which has {len(steps)} rows, "
                f"and their timestamps do not tell which frame is whose. {self._advice}",
            )
        if len(times) != len(steps):
            notes.append(
                f"'{self.key}' does not have one frame a row in some episodes. There each row took "
                "the frame that its timestamp or its frame_index names."
            )
        notes += self._notes
        return self._decoded(video, stretch.start + chosen, notes)

    def _open(self, path: Path) -> Video:
        if self._video and self._video.path == path:
            return self._video
        self.close()
        try:
            video = Video(path)
        except BadEpisode as error:
            raise BadEpisode(path, f"{error.reason} {self._advice}") from None
        self._stretches = frame_numbers.stretches(self._claims[path], video.times, self._fps)
        last, count = max(self._stretches.values(), key=lambda x: x.start), len(video.times)
        if last.stop > count and len(self._stretches) > 1 and not video.truncated:
            shortfall = f"has {count} frames, but meta/episodes describes {last.stop}"
            if last.start >= count:
                video.close()
                raise BadEpisode(
                    path, f"it {shortfall}, so no episode's place in it is known. {self._advice}"
                )
            self._notes.append(
                f"{path} {shortfall}. As in LeRobot, the missing ones were taken to be its last. "
                "If they are not, later episodes show their frames that many rows early."
            )
        self._video = video
        return video

    @functools.cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = collections.defaultdict(list)
        for path in videos_of(self._root, self.key):
            found[path.name].append(path)
        return found

    def _locate(self, episode: int, entry: Entry) -> Path:
        """Where `video_path` puts an episode, or else the camera's only file of that name."""
        chunk, file = (number(entry.get(f"videos/{self.key}/{x}_index")) for x in ("chunk", "file"))
        chunk = episode // self._info.chunks_size if chunk is None else int(chunk)
        fields = {"episode_index": episode, "episode_chunk": chunk, "chunk_index": chunk}
        fields |= {} if file is None else {"file_index": int(file)}
        try:
            stated = Path(self._info.video_path.format(video_key=self.key, **fields))
        except (KeyError, IndexError, ValueError, AttributeError, TypeError):
            raise BadEpisode(
                self._info.path,
                f"its 'video_path' is '{self._info.video_path}', but of episode {episode} the "
                f"metadata gives only video_key, {', '.join(fields)}. Correct it. {self._advice}",
            ) from None
        if (self._root / stated).exists():
            return self._root / stated
        # The numbers of files start again in each chunk, and those of episodes do not.
        chunks = {x for x in stated.parts if x.startswith("chunk") and file is not None}
        others = [x for x in self._by_name.get(stated.name, ()) if chunks <= set(x.parts)]
        if len(others) != 1:
            return self._root / stated
        self._notes = self._notes or [
            f"Some videos are not where info.json says, and were found by their names, such as "
            f"{others[0]}."
        ]
        return others[0]

    def _decoded(self, video: Video, numbers: np.ndarray, notes: list[str]) -> Frames:
        feature = self._info.features[self.key]
        said = mapping(feature.get("video_info")) | mapping(feature.get("info"))
        depth = said.get("is_depth_map") or said.get("video.is_depth_map")
        if depth and video.bits == _DEPTH_BITS:
            return video.levels(numbers, self._depths(said))
        deep = 8 < video.bits <= 16 and (depth or video.grey)
        if depth or deep:
            notes.append(
                f"'{self.key}' is not LeRobot's 12-bit depth, so its unit is unknown. It keeps the "
                f"{video.bits}-bit levels of its video."
            )
        return video.levels(numbers, np.arange(2**video.bits)) if deep else video.colours(numbers)

    def _depths(self, said: Entry) -> np.ndarray:
        """The depth of each level, which are evenly spaced in depth or in log(depth + shift)."""
        low, high, shift = (
            usual if said.get(key) is None else number(said[key])
            for key, usual in _DEPTH_DEFAULTS.items()
        )
        linear, unit = said.get("video.use_log") is False, said.get("depth_unit") or "mm"
        if (
            low is None
            or high is None
            or shift is None
            or low >= high
            or not (linear or low + shift > 0)
            or unit not in ("m", "mm")
        ):
            raise BadEpisode(
                self._info.path,
                f"the depth of '{self.key}' needs depth_min below depth_max, depth_min + shift "
                f"above 0, and a depth_unit of m or mm. Correct them. {self._advice}",
            )
        if linear:
            metres = np.linspace(low, high, 2**_DEPTH_BITS)
        else:
            metres = np.geomspace(low + shift, high + shift, 2**_DEPTH_BITS) - shift
        return metres if unit == "m" else np.rint(1000 * metres)
