"""How the policy and Q learn: soft actor-critic, on one replica's share of the transitions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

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
# Costs, with `critic.caution` at 1: of a unit of disagreement, and of leaving the copied action by
# the logs' spread, both for random logs and as it grows with the actions' signal-to-noise ratio.
_UNCERTAINTY_WEIGHT, _LEAST_CLONING, _CLONING = 0.3, 0.5, 30.0
# How far a rollout's own later rewards count, against Q's estimate of them.
_LAMBDA = 0.9
# Of predicting an action's effects, beside its value. They show what actions do long before
# returns can, as in MR.Q (Fujimoto et al., 2025).
_EFFECTS_WEIGHT = 3.0


class Lesson(NamedTuple):
    """`[H, N, ...]` steps of N stretches, whether stored or imagined."""

    state: tf.Tensor
    action: tf.Tensor
    effects: tf.Tensor  # The reward, and what was novel in the next state.
    total: tf.Tensor  # The return up to `reached`.
    discount: tf.Tensor
    reached: tf.Tensor  # Where Q takes over, and where the policy learns.
    lambda_: tf.Tensor  # How far the later steps' return counts there, against Q's estimate.
    weight: tf.Tensor
    acting: tf.Tensor  # The weight of the policy's loss.
    logged: tf.Tensor  # The action that was taken at `reached`.
    copied: tf.Tensor  # 1 where that is to be imitated.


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
    sought = _sought(settings, reward)
    if networks.ensemble:
        steps = flat(states[:, :-1]), flat(action), batch["bonus"][0]
        sought += tf.reshape(ensemble.bonus(networks.ensemble, *steps), reward.shape)
    discount, valid = settings.discount * (1 - batch["terminal"][:, 1:]), batch["mask"][:, 1:]
    returns = losses.n_step_return(sought, discount, valid, settings.critic.n_step)
    following = action, batch["copied"][:, :-1], reward, *returns
    return Rows(padded(weights.transitions), flat(states), *map(padded, following))


def replayed(networks: Networks, drawn: Transitions) -> Lesson:
    first, following, last = drawn
    effects = tf.concat([first.reward[:, None], networks.world.novel(following)], -1)
    weight = tf.sign(first.weight)
    # The last row of a window has no logged action to stay near.
    known = tf.sign(last.weight) if networks.imitation else tf.sign(first.discount)
    steps = first.state, first.action, effects, first.total, first.discount, last.state
    weights = tf.zeros_like(weight), weight, weight * known
    return Lesson(*(x[None] for x in (*steps, *weights, last.action, last.copied)))


def imagined_steps(settings: Settings) -> int:
    """The length of a rollout. Logs say what is usual only in their own states."""
    return 1 if settings.model.imitation else min(DRAWS, settings.critic.imagined_steps)


def imagined(
    networks: Networks, settings: Settings, first: Rows, noise: tf.Tensor, bonus: tf.Tensor
) -> Lesson:
    """Follows the policy through the model from `[N]` rows, with `[H, N, A]` noise.

    A step counts for less where the model is unsure of it or of a step before it, as in STEVE
    (Buckman et al., 2018). A model that misses brief contacts would otherwise teach Q its mistakes.
    """
    world, imitation = networks.world, networks.imitation
    states, actions = [first.state], []
    for step in tf.unstack(noise):
        actions.append(networks.actor(states[-1], step).action)
        states.append(world.imagine_step(states[-1], actions[-1]))
    state, action, reached = map(tf.stack, (states[:-1], actions, states[1:]))
    reward, terminal = world.outcome(flat(reached))
    effects = tf.concat([reward[:, None], world.novel(flat(reached))], -1)
    if imitation:
        bonus -= uncertainty_penalty(imitation, settings)
    disagreement = tf.ones_like(reward)  # The usual one.
    if networks.ensemble:
        disagreement = networks.ensemble.disagreement(flat(state), flat(action))
    total = _sought(settings, reward) + bonus * ensemble.exploration_reward(disagreement)
    trust = ensemble.trust(disagreement)
    effects, total, alive, trust = (
        tf.reshape(x, [*noise.shape[:2], *x.shape[1:]])
        for x in (effects, total, tf.sigmoid(-terminal), trust)
    )
    weight = tf.sign(first.weight) * tf.math.cumprod(alive, exclusive=True) * tf.math.cumprod(trust)
    lambda_ = _LAMBDA * tf.pad(trust[1:], [[0, 1], [0, 0]])
    acting = weight * alive * (1 - imitation.share if imitation else 1)
    steps = state, action, effects, total, settings.discount * alive, reached, lambda_
    return Lesson(*steps, weight, acting, tf.zeros_like(action), tf.zeros_like(total))


def gradients(
    networks: Networks, settings: Settings, lesson: Lesson, noise: tf.Tensor, replicas: int
) -> tuple[dict[str, list[tf.Tensor]], Metrics]:
    """For Q and the policy, with `[H, N, A]` noise.

    The policy climbs the target Q in the states that the targets need anyway, which saves a pass.
    """
    actor, q, shape = networks.actor, networks.q, lesson.total.shape
    lesson = Lesson(*map(tf.stop_gradient, lesson))
    rows = Lesson(*map(flat, lesson))
    weight, acting = (x / (shape.num_elements() * replicas) for x in (rows.weight, rows.acting))
    choice = actor(rows.reached, flat(noise))
    value = climbed = networks.target_q(rows.reached, choice.expected)
    if networks.imitation:
        penalty = cloning_penalty(networks.imitation, settings, choice.expected, rows.logged)
        climbed -= rows.copied * penalty
    temperature = tf.stop_gradient(tf.exp(actor.log_temperature))
    entropy, share = tf.reduce_sum(acting * choice.entropy), tf.reduce_sum(acting)
    actor_loss = -tf.reduce_sum(acting * climbed) - temperature * entropy
    excess = tf.stop_gradient(entropy - share * actor.target_entropy)
    loss = actor_loss + actor.log_temperature * excess
    found = {"actor": backward.gradients(loss, actor.variables)}

    value = tf.reshape(value, shape)
    target = flat(losses.lambda_return(lesson.total, lesson.discount, value, lesson.lambda_))
    estimates, effects = q.with_effects(rows.state, rows.action)
    each = weight / estimates.shape[0]
    q_loss = tf.reduce_sum(each * tf.math.squared_difference(estimates, target))
    missed = tf.math.squared_difference(effects, rows.effects)
    missed = missed[..., 0] + tf.reduce_mean(missed[..., 1:], -1)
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


def uncertainty_penalty(imitation: Imitation, settings: Settings) -> tf.Tensor:
    """The cost of an imagined step, for each unit of the ensemble's disagreement about it."""
    return _UNCERTAINTY_WEIGHT * settings.critic.caution * imitation.share


def _sought(settings: Settings, reward: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(reward) if settings.explore.reward_free else reward
