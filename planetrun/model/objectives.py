"""How a world model's losses are weighted and summed, on one replica's share of a batch.

Every loss and metric is that share's part of a mean over the global batch, so summing over the
replicas gives the whole.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from planetrun.config.settings import LossSettings, Settings
from planetrun.model import losses
from planetrun.model.rssm import Gaussian

Metrics = dict[str, tf.Tensor]


class Weights(NamedTuple):
    """What each row counts for, in each kind of loss."""

    rows: tf.Tensor  # `[B, L]`
    acted: tf.Tensor  # `[B, L]`
    transitions: tf.Tensor  # `[B, L - 1]`
    decoded: tf.Tensor  # `[B, K]`, for the rows whose images are reconstructed.


class Term(NamedTuple):
    error: tf.Tensor  # `[B, rows]`
    weight: tf.Tensor
    scale: float


class Latent(NamedTuple):
    """What a model made of a batch, each `[B, L, ...]`."""

    states: tf.Tensor
    embedding: tf.Tensor
    memory: tf.Tensor
    posterior: Gaussian
    prior: Gaussian


class ModelLoss(NamedTuple):
    loss: tf.Tensor
    by_window: tf.Tensor  # `[B]`, the mean loss of each window, without importance weights.
    states: tf.Tensor  # `[B, L, F]`
    metrics: Metrics
    activations: Metrics


def noise_shapes(settings: Settings) -> dict[str, tuple[int, ...]]:
    """The standard normal noise that one window needs for one update."""
    length = settings.train.burn_in + settings.train.sequence_length
    return {"latent": (length, settings.model.stoch_size), "frames": (length,)}


def window_seeds(batch: Mapping[str, Any]) -> tf.Tensor:
    """Random integers `[B, 2]`."""
    return tf.bitcast(batch["noise"]["frames"][:, :2], tf.int32)


def _decoded_rows(batch: Mapping[str, Any], count: int) -> tf.Tensor:
    """Picks `count` rows of each window at random, preferring those that take a loss."""
    return tf.math.top_k(batch["noise"]["frames"] + 100 * batch["mask"], count).indices


def decoded(batch: Mapping[str, Any], weights: Weights, rows: Any) -> Any:
    """Of nested `[B * L, ...]` rows, the `[B * K, ...]` whose images are reconstructed."""
    (size, length), count = weights.rows.shape, weights.decoded.shape[1]
    if count == length:
        return rows
    picked = tf.reshape(_decoded_rows(batch, count) + length * tf.range(size)[:, None], [-1])
    return tf.nest.map_structure(lambda x: tf.gather(x, picked), rows)


def row_weights(batch: Mapping[str, Any], settings: Settings) -> Weights:
    """Divides the masks by their sums over all replicas."""
    mask = drawn = batch["mask"]
    if 0 < settings.loss.decoded_frames < mask.shape[1]:
        drawn = tf.gather(mask, _decoded_rows(batch, settings.loss.decoded_frames), batch_dims=1)
    masks = [mask, batch["acted"], mask[:, :-1] * mask[:, 1:], drawn]
    sums = tf.stack([tf.reduce_sum(m) for m in masks])
    sums = tf.maximum(tf.distribute.get_replica_context().all_reduce("sum", sums), 1.0)
    return Weights(*(m * batch["weight"][:, None] / sums[i] for i, m in enumerate(masks)))


def total(
    terms: Mapping[str, Term], latent: Latent, weights: Weights, scales: LossSettings
) -> ModelLoss:
    """Sums the terms, which are named as their metrics are, and the latent's KL divergence."""
    kl_loss, divergence = losses.balanced_kl(
        latent.posterior,
        latent.prior,
        (scales.prior, scales.posterior),
        (scales.prior_free_nats, scales.free_nats),
    )
    metrics, loss, by_window = {}, 0.0, 0.0
    for name, (error, weight, scale) in {"kl": Term(kl_loss, weights.rows, 1.0), **terms}.items():
        sums = tf.reduce_sum(error * weight, 1)
        metrics[name] = tf.reduce_sum(sums)
        loss += scale * metrics[name]
        by_window += scale * tf.math.divide_no_nan(sums, tf.reduce_sum(weight, 1))
    del metrics["kl"]
    parts = [value for name, value in metrics.items() if name.startswith("reconstruction/")]
    metrics |= {
        "loss/total": loss,
        "loss/frames": sum(parts),
        "loss/divergence": tf.reduce_sum(divergence * weights.rows),
    }
    activations = {
        "embedding": latent.embedding,
        "deter": latent.memory,
        "posterior_mean": latent.posterior.mean,
        "posterior_std": latent.posterior.std,
        "prior_mean": latent.prior.mean,
        "prior_std": latent.prior.std,
    }
    return ModelLoss(loss, by_window, latent.states, metrics, activations)
