"""How the policy and Q learn: soft actor-critic, on one replica's share of the transitions."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import ensemble, losses
from planetrun.model.objectives import Metrics, Weights
from planetrun.model.world import flat
from planetrun.policy import backward
from planetrun.policy.imitation.learner import Imitation
from planetrun.policy.networks import Networks
from planetrun.policy.recent import Rows, Transitions

DRAWS = 8  # Transitions in an update, for each window of a batch.
# The cost, with `critic.caution` at 1, of leaving the copied action by the logs' spread: for random
# logs, and as it grows with the actions' signal-to-noise ratio.
_LEAST_CLONING, _CLONING = 0.5, 30.0
# Of predicting an action's effects, beside its value. They show what actions do long before
# returns can, as in MR.Q (Fujimoto et al., 2025).
_EFFECTS_WEIGHT = 3.0


def rows_of(
    networks: Networks,
    settings: Settings,
    batch: Mapping[str, Any],
    weights: Weights,
    states: tf.Tensor,
) -> Rows:
    """A batch's `[B, L, F]` states, with what followed each."""

    def padded(x: tf.Tensor) -> tf.Tensor:
        return flat(tf.pad(x, [[0, 0], [0, 1]] + [[0, 0]] * (x.shape.rank - 2)))

    action, reward = batch["action"][:, 1:], batch["reward"][:, 1:] / networks.world.reward_scale
    sought = tf.zeros_like(reward) if settings.explore.reward_free else reward
    if networks.ensemble:
        steps = flat(states[:, :-1]), flat(action), batch["bonus"][0]
        sought += tf.reshape(ensemble.bonus(networks.ensemble, *steps), reward.shape)
    discount, valid = settings.discount * (1 - batch["terminal"][:, 1:]), batch["mask"][:, 1:]
    returns = losses.n_step_return(sought, discount, valid, settings.critic.n_step)
    following = action, batch["copied"][:, :-1], reward, *returns
    return Rows(padded(weights.transitions), flat(states), *map(padded, following))


def gradients(
    networks: Networks, settings: Settings, replicas: int, drawn: Transitions, noise: tf.Tensor
) -> tuple[dict[str, list[tf.Tensor]], Metrics]:
    """For Q and the policy, from `[N]` transitions and `[N, A]` noise.

    The policy climbs the target Q in the states that the targets need anyway, which saves a pass.
    """
    actor, q = networks.actor, networks.q
    first, following, last = tf.nest.map_structure(tf.stop_gradient, drawn)
    weight = tf.sign(first.weight) / (noise.shape[0] * replicas)
    # The last row of a window has no logged action to stay near.
    acting = weight * tf.sign(last.weight if networks.imitation else first.discount)
    choice = actor(last.state, noise)
    value = climbed = networks.target_q(last.state, choice.expected)
    if networks.imitation:
        penalty = cloning_penalty(networks.imitation, settings, choice.expected, last.action)
        climbed -= last.copied * penalty
    temperature = tf.stop_gradient(tf.exp(actor.log_temperature))
    entropy, share = tf.reduce_sum(acting * choice.entropy), tf.reduce_sum(acting)
    actor_loss = -tf.reduce_sum(acting * climbed) - temperature * entropy
    excess = tf.stop_gradient(entropy - share * actor.target_entropy)
    loss = actor_loss + actor.log_temperature * excess
    found = {"actor": backward.gradients(loss, actor.variables)}

    target = first.total + first.discount * value
    estimates, effects = q.with_effects(first.state, first.action)
    each = weight / estimates.shape[0]
    q_loss = tf.reduce_sum(each * tf.math.squared_difference(estimates, target))
    novel = tf.stop_gradient(networks.world.novel(following))
    missed = tf.math.squared_difference(effects[..., 0], first.reward)
    missed += tf.reduce_mean(tf.math.squared_difference(effects[..., 1:], novel), -1)
    loss = q_loss + _EFFECTS_WEIGHT * tf.reduce_sum(each * missed)
    found["q"] = backward.gradients(loss, q.trainable_variables)
    return found, {
        "critic/q_loss": q_loss,
        "critic/q": tf.reduce_sum(each * estimates),
        "critic/q_target": tf.reduce_sum(weight * target),
        "critic/actor_loss": actor_loss,
        "critic/entropy": entropy,
        "critic/temperature": temperature / replicas,
    }


def cloning_penalty(
    imitation: Imitation, settings: Settings, actions: tf.Tensor, copied: tf.Tensor
) -> tf.Tensor:
    """The cost of `[..., A]` actions: their squared distance from the copied ones, as in TD3+BC.

    It grows with how predictable the logs' actions are. Where the observation decides the action,
    the logs never show what another would do, and Q credits their success to any.
    """
    explained = imitation.share * imitation.explained
    signal_to_noise = explained / (1.03 - explained)  # At most 33.
    # The first term holds random and mixed logs, and the square holds demonstrations.
    weight = imitation.share * (_LEAST_CLONING + 3 * _CLONING * signal_to_noise)
    weight += _CLONING * tf.square(signal_to_noise)
    distance = tf.reduce_mean(tf.square(actions - copied), -1) / imitation.action_variance
    return settings.critic.caution * weight * distance
