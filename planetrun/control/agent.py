"""The agent that `planetrun.load` returns."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.control.controller import Controller, Memory
from planetrun.control.goals import GoalSeeker, stored_goal
from planetrun.control.imagination import Model, Objective
from planetrun.errors import PlanetrunError
from planetrun.model.patches import Patches
from planetrun.model.predictor import Predictor
from planetrun.model.rssm import State
from planetrun.model.trained import Trained
from planetrun.observations import Reader
from planetrun.specs import Spec


def input_spec(trained: Trained) -> Spec:
    """The run's spec, with the range of each float camera as its normalisation has recorded it."""
    observations = dict(trained.spec.observations)
    for key, codec in zip(trained.spec.keys("image"), trained.networks.world.cameras, strict=True):
        if isinstance(codec, Patches):
            levels, spans = codec.background.numpy(), 2 / codec.gain.numpy()
        else:
            levels, spans = codec.low.numpy(), codec.span.numpy()
        high = max(levels.max(), spans.max())
        observations[key] = observations[key].with_range(levels.min(), high)
    return trained.spec.model_copy(update={"observations": observations})


class Agent:
    """Acts in one env, without exploration noise.

    Attributes:
        action_repeat: For how many simulator steps to hold each action.
        fps: The rate of the logs that it learned from, or None if they state none.
        model: The world model.
    """

    def __init__(self, trained: Trained, objective: Objective | None = None) -> None:
        self._trained, self._spec, self._objective = trained, input_spec(trained), objective
        self._seeker = GoalSeeker(trained.networks.world, trained.settings, trained.spec)
        self.action_repeat = trained.settings.env.action_repeat or 1
        self.fps = trained.spec.fps
        self.model = Model(Predictor(trained.networks.world, trained.spec), self._spec)
        self.reset()

    def reset(self, goal: Any = None) -> None:
        """Forgets the episode so far. Call it whenever the env is reset.

        Args:
            goal: An observation to plan towards in this episode, in place of the rewards.
        """
        if goal is not None:
            self._seeker.aim(stored_goal(self._spec, goal))
        self._seeking = goal is not None
        self._read = Reader(self._spec.observations)
        self._memory: Memory | None = None
        self._previous = np.zeros((1, self._spec.action.size), np.float32)

    def act(self, observation: Any) -> Any:
        """Takes an observation as the env gives it, and returns an action as the env takes it."""
        policy = self._seeker if self._seeking else self._controller
        rows = {key: value[None] for key, value in self._read(observation).items()}
        self._previous, self._memory = policy(rows, self._previous, self._memory)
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
        return State(self._memory.deter, self._memory.stoch).features.numpy()[0]

    @functools.cached_property
    def _controller(self) -> Controller:
        """Made on first use, because a run that it refuses still predicts."""
        _, settings, spec, networks, _ = self._trained
        return Controller(networks, settings, spec, self._score if self._objective else None)

    def _score(self, state: State, actions: tf.Tensor) -> tf.Tensor:
        assert self._objective is not None
        _, count, horizon, size = actions.shape
        stored = self._spec.action.decode(actions.numpy().reshape(-1, size))
        futures = self.model.imagine(
            state.features.numpy()[0], stored.reshape(count, horizon, *stored.shape[1:])
        )
        scores = np.asarray(self._objective(futures), np.float32)
        if scores.shape != (count,) or not np.isfinite(scores).all():
            raise PlanetrunError(
                f"The objective must return {count} finite scores, one for each candidate, but "
                f"returned shape {list(scores.shape)} or NaN."
            )
        return tf.constant(scores[None])
