"""Push-T by looking up the nearest logged state. It is told which columns are the block."""

import collections
from collections.abc import Sequence

import gymnasium as gym
import numpy as np

from experiments.learning.job import Episode

_CHUNK = 8
_BLOCK = slice(2, 4)
_RADIUS = 80  # In pixels. A turn of the block counts as far as it moves a point this far out.


class Nearest:
    """Plays the actions that followed that state, shifted by as much as the block is."""

    def __init__(self, episodes: Sequence[Episode], actions: gym.spaces.Box) -> None:
        self._bounds = actions.low, actions.high
        self._points = _point(np.concatenate([episode["state"][:-1] for episode in episodes]))
        self._chunks = [
            episode["action"][row + 1 : row + 1 + _CHUNK] - state[_BLOCK]
            for episode in episodes
            for row, state in enumerate(episode["state"][:-1])
        ]
        self._due: collections.deque[np.ndarray] = collections.deque()

    def reset(self) -> None:
        self._due.clear()

    def act(self, state: np.ndarray) -> np.ndarray:
        if not self._due:
            nearest = np.linalg.norm(self._points - _point(state), axis=1).argmin()
            self._due.extend(self._chunks[nearest] + state[_BLOCK])
        return self._due.popleft().clip(*self._bounds).astype(np.float32)


def _point(state: np.ndarray) -> np.ndarray:
    places, angle = np.split(state, [4], -1)
    return np.concatenate([places, _RADIUS * np.cos(angle), _RADIUS * np.sin(angle)], -1)
