"""Plans towards an observation, with a model that needs no rewards."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.control import planner
from planetrun.control.controller import Memory, first_guess, legalise, repeat, search_space
from planetrun.errors import PlanetrunError
from planetrun.model.rssm import State
from planetrun.model.world import Percept, WorldModel
from planetrun.specs import Spec
from planetrun.trees import by_key

# No critic speaks for what lies past the horizon, so the search is at least this wide.
_LEAST_SEARCH = {"horizon": 6, "iterations": 3, "candidates": 128, "elites": 12}
# Makes a vector's standard deviation count about as much as that of a place in the image.
_VECTOR_UNIT = 0.5


def can_seek(world: WorldModel) -> bool:
    return bool(world.landmarks or world.vectors)


def stored_goal(spec: Spec, goal: Any) -> dict[str, np.ndarray]:
    """Converts an observation, of which any whole camera or vector may be left out."""
    cameras = spec.keys("image")
    if len(cameras) == 1 and not isinstance(goal, Mapping) and np.ndim(goal) > 1:
        goal = {cameras[0]: goal}
    flat = by_key(goal, spec.observations)
    given = {key: s.convert(key, flat[key]) for key, s in spec.observations.items() if key in flat}
    if not given:
        raise PlanetrunError(
            f"The goal has none of the run's observations. Pass a dict with some of "
            f"{sorted(spec.observations)}."
        )
    return given


class GoalSeeker:
    """A policy, as `data.rollout` defines it, that brings landmarks and vectors to a goal's.

    Attributes:
        goal: Stored observations by key, the same for every env.
    """

    def __init__(self, world: WorldModel, settings: Settings, spec: Spec) -> None:
        self._world, self._spec, self.action_spec = world, spec, spec.action
        given = settings.planner
        wide = {name: max(least, getattr(given, name)) for name, least in _LEAST_SEARCH.items()}
        wide["correlation"] = max(0.7, given.correlation)
        self._search = given.model_copy(update=wide)
        self._decide = tf.function(self.decide, autograph=False, reduce_retracing=True)
        self.goal: Mapping[str, np.ndarray] = {}

    def aim(self, goal: Mapping[str, np.ndarray]) -> None:
        if not self._world.landmarks and goal.keys().isdisjoint(self._spec.keys("vector")):
            raise PlanetrunError(
                "This run has no landmarks, so it cannot tell how far a picture is. Train one "
                "with model.landmarks above 0, as preset fast has it."
            )
        self.goal = goal

    def __call__(
        self,
        observation: Mapping[str, np.ndarray],
        previous: np.ndarray,
        memory: Sequence[Any] | None,
    ) -> tuple[np.ndarray, Memory]:
        memory = self.initial(len(previous)) if memory is None else memory
        rows = {key: observation[key] for key in self._spec.observations}
        goal = {key: np.stack([value] * len(previous)) for key, value in self.goal.items()}
        action, after = self._decide(rows, goal, previous, Memory(*memory))
        return action.numpy(), after

    def initial(self, envs: int) -> Memory:
        plan = tf.zeros([envs, self._search.horizon, self._spec.action.size])
        state = self._world.rssm.initial(envs)
        return Memory(*state, plan, tf.zeros([envs], tf.int32), tf.zeros([envs, 0]))

    def decide(
        self,
        observation: Mapping[str, tf.Tensor],
        goal: Mapping[str, tf.Tensor],
        previous: tf.Tensor,
        memory: Memory,
    ) -> tuple[tf.Tensor, Memory]:
        """Like `Controller.decide`. What `goal` leaves out does not count."""
        world, action, size = self._world, self._spec.action, self._spec.action.size
        action.require_bounds()
        pair = observation, {**observation, **goal}
        inputs = [world.prepare(rows) for rows in pair]
        now, then = (world.perceive(*both) for both in zip(pair, inputs, strict=True))
        state, _ = world.rssm.observe_step(
            State(memory.deter, memory.stoch), previous, now.evidence
        )

        def score(actions: tf.Tensor) -> tf.Tensor:
            count, horizon = actions.shape[1:3]
            reached, features = repeat(state, count), []
            for step in tf.unstack(tf.reshape(actions, [-1, horizon, size]), axis=1):
                reached = world.rssm.imagine_step(reached, step)
                features.append(reached.features)
            futures = tf.stack(features, 1)
            futures = tf.reshape(futures, [-1, count, horizon, futures.shape[-1]])
            squared = 1e-6 + self._in_pictures(state, futures, now, then, goal)
            squared += self._in_vectors(state, futures, inputs[1][-1] - inputs[0][-1], goal)
            return -tf.reduce_mean(tf.sqrt(squared), -1)

        start, reach = first_guess(action, memory, warm=True), search_space(action)[1]
        seed, legal = tf.stack([memory.time[0], 0]), functools.partial(legalise, action)
        mean = planner.plan(score, legal, start, seed, self._search, reach=reach).mean
        after = Memory(*state, mean, memory.time + 1, memory.seen)
        return legal(mean[:, 0]), after

    def _in_pictures(
        self, state: State, futures: tf.Tensor, now: Percept, then: Percept, goal: Mapping[str, Any]
    ) -> tf.Tensor | float:
        """The squared distance `[envs, N, horizon]` of the landmarks that actions can move."""
        shown = [key in goal for key in self._spec.keys("image")]
        if not (now.marks and then.marks and any(shown)):
            return 0.0
        moved = _change(self._world.rssm.points, state, futures)
        reach = tf.reduce_sum(tf.math.reduce_variance(moved[:, :, -1], 1), 1, keepdims=True)
        # Or the model's faint belief that it can move a distractor would meet a large distance.
        weight = reach / (reach + 0.3 * tf.reduce_max(reach, -1, keepdims=True) + 1e-9)
        weight *= now.marks.trust * then.marks.trust
        weight *= np.repeat(np.array(shown, "f"), moved.shape[-1] // len(shown))
        weight = tf.square(weight) / (tf.reduce_sum(tf.square(weight), -1, keepdims=True) + 1e-9)
        miss = moved - (then.marks.points - now.marks.points)[:, None, None]
        return tf.reduce_sum(weight[:, None, None] * tf.square(miss), [-2, -1])

    def _in_vectors(
        self, state: State, futures: tf.Tensor, wanted: tf.Tensor, goal: Mapping[str, Any]
    ) -> tf.Tensor | float:
        keys = self._spec.keys("vector")
        if not self._world.vectors or goal.keys().isdisjoint(keys):
            return 0.0
        sizes = [self._spec.observations[key].size for key in keys]
        weight = np.repeat(np.array([key in goal for key in keys], "f"), sizes)
        miss = _change(self._world.vectors.decode, state, futures) - wanted[:, None, None]
        return tf.reduce_sum(weight * tf.square(_VECTOR_UNIT * miss), -1)


def _change(head: Any, state: State, futures: tf.Tensor) -> tf.Tensor:
    """How a head's output differs in `[envs, N, horizon, F]` futures. Its bias cancels."""
    flat = head(tf.reshape(futures, [-1, futures.shape[-1]]))
    later = tf.reshape(flat, [-1, *futures.shape[1:3], *flat.shape[1:]])
    return later - head(state.features)[:, None, None]
