"""One decision: update the belief, then plan or ask the policy."""

from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config import footprint
from planetrun.config.settings import Settings
from planetrun.model import ensemble, losses
from planetrun.model.layers import one_hot_argmax
from planetrun.model.rssm import State
from planetrun.policy import planner
from planetrun.policy.networks import Networks
from planetrun.specs import Spec

# Imagined steps in one iteration, from which XLA's fusion repays its compiling, even on a CPU.
_FEWEST_TO_COMPILE = 4000


class Controller:
    """Follows `agent.interface.Policy`. Its noise is the decision's number, which seeds its draws.

    Args:
        score: Replaces the predicted return. It maps features and candidates, and is not traced.
    """

    def __init__(
        self,
        networks: Networks,
        settings: Settings,
        spec: Spec,
        score: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
    ) -> None:
        self._networks, self._settings, self._spec = networks, settings, spec
        self._proposing = networks.has_critic and score is None
        self._custom = networks.planners.get(settings.planner.method)
        footprint.check_planning(settings, spec)
        self._score: Callable[..., tf.Tensor] = self.predicted_return
        steps = settings.planner.candidates * settings.planner.horizon
        if score:
            self._score = lambda state, actions, _: score(state.features, actions)
        elif spec.reward and steps >= _FEWEST_TO_COMPILE:
            self._score = tf.function(self.predicted_return, autograph=False, jit_compile=True)

    def initial_state(self, envs: int) -> dict[str, tf.Tensor]:
        return {
            "belief": tf.zeros([envs, self._networks.world.features]),
            "plan": tf.zeros([envs, self._settings.planner.horizon, self._spec.action.size]),
        }

    def noise(self, time: tf.Tensor) -> tf.Tensor:
        return time

    def act(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Mapping[str, tf.Tensor],
        noise: tf.Tensor,
        goal: Mapping[str, tf.Tensor],
    ) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        belief = self.believe(observation, state)
        if self._settings.planner.method == "policy" and self._proposing:
            return self._mode(belief.features), {"belief": belief.features}
        own, plan = self.proposals(belief, state, noise)
        return own[:, 0], {"belief": belief.features, "plan": plan}

    def believe(
        self, observation: Mapping[str, tf.Tensor], state: Mapping[str, tf.Tensor]
    ) -> State:
        world = self._networks.world
        before, evidence = world.rssm.split(state["belief"]), world.see(observation).evidence
        return world.rssm.observe_step(before, state["action"], evidence)[0]

    def proposals(
        self, belief: State, state: Mapping[str, tf.Tensor], time: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The first actions `[envs, P, A]` of the plan and of the actor, and that plan."""
        settings = self._settings.planner
        own = [self._mode(belief.features)] if self._proposing else []
        if settings.method == "policy" and own:
            return own[0][:, None], state["plan"]
        start = first_guess(self._spec.action, state, settings.warm_start)
        plan = self.plan(belief, start, time).mean
        return tf.stack([self._legalise(plan[:, 0]), *own], 1), plan

    def candidates(self, belief: tf.Tensor, noise: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        world = self._networks.world
        start = first_guess(self._spec.action, self.initial_state(len(belief)), warm=False)
        plan = self.plan(world.rssm.split(belief), start, noise)
        return plan.elites, plan.scores * world.reward_scale

    def value_of_firsts(
        self,
        state: State,
        firsts: tf.Tensor,
        plan: tf.Tensor,
        uncertainty_weight: tf.Tensor,
        time: tf.Tensor,
    ) -> tf.Tensor:
        """The predicted returns `[envs, N]` of first actions, less the ensemble's disagreement."""
        networks = self._networks
        count, size = firsts.shape[1:]
        start = reached = repeat(state, count)
        actions = [tf.reshape(firsts, [-1, size])]
        # All go on alike, so that their scores differ by the first action alone.
        for later in tf.unstack(self._legalise(plan), axis=1)[1:]:
            if self._proposing:
                reached = networks.world.rssm.imagine_step(reached, actions[-1])
                actions.append(self._mode(reached.features))
            else:
                actions.append(tf.repeat(later, count, 0))
        plans = tf.reshape(tf.stack(actions, 1), [-1, count, len(actions), size])
        scores = self.predicted_return(state, plans, time)
        if networks.ensemble:
            cost = ensemble.bonus(networks.ensemble, start.features, actions[0], uncertainty_weight)
            scores -= tf.reshape(cost, [-1, count])
        return scores

    def plan(self, state: State, start: tf.Tensor, time: tf.Tensor | int) -> planner.Plan:
        settings, seed = self._settings.planner, tf.stack([time, 0])

        def score(actions: tf.Tensor) -> tf.Tensor:
            return self._score(state, actions, time)

        if self._custom:
            plan = self._custom(lambda actions: score(self._legalise(actions)), start, seed)
            chosen = self._legalise(tf.ensure_shape(plan, start.shape))[:, None]
            return planner.Plan(plan, tf.zeros_like(plan), chosen, score(chosen))
        proposals = None
        if self._proposing and settings.policy_candidates:
            proposals = self._propose(state, tf.stack([time, 1]))
        reach = search_space(self._spec.action)[1]
        return planner.plan(score, self._legalise, start, seed, settings, proposals, reach)

    def predicted_return(
        self, state: State, actions: tf.Tensor, time: tf.Tensor | int = 0
    ) -> tf.Tensor:
        """Imagined rewards up to the end of the episode, and Q for what follows the horizon."""
        networks = self._networks
        count, horizon, size = actions.shape[1:]
        state, features = repeat(state, count), []
        for ahead, action in enumerate(
            tf.unstack(tf.reshape(actions, [-1, horizon, size]), axis=1)
        ):
            noise = None
            if self._settings.planner.sample_latents:
                seed = tf.stack([ahead, 2 + time])
                noise = tf.random.stateless_normal([count, state.stoch.shape[1]], seed)
                noise = tf.tile(noise, [tf.shape(actions)[0], 1])
            state = networks.world.rssm.imagine_step(state, action, noise)
            features.append(state.features)
        outcome = networks.world.outcome(tf.concat(features, 0))
        reward, terminal = (tf.reshape(x, [horizon, -1]) for x in outcome)
        if self._settings.explore.reward_free:  # Q alone then speaks, for what is new.
            reward = tf.zeros_like(reward)
        discount, value = 1.0, 0.0
        if networks.has_critic:
            discount = self._settings.discount
            value = tf.reduce_mean(networks.q(features[-1], self._mode(features[-1])), 0)
        total = losses.discounted_sum(reward, discount * tf.sigmoid(-terminal), value)
        return tf.reshape(total, [-1, count])

    def _mode(self, features: tf.Tensor) -> tf.Tensor:
        return self._kept(self._networks.actor(features, tf.zeros([self._spec.action.size])).mode)

    def _propose(self, state: State, seed: tf.Tensor) -> tf.Tensor:
        """Follows the policy through the model, giving `[envs, P, horizon, A]`."""
        settings, size = self._settings.planner, self._spec.action.size
        count, envs = settings.policy_candidates, tf.shape(state.deter)[0]
        noise = tf.tile(
            tf.random.stateless_normal([settings.horizon, count, size], seed), [1, envs, 1]
        )
        state, actions = repeat(state, count), []
        for step in tf.unstack(noise, settings.horizon):
            actions.append(self._kept(self._networks.actor(state.features, step).action))
            state = self._networks.world.rssm.imagine_step(state, actions[-1])
        return tf.reshape(tf.stack(actions, 1), [-1, count, settings.horizon, size])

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


def repeat(state: State, count: int) -> State:
    return State(*(tf.reshape(tf.tile(x, [1, count]), [-1, x.shape[1]]) for x in state))
