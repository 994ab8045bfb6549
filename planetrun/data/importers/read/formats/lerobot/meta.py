"""What a LeRobot data set's `meta` folder says. Many tools write it, so little is assumed."""

import json
import math
import re
from pathlib import Path
from typing import Any

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers import lfs, parquet

Entry = dict[str, Any]

_RESTORE = "Restore it from a copy, or download it again."
_LISTED = re.compile(r"episode_index|length|tasks|success|videos/.*")


class Info:
    """`meta/info.json`."""

    def __init__(self, root: Path) -> None:
        self.path = root / "meta/info.json"
        try:
            said = mapping(json.loads(_read(self.path)))
        except (ValueError, RecursionError) as error:
            raise BadEpisode(self.path, f"it is not valid JSON ({error}). {_RESTORE}") from None
        version = re.match(r"v?(\d{1,9})", str(said.get("codebase_version")).lower())
        major = int(version[1]) if version else 3 if (root / "meta/episodes").is_dir() else 2
        if major not in (2, 3):
            raise BadEpisode(
                root,
                f"it is LeRobot {said['codebase_version']}, and planetrun reads v2 and v3. "
                + ("Convert it with LeRobot's script." if major < 2 else "Upgrade planetrun."),
            )
        if not isinstance(said.get("features"), dict):
            raise BadEpisode(self.path, f"it has no table of 'features'. {_RESTORE}")
        self.features = {key: mapping(x) for key, x in said["features"].items()}
        self.shares_files = major == 3
        fps = number(said.get("fps"))
        self.fps = fps if fps and fps > 0 else None
        self.chunks_size = max(1, int(number(said.get("chunks_size")) or 1000))
        usual = (
            "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
            if self.shares_files
            else "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        )
        self.video_path = str(said.get("video_path") or usual)

    def names(self, key: str, width: int) -> tuple[str, ...] | None:
        """A vector's column names, if there is one of its own for each column."""
        said = self.features.get(key, {}).get("names")
        if isinstance(said, dict) and all(isinstance(x, int) for x in said.values()):
            numbered = sorted(said.values()) == list(range(width))  # {"x": 0, "y": 1}
            said = sorted(said, key=said.__getitem__) if numbered else None
        groups = said if isinstance(said, dict) else {"": said}  # {"motors": ["x", "y"]}
        pairs = [(group, name) for group, part in groups.items() for name in _flat(part)]
        if len(pairs) == width and all(isinstance(name, str) and name for _, name in pairs):
            for found in ([name for _, name in pairs], [".".join(pair) for pair in pairs]):
                if len(set(found)) == width:
                    return tuple(found)
        return None


def episodes(root: Path, info: Info) -> dict[int, Entry]:
    """The list of episodes, by their numbers."""
    lines, tables = root / "meta/episodes.jsonl", root / "meta/episodes"
    files = sorted(tables.glob("*/[!.]*.parquet")) or sorted(tables.glob("[!.]*.parquet"))
    if files and (info.shares_files or not lines.exists()):
        where, rows = tables, [x for path in files for x in parquet.records(path, _LISTED)]
    elif info.shares_files and not lines.exists():
        raise BadEpisode(tables, "it is missing or empty.")
    else:
        where, rows = lines, _lines(lines)
    listed = {}
    for row in rows:
        if (index := number(row.get("episode_index"))) is None:
            raise BadEpisode(where, "an episode in it has no 'episode_index'.")
        listed[int(index)] = {key: x for key, x in row.items() if _LISTED.fullmatch(key)}
    if not listed:
        raise BadEpisode(where, "it lists no episodes.")
    return listed


def tasks(root: Path, info: Info) -> dict[int, str]:
    """The text of each `task_index`."""
    lines, table = root / "meta/tasks.jsonl", root / "meta/tasks.parquet"
    if table.exists() and (info.shares_files or not lines.exists()):
        rows = parquet.records(table, re.compile("task_index|task|__index_level_0__"))
    else:
        rows = _lines(lines) if lines.exists() else []
    found = {}
    for place, row in enumerate(rows):
        # v3 keeps the text as the index of a pandas table, which has no name in its first releases.
        text, index = row.get("task", row.get("__index_level_0__")), number(row.get("task_index"))
        if isinstance(text, str):
            found[place if index is None else int(index)] = text
    return found


def number(value: object) -> float | None:
    """A finite number, also from text or from a list of one."""
    try:
        (only,) = _flat(value)
        return float(only) if math.isfinite(float(only)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def mapping(value: object) -> Entry:
    return value if isinstance(value, dict) else {}


def _flat(value: object) -> list[Any]:
    return [x for part in value for x in _flat(part)] if isinstance(value, list) else [value]


def _read(path: Path) -> bytes:
    lfs.refuse_pointer(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise BadEpisode(path, f"it cannot be read ({error.strerror}). {_RESTORE}") from None


def _lines(path: Path) -> list[Entry]:
    rows = []
    for place, line in enumerate(_read(path).splitlines(), 1):
        try:
            rows += [mapping(json.loads(line))] if line.strip() else []
        except (ValueError, RecursionError):
            raise BadEpisode(path, f"its line {place} is not valid JSON. {_RESTORE}") from None
    return rows
