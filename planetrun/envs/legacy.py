"""Gives an env that was written for OpenAI's Gym the interface of Gymnasium."""

import contextlib
import inspect
from typing import Any

from gymnasium import Env, spaces


def gymnasium_space(space: Any) -> Any:
    """Converts a space of the `gym` package. Anything else comes back as it is."""
    kinds = {c.__name__ for c in type(space).__mro__ if c.__module__.startswith("gym.spaces")}
    if "Box" in kinds:
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if "Discrete" in kinds:
        return spaces.Discrete(space.n, start=getattr(space, "start", 0))
    if "MultiDiscrete" in kinds:
        return spaces.MultiDiscrete(space.nvec, space.dtype)
    if "MultiBinary" in kinds:
        return spaces.MultiBinary(space.n)
    if "Dict" in kinds:
        return spaces.Dict([(key, gymnasium_space(part)) for key, part in space.spaces.items()])
    if "Tuple" in kinds:
        return spaces.Tuple(map(gymnasium_space, space.spaces))
    return spaces.Text(1) if "Space" in kinds and str(space.dtype).startswith("<U") else space


class Adapter:
    """Passes a Gymnasium env's calls through, and translates those of an older one.

    Gym changed `reset`, `step` and `render` in different releases, so each is judged alone.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self.observation_space = gymnasium_space(env.observation_space)
        self.action_space = gymnasium_space(env.action_space)
        self.old = False  # Known after the first reset.

    def reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        self._seed_beforehand(seed)
        try:
            result = self._env.reset(seed=seed)
        except TypeError as error:
            if "'seed'" not in str(error):
                raise
            if callable(getattr(self._env, "seed", None)):
                self._env.seed(seed)
            result = self._env.reset()
        self.old = not self._has_info(result)
        return (result, {}) if self.old else result

    def _seed_beforehand(self, seed: int) -> None:
        """For a `reset` that takes a seed and ignores it, or a wrapper that draws before it."""
        inner = getattr(self._env, "unwrapped", self._env)
        if isinstance(inner, Env):
            Env.reset(inner, seed=seed)  # The base class only renews `np_random`.
        # Many are left over from Gym, and fail in an env whose `reset` needs no help.
        with contextlib.suppress(Exception):
            (self._env if hasattr(self._env, "seed") else inner).seed(seed)

    def _has_info(self, result: Any) -> bool:
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            return False
        space = self.observation_space
        last = space[1] if isinstance(space, spaces.Tuple) and len(space) == 2 else None
        return not (isinstance(last, spaces.Dict) and set(last) == set(result[1]))

    def step(self, action: Any) -> Any:
        result = self._env.step(action)
        if not (self.old and isinstance(result, tuple) and len(result) == 4):
            return result
        observation, reward, done, info = result
        truncated = bool(done and info.get("TimeLimit.truncated"))
        return observation, reward, done and not truncated, truncated, info

    def render(self) -> Any:
        if not hasattr(self._env, "render"):
            return None
        # Until Gym 0.25 the mode was an argument, whose default opens a window.
        if self.old and not getattr(self._env, "render_mode", None):
            parameters = inspect.signature(self._env.render).parameters
            if parameters.keys() & {"mode", "kwargs"}:
                return self._env.render(mode="rgb_array")
        return self._env.render()
