"""How a run of config version 2 acts and doubts, if it has a model of logged actions."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.agent.interface import Policy, Score, Tensors, Uncertainty
from planetrun.agent.released.mixture import ActionDistribution, BehaviourCloning
from planetrun.agent.released.tracking import TrackingPlaNet, WarmController
from planetrun.agent.released.world import TrackingModel
from planetrun.config.settings import Settings
from planetrun.model.layers import Maker
from planetrun.policy.controller import Noise
from planetrun.policy.networks import Networks
from planetrun.policy.uncertainty import Departure
from planetrun.specs import Spec

# Beside a nat of negative log-likelihood: the cost of a unit of disagreement, and that of a squared
# distance from the mode where the logged actions are half noise.
_UNCERTAINTY_WEIGHT, _FIRMNESS = 0.3, 100.0
# The entropy of actions in -1..1 that vary by 0.2, or of two equally likely choices.
_NARROW = 0.7


class CautiousPlaNet(TrackingPlaNet):
    def __init__(self, settings: Settings, spec: Spec) -> None:
        super().__init__(settings, spec)
        maker = Maker(np.random.default_rng(0), normed=settings.model.style == "normed")
        self._cloning = BehaviourCloning(maker, spec, settings.model.hidden_size, self.state_size)
        self._tracking.behaviour = self._cloning  # Where its checkpoints have it.

    def policy(self, goal: Collection[str] = (), score: Score | None = None) -> Policy:
        if goal or score:
            return super().policy(goal, score)
        return _Cautious(self.networks, self._cloning, self._settings, self._spec)

    def uncertainty(self, sample: Mapping[str, np.ndarray]) -> Uncertainty:
        return Departure(self.networks.ensemble, _Likelihood(self._tracking, self._cloning, sample))


class _Cautious(WarmController):
    """Takes the most usual logged action or, with rewards, the best that is not far from it."""

    _world: TrackingModel

    def __init__(
        self, networks: Networks, cloning: BehaviourCloning, settings: Settings, spec: Spec
    ) -> None:
        super().__init__(networks, settings, spec)
        self._cloning = cloning

    def initial_state(self, envs: int) -> Tensors:
        embedding = tf.zeros([envs, self._settings.model.hidden_size])
        return super().initial_state(envs) | {"seen": embedding}

    def act(
        self,
        observation: Mapping[str, tf.Tensor],
        state: Mapping[str, tf.Tensor],
        noise: Noise,
        goal: Mapping[str, tf.Tensor],
    ) -> tuple[tf.Tensor, Tensors]:
        world, percept = self._world, self._world.see(observation)
        belief = world.observe_step(state["belief"], state["action"], world.evidence_of(percept))
        embedding = percept.embedding
        logged = self._cloning.for_acting(embedding, state["seen"], state["time"] > 0)
        changed = {"belief": belief, "seen": embedding}
        if not self._spec.reward:
            return logged.mode(), changed
        own, plan = self.proposals(belief, state, noise)
        if self._settings.planner.method == "policy":
            return own[:, 0], changed
        firsts = [
            logged.mode()[:, None],
            own,
            logged.alternatives(noise.seed + tf.constant([0, 2])),
        ]
        firsts, caution = (
            tf.concat(firsts, 1),
            self._settings.critic.caution * self._cloning.caution,
        )
        scores = self.value_of_firsts(belief, firsts, plan, _UNCERTAINTY_WEIGHT * caution, noise)
        scores -= caution * self._penalty(logged, firsts)
        return tf.gather(firsts, tf.argmax(scores, -1), batch_dims=1), changed | {"plan": plan}

    def _penalty(self, logged: ActionDistribution, actions: tf.Tensor) -> tf.Tensor:
        purpose = self._cloning.caution * logged.purpose()[:, None]
        firmness = _FIRMNESS * purpose**2 / ((1 - purpose) ** 2 + 0.01)
        departure = tf.reduce_mean(tf.square(actions - logged.mode()[:, None]), -1)
        return logged.nll(actions) + firmness * departure


class _Carry(NamedTuple):
    seen: tf.Tensor  # `[2, N, E]`, this state's embedding: as recalled, and of its decoded form.
    before: tf.Tensor  # Of the one before.
    moved: tf.Tensor  # `[N]`, whether there was one.


class _Likelihood:
    """Follows `uncertainty.ActionModel`, in the kinder of two views of an imagined state."""

    def __init__(
        self, world: TrackingModel, cloning: BehaviourCloning, sample: Mapping[str, np.ndarray]
    ) -> None:
        self._world, self._cloning = world, cloning
        seen = world.see(sample).embedding
        logged = cloning(seen, seen, tf.zeros(len(seen), tf.bool))
        # Logs that try all sorts of actions show what they do, even where they are rare.
        self._weight = float(np.exp(min(0, _NARROW - np.median(logged.entropy()))))

    def initial_state(self, observation: Mapping[str, tf.Tensor], task: tf.Tensor) -> _Carry:
        seen = tf.stack([self._world.see(observation).embedding] * 2)
        return _Carry(seen, seen, tf.zeros_like(task, tf.bool))

    def step(
        self, carry: _Carry, action: tf.Tensor, reached: tf.Tensor, seen: Mapping[str, tf.Tensor]
    ) -> tuple[tf.Tensor, _Carry]:
        excess = []
        for now, before in zip(tf.unstack(carry.seen, 2), tf.unstack(carry.before, 2), strict=True):
            logged = self._cloning.for_acting(now, before, carry.moved)
            excess.append(logged.nll(action[:, None])[:, 0] - logged.entropy())
        views = tf.stack([self._cloning.recall(reached), self._world.see(seen).embedding])
        following = _Carry(views, carry.seen, tf.ones_like(carry.moved))
        return self._weight * tf.nn.relu(tf.minimum(*excess)), following
