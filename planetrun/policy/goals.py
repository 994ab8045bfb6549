"""Plans towards an observation, with a model that needs no rewards."""

import functools
from collections.abc import Callable, Mapping

import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model.world import WorldModel, flat
from planetrun.policy import planner
from planetrun.policy.controller import first_guess, legalise, repeat, search_space
from planetrun.policy.distance import Distance
from planetrun.specs import Spec

Tensors = Mapping[str, tf.Tensor]

# No policy proposes plans, so the search is at least this wide. It is no longer than usual: the
# distance knows the way round a wall, and a long plan finds where the model leaks through it.
_LEAST_SEARCH = {"iterations": 3, "candidates": 128, "elites": 12}
# A part of a picture counts only if plans move it by this share of what they move most, as a
# variance, and in full from twice that. The rest is light and things that pass.
_LEAST_REACH = 0.03


class GoalSeeker:
    """Follows `agent.interface.Policy`. Without a `distance`, it heads straight for the goal."""

    def __init__(
        self, world: WorldModel, distance: Distance | None, settings: Settings, spec: Spec
    ) -> None:
        self._world, self._distance, self._spec = world, distance, spec
        given = settings.planner
        wide = {name: max(least, getattr(given, name)) for name, least in _LEAST_SEARCH.items()}
        wide["correlation"] = max(0.7, given.correlation)
        self._search = given.model_copy(update=wide)

    def initial_state(self, envs: int) -> dict[str, tf.Tensor]:
        plan = tf.zeros([envs, self._search.horizon, self._spec.action.size])
        return {"belief": tf.zeros([envs, self._world.features]), "plan": plan}

    def noise(self, time: tf.Tensor) -> tf.Tensor:
        return planner.noise(self._search, self._spec.action.size, tf.stack([time, 0]))

    def candidates(self, belief: tf.Tensor, noise: tf.Tensor) -> None:
        """Its plans have a distance, and no return."""

    def act(
        self, observation: Tensors, state: Tensors, noise: tf.Tensor, goal: Tensors
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        world, action = self._world, self._spec.action
        belief = world.observe_step(state["belief"], state["action"], world.evidence(observation))
        miss = self._miss(belief, observation, goal)

        def score(actions: tf.Tensor) -> tf.Tensor:
            count, horizon = actions.shape[1:3]
            futures = world.imagine(repeat(belief, count), flat(actions), unroll=True)
            futures = tf.reshape(futures, [-1, count, horizon, world.features])
            return -tf.reduce_mean(miss(futures), -1)

        start, reach = first_guess(action, state, warm=True), search_space(action)[1]
        legal = functools.partial(legalise, action)
        mean = planner.plan(score, legal, start, noise, self._search, reach=reach).mean
        return legal(mean[:, 0]), {"belief": belief, "plan": mean}

    def _miss(
        self, belief: tf.Tensor, observation: Tensors, goal: Tensors
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        """Maps `[envs, N, horizon, F]` futures to distances in the keys that `goal` has."""
        world, given = self._world, self._world.columns(goal)
        pictured = given & world.columns(self._spec.keys("image"))
        if pictured.any():
            pictured &= world.compared
        # Less any bias in what the model makes of a state.
        wanted = world.code({**observation, **goal}) - world.code(observation)
        wanted += world.code_of(belief)

        def miss(futures: tf.Tensor) -> tf.Tensor:
            _, count, horizon, features = futures.shape
            codes = world.code_of(tf.reshape(futures, [-1, features]))
            heeded = tf.zeros_like(wanted) + given.astype("f")
            if pictured.any():
                last = tf.reshape(codes, [-1, count, horizon, len(given)])[:, :, -1]
                reach = tf.math.reduce_variance(last, 1) * pictured.astype("f")
                least = _LEAST_REACH * tf.reduce_max(reach, -1, keepdims=True) + 1e-12
                heeded *= tf.where(pictured, tf.clip_by_value(reach / least - 1, 0, 1), 1.0)
            lacking = repeat(wanted, count * horizon) - codes
            goals = codes + repeat(heeded, count * horizon) * lacking
            apart = (
                self._distance(codes, goals) if self._distance else tf.norm(codes - goals, axis=1)
            )
            return tf.reshape(apart, [-1, count, horizon])

        return miss
