"""Runs a policy: one decision as one graph, on NumPy arrays."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.agent.interface import Monitor, Policy, Tensors
from planetrun.specs import Spec


class Runner:
    """A policy as `data.rollout` defines one, for any number of envs at once.

    Args:
        goal: Stored observations by key, the same for every env. The values may be changed later.
        traced: False runs it eagerly, which a score that uses NumPy needs.
        monitor: If it is calibrated, the state gains its "uncertainty".

    Attributes:
        tasks: For the episodes that start next, the index of each one's task, or of all's.
    """

    def __init__(
        self,
        policy: Policy,
        spec: Spec,
        goal: Mapping[str, np.ndarray] | None = None,
        traced: bool = True,
        xla: bool = False,
        monitor: Monitor | None = None,
    ) -> None:
        self._monitor = monitor if monitor and monitor.calibrated else None
        spec.action.require_bounds()
        self.policy, self.action_spec, self.goal = policy, spec.action, dict(goal or {})
        self._observations, self._traced, self._xla = spec.observations, traced, xla
        self._task_number, self.needs_task, self.tasks = spec.task_number, len(spec.tasks) > 1, [0]
        self._carried = [name for name in self.initial_state(1) if name != "action"]

    def assign(self, *tasks: str | None) -> "Runner":
        """Sets `tasks` by name. Raises unless the run knows them."""
        self.tasks = list(map(self._task_number, tasks))
        return self

    def initial_state(self, envs: int) -> Tensors:
        """The policy's, with the last action, the number of decisions so far, and the task."""
        blank = {"action": tf.zeros([envs, self.action_spec.size])}
        if self.needs_task:
            blank["task"] = tf.constant(np.resize(self.tasks, envs), tf.int32)
        blank |= self._monitor.initial_state(envs) if self._monitor else {}
        return self.policy.initial_state(envs) | blank | {"time": tf.zeros([envs], tf.int32)}

    def decide(self, observation: Tensors, state: Tensors, goal: Tensors) -> Tensors:
        """The next state, whose "action" is what to do."""
        return self.decide_with(observation, state, goal, self.policy.noise(state["time"][0]))

    def decide_with(
        self, observation: Tensors, state: Tensors, goal: Tensors, noise: Any
    ) -> Tensors:
        action, changed = self.policy.act(observation, state, noise, goal)
        changed |= self._monitor.step(observation, state) if self._monitor else {}
        return state | changed | {"action": action, "time": state["time"] + 1}

    def __call__(
        self,
        observation: Mapping[str, np.ndarray],
        previous: np.ndarray,
        memory: Sequence[Any] | None,
    ) -> tuple[np.ndarray, Sequence[Any]]:
        if memory is None:
            first = self.initial_state(len(previous))
            memory = [first[name] for name in self._carried]
        goal = (np.stack([value] * len(previous)) for value in self.goal.values())
        inputs = (*(observation[key] for key in self._observations), *goal, previous, *memory)
        action, *memory = self._decide_flat(*map(tf.convert_to_tensor, inputs))
        return action.numpy(), memory

    def belief(self, memory: Sequence[Any]) -> np.ndarray:
        """The model's states `[envs, F]`, from what a call returned."""
        return np.asarray(memory[self._carried.index("belief")])

    def uncertainty(self, memory: Sequence[Any]) -> np.ndarray | None:
        return np.asarray(memory[self._carried.index("uncertainty")]) if self._monitor else None

    def spread(self, memory: Sequence[Any]) -> np.ndarray:
        if "spread" not in self._carried:
            return np.zeros((len(memory[0]), self.action_spec.size))
        return np.asarray(memory[self._carried.index("spread")])

    @functools.cached_property
    def _decide_flat(self) -> Callable[..., Sequence[tf.Tensor]]:
        """`decide` on bare tensors. Matching nested ones to a trace costs more than a policy."""
        names = ["action", *self._carried]

        def flat(*inputs: tf.Tensor) -> Sequence[tf.Tensor]:
            rest = iter(inputs)
            observation, goal, state = (
                {key: next(rest) for key in keys} for keys in (self._observations, self.goal, names)
            )
            following = self.decide(observation, state, goal)
            return [following[name] for name in names]

        if not self._traced:
            return flat
        observed = [self._observations[key] for key in (*self._observations, *self.goal)]
        first = self.initial_state(1)
        return tf.function(flat, autograph=False, jit_compile=self._xla).get_concrete_function(
            *(tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in observed),
            *(tf.TensorSpec([None, *first[name].shape[1:]], first[name].dtype) for name in names),
        )
