"""Digests and checksums by which import knows an episode, or some of its rows, again."""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np

from planetrun.data.importers import names
from planetrun.specs import Episode, is_observation

LABELS = ("is_terminal", names.SUCCESS, names.INTERVENTION, names.TASK)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def digest(episode: Episode) -> str:
    """Names an episode by what a model learns from."""
    return _digest(episode, (k for k in episode if k not in LABELS and not k.startswith("log_")))


def labels(episode: Episode) -> str:
    """A digest of what else tells two readings of an episode apart."""
    return _digest(episode, (key for key in LABELS if key in episode))


def _digest(episode: Episode, keys: Iterable[str]) -> str:
    result = hashlib.sha256()
    for key in sorted(keys):
        result.update(f"{key} {episode[key].shape}".encode())
        result.update(np.ravel(episode[key]).data)
    return result.hexdigest()[:24]


def seen(episode: Episode) -> np.ndarray:
    """A checksum of each row's vectors, whatever their order, or without any, of its images."""
    keys = sorted(filter(is_observation, episode))
    vectors = [episode[k].reshape(len(episode[k]), -1) for k in keys if episode[k].ndim < 4]
    return _checksums([np.sort(np.hstack(vectors))] if vectors else [episode[k] for k in keys])


def whole(episode: Episode) -> np.ndarray:
    """Two checksums a row: of its observations, and of its action and reward."""
    groups = sorted(filter(is_observation, episode)), sorted(episode.keys() & {"action", "reward"})
    return np.column_stack([_checksums([episode[key] for key in keys]) for keys in groups])


def _checksums(parts: list[np.ndarray]) -> np.ndarray:
    sums = [0] * len(parts[0])
    for part in parts:
        if part.size:
            # A view of each small row would cost more than its checksum, and a copy of large ones
            # as much memory as the episode.
            rows = np.ascontiguousarray(part).reshape(-1).view(f"V{part[0].nbytes}")
            small = rows.itemsize < 1024
            sums = list(map(zlib.crc32, rows.tolist() if small else rows[:, None], sums))
    return np.array(sums, np.uint32)
