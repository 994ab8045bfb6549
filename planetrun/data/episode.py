"""The episode file: writing one, and reading one with every check."""

import math
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from planetrun import files, images
from planetrun.data import numerics
from planetrun.data.npz import DEFAULT_MAX_MB, Archive, BadEpisode, Header, open_npz
from planetrun.specs import Episode, is_observation

# The height and width that images are to have, by key.
Sizes = Mapping[str, tuple[int, ...]]


class Rounded(NamedTuple):
    """A column whose motion float32 cannot hold."""

    key: str
    column: int
    near: float

    def describe(self) -> str:
        return (
            f"Column {self.column} of '{self.key}' lies near {self.near:.9g}, where float32 would "
            "round its motion away. Subtract an origin, as planetrun import --origin does."
        )


class EpisodeInfo(NamedTuple):
    """What is known of an episode without keeping its observations."""

    path: Path
    rows: int
    # One row of each observation, `action` and `reward`, as `read` gives them.
    columns: dict[str, Header]
    env_steps: int | None
    score: float | None
    largest_reward: float
    action_low: np.ndarray
    action_high: np.ndarray
    # By key, `[4, N]` of the action and of each vector: each column's lowest and highest value, and
    # its values before and after its largest step.
    summary: Episode
    telling: int = 0  # The steps that tell a learner which behaviour is better.
    idle_reward: float | None = None  # The least, unless an ending stopped a steady one.
    # Follows the file's contents through renaming, moving and copying. Empty if it is no file.
    identity: str = ""
    task: str | None = None
    terminal: bool = False
    success: bool | None = None  # Whether `log_success` is set on any row. None without it.
    rounded: Rounded | None = None  # Of a file in a wider type than float32.
    interventions: Sequence[int] = ()  # The steps, from 0, whose action a person chose.


def matrix_marker(key: str) -> str:
    """The member whose presence says that the rows of `key` are matrices, and not grey images."""
    return f"meta_matrix_{key}"


def _marked(episode: Mapping[str, np.ndarray]) -> Episode:
    """Adds those markers to an episode in the standard form, where images have a channel axis."""
    return dict(episode) | {
        matrix_marker(key): np.array(True)
        for key, value in episode.items()
        if is_observation(key) and images.layout(np.shape(value)[1:]) == "grey"
    }


def write(path: Path, episode: Mapping[str, np.ndarray]) -> None:
    """Writes an npz atomically. Images must be `[T, H, W, C]`."""
    # Not np.savez_compressed: its level is five times slower, and it takes some keys as options.
    with (
        files.atomic_write(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for key, value in _marked(episode).items():
            with archive.open(key + ".npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(value), allow_pickle=False)


def read(
    path: Path,
    max_mb: float = DEFAULT_MAX_MB,
    observations: Collection[str] | None = None,
    sizes: Sizes | None = None,
) -> Episode:
    """Reads an episode in the standard types, with all of its observations or the named ones."""
    with open_npz(path, max_mb) as archive:
        columns = {
            key: column
            for key, column in check_headers(path, archive.headers).items()
            if observations is None or key in observations or not is_observation(key)
        }
        return _resized(path, archive, columns, sizes or {})


def read_small(path: Path, max_mb: float = DEFAULT_MAX_MB) -> tuple[EpisodeInfo, Episode]:
    """Checks all of an episode, and gives it with large images at the size that models use."""
    with open_npz(path, max_mb) as archive:
        columns = check_headers(path, archive.headers)
        sizes = {key: images.fit(*h.shape[:2]) for key, h in columns.items() if is_image(h)}
        episode = _resized(path, archive, columns, sizes)
        return _file_info(path, archive, columns, episode), episode


def read_info(path: Path, max_mb: float = DEFAULT_MAX_MB) -> EpisodeInfo:
    """Checks an episode. Byte images, which cannot hold NaN, are not unpacked."""
    with open_npz(path, max_mb) as archive:
        columns = check_headers(path, archive.headers)
        checked = {key: h for key, h in columns.items() if h.dtype != np.uint8}
        sizes = {key: images.fit(*h.shape[:2]) for key, h in checked.items() if is_image(h)}
        return _file_info(path, archive, columns, _resized(path, archive, checked, sizes))


def _file_info(
    path: Path, archive: Archive, columns: dict[str, Header], episode: Episode
) -> EpisodeInfo:
    info = _marks(_info(path, columns, episode), archive, archive.headers)
    wide = {k: x for k, x in columns.items() if not np.can_cast(archive.headers[k].dtype, x.dtype)}
    return info._replace(identity=archive.identity, rounded=rounding(archive, wide))


def rounding(arrays: Archive | Episode, columns: Mapping[str, Header]) -> Rounded | None:
    """The first column of a vector or a continuous action that converting would blur."""
    for key, column in columns.items():
        if column.dtype == np.float32 and key != "reward" and not is_image(column):
            value = arrays[key]
            rows = value.reshape(len(value), -1)[key == "action" :]
            if (lost := numerics.rounded_away(rows)).any():
                return Rounded(key, int(lost.argmax()), float(rows[0, lost.argmax()]))
    return None


def mostly_rounded(infos: Collection[EpisodeInfo]) -> Rounded | None:
    """What is blurred in most of some episodes. In a few, a column has merely crept."""
    found = [info.rounded for info in infos if info.rounded]
    return found[0] if len(found) > len(infos) / 2 else None


def _resized(path: Path, archive: Archive, columns: dict[str, Header], sizes: Sizes) -> Episode:
    """Like `standard`. Frames of another size than wanted are never all in memory at once."""
    other = [key for key, h in columns.items() if sizes.get(key, h.shape[:2]) != h.shape[:2]]
    same = {key: column for key, column in columns.items() if key not in other}
    episode = standard(path, archive, archive.headers, same)
    for key in other:
        column, row = columns[key], 0
        frames = np.empty((len(episode["action"]), *sizes[key], column.shape[2]), column.dtype)
        for piece in archive.pieces(key):
            for frame in _cast(path, key, piece, column, row):
                frames[row] = images.resize(frame, *sizes[key])
                row += 1
        episode[key] = frames
    return episode


def describe(path: Path, episode: Episode) -> EpisodeInfo:
    """Like `read_info`, for an episode in memory."""
    headers = {key: Header(value.shape, value.dtype) for key, value in _marked(episode).items()}
    return _marks(_info(path, check_headers(path, headers), episode), episode, headers)


def _marks(
    info: EpisodeInfo, arrays: Archive | Episode, headers: Mapping[str, Header]
) -> EpisodeInfo:
    """Adds whether the episode succeeded, and where a person took over."""
    flags = {key for key, header in headers.items() if header.dtype.kind in "buif"}
    if key := next((x for x in ("log_any_success", "log_success") if x in flags), None):
        info = info._replace(success=bool((arrays[key] > 0).any()))
    if "log_intervention" not in headers:
        return info
    if "log_intervention" not in flags or math.prod(headers["log_intervention"].shape) != info.rows:
        raise BadEpisode(info.path, "'log_intervention' must hold one number for each row.")
    steps = np.flatnonzero(arrays["log_intervention"].ravel()[1:] > 0)
    return info._replace(interventions=tuple(steps.tolist()))


def text(value: np.ndarray) -> str | None:
    """What an array of one string says, such as `meta_task`."""
    found = value.item() if value.size == 1 else None
    found = found.decode(errors="replace") if isinstance(found, bytes) else found
    return found if isinstance(found, str) and found.strip() else None


def _info(path: Path, columns: dict[str, Header], episode: Episode) -> EpisodeInfo:
    rows = len(episode["action"])
    action, reward = episode["action"][1:].reshape(rows - 1, -1), episode.get("reward")
    summed = {key for key, column in columns.items() if not is_image(column)} - {"reward"}
    terminal = bool(np.any(episode.get("is_terminal")))
    info = EpisodeInfo(
        path,
        rows,
        columns,
        int(episode["meta_env_steps"]) if "meta_env_steps" in episode else None,
        None if reward is None else score(episode),
        0.0 if reward is None else float(np.abs(reward).max()),
        action.min(axis=0),
        action.max(axis=0),
        {key: _summary(episode[key][key == "action" :]) for key in summed},
        *(() if reward is None else _telling(reward[1:], terminal)),
    )
    task = text(episode["meta_task"]) if "meta_task" in episode else None
    return info._replace(task=task, terminal=terminal)


def _summary(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    after = np.abs(np.diff(rows.astype("f"), axis=0, prepend=rows[:1])).argmax(axis=0)
    step = np.take_along_axis(rows, np.stack([np.maximum(after - 1, 0), after]), 0)
    return np.array([rows.min(axis=0), rows.max(axis=0), *step], "f")


def _telling(reward: np.ndarray, terminal: bool) -> tuple[int, float | None]:
    """How many pay more than the least, and that least. All, if an ending stopped a steady one."""
    if terminal and reward.all():
        return len(reward), None
    return int((reward > reward.min()).sum()), float(reward.min())


def score(episode: Episode) -> float:
    """The return, summed in float64."""
    return float(episode["reward"][1:].sum(dtype=np.float64))


def check_headers(path: object, headers: Mapping[str, Header]) -> dict[str, Header]:
    """Checks that arrays make an episode. Gives its columns in the standard types."""
    if "action" not in headers or not any(map(is_observation, headers)):
        raise BadEpisode(
            path,
            f"it is not an episode: it needs 'action' and an observation, and has "
            f"{sorted(headers)}. For logs with other names, use planetrun import --key.",
        )
    if "stepid" in headers:
        raise BadEpisode(
            path, "'stepid' marks a DreamerV3 chunk. Convert it with planetrun import."
        )
    used = {k: h for k, h in headers.items() if is_observation(k) or k in ("action", "reward")}
    rows = next(iter(headers["action"].shape), 0)
    for key, header in (used | {k: headers[k] for k in ("is_terminal",) if k in headers}).items():
        if header.dtype.kind not in "buif":
            raise BadEpisode(path, f"'{key}' holds {header.dtype}, not numbers.")
        if header.shape[:1] != (rows,):
            raise BadEpisode(
                path,
                f"'{key}' has shape {list(header.shape)}, but 'action' has {rows} rows. Every key "
                "needs the same length; planetrun import can align logs.",
            )
        width = math.prod(header.shape[1:])
        if width == 0 or (key in ("reward", "is_terminal") and width != 1):
            raise BadEpisode(path, f"'{key}' has the unusable shape {list(header.shape)}.")
    if rows < 2:
        raise BadEpisode(path, f"'action' has {rows} rows, and an episode needs at least two.")
    return {
        key: _column(key, header, matrix_marker(key) in headers) for key, header in used.items()
    }


def _column(key: str, header: Header, matrix: bool) -> Header:
    shape, floating = header.shape[1:], header.dtype.kind == "f"
    if key == "reward":
        return Header((), np.dtype(np.float32))
    if key == "action":
        flat = (math.prod(shape),) if shape or floating else ()
        return Header(flat, np.dtype(np.float32 if floating else np.int64))
    if (layout := images.layout(shape)) and not (matrix and layout == "grey"):
        shape = images.channels_last_shape(shape, layout)
        as_bytes = header.dtype == np.uint8 or (not floating and shape[2] == 3)
        return Header(shape, np.dtype(np.uint8 if as_bytes else np.float32))
    return Header(shape, np.dtype(np.float32))


def is_image(column: Header) -> bool:
    """Whether a column that `check_headers` gave is an image."""
    return len(column.shape) == 3 and images.layout(column.shape) is not None


def standard(
    path: object, arrays: Archive | Episode, keys: Collection[str], columns: Mapping[str, Header]
) -> Episode:
    """Converts `columns`, and the terminal flags and `meta_*` scalars if they are among `keys`."""
    episode = {key: _cast(path, key, arrays[key], column) for key, column in columns.items()}
    rows = len(episode["action"])
    episode["is_terminal"] = np.zeros(rows, bool)
    if "is_terminal" in keys:
        flags = _cast(path, "is_terminal", arrays["is_terminal"], Header((), np.dtype(np.float32)))
        episode["is_terminal"] = flags != 0
    if "is_first" in keys and np.ravel(arrays["is_first"])[1:].any():
        raise BadEpisode(path, "'is_first' marks several episodes. Split it with planetrun import.")
    for key in ("meta_env_steps", "meta_seed"):
        if key in keys and arrays[key].shape == ():
            episode[key] = _cast(path, key, arrays[key][None], Header((), np.dtype(np.int64)))[0]
    if "meta_task" in keys and (task := text(arrays["meta_task"])):
        episode["meta_task"] = np.array(task)
    return episode


def _cast(path: object, key: str, value: np.ndarray, column: Header, first: int = 0) -> np.ndarray:
    """Converts rows, from number `first` on, to the shape and type that `check_headers` gave."""
    if is_image(column) and (layout := images.layout(value.shape[1:])):
        value = images.channels_last(value, layout)
    if column.dtype == np.uint8 and value.dtype != np.uint8 and (value >> 8).any():
        raise BadEpisode(path, f"'{key}' has pixel values outside 0..255.")
    if value.dtype.kind == "f":
        # A comparison, so that a float64 too large for float32 is caught as well.
        finite = (np.abs(value) <= np.finfo(np.float32).max).reshape(len(value), -1).all(axis=1)
        if not finite.all():
            row = first + finite.argmin()
            raise BadEpisode(path, f"'{key}' holds NaN or infinity in row {row}.")
    return np.ascontiguousarray(value, column.dtype).reshape(len(value), *column.shape)
