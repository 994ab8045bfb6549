"""Pendulum-v1 through a bad camera, in a busy room."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image

from experiments.learning.scenes import SIDE, disc, square

_PASSERS = 3
_FLICKER, _GRAIN = 0.08, 0.02  # Standard deviations, where white is 1.
_SHAKE = 1  # The most pixels, along each axis.


class ClutteredPendulum(gym.Wrapper):
    """Each episode has a new smooth backdrop, and new things that pass behind the rod."""

    def __init__(self, render_mode: str = "rgb_array") -> None:
        super().__init__(gym.make("Pendulum-v1", render_mode=render_mode))

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        result = super().reset(**arguments)
        rng = self._rng = self.np_random.spawn(1)[0]
        coarse = Image.fromarray(rng.integers(40, 230, (5, 5, 3), np.uint8))
        self._backdrop = np.asarray(coarse.resize((SIDE, SIDE), Image.BICUBIC), np.float32) / 255
        self._places = rng.uniform(-1, 1, (_PASSERS, 2))
        self._speeds = rng.uniform(-0.04, 0.04, (_PASSERS, 2))
        self._colours, self._sizes = rng.random((_PASSERS, 3)), rng.uniform(0.08, 0.18, _PASSERS)
        return result

    def step(self, action: np.ndarray) -> tuple[Any, ...]:
        self._places = (self._places + self._speeds + 1.2) % 2.4 - 1.2
        return super().step(action)

    def render(self) -> np.ndarray:
        image, rng = self._backdrop, self._rng
        passers = zip(self._places, self._sizes, self._colours, strict=True)
        for number, (place, size, colour) in enumerate(passers):
            distance = (disc, square)[number % 2](complex(*place), size)
            cover = np.clip(0.5 - distance * SIDE / 2, 0, 1)[..., None]
            image = cover * colour + (1 - cover) * image
        # Pendulum-v1 draws on white, and all that it draws is dark in green.
        drawn = np.asarray(Image.fromarray(super().render()).resize((SIDE, SIDE), Image.BOX)) / 255
        clear = np.clip((drawn[..., 1:2] - 0.3) / 0.7, 0, 1)
        image = (drawn - clear + clear * image) * rng.normal(1, _FLICKER)
        offsets = rng.integers(-_SHAKE, _SHAKE + 1, (2, 1))
        rows, columns = np.clip(np.arange(SIDE) + offsets, 0, SIDE - 1)
        return (255 * rng.normal(image[rows][:, columns], _GRAIN).clip(0, 1)).astype(np.uint8)
