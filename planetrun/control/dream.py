"""Episodes that the model imagines, from the starts of stored ones."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.model.behaviour import Behaviour
from planetrun.model.networks import Networks
from planetrun.model.rssm import State
from planetrun.specs import Episode, Spec

# The newest step's share in a running mean, and the most that it counts for: one odd action is not
# yet a departure.
_SMOOTHING, _MOST_SURPRISE = 0.25, 5.0
# Of those means: the ensemble's disagreement, where the data's is 1, and the nats for each
# dimension by which an action surprises more than the logged ones do. They are not fitted to
# replayed episodes, because a poor model would then be the most lenient.
_LIMITS = (10.0, 2.0)
# The entropy of actions in -1..1 that vary by 0.2, or of two equally likely choices.
_NARROW = 0.7
# Of a column's range. Logs seldom reach the very ends of what their robot can do.
_OVERSHOOT = 0.05


class Belief(NamedTuple):
    """Where `[N]` imagined episodes are."""

    state: State
    seen: tf.Tensor  # `[2, N, E]`, this state's embedding: as recalled, and of its decoded form.
    before: tf.Tensor  # Of the one before.
    moved: tf.Tensor  # `[N]`, whether there was one.
    doubts: tf.Tensor  # `[N, 2]`, running means of the novelty and the surprise.


class Outcome(NamedTuple):
    observation: dict[str, np.ndarray]
    reward: np.ndarray  # In the env's units.
    terminal: np.ndarray
    uncertainty: np.ndarray  # Above 1, it has left what the data covers. NaN if it cannot tell.
    outside: np.ndarray  # Whether the action was beyond the model's bounds, which is leaving too.


class Dream:
    """Follows the model's means.

    Attributes:
        length: The decisions after which an episode is cut, which is the longest stored one.
        least_reward: The lowest in the episodes or, if they have none, that the run can have seen.
    """

    def __init__(self, networks: Networks, spec: Spec, episodes: Sequence[Episode]) -> None:
        self._networks, self._spec, self.starts = networks, spec, len(episodes)
        self._first = {k: np.stack([e[k][0] for e in episodes]) for k in spec.observations}
        self.length = max(len(episode["action"]) for episode in episodes) - 1
        paid = [episode["reward"][1:].min() for episode in episodes if "reward" in episode]
        self.least_reward = float(min(paid, default=-networks.world.reward_scale.numpy()))
        self.can_doubt = bool(networks.ensemble or networks.world.behaviour)
        self._heed = 1.0
        if behaviour := networks.world.behaviour:
            rows = {key: np.concatenate([e[key] for e in episodes]) for key in spec.observations}
            seen = networks.world.see(rows).embedding
            entropy = np.median(behaviour(seen, seen, tf.zeros(len(seen), tf.bool)).entropy())
            # Logs that try all sorts of actions show what they do, even where they are rare.
            self._heed = float(np.exp(min(0, _NARROW - entropy)))
        self._begin = tf.function(self._traced_begin, autograph=False, reduce_retracing=True)
        self._step = tf.function(self._traced_step, autograph=False, reduce_retracing=True)

    def reset(self, starts: Sequence[int]) -> tuple[Belief, dict[str, np.ndarray]]:
        """Shows the first observations of some episodes, as they were stored."""
        observation = {key: rows[list(starts)] for key, rows in self._first.items()}
        return self._begin(observation), observation

    def step(self, belief: Belief, action: np.ndarray) -> tuple[Belief, Outcome]:
        """Takes `[N]` stored actions. The model is given the nearest ones within its bounds."""
        spec = self._spec.action
        nearest = spec.clip(action)
        beyond = np.abs(action - np.clip(action, spec.low, spec.high)).reshape(len(action), -1)
        rounding = np.spacing(np.abs(np.array(spec.high, np.float32)))
        outside = (beyond > _OVERSHOOT * np.subtract(spec.high, spec.low) + rounding).any(axis=1)
        belief, *outputs = self._step(belief, spec.encode(nearest))
        observation, reward, terminal = tf.nest.map_structure(lambda x: x.numpy(), outputs)
        uncertainty = np.max(belief.doubts.numpy() / _LIMITS, axis=1)
        uncertainty = np.where(self.can_doubt, np.maximum(uncertainty, 2.0 * outside), np.nan)
        return belief, Outcome(observation, reward, terminal, uncertainty, outside)

    def _traced_begin(self, observation: Mapping[str, tf.Tensor]) -> Belief:
        world = self._networks.world
        seen, _, evidence = world.see(observation)
        count = tf.shape(seen)[0]
        still = tf.zeros([count, self._spec.action.size])
        state, _ = world.rssm.observe_step(world.rssm.initial(count), still, evidence)
        seen = tf.stack([seen, seen])
        return Belief(state, seen, seen, tf.zeros([count], tf.bool), tf.zeros([count, 2]))

    def _traced_step(self, belief: Belief, action: tf.Tensor) -> tuple:
        world, ensemble = self._networks.world, self._networks.ensemble
        novelty = surprise = tf.zeros_like(action[:, 0])
        if ensemble:
            novelty = ensemble.novelty(belief.state.features, action)
        if world.behaviour:
            surprise = self._heed * _surprise(world.behaviour, belief, action)
            surprise = tf.minimum(surprise, _MOST_SURPRISE)
        # The first action answers a real observation, so its surprise counts in full.
        share = tf.where(belief.moved[:, None], _SMOOTHING, [[_SMOOTHING, 1.0]])
        doubts = belief.doubts + share * (tf.stack([novelty, surprise], 1) - belief.doubts)
        state = world.rssm.imagine_step(belief.state, action)
        observation = world.decode(state.features)
        for key, spec in self._spec.observations.items():
            if spec.dtype == "uint8":
                observation[key] = tf.cast(
                    tf.clip_by_value(observation[key] + 0.5, 0, 255), "uint8"
                )
        seen = belief.seen
        if world.behaviour:
            recalled = world.behaviour.recall(state.features)
            seen = tf.stack([recalled, world.see(observation).embedding])
        reward, terminal = world.outcome(state.features)
        reward *= world.reward_scale * float(self._spec.reward)
        after = Belief(state, seen, belief.seen, tf.ones_like(belief.moved), doubts)
        return after, observation, reward, terminal > 0


def _surprise(behaviour: Behaviour, belief: Belief, action: tf.Tensor) -> tf.Tensor:
    """How much more `[N, A]` actions surprise than logged ones, in the kinder of the two views.

    A decoded frame may omit an object. But it is what a policy sees, and a precise one answers to
    the pixel by which it differs from the state.
    """
    excess = []
    for seen, before in zip(tf.unstack(belief.seen, 2), tf.unstack(belief.before, 2), strict=True):
        habit = behaviour.habit(seen, before, belief.moved)
        excess.append(habit.surprise(action[:, None])[:, 0] - habit.entropy())
    return tf.nn.relu(tf.minimum(*excess))
