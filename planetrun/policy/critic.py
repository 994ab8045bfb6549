"""The losses of the policy and the Q functions, on one replica's share of a batch."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import ensemble, losses
from planetrun.model.objectives import Metrics, Weights
from planetrun.model.rssm import State
from planetrun.policy.actor_critic import Choice
from planetrun.policy.imitation.learner import Imitation
from planetrun.policy.networks import Networks

# Costs, with `critic.caution` at 1: of a unit of disagreement, and of leaving the copied action by
# the logs' spread, both for random logs and for each unit of the squared signal-to-noise ratio.
_UNCERTAINTY_WEIGHT, _LEAST_CLONING, _CLONING = 0.3, 0.5, 30.0
# How far a rollout's own later rewards count, against Q's estimate of them.
_LAMBDA = 0.9


class Logged(NamedTuple):
    """The actions that followed `[N]` states, and 1 where they are to be copied."""

    action: tf.Tensor
    copied: tf.Tensor


def logged_actions(batch: Mapping[str, Any]) -> Logged:
    """For the `[B * L]` rows of a batch."""
    following = tf.pad(batch["action"][:, 1:], [[0, 0], [0, 1], [0, 0]])
    return Logged(_flat(following), tf.reshape(batch["copied"], [-1]))


class CriticLoss(NamedTuple):
    q: tf.Tensor
    actor: tf.Tensor  # Includes the temperature's loss.
    metrics: Metrics


def replay_critic_loss(
    networks: Networks,
    settings: Settings,
    batch: Mapping[str, Any],
    weights: Weights,
    features: tf.Tensor,
    noise: tf.Tensor,
) -> CriticLoss:
    """Soft actor-critic on a batch's `[B, L, F]` features, with `[B, L, A]` noise."""
    size, length = features.shape[:2]
    fixed = tf.stop_gradient(_flat(features))
    choice = networks.actor(fixed, _flat(noise))
    value = losses.twin_value(networks.target_q(fixed, choice.expected), settings.critic.pessimism)
    start, action = _flat(features[:, :-1]), _flat(batch["action"][:, 1:])
    reward = tf.reshape(batch["reward"][:, 1:], [-1]) / networks.world.reward_scale
    reward = _sought(networks, settings, reward, start, action, batch["bonus"][0])
    target = losses.n_step_target(
        tf.reshape(reward, [size, length - 1]),
        settings.discount * (1 - batch["terminal"][:, 1:]),
        tf.reshape(value, [size, length])[:, 1:],
        weights.transitions,
        settings.critic.n_step,
    )
    q = networks.q(start, action)
    acting = weights.rows * (1 - batch["terminal"])
    q_value = tf.reduce_mean(networks.q(fixed, choice.expected), 0)
    if networks.imitation:
        q_value -= _unlike(networks.imitation, settings, choice, logged_actions(batch))
    return _critic_loss(networks, q, target, weights.transitions, choice, q_value, acting)


def imagined_steps(networks: Networks, settings: Settings, rows: int) -> int:
    """The length of a rollout from a window. Logs say what is usual only in their own states."""
    return 1 if networks.imitation else min(rows, settings.critic.imagined_steps)


def roll_out(
    networks: Networks, state: State, latent_noise: tf.Tensor, action_noise: tf.Tensor
) -> tf.Tensor:
    """Follows the policy from `[N, ...]` states, with `[H, N, ...]` noise, to `[H + 1, N, F]`."""
    features = [state.features]
    for latent, noise in zip(tf.unstack(latent_noise), tf.unstack(action_noise), strict=True):
        action = networks.actor(features[-1], noise).action
        state = networks.world.rssm.imagine_step(state, action, latent)
        features.append(state.features)
    return tf.stack(features)


def imagined_critic_loss(
    networks: Networks,
    settings: Settings,
    features: tf.Tensor,
    weight: tf.Tensor,
    noise: tf.Tensor,
    bonus: tf.Tensor,
    logged: Logged | None = None,
) -> tuple[CriticLoss, tf.Tensor]:
    """Soft actor-critic on a rollout `[H + 1, N, F]`, whose starts have the weights `[N]`.

    Args:
        noise: `[H + 1, N, A]`, that of the rollout's actions, and of one more.
        logged: For the starts, in a run that imitates.

    Returns:
        The losses, and the weights `[N]` of the last states.
    """
    start, reached = _flat(features[:-1]), _flat(features[1:])
    choice = networks.actor(start, _flat(noise[:-1]))
    action = tf.stop_gradient(choice.action)
    reward, terminal = networks.world.outcome(reached)
    if networks.imitation:
        bonus -= uncertainty_penalty(networks.imitation, settings)
    reward = _sought(networks, settings, reward, start, action, bonus)
    last = networks.actor(features[-1], noise[-1]).expected
    following = tf.concat([choice.expected[last.shape[0] :], last], 0)
    value = losses.twin_value(networks.target_q(reached, following), settings.critic.pessimism)
    reward, alive, value = (
        tf.reshape(x, [-1, last.shape[0]]) for x in (reward, tf.sigmoid(-terminal), value)
    )
    target = losses.lambda_return(reward, settings.discount * alive, value, _LAMBDA)
    weights = weight * tf.math.cumprod(alive, exclusive=True)
    q = networks.q(start, action)
    q_value = imagined_q_value(networks, settings, start, choice.expected)
    if networks.imitation and logged:
        q_value -= _unlike(networks.imitation, settings, choice, logged)
    loss = _critic_loss(networks, q, target, weights, choice, q_value, weights)
    return loss, weights[-1] * alive[-1]


def imagined_q_value(
    networks: Networks, settings: Settings, features: tf.Tensor, action: tf.Tensor
) -> tf.Tensor:
    """What the policy climbs `[N]`: Q, or where landmarks are followed, a step of the model first.

    Under a poor policy one action changes Q by less than Q's own error, so the policy stays poor.
    Tracks show exactly where an action leads. Without them, the model's step is no better a guide.
    """
    world, actor = networks.world, networks.actor
    direct = tf.reduce_mean(networks.q(features, action), 0)
    if world.rssm.following is None or actor.discrete:
        return direct
    reached = world.rssm.imagine_step(world.rssm.split(features), action).features
    reward, terminal = world.outcome(reached)
    then = tf.stop_gradient(actor(reached, tf.zeros_like(action)).mode)
    ahead = settings.discount * tf.sigmoid(-terminal) * tf.reduce_mean(networks.q(reached, then), 0)
    if not settings.explore.reward_free:
        ahead += reward
    return tf.where(world.rssm.following, ahead, direct)


def cloning_penalty(
    imitation: Imitation, settings: Settings, actions: tf.Tensor, copied: tf.Tensor
) -> tf.Tensor:
    """The cost of `[..., A]` actions: their squared distance from the copied ones, as in TD3+BC.

    It grows with how predictable the logs' actions are. Where the observation decides the action,
    the logs never show what another would do, and Q credits their success to any.
    """
    explained = imitation.share * imitation.explained
    signal_to_noise = explained / (1.03 - explained)  # At most 33.
    weight = imitation.share * _LEAST_CLONING + _CLONING * tf.square(signal_to_noise)
    distance = tf.reduce_mean(tf.square(actions - copied), -1) / imitation.action_variance
    return settings.critic.caution * weight * distance


def uncertainty_penalty(imitation: Imitation, settings: Settings) -> tf.Tensor:
    """The cost of an imagined step, for each unit of the ensemble's disagreement about it."""
    return _UNCERTAINTY_WEIGHT * settings.critic.caution * imitation.share


def _unlike(imitation: Imitation, settings: Settings, choice: Choice, logged: Logged) -> tf.Tensor:
    return logged.copied * cloning_penalty(imitation, settings, choice.expected, logged.action)


def _sought(
    networks: Networks,
    settings: Settings,
    reward: tf.Tensor,
    features: tf.Tensor,
    action: tf.Tensor,
    bonus: tf.Tensor,
) -> tf.Tensor:
    """What the critic values `[N]`: the task's reward, and disagreement with the weight `bonus`."""
    if settings.explore.reward_free:
        reward = tf.zeros_like(reward)
    if networks.ensemble is None:
        return reward
    return reward + ensemble.bonus(networks.ensemble, features, action, bonus)


def _critic_loss(
    networks: Networks,
    q: tf.Tensor,
    target: tf.Tensor,
    q_weight: tf.Tensor,
    choice: Choice,
    q_value: tf.Tensor,
    actor_weight: tf.Tensor,
) -> CriticLoss:
    target, q_weight, weight = (tf.reshape(x, [-1]) for x in (target, q_weight, actor_weight))
    q_loss = tf.reduce_sum(q_weight * 0.5 * tf.math.squared_difference(q, tf.stop_gradient(target)))
    actor = networks.actor
    temperature = tf.stop_gradient(tf.exp(actor.log_temperature))
    value = tf.reduce_sum(weight * q_value)
    entropy, share = tf.reduce_sum(weight * choice.entropy), tf.reduce_sum(weight)
    actor_loss = -value - temperature * entropy
    excess = tf.stop_gradient(entropy - share * actor.target_entropy)
    metrics = {
        "critic/q_loss": q_loss,
        "critic/q": tf.reduce_sum(q_weight * tf.reduce_mean(q, 0)),
        "critic/q_target": tf.reduce_sum(q_weight * target),
        "critic/actor_loss": actor_loss,
        "critic/entropy": entropy,
    }
    return CriticLoss(q_loss, actor_loss + actor.log_temperature * excess, metrics)


def _flat(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])
