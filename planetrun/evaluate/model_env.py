"""`planetrun.ModelEnv`: a run's model as a Gymnasium env."""

import os
from typing import Any

import gymnasium as gym
import numpy as np

from planetrun import remote
from planetrun.agent.imagined_env import ImaginedEnv
from planetrun.envs import forms
from planetrun.envs.policies import stored_action
from planetrun.errors import PlanetrunError
from planetrun.evaluate import stored
from planetrun.loading import load_trained


class ModelEnv(gym.Env):
    """Imagines episodes from the starts of stored ones. A step is one decision.

    `info["uncertainty"]` is above 1 where an episode has left what the data covers.

    Args:
        run: The `--logdir` of a `planetrun train`.
        data: The episodes to start from. By default, those that the run learned from.
        task: Starts only from episodes of this task. `info["task"]` names each start's.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(
        self,
        run: str | os.PathLike[str],
        data: str | os.PathLike[str] | None = None,
        render_mode: str | None = None,
        task: str | None = None,
    ) -> None:
        with remote.urls_in_errors():
            place = None if data is None else remote.local(data)
            trained = load_trained(run, data=place)
            source = stored.catalog(trained, place)
            episodes = stored.sample(source, stored.of_task(source, trained.spec, task))
            starts = [stored.glimpsed(trained.spec, episode) for episode in episodes]
        self._imagined = ImaginedEnv(trained.agent, trained.spec, starts)
        self._spec, self.render_mode = trained.spec, render_mode
        if render_mode and not self._spec.keys("image"):
            raise PlanetrunError("This run observes no images, so it has none to render.")
        self.observation_space = forms.observation_space(self._spec)
        self.action_space = forms.action_space(self._spec.action)
        self._time: int | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        start = int(self.np_random.integers(self._imagined.starts))
        self._belief, self._rows = self._imagined.reset([start])
        self._time = 0
        task = self._imagined.tasks[start]
        return self._observation(), {"uncertainty": 0.0} | ({"task": task} if task else {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self._time is None:
            raise PlanetrunError("Call reset before step.")
        taken = stored_action(self._spec.action, action)[None]
        self._belief, outcome = self._imagined.step(self._belief, taken)
        self._rows, self._time = outcome.observation, self._time + 1
        terminal = bool(outcome.terminal[0])
        cut = self._time >= self._imagined.length and not terminal
        uncertainty = float(outcome.uncertainty[0]) if self._imagined.has_uncertainty else None
        info = {"uncertainty": uncertainty}
        return self._observation(), float(outcome.reward[0]), terminal, cut, info

    def render(self) -> Any:
        if self.render_mode is None or self._time is None:
            return None
        frame = self._rows[self._spec.keys("image")[0]][0]
        if frame.dtype != np.uint8:
            frame = (255 * (frame - frame.min()) / max(np.ptp(frame), 1e-9)).astype(np.uint8)
        return frame[..., [0, 1, 2] if frame.shape[-1] >= 3 else [0, 0, 0]]

    def _observation(self) -> Any:
        return forms.observation(self._spec, {key: x[0] for key, x in self._rows.items()})
