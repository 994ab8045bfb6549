"""Meta-World's Sawyer arm (Yu et al., 2019), with a new place for the object and goal each time."""

import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import planetrun
from experiments.learning.job import ARMS, Job, needs

_STEPS = 200
_SIDE = 96
_HAND = slice(4)  # Of the state: the gripper's place, and how far it is open.
_DEMONSTRATIONS = 50
_STEPS_OF_SUCCESS = 5  # Where a demonstration ends.


class Arm(gym.Env):
    """Observes Meta-World's whole state, or with `camera` only a picture and the hand."""

    def __init__(self, task: str, camera: bool = False) -> None:
        if camera and sys.platform == "linux":
            os.environ.setdefault("MUJOCO_GL", "egl")
            os.environ.setdefault("LP_NUM_THREADS", "0")  # Threads slow down small frames.
        with needs(ARMS):
            from metaworld.env_dict import ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE
        self._env = ALL_V3_ENVIRONMENTS_GOAL_OBSERVABLE[f"{task}-v3-goal-observable"](seed=0)
        # Otherwise every episode has the same start. Meta-World has no public switch for this.
        self._env._freeze_rand_vec, self._env.seeded_rand_vec = False, True
        self._camera = _Camera(self._env.model) if camera else None
        self.action_space = gym.spaces.Box(-1, 1, (4,))
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (39,))
        if camera:
            self.observation_space = gym.spaces.Dict(
                image=gym.spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8),
                proprio=gym.spaces.Box(-np.inf, np.inf, (4,)),
            )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        if seed is not None:
            self._env.seed(seed)
        self.state, _ = self._env.reset()
        # Moving the goal's marker takes effect in the next physics step, after the first frame.
        self._env.set_state(self._env.data.qpos.copy(), self._env.data.qvel.copy())
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        self.state, reward, _, _, info = self._env.step(action)
        late = self._env.curr_path_length >= _STEPS
        return self._observe(), float(reward), False, late, {"is_success": bool(info["success"])}

    def close(self) -> None:
        if self._camera:
            self._camera.close()

    def _observe(self) -> Any:
        state = self.state.astype(np.float32)
        if self._camera is None:
            return state
        return {"image": self._camera.picture(self._env.data), "proprio": state[_HAND]}


class _Camera:
    """The view from a corner, without the effects that make software rendering slow."""

    def __init__(self, model: Any) -> None:
        import mujoco

        model.vis.quality.offsamples = model.vis.quality.shadowsize = 0
        self._renderer = mujoco.Renderer(model, _SIDE, _SIDE)
        flag = mujoco.mjtRndFlag
        for effect in (
            flag.mjRND_SHADOW,
            flag.mjRND_REFLECTION,
            flag.mjRND_SKYBOX,
            flag.mjRND_HAZE,
        ):
            self._renderer.scene.flags[effect] = False
        self.close = self._renderer.close

    def picture(self, data: Any) -> np.ndarray:
        self._renderer.update_scene(data, "corner4")
        return np.rot90(self._renderer.render(), 2).copy()  # That camera hangs upside down.


def expert(task: str) -> Callable[[np.ndarray], np.ndarray]:
    """Meta-World's scripted policy, which reads the whole state."""
    from metaworld.policies import ENV_POLICY_MAP

    policy = ENV_POLICY_MAP[f"{task}-v3"]()

    def act(state: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings(action="ignore"):  # That its actions need clipping.
            return policy.get_action(state.copy()).clip(-1, 1)

    return act


def record(task: str, job: Job, out: Path) -> None:
    with Arm(task, camera=True) as env, planetrun.Recorder(out) as recorder:
        act = expert(task)
        for seed in range(job.demos or _DEMONSTRATIONS):
            recorder.reset(env.reset(seed=seed)[0])
            left, succeeded, late = _STEPS_OF_SUCCESS, False, False
            while left and not late:
                action = act(env.state)
                observation, _, _, late, info = env.step(action)
                recorder.step(action, observation)
                succeeded |= info["is_success"]
                left -= succeeded
            recorder.end()
