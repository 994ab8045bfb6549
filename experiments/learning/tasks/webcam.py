"""A dm_control task through a noisy camera."""

import os
import sys
from typing import Any

import gymnasium as gym
import numpy as np

from experiments.learning.job import EXTRAS, needs

_SIDE = 64
_GRAIN = 3.0  # The standard deviation of each pixel, of 255.
_TINT = 0.09  # The most by which an episode's light changes each colour.


class Webcam(gym.Env):
    """Every frame has its own grain, and every episode its own light. `noise` scales both."""

    def __init__(self, task: str, noise: float = 1.0) -> None:
        if sys.platform == "linux":
            os.environ.setdefault("MUJOCO_GL", "egl")
            os.environ.setdefault("LP_NUM_THREADS", "0")  # Threads slow down small frames.
        with needs(EXTRAS):
            from dm_control import suite
        self._env, self._noise = suite.load(*task.split("-")), noise
        model, bounds = self._env.physics.model, self._env.action_spec()
        # As cheap to draw as planetrun's own frames of dm_control.
        model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
        model.vis.quality.numslices, model.vis.quality.numstacks = 12, 6
        model.mat_reflectance[:] = 0
        self.action_space = gym.spaces.Box(*np.float32([bounds.minimum, bounds.maximum]))
        # Frames come from `render`, which planetrun calls only once in an action repeat.
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (model.nq,))
        self.render_mode = "rgb_array"

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        self._env.reset()
        self._light = 1 + self._noise * self.np_random.uniform(-_TINT, _TINT, 3)
        return self._pose(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        step = self._env.step(action)
        return self._pose(), step.reward, False, step.last(), {}

    def render(self) -> np.ndarray:
        lit = self._light * self._env.physics.render(_SIDE, _SIDE, camera_id=0)
        return self.np_random.normal(lit, self._noise * _GRAIN).clip(0, 255).astype(np.uint8)

    def _pose(self) -> np.ndarray:
        return self._env.physics.data.qpos.astype(np.float32)
