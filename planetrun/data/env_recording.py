"""A Gymnasium wrapper that records the episodes played in an env."""

import math
import numbers
import os
from typing import Any

import gymnasium as gym
import numpy as np

from planetrun.config.settings import EnvSettings
from planetrun.data import agreement, catalog
from planetrun.data.recording import ADVICE, Recorder
from planetrun.data.store import Record
from planetrun.envs import policies, simulator, spaces
from planetrun.errors import PlanetrunError
from planetrun.specs import Spec


class _EnvRecorder(Recorder):
    """A recorder that is told the spaces, and so records the bounds of the actions too."""

    _declared = True

    def __init__(self, directory: str | os.PathLike[str], env: gym.Env) -> None:
        # The bounds stand in for infinite ones, which cannot be recorded.
        settings = EnvSettings(name=type(env.unwrapped).__name__, action_bounds=(-1e29, 1e29))
        leaves = spaces.observation_spaces(env.observation_space, settings)
        self.action = spaces.action_spec(env.action_space, settings)
        spec = Spec(observations=spaces.observation_specs(leaves, settings), action=self.action)
        super().__init__(directory, fps=_stated_rate(env))
        columns, held = catalog.columns_of(spec), self._store.record()
        reason = self._first and catalog.column_difference(
            columns, self._first.columns, self._where
        )
        if reason or (held.spec and held.spec.action != spec.action):
            raise PlanetrunError(f"{reason or f'{directory} has other action bounds.'} {ADVICE}")
        self._specs, self._action = spec.observations, columns["action"]
        self._rewarded, self._few_choices = True, False
        bounded = np.abs(self.action.bounds).max() < 1e28 and not self._first
        self._record = Record(spec=spec if bounded else None, fps=self._record.fps, action_repeat=1)
        self._orders = self._write_record()

    def add(self, action: np.ndarray, result: tuple[Any, Any, bool, bool, dict[str, Any]]) -> None:
        """Takes what the env's `step` returned."""
        observation, reward, terminated, truncated, info = result
        if not self._take:  # An env that resets by itself has just done so.
            self.reset(observation)
            return
        try:
            with self._stepping() as take:
                success = simulator.success(info)
                self._add(take, action, observation, reward=reward, log_success=success)
        finally:
            if terminated or truncated:
                self.end(terminated)


class RecordEpisodes(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Writes each episode that is played in an env to a directory, and changes nothing else."""

    def __init__(self, env: gym.Env, directory: str | os.PathLike[str]) -> None:
        if not isinstance(env, gym.Env):
            raise PlanetrunError(
                f"RecordEpisodes takes one gymnasium.Env, not a {type(env).__name__}. In a vector "
                "env, wrap each env; they can share a directory."
            )
        gym.utils.RecordConstructorArgs.__init__(self, directory=os.fspath(directory))
        gym.Wrapper.__init__(self, env)
        self._recorder = _EnvRecorder(directory, env)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        self._recorder.end()
        observation, info = self.env.reset(seed=seed, options=options)
        self._recorder.reset(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        stored = policies.stored_action(self._recorder.action, action)  # The env may change it.
        result = self.env.step(action)
        self._recorder.add(stored, result)
        return result

    def close(self) -> None:
        try:
            self._recorder.close()
        finally:
            self.env.close()


def _stated_rate(env: gym.Env) -> float | None:
    """Steps a second, unless the env's `dt` and its `render_fps` contradict each other.

    Either may be the wrong one: `dt` can be the physics' step, and `render_fps` a playback speed.
    """
    stated = getattr(env.unwrapped, "dt", None), (env.metadata or {}).get("render_fps")
    dt, fps = (
        float(x) if isinstance(x, numbers.Real) and 0 < float(x) < math.inf else None
        for x in stated
    )
    rate = round(1 / dt, 6) if dt else None
    return (rate or fps) if agreement.same_rate(rate, fps) else None
