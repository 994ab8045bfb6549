"""The agent that `planetrun.load` returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.agent import packing
from planetrun.agent.interface import Trained
from planetrun.agent.prediction import Model, Objective
from planetrun.agent.predictor import Origin, Predictor
from planetrun.agent.runner import Runner
from planetrun.errors import PlanetrunError
from planetrun.observations import Reader
from planetrun.specs import Spec


def input_spec(trained: Trained) -> Spec:
    """The run's spec, with the range of each float camera as its normalisation has recorded it."""
    observations = dict(trained.spec.observations)
    for key, levels in trained.agent.normalisation().levels.items():
        observations[key] = observations[key].with_range(*levels)
    return trained.spec.model_copy(update={"observations": observations})


class Agent:
    """Acts in one env, without exploration noise.

    Attributes:
        action_repeat: For how many simulator steps to hold each action.
        fps: The rate of the logs that it learned from, or None if they state none.
        tasks: The names of the tasks that it learned, if its episodes had any.
        model: The world model.
    """

    def __init__(self, trained: Trained, objective: Objective | None = None) -> None:
        self._agent, self._spec, self._objective = trained.agent, input_spec(trained), objective
        self._runners: dict[tuple[str, ...], Runner] = {}
        self.action_repeat = trained.settings.env.action_repeat or 1
        self.fps, self.tasks = trained.spec.fps, trained.spec.tasks
        self.model = Model(Predictor(trained.agent, trained.spec), self._spec)
        self._begin((), None)

    def reset(self, goal: Any = None, task: str | None = None) -> None:
        """Forgets the episode so far. Call it whenever the env is reset.

        Args:
            goal: An observation to plan towards in this episode, in place of the rewards.
            task: One of `tasks`. It is needed only if there are several.
        """
        if task is not None or (goal is None and not self._objective):
            self._spec.task_number(task)
        stored = {} if goal is None else self._spec.convert_goal(goal)
        if stored:
            self._runner(tuple(stored)).goal |= stored
        self._begin(tuple(stored), task)

    def _begin(self, goal: tuple[str, ...], task: str | None) -> None:
        self._goal, self._task = goal, task
        self._read = Reader(self._spec.observations)
        self._memory: Sequence[Any] | None = None
        self._previous = np.zeros((1, self._spec.action.size), np.float32)

    def act(self, observation: Any) -> Any:
        """Takes an observation as the env gives it, and returns an action as the env takes it."""
        policy = self._runner(self._goal)
        if self._memory is None and not (self._goal or self._objective):
            policy.assign(self._task)
        self._rows = {key: value[None] for key, value in self._read(observation).items()}
        self._previous, self._memory = policy(self._rows, self._previous, self._memory)
        action = self._spec.action
        stored = action.decode(self._previous)
        if action.rounded:
            self._previous = action.encode(stored)
        return action.to_env(stored[0])

    @property
    def state(self) -> np.ndarray:
        """The belief `[F]` after the last `act`, from which `model.imagine` can go on."""
        if self._memory is None:
            raise PlanetrunError("The agent has no state yet. Call act first.")
        return self._packed(self._runner(self._goal).belief(self._memory))

    def _packed(self, belief: np.ndarray) -> np.ndarray:
        return packing.pack(self._agent.edited, belief[0], Origin(self._rows, belief, 0, 0))

    @property
    def uncertainty(self) -> float | None:
        """Above 1 if the last observation was unlike the data. None if the run cannot tell."""
        monitor = self._agent.monitor
        if self._memory is None:
            return 0.0 if monitor and monitor.calibrated else None
        found = self._runner(self._goal).uncertainty(self._memory)
        return None if found is None else float(found[0])

    def _runner(self, goal: tuple[str, ...]) -> Runner:
        """For a goal with these keys, if any. Made on first use: a run that cannot act predicts."""
        if goal not in self._runners:
            score = self._score if self._objective and not goal else None
            blank = {key: np.zeros(()) for key in goal}
            policy = self._agent.policy(goal, score)
            self._runners[goal] = Runner(
                policy, self._spec, blank, traced=score is None, monitor=self._agent.monitor
            )
        return self._runners[goal]

    def _score(self, state: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        assert self._objective is not None
        _, count, horizon, size = actions.shape
        stored = self._spec.action.decode(actions.numpy().reshape(-1, size))
        futures = self.model.imagine(
            self._packed(state.numpy()), stored.reshape(count, horizon, *stored.shape[1:])
        )
        scores = np.asarray(self._objective(futures), np.float32)
        if scores.shape != (count,) or not np.isfinite(scores).all():
            raise PlanetrunError(
                f"The objective must return {count} finite scores, one for each candidate, but "
                f"returned shape {list(scores.shape)} or NaN."
            )
        return tf.constant(scores[None])
