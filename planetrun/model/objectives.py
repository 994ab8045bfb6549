"""What the world model minimises, on one replica's share of a batch.

Every loss and metric is that share's part of a mean over the global batch, so summing over the
replicas gives the whole.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.model import losses
from planetrun.model.rssm import State
from planetrun.model.world import WorldModel
from planetrun.specs import Spec

Metrics = dict[str, tf.Tensor]


class Weights(NamedTuple):
    """What each row counts for, in each kind of loss."""

    rows: tf.Tensor  # `[B, L]`
    acted: tf.Tensor  # `[B, L]`
    transitions: tf.Tensor  # `[B, L - 1]`
    decoded: tf.Tensor  # `[B, K]`, for the rows whose images are reconstructed.


class ModelLoss(NamedTuple):
    loss: tf.Tensor
    by_window: tf.Tensor  # `[B]`, the mean loss of each window, without importance weights.
    features: tf.Tensor  # `[B, L, F]`
    metrics: Metrics
    activations: Metrics


def noise_shapes(settings: Settings, spec: Spec) -> dict[str, tuple[int, ...]]:
    """The standard normal noise that one window needs for one update."""
    length = settings.train.burn_in + settings.train.sequence_length
    critic, stoch = settings.critic, settings.model.stoch_size
    return {
        "latent": (1 + critic.imagined_updates, length, stoch),
        "action": (critic.updates + 2 * critic.imagined_updates, length, spec.action.size),
        "frames": (length,),
    }


def _decoded_rows(batch: Mapping[str, Any], count: int) -> tf.Tensor:
    """Picks `count` rows of each window at random, preferring those that take a loss."""
    return tf.math.top_k(batch["noise"]["frames"] + 100 * batch["mask"], count).indices


def row_weights(batch: Mapping[str, Any], settings: Settings) -> Weights:
    """Divides the masks by their sums over all replicas."""
    mask = decoded = batch["mask"]
    if 0 < settings.loss.decoded_frames < mask.shape[1]:
        decoded = tf.gather(mask, _decoded_rows(batch, settings.loss.decoded_frames), batch_dims=1)
    masks = [mask, batch["acted"], mask[:, :-1] * mask[:, 1:], decoded]
    sums = tf.stack([tf.reduce_sum(m) for m in masks])
    sums = tf.maximum(tf.distribute.get_replica_context().all_reduce("sum", sums), 1.0)
    return Weights(*(m * batch["weight"][:, None] / sums[i] for i, m in enumerate(masks)))


def model_loss(
    world: WorldModel,
    settings: Settings,
    spec: Spec,
    batch: Mapping[str, Any],
    weights: Weights,
    unroll: bool = False,
) -> ModelLoss:
    scales = settings.loss
    size, length = batch["mask"].shape

    def rows(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [size * length, *x.shape[2:]])

    def windows(x: tf.Tensor) -> tf.Tensor:
        return tf.reshape(x, [size, -1, *x.shape[1:]])

    seeds = tf.bitcast(batch["noise"]["frames"][:, :2], tf.int32)
    observation = tf.nest.map_structure(rows, batch["observation"])
    inputs = world.prepare(observation, seeds, settings.train.shift)
    percept = world.perceive(observation, inputs)
    embedding = windows(percept.embedding)
    noise = batch["noise"]["latent"][:, 0]
    state, posterior = world.rssm.observe(windows(percept.evidence), batch["action"], noise, unroll)
    features = rows(state.features)
    expected = world.rssm.expected(state.deter, percept.marks)
    prior = tf.nest.map_structure(windows, expected.prior)
    kl_loss, divergence = losses.balanced_kl(
        posterior,
        prior,
        (scales.prior, scales.posterior),
        (scales.prior_free_nats, scales.free_nats),
    )

    # Each term is an error `[B, rows]` with its row weights and its scale.
    terms = {"kl": (kl_loss, weights.rows, 1.0)}
    for number, (key, camera) in enumerate(zip(spec.keys("image"), world.cameras, strict=True)):
        source, target, count = features, inputs[number], weights.decoded.shape[1]
        if count < length:
            picked = tf.reshape(
                _decoded_rows(batch, count) + length * tf.range(size)[:, None], [-1]
            )
            source, target = tf.gather(features, picked), tf.gather(target, picked)
        limit = None
        if world.landmarks and scales.clutter_limit:
            still = world.landmarks.still[number] > 0
            limit = tf.where(still, math.inf, scales.clutter_limit * target.shape[-1])
        error = _reconstruction(camera.decode, source, target, weights.decoded, limit)
        terms[f"reconstruction/{key}"] = (error, weights.decoded, scales.frames)
    if world.vectors:
        error = windows(losses.squared_error(world.vectors.decode(features), inputs[-1]))
        terms["reconstruction/vectors"] = (error, weights.rows, scales.vectors)
    reward, terminal = map(windows, world.outcome(features))
    ending = tf.nn.sigmoid_cross_entropy_with_logits(batch["terminal"], terminal)
    terms["loss/termination"] = (ending, weights.rows, scales.termination)
    if spec.reward:
        paid = batch["reward"] / world.reward_scale
        terms["loss/reward"] = (0.5 * tf.square(reward - paid), weights.acted, scales.reward)
        if scales.prior_reward:
            predicted = windows(
                world.outcome(State(expected.deter, expected.prior.mean).features)[0]
            )
            error = 0.5 * tf.square(predicted - paid)
            terms["loss/prior_reward"] = (error, weights.acted, scales.prior_reward)
    if world.landmarks and (marks := percept.marks):
        error = expected.track_error + marks.blur
        terms["loss/landmarks"] = (windows(error), weights.rows, scales.landmarks)
        miss = world.landmarks.inverse_dynamics(windows(marks.points)) - batch["action"][:, 1:]
        error = 0.5 * tf.reduce_mean(tf.square(miss), -1)
        terms["loss/actions"] = (error, weights.transitions, scales.actions)
    if world.extra_loss:
        shown = {key: batch[key] for key in ("observation", "action", "reward", "terminal", "mask")}
        error = world.extra_loss(shown | {"features": state.features, "embedding": embedding})
        terms["loss/extra"] = (error, weights.rows, 1.0)

    metrics, loss, by_window = {}, 0.0, 0.0
    for name, (error, weight, scale) in terms.items():
        sums = tf.reduce_sum(error * weight, 1)
        metrics[name] = tf.reduce_sum(sums)
        loss += scale * metrics[name]
        by_window += scale * tf.math.divide_no_nan(sums, tf.reduce_sum(weight, 1))
    del metrics["kl"]
    parts = [value for name, value in metrics.items() if name.startswith("reconstruction/")]
    metrics |= {
        "loss/total": loss,
        "loss/frames": tf.add_n(parts),
        "loss/divergence": tf.reduce_sum(divergence * weights.rows),
    }
    activations = {
        "embedding": embedding,
        "deter": state.deter,
        "posterior_mean": posterior.mean,
        "posterior_std": posterior.std,
        "prior_mean": prior.mean,
        "prior_std": prior.std,
    }
    return ModelLoss(loss, by_window, windows(features), metrics, activations)


def _reconstruction(
    decode: Callable[[tf.Tensor], tf.Tensor],
    features: tf.Tensor,
    target: tf.Tensor,
    weight: tf.Tensor,
    limit: tf.Tensor | None,
) -> tf.Tensor:
    """The errors `[B, K]` of `[B * K, ...]` rows.

    What the decoder cannot draw is clutter, and would drown every other loss. So the further a
    window's mean error is above `limit`, the less of its gradient reaches the features.
    """

    @tf.custom_gradient
    def heeded(x: tf.Tensor) -> Any:
        def backward(gradient: tf.Tensor) -> tf.Tensor:
            sums = (tf.reduce_sum(x, 1) for x in (error * weight, weight))
            heed = tf.maximum(tf.math.divide_no_nan(*sums) / limit, 1.0) ** -2
            return gradient * tf.repeat(heed, weight.shape[1])[:, None]

        return tf.identity(x), backward

    drawn = decode(features if limit is None else heeded(features))
    error = tf.reshape(losses.squared_error(drawn, target), weight.shape)
    return error
