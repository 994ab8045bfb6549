"""One decision: update the belief, then plan or ask the policy."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config import footprint
from planetrun.config.settings import Settings
from planetrun.model import ensemble, losses
from planetrun.model.layers import one_hot_argmax
from planetrun.policy import planner
from planetrun.policy.actor_critic import Choice
from planetrun.policy.networks import Networks
from planetrun.specs import Spec

# Imagined steps in one iteration, from which XLA's fusion repays its compiling, even on a CPU.
_FEWEST_TO_COMPILE = 4000
# Added to the policy's spread, which is nothing at a bound, so that a search can leave one.
_LEAST_SPREAD = 0.15


class Noise(NamedTuple):
    """Of one decision. The arrays are standard normal."""

    seed: tf.Tensor  # `[2]`, for the user's own planner.
    search: tf.Tensor  # As `planner.noise` gives it.
    proposals: tf.Tensor  # `[horizon, policy_candidates, A]`
    latents: tf.Tensor  # `[horizon, N, stoch_size]`, which more than N candidates share.


class Search(NamedTuple):
    """What `planner.plan` takes of these names."""

    score: planner.Score
    start: tf.Tensor
    proposals: tf.Tensor | None
    reach: tf.Tensor | np.ndarray


class Controller:
    """Follows `agent.interface.Policy`.

    Args:
        score: Replaces the predicted return. It maps states and candidates, and is not traced.
    """

    def __init__(
        self,
        networks: Networks,
        settings: Settings,
        spec: Spec,
        score: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        self._networks, self._world = networks, networks.world
        self._settings, self._spec = settings, spec
        self._proposing = networks.has_critic and score is None
        self._custom = networks.planners.get(settings.planner.method)
        footprint.check_planning(settings, spec)
        self._score: Callable[..., tf.Tensor] = self.predicted_return
        steps = settings.planner.candidates * settings.planner.horizon
        if score:
            self._score = lambda state, actions, _: score(state, actions)
        elif spec.reward and steps >= _FEWEST_TO_COMPILE:
            self._score = tf.function(self.predicted_return, autograph=False, jit_compile=True)

    def initial_state(self, envs: int) -> dict[str, tf.Tensor]:
        return {
            "belief": tf.zeros([envs, self._world.features]),
            "plan": tf.zeros([envs, self._settings.planner.horizon, self._spec.action.size]),
            "spread": tf.zeros([envs, self._spec.action.size]),
        }

    def noise(self, time: tf.Tensor) -> Noise:
        search, size = self._settings.planner, self._spec.action.size
        seed, normal = tf.stack([time, 0]), tf.random.stateless_normal
        proposals = normal([search.horizon, search.policy_candidates, size], tf.stack([time, 1]))
        shape = [search.candidates + search.policy_candidates, self._settings.model.stoch_size]
        latents = [normal(shape, tf.stack([ahead, 2 + time])) for ahead in range(search.horizon)]
        return Noise(seed, planner.noise(search, size, seed), proposals, tf.stack(latents))

    def act(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Mapping[str, tf.Tensor],
        noise: Noise,
        goal: Mapping[str, tf.Tensor],
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        belief = self.believe(observation, state)
        own, plan = self.proposals(belief, state, noise)
        spread = self._spread(belief) if self._proposing else state["spread"]
        return own[:, 0], {"belief": belief, "plan": plan, "spread": spread}

    def believe(
        self, observation: Mapping[str, tf.Tensor], state: Mapping[str, tf.Tensor]
    ) -> tf.Tensor:
        evidence = self._world.evidence(observation)
        return self._world.observe_step(state["belief"], state["action"], evidence)

    def proposals(
        self, belief: tf.Tensor, state: Mapping[str, tf.Tensor], noise: Noise
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The first actions `[envs, P, A]` of the plan and of the policy, and that plan."""
        settings = self._settings.planner
        own = [self._mode(belief)] if self._proposing else []
        if settings.method == "policy" and own:
            return own[0][:, None], state["plan"]
        start = first_guess(self._spec.action, state, settings.warm_start)
        plan = self.plan(belief, start, noise).mean
        return tf.stack([self._legalise(plan[:, 0]), *own], 1), plan

    def candidates(self, belief: tf.Tensor, noise: Noise) -> tuple[tf.Tensor, tf.Tensor]:
        start = first_guess(self._spec.action, self.initial_state(len(belief)), warm=False)
        elites = self.plan(belief, start, noise).elites
        returns = self._score(belief, elites, noise.latents)
        returns, order = tf.math.top_k(returns, elites.shape[1])
        return tf.gather(elites, order, batch_dims=1), returns * self._world.reward_scale

    def value_of_firsts(
        self,
        state: tf.Tensor,
        firsts: tf.Tensor,
        plan: tf.Tensor,
        uncertainty_weight: tf.Tensor,
        noise: Noise,
    ) -> tf.Tensor:
        """The predicted returns `[envs, N]` of first actions, less the ensemble's disagreement."""
        count, size = firsts.shape[1:]
        start = reached = repeat(state, count)
        actions = [tf.reshape(firsts, [-1, size])]
        # All go on alike, so that their scores differ by the first action alone.
        for later in tf.unstack(self._legalise(plan), axis=1)[1:]:
            if self._proposing:
                reached = self._world.imagine_step(reached, actions[-1])
                actions.append(self._mode(reached))
            else:
                actions.append(tf.repeat(later, count, 0))
        plans = tf.reshape(tf.stack(actions, 1), [-1, count, len(actions), size])
        scores = self.predicted_return(state, plans, noise.latents)
        if self._networks.ensemble:
            cost = ensemble.bonus(self._networks.ensemble, start, actions[0], uncertainty_weight)
            scores -= tf.reshape(cost, [-1, count])
        return scores

    def plan(self, state: tf.Tensor, start: tf.Tensor, noise: Noise) -> planner.Plan:
        def score(actions: tf.Tensor) -> tf.Tensor:
            return self._score(state, actions, noise.latents)

        if self._custom:
            plan = self._custom(lambda actions: score(self._legalise(actions)), start, noise.seed)
            chosen = self._legalise(tf.ensure_shape(plan, start.shape))[:, None]
            return planner.Plan(plan, tf.zeros_like(plan), chosen, score(chosen))
        search = Search(score, start, None, search_space(self._spec.action)[1])
        if self._proposing:
            search = self._guided(search, state, noise)
        rest = noise.search, self._settings.planner, search.proposals, search.reach
        return planner.plan(search.score, self._legalise, search.start, *rest)

    def predicted_return(
        self, state: tf.Tensor, actions: tf.Tensor, latents: tf.Tensor
    ) -> tf.Tensor:
        """Imagined rewards up to the end of the episode, and Q for what follows the horizon."""
        count, horizon, size = actions.shape[1:]
        states = [repeat(state, count)]
        for ahead, action in enumerate(
            tf.unstack(tf.reshape(actions, [-1, horizon, size]), axis=1)
        ):
            noise = None
            if self._settings.planner.sample_latents:
                noise = tf.gather(latents[ahead], np.arange(count) % latents.shape[1])
                noise = tf.tile(noise, [tf.shape(actions)[0], 1])
            states.append(self._world.imagine_step(states[-1], action, noise))
        outcome = self._world.outcome(tf.concat(states[1:], 0))
        reward, terminal = (tf.reshape(x, [horizon, -1]) for x in outcome)
        if self._settings.explore.reward_free:  # Q alone then speaks, for what is new.
            reward = tf.zeros_like(reward)
        discount, value = 1.0, 0.0
        if self._networks.has_critic:
            discount = self._settings.discount
            value = self._networks.q(states[-1], self._mode(states[-1]))
        total = losses.discounted_sum(reward, discount * tf.sigmoid(-terminal), value)
        return tf.reshape(total, [-1, count])

    def _guided(self, search: Search, state: tf.Tensor, noise: Noise) -> Search:
        """A search around the policy's own plan, as wide as the policy is unsure.

        A plan pays for how unlikely the policy finds it, at the policy's own price for a nat. So
        the policy's plan wins unless the model shows a clear gain.
        """
        proposals = self._propose(state, tf.pad(noise.proposals, [[0, 0], [1, 0], [0, 0]]))
        spread = (self._spread(state) + _LEAST_SPREAD)[:, None] * search.reach
        price = tf.exp(self._networks.actor.log_temperature)

        def penalised(actions: tf.Tensor) -> tf.Tensor:
            apart = tf.math.divide_no_nan(actions - proposals[:, :1], spread[:, None])
            return search.score(actions) - price * 0.5 * tf.reduce_sum(tf.square(apart), [2, 3])

        return Search(penalised, proposals[:, 0], proposals, spread)

    def _spread(self, state: tf.Tensor) -> tf.Tensor:
        return self._choice(state).spread

    def _choice(self, state: tf.Tensor) -> Choice:
        return self._networks.actor(state, tf.zeros([self._spec.action.size]))

    def _mode(self, state: tf.Tensor) -> tf.Tensor:
        return self._kept(self._choice(state).mode)

    def _propose(self, state: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Follows the policy through the model with `[H, P, A]` noise, to `[envs, P, H, A]`."""
        horizon, count, size = noise.shape
        actions, envs, state = [], tf.shape(state)[0], repeat(state, count)
        for step in tf.unstack(tf.tile(noise, [1, envs, 1]), horizon):
            actions.append(self._kept(self._networks.actor(state, step).action))
            state = self._world.imagine_step(state, actions[-1])
        return tf.reshape(tf.stack(actions, 1), [-1, count, horizon, size])

    def _kept(self, action: tf.Tensor) -> tf.Tensor:
        """The policy's action, which spans the model's units, within bounds that may be less."""
        return self._legalise(action) if self._spec.action.scale else action

    def _legalise(self, actions: tf.Tensor) -> tf.Tensor:
        return legalise(self._spec.action, actions)


def legalise(spec: ActionSpec, actions: tf.Tensor) -> tf.Tensor:
    """The nearest actions that can be taken."""
    if spec.discrete:
        return one_hot_argmax(actions, spec.classes)
    return tf.clip_by_value(actions, *(spec.limits if spec.scale else (-1.0, 1.0)))


def search_space(spec: ActionSpec) -> tuple[np.ndarray, np.ndarray]:
    """The centre and the half width `[A]` of the first samples, in the model's units."""
    low, high = np.clip(spec.limits, -1, 1)
    return (low + high) / 2, (high - low) / 2


def first_guess(spec: ActionSpec, state: Mapping[str, tf.Tensor], warm: bool) -> tf.Tensor:
    """Where a search starts: the rest of the last plan if `warm`, and the middle of the bounds."""
    middle = tf.zeros_like(state["plan"]) + search_space(spec)[0]
    if not warm:
        return middle
    rest = tf.concat([state["plan"][:, 1:], middle[:, :1]], 1)
    return tf.where(state["time"][:, None, None] > 0, rest, middle)


def repeat(state: tf.Tensor, count: int) -> tf.Tensor:
    return tf.reshape(tf.tile(state, [1, count]), [-1, state.shape[1]])
