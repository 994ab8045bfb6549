"""Plans towards an observation, with a model that needs no rewards."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model.rssm import State
from planetrun.model.world import Percept, WorldModel
from planetrun.policy import planner
from planetrun.policy.controller import first_guess, legalise, repeat, search_space
from planetrun.specs import Spec

# No critic speaks for what lies past the horizon, so the search is at least this wide.
_LEAST_SEARCH = {"horizon": 6, "iterations": 3, "candidates": 128, "elites": 12}
# Makes a vector's standard deviation count about as much as that of a place in the image.
_VECTOR_UNIT = 0.5


class GoalSeeker:
    """Follows `agent.interface.Policy`, and brings landmarks and vectors to a goal's."""

    def __init__(self, world: WorldModel, settings: Settings, spec: Spec) -> None:
        self._world, self._spec = world, spec
        given = settings.planner
        wide = {name: max(least, getattr(given, name)) for name, least in _LEAST_SEARCH.items()}
        wide["correlation"] = max(0.7, given.correlation)
        self._search = given.model_copy(update=wide)

    def initial_state(self, envs: int) -> dict[str, tf.Tensor]:
        plan = tf.zeros([envs, self._search.horizon, self._spec.action.size])
        return {"belief": tf.zeros([envs, self._world.features]), "plan": plan}

    def noise(self, time: tf.Tensor) -> tf.Tensor:
        return tf.stack([time, 0])

    def candidates(self, belief: tf.Tensor, noise: tf.Tensor) -> None:
        """Its plans have a distance, and no return."""

    def act(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Mapping[str, tf.Tensor],
        noise: tf.Tensor,
        goal: Mapping[str, tf.Tensor],
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """What `goal` leaves out does not count."""
        world, action, size = self._world, self._spec.action, self._spec.action.size
        pair = observation, {**observation, **goal}
        inputs = [world.prepare(rows) for rows in pair]
        now, then = (world.perceive(*both) for both in zip(pair, inputs, strict=True))
        before = world.rssm.split(state["belief"])
        belief, _ = world.rssm.observe_step(before, state["action"], now.evidence)

        def score(actions: tf.Tensor) -> tf.Tensor:
            count, horizon = actions.shape[1:3]
            reached, features = repeat(belief, count), []
            for step in tf.unstack(tf.reshape(actions, [-1, horizon, size]), axis=1):
                reached = world.rssm.imagine_step(reached, step)
                features.append(reached.features)
            futures = tf.stack(features, 1)
            futures = tf.reshape(futures, [-1, count, horizon, futures.shape[-1]])
            squared = 1e-6 + self._in_pictures(belief, futures, now, then, goal)
            squared += self._in_vectors(belief, futures, inputs[1][-1] - inputs[0][-1], goal)
            return -tf.reduce_mean(tf.sqrt(squared), -1)

        start, reach = first_guess(action, state, warm=True), search_space(action)[1]
        legal = functools.partial(legalise, action)
        mean = planner.plan(score, legal, start, noise, self._search, reach=reach).mean
        return legal(mean[:, 0]), {"belief": belief.features, "plan": mean}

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
