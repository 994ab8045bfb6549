"""Pendulum-v1 in front of coloured blocks that scroll, from a new place in each episode."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

SIDE, BLOCK = 64, 8


class ClutteredPendulum(gym.Wrapper):
    """The blocks' channels range from `darkest` to 255. They move by a pixel in each step."""

    def __init__(self, darkest: int = 96, render_mode: str = "rgb_array") -> None:
        super().__init__(gym.make("Pendulum-v1", render_mode=render_mode))
        colours = np.random.default_rng(0).integers(
            darkest, 256, (SIDE // BLOCK,) * 2 + (3,), np.uint8
        )
        self._blocks = colours.repeat(BLOCK, 0).repeat(BLOCK, 1)
        self._offset = np.zeros(2, int)

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        result = super().reset(**arguments)
        self._offset = self.np_random.integers(SIDE, size=2)
        return result

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        self._offset += (0, 1)
        return super().step(action)

    def render(self) -> np.ndarray:
        frame = np.asarray(Image.fromarray(super().render()).resize((SIDE, SIDE), Image.BOX))
        # Pendulum-v1 draws on white, so multiplying leaves the rod in front.
        return (frame / 255 * np.roll(self._blocks, self._offset, (0, 1))).astype(np.uint8)
