"""Finds a camera that is black or frozen."""

import collections
import itertools
from collections.abc import Iterator

import numpy as np

from planetrun.data.findings.finding import FEWEST_ROWS, Finding, listed
from planetrun.specs import Episode

# The sensor noise of a covered colour camera stays below this.
_DARK = 16
_SHORTEST_FROZEN_EPISODE = 8


class Frames:
    """Checks one image key."""

    def __init__(self, key: str) -> None:
        self._key, self._rows = key, 0
        self._black: dict[str, int] = {}  # Counts of frames by episode.
        # Long runs of one picture: the episode, their rows, and how much the actions varied.
        self._stills: list[tuple[str, int, np.ndarray | float]] = []
        self._moments = np.zeros((3, 1))  # The count, sum and sum of squares of all actions.

    def add(self, name: str, episode: Episode) -> None:
        frames = episode[self._key]
        self._rows += len(frames)
        # Depth, masks and the cells of a grid world hold small numbers that mean something.
        photo = frames.dtype == np.uint8 and frames.shape[3] == 3 and min(frames.shape[1:3]) >= 16
        flat = frames.reshape(len(frames), -1)
        black = np.abs(flat).max(axis=1) <= (_DARK if photo else 0)
        if black.any():
            self._black[name] = int(black.sum())
        changes = np.flatnonzero((flat[1:] != flat[:-1]).any(axis=1)) + 1
        action = episode["action"].reshape(len(frames), -1).astype(np.float64)
        self._moments = self._moments + [(action[1:] ** power).sum(axis=0) for power in range(3)]
        shortest = min(2 * FEWEST_ROWS, max(len(frames) // 2, _SHORTEST_FROZEN_EPISODE))
        for start, end in itertools.pairwise([0, *changes.tolist(), len(frames)]):
            if end - start >= shortest and not black[start]:
                varied = np.inf if len(changes) == 0 else action[start + 1 : end].std(axis=0)
                self._stills.append((name, end - start, varied))

    def _frozen(self) -> dict[str, int]:
        """Counts by episode. An agent that holds still, or leans on a wall, is no fault."""
        _, mean, square = self._moments / np.maximum(self._moments[0], 1)
        usual, counts = np.sqrt(np.maximum(square - mean**2, 0)), collections.Counter[str]()
        for name, rows, varied in self._stills:
            if np.all(varied > 0.6 * usual - 1e-6):
                counts[name] += rows
        return counts

    def findings(self) -> Iterator[Finding]:
        camera = "Check the camera, or that the env draws without a display."
        for kind, counts, what in (
            ("black_frames", self._black, "are black"),
            ("frozen_frames", self._frozen(), "are frozen, the same from one step to the next"),
        ):
            if count := sum(counts.values()):
                yield Finding(
                    kind,
                    self._key,
                    f"{count:,} of {self._rows:,} frames of '{self._key}' {what} (in "
                    f"{listed(list(counts))}), so they cannot show what actions do. {camera}",
                    grave=count >= self._rows / 2,
                )
