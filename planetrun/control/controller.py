"""One decision as one graph: update the belief, then plan or ask the policy."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config import footprint
from planetrun.config.settings import Settings
from planetrun.control import planner
from planetrun.errors import PlanetrunError
from planetrun.model import critic, ensemble, losses
from planetrun.model.actor_critic import one_hot_argmax
from planetrun.model.behaviour import Habit
from planetrun.model.networks import Networks
from planetrun.model.rssm import State
from planetrun.specs import Spec

# Maps states `[envs, ...]` and action sequences `[envs, N, horizon, A]` to scores `[envs, N]`.
Score = Callable[[State, tf.Tensor], tf.Tensor]

# Imagined steps in one iteration, from which XLA's fusion repays its compiling, even on a CPU.
_FEWEST_TO_COMPILE = 4000


class Memory(NamedTuple):
    """What a controller carries from one decision to the next. Zeros start an episode."""

    deter: tf.Tensor
    stoch: tf.Tensor
    plan: tf.Tensor  # `[envs, horizon, A]`
    time: tf.Tensor  # `[envs]`, the decisions made so far, which seeds the planner.
    seen: tf.Tensor  # `[envs, E]`, the last embedding. It has no columns unless the run imitates.


def require_rewards(spec: Spec) -> None:
    if not spec.reward:
        raise PlanetrunError(
            "This run was trained on episodes without rewards, so it has nothing to plan for. It "
            "predicts video (visualize --data), and plans for a goal or for an objective."
        )


class Controller:
    """A policy, as `data.rollout` defines it, for any number of envs at once.

    Args:
        score: Replaces the predicted return. It is called eagerly, so it may use NumPy.
    """

    def __init__(
        self,
        networks: Networks,
        settings: Settings,
        spec: Spec,
        score: Score | None = None,
        xla: bool = False,
    ) -> None:
        self._networks, self._settings, self._spec = networks, settings, spec
        self.action_spec = spec.action
        spec.action.require_bounds()
        self._proposing = networks.has_critic and score is None
        self._behaviour = None if score else networks.world.behaviour
        self._traced, self._xla = score is None, xla
        self._custom = networks.planners.get(settings.planner.method)
        footprint.check_planning(settings, spec)
        self._score: Callable[..., tf.Tensor] = self.predicted_return
        if score:
            self._score = lambda state, actions, _: score(state, actions)
        elif spec.reward or not self._behaviour:
            require_rewards(spec)
            if settings.planner.candidates * settings.planner.horizon >= _FEWEST_TO_COMPILE:
                self._score = tf.function(self.predicted_return, autograph=False, jit_compile=True)

    def __call__(
        self,
        observation: Mapping[str, np.ndarray],
        previous: np.ndarray,
        memory: Sequence[Any] | None,
    ) -> tuple[np.ndarray, Memory]:
        memory = self.initial(len(previous)) if memory is None else memory
        inputs = (*(observation[key] for key in self._spec.observations), previous, *memory)
        action, *memory = self._decide_flat(*map(tf.convert_to_tensor, inputs))
        return action.numpy(), Memory(*memory)

    @functools.cached_property
    def _decide_flat(self) -> Callable[..., Sequence[tf.Tensor]]:
        """`decide` on bare tensors. Matching nested ones to a trace costs more than a policy."""
        observations = self._spec.observations
        count = len(observations)

        def flat(*inputs: tf.Tensor) -> Sequence[tf.Tensor]:
            rows = dict(zip(observations, inputs, strict=False))
            action, memory = self.decide(rows, inputs[count], Memory(*inputs[count + 1 :]))
            return action, *memory

        if not self._traced:
            return flat
        return tf.function(flat, autograph=False, jit_compile=self._xla).get_concrete_function(
            *(tf.TensorSpec([None, *spec.shape], spec.dtype) for spec in observations.values()),
            tf.TensorSpec([None, self._spec.action.size]),
            *(tf.TensorSpec([None, *x.shape[1:]], x.dtype) for x in self.initial(1)),
        )

    def initial(self, envs: int) -> Memory:
        plan = tf.zeros([envs, self._settings.planner.horizon, self._spec.action.size])
        seen = tf.zeros([envs, self._settings.model.hidden_size if self._behaviour else 0])
        state = self._networks.world.rssm.initial(envs)
        return Memory(*state, plan, tf.zeros([envs], tf.int32), seen)

    def decide(
        self, observation: Mapping[str, tf.Tensor], previous: tf.Tensor, memory: Memory
    ) -> tuple[tf.Tensor, Memory]:
        """Maps stored observations and the actions that led to them to actions `[envs, A]`."""
        world, settings = self._networks.world, self._settings.planner
        embedding, _, evidence = world.see(observation)
        state, _ = world.rssm.observe_step(State(memory.deter, memory.stoch), previous, evidence)
        after = Memory(*state, memory.plan, memory.time + 1, memory.seen)
        habit = None
        if self._behaviour:
            habit = self._behaviour.habit(embedding, memory.seen, memory.time > 0)
            after = after._replace(seen=embedding)
            if not self._spec.reward:
                return habit.usual(), after
        if settings.method == "policy" and self._proposing:
            return self._mode(state.features), after
        start = first_guess(self._spec.action, memory, settings.warm_start)
        mean = self.plan(state, start, memory.time[0]).mean
        action = self._legalise(mean[:, 0])
        if habit:
            action = self._near_the_logs(state, self._legalise(mean), habit, memory.time[0])
        return action, after._replace(plan=mean)

    def _near_the_logs(
        self, state: State, plan: tf.Tensor, habit: Habit, time: tf.Tensor
    ) -> tf.Tensor:
        """The best first action of the plan's, the policy's and the logs', less what it risks."""
        networks, settings = self._networks, self._settings
        own = [habit.usual(), plan[:, 0]] + (
            [self._mode(state.features)] if self._proposing else []
        )
        firsts = tf.concat([tf.stack(own, 1), habit.alternatives(tf.stack([time, 2]))], 1)
        count, size = firsts.shape[1:]
        start = reached = repeat(state, count)
        actions = [tf.reshape(firsts, [-1, size])]
        # All go on alike, so that their scores differ by the first action alone.
        for later in tf.unstack(plan, axis=1)[1:]:
            if self._proposing:
                reached = networks.world.rssm.imagine_step(reached, actions[-1])
                actions.append(self._mode(reached.features))
            else:
                actions.append(tf.repeat(later, count, 0))
        plans = tf.reshape(tf.stack(actions, 1), [-1, count, len(actions), size])
        scores = self.predicted_return(state, plans, time)
        scores -= critic.straying(networks, settings, habit, firsts)
        if networks.ensemble:
            weight = critic.doubt(networks, settings)
            novel = ensemble.bonus(networks.ensemble, start.features, actions[0], weight)
            scores -= tf.reshape(novel, [-1, count])
        return tf.gather(firsts, tf.argmax(scores, -1), batch_dims=1)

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


def first_guess(spec: ActionSpec, memory: Memory, warm: bool) -> tf.Tensor:
    """Where a search starts: the rest of the last plan if `warm`, and the middle of the bounds."""
    middle = tf.zeros_like(memory.plan) + search_space(spec)[0]
    if not warm:
        return middle
    rest = tf.concat([memory.plan[:, 1:], middle[:, :1]], 1)
    return tf.where(memory.time[:, None, None] > 0, rest, middle)


def repeat(state: State, count: int) -> State:
    return State(*(tf.reshape(tf.tile(x, [1, count]), [-1, x.shape[1]]) for x in state))
