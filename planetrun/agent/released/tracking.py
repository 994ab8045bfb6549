"""How a run of config version 1 or 2 acts: with small networks, and towards goals by landmarks."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.agent.interface import NoPolicy, Policy, Score
from planetrun.agent.planet import PlaNet
from planetrun.agent.released.world import TrackingModel
from planetrun.config.settings import Settings
from planetrun.model.layers import MLP, Maker
from planetrun.policy.actor_critic import Choice, choice
from planetrun.policy.controller import Controller, Noise, Search
from planetrun.policy.goals import GoalSeeker
from planetrun.policy.networks import Networks
from planetrun.specs import NO_REWARDS, Spec

# Makes a vector's standard deviation count about as much as that of a place in the image.
_VECTOR_UNIT = 0.5


class _Actor(tf.Module):
    def __init__(self, maker: Maker, spec: ActionSpec, features: int, hidden: int) -> None:
        super().__init__()
        self._spec = spec
        self.net = MLP(maker, features, hidden, (2 - spec.discrete) * spec.size, "actor")

    def __call__(self, state: tf.Tensor, noise: tf.Tensor) -> Choice:
        return choice(self._spec, self.net(state), noise)


class _TwinQ(tf.Module):
    def __init__(self, maker: Maker, spec: ActionSpec, features: int, hidden: int) -> None:
        super().__init__()
        self._discrete = spec.discrete
        inputs, outputs = (features, 1 + spec.size) if spec.discrete else (features + spec.size, 1)
        self.nets = [MLP(maker, inputs, hidden, outputs, "q") for _ in range(2)]

    def __call__(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        if self._discrete:
            action = tf.pad(action, [[0, 0], [1, 0]], constant_values=1.0)
            return tf.reduce_mean([tf.reduce_sum(net(state) * action, -1) for net in self.nets], 0)
        return tf.reduce_mean([net(tf.concat([state, action], -1))[:, 0] for net in self.nets], 0)


class _Networks(Networks):
    world: TrackingModel

    def _make_learners(self, maker: Maker, settings: Settings, spec: Spec) -> None:
        self.world = TrackingModel(maker, spec, settings)
        if self.has_critic:
            sizes = maker, spec.action, self.world.features, settings.critic.hidden_size
            for name, kind in ("actor", _Actor), ("q", _TwinQ), ("target_q", _TwinQ):
                setattr(self, name, kind(*sizes))


class WarmController(Controller):
    """It searches from the last plan, and the policy's proposals only compete."""

    def _guided(self, search: Search, state: tf.Tensor, noise: Noise) -> Search:
        if not self._settings.planner.policy_candidates:
            return search
        return search._replace(proposals=self._propose(state, noise.proposals))


class TrackingPlaNet(PlaNet):
    def __init__(self, settings: Settings, spec: Spec) -> None:
        networks = _Networks(settings, spec)
        super().__init__(networks, settings, spec)
        self._tracking = networks.world

    def policy(self, goal: Collection[str] = (), score: Score | None = None) -> Policy:
        world, spec = self._tracking, self._spec
        if not goal:
            if not (score or spec.reward):
                raise NoPolicy(NO_REWARDS)
            return WarmController(self.networks, self._settings, spec, score)
        if not world.landmarks and set(goal).isdisjoint(spec.keys("vector")):
            raise NoPolicy("This run has no landmarks, so it cannot tell how far a picture is.")
        return _LandmarkSeeker(world, None, self._settings, spec)


class _LandmarkSeeker(GoalSeeker):
    """Brings the vectors, and the landmarks that actions can move, straight to a goal's."""

    _world: TrackingModel

    def _miss(
        self, belief: tf.Tensor, observation: Mapping[str, tf.Tensor], goal: Mapping[str, tf.Tensor]
    ) -> Callable[[tf.Tensor], tf.Tensor]:
        world, wished = self._world, {**observation, **goal}
        now, then = world.see(observation).marks, world.see(wished).marks
        shown = np.array([key in goal for key in self._spec.keys("image")], "f")

        def change(head: Callable[[tf.Tensor], tf.Tensor], futures: tf.Tensor) -> tf.Tensor:
            later = head(tf.reshape(futures, [-1, futures.shape[-1]]))
            later = tf.reshape(later, [-1, *futures.shape[1:3], *later.shape[1:]])
            return later - head(belief)[:, None, None]

        def miss(futures: tf.Tensor) -> tf.Tensor:
            squared = 1e-6
            if now and then and shown.any():
                moved = change(world.points, futures)
                reach = tf.reduce_sum(tf.math.reduce_variance(moved[:, :, -1], 1), 1, keepdims=True)
                weight = reach / (reach + 0.3 * tf.reduce_max(reach, -1, keepdims=True) + 1e-9)
                weight *= now.trust * then.trust * shown.repeat(moved.shape[-1] // len(shown))
                weight = tf.square(weight)
                weight /= tf.reduce_sum(weight, -1, keepdims=True) + 1e-9
                apart = tf.square(moved - (then.points - now.points)[:, None, None])
                squared += tf.reduce_sum(weight[:, None, None] * apart, [-2, -1])
            if (given := world.columns(goal).astype("f")).any():
                wanted = world.code(wished) - world.code(observation)
                apart = change(world.code_of, futures) - wanted[:, None, None]
                squared += tf.reduce_sum(given * tf.square(_VECTOR_UNIT * apart), -1)
            return tf.sqrt(squared)

        return miss
