"""Episodes that the model imagines, from the starts of stored ones."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.agent.interface import Agent, Tensors
from planetrun.agent.predictor import in_stored_types
from planetrun.clip import Reference
from planetrun.specs import Episode, Spec, task_of

# Of a column's range. Logs seldom reach the very ends of what their robot can do.
_OVERSHOOT = 0.05


class Belief(NamedTuple):
    """Where `[N]` imagined episodes are."""

    state: tf.Tensor
    first: Reference
    carry: Any  # Of the agent's `Uncertainty`.


class Outcome(NamedTuple):
    observation: dict[str, np.ndarray]
    description: np.ndarray  # As `Agent.describe` gives it.
    reward: np.ndarray  # In the env's units.
    terminal: np.ndarray
    uncertainty: np.ndarray  # Above 1, it has left what the data covers. NaN if it cannot tell.
    outside: np.ndarray  # Whether the action was beyond the model's bounds, which is leaving too.


class ImaginedEnv:
    """Follows the model's means.

    Attributes:
        length: The decisions after which an episode is cut, which is the longest stored one.
        tasks: The name of each start's task, if it has one.
        task_numbers: Its index among the run's.
        least_reward: The lowest in the episodes or, if they have none, that the run can have seen.
    """

    def __init__(self, agent: Agent, spec: Spec, episodes: Sequence[Episode]) -> None:
        self._agent, self._spec, self.starts = agent, spec, len(episodes)
        self._first = {k: np.stack([e[k][0] for e in episodes]) for k in spec.observations}
        self.tasks = [task_of(episode) for episode in episodes]
        self.task_numbers = np.array(list(map(spec.task_number_of, episodes)))
        self.length = max(len(episode["action"]) for episode in episodes) - 1
        paid = [episode["reward"][1:].min() for episode in episodes if "reward" in episode]
        self.least_reward = float(min(paid, default=-agent.normalisation().reward_scale))
        rows = {key: np.concatenate([e[key] for e in episodes]) for key in spec.observations}
        self._uncertainty = agent.uncertainty(rows)
        self.has_uncertainty = self._uncertainty is not None
        self._begin = tf.function(self._traced_begin, autograph=False, reduce_retracing=True)
        self._step = tf.function(self._traced_step, autograph=False, reduce_retracing=True)

    def reset(self, starts: Sequence[int]) -> tuple[Belief, dict[str, np.ndarray]]:
        """Shows the first observations of some episodes, as they were stored."""
        observation = {key: rows[list(starts)] for key, rows in self._first.items()}
        blank = (self._agent.state_size, self._spec.action.size)
        task = tf.constant(self.task_numbers[list(starts)], tf.int32)
        belief = self._begin(observation, task, *(tf.zeros([len(starts), n]) for n in blank))
        return belief, observation

    def step(self, belief: Belief, action: np.ndarray) -> tuple[Belief, Outcome]:
        """Takes `[N]` stored actions. The model is given the nearest ones within its bounds."""
        spec = self._spec.action
        nearest = spec.clip(action)
        beyond = np.abs(action - np.clip(action, spec.low, spec.high)).reshape(len(action), -1)
        rounding = np.spacing(np.abs(np.array(spec.high, np.float32)))
        outside = (beyond > _OVERSHOOT * np.subtract(spec.high, spec.low) + rounding).any(axis=1)
        belief, *outputs = self._step(belief, spec.encode(nearest))
        *outcome, uncertainty = tf.nest.map_structure(lambda x: x.numpy(), outputs)
        return belief, Outcome._make([*outcome, np.maximum(uncertainty, 2.0 * outside), outside])

    def _traced_begin(
        self, observation: Tensors, task: tf.Tensor, blank: tf.Tensor, still: tf.Tensor
    ) -> Belief:
        rows = {key: x[:, None] for key, x in observation.items()}
        state = self._agent.observe(blank, rows, still[:, None])[:, 0]
        carry = self._uncertainty.initial_state(observation, task) if self._uncertainty else ()
        frames = {key: observation[key] for key in self._agent.edited}
        # A policy is shown the editor's sharpest drawing, however long it has been imagining.
        return Belief(state, Reference(frames, state, tf.ones_like(task)), carry)

    def _traced_step(self, belief: Belief, action: tf.Tensor) -> tuple:
        state = self._agent.imagine(belief.state, action[:, None])[:, 0]
        reward, terminal = self._agent.outcome(state)
        observation = in_stored_types(self._spec, self._agent.decode(state, belief.first))
        uncertainty, carry = reward * np.nan, belief.carry
        if self._uncertainty:
            step = belief.state, action, state, observation
            uncertainty, carry = self._uncertainty.step(carry, *step)
        reward *= float(self._spec.reward)
        return (
            Belief(state, belief.first, carry),
            observation,
            self._agent.describe(state),
            reward,
            terminal > 0.5,
            uncertainty,
        )
