"""Pure functions for losses and targets."""

import numpy as np
import tensorflow as tf

from planetrun.model.rssm import Gaussian


def kl_divergence(p: Gaussian, q: Gaussian) -> tf.Tensor:
    """KL(p || q) of diagonal Gaussians `[..., D]`, as `[...]`."""
    ratio, distance = p.std / q.std, (p.mean - q.mean) / q.std
    terms = 0.5 * (tf.square(ratio) + tf.square(distance) - 1) - tf.math.log(ratio)
    return tf.reduce_sum(terms, -1)


def balanced_kl(
    posterior: Gaussian,
    prior: Gaussian,
    weights: tuple[float, float],
    free_nats: tuple[float, float],
) -> tuple[tf.Tensor, tf.Tensor]:
    """Pulls the prior and the posterior together, each with its own weight and free nats.

    Both pairs give the prior's value first.

    Returns:
        The loss `[...]`, and the plain divergence `[...]`.
    """
    for_prior = kl_divergence(tf.nest.map_structure(tf.stop_gradient, posterior), prior)
    for_posterior = kl_divergence(posterior, tf.nest.map_structure(tf.stop_gradient, prior))
    loss = weights[0] * tf.nn.relu(for_prior - free_nats[0])
    return loss + weights[1] * tf.nn.relu(for_posterior - free_nats[1]), for_prior


def squared_error(prediction: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """A unit Gaussian's loss less its constant, summed over the last axis."""
    return 0.5 * tf.reduce_sum(tf.math.squared_difference(prediction, target), -1)


def pseudo_huber(error: tf.Tensor, size: np.ndarray) -> tf.Tensor:
    """sqrt(error^2 + size^2) - size: like a square within `size`, and like |error| beyond it."""
    return tf.sqrt(tf.square(error) + size**2) - size


def contrastive(
    predicted: tf.Tensor, codes: tf.Tensor, mask: tf.Tensor, temperature: float
) -> tf.Tensor:
    """InfoNCE `[B, L - 1]`: each prediction must pick its own row out of its window's.

    Args:
        predicted: `[B, L - 1, W]`, of every row but the first.
        codes: `[B, L, W]`.
        mask: `[B, L]`, 1 on the rows that compete.
    """
    apart = tf.reduce_mean(tf.math.squared_difference(predicted[:, :, None], codes[:, None]), -1)
    own = np.eye(codes.shape[1], dtype=np.float32)[1:]
    logits = tf.where(mask[:, None] > 0, -apart / temperature, -1e9)
    return -tf.reduce_sum(own * tf.nn.log_softmax(logits), -1)


def n_step_return(
    reward_t: tf.Tensor, discount_t: tf.Tensor, valid: tf.Tensor, n: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """G = r_t + discount_t * (r_t+1 + ...), over `n` steps or up to the end of the data.

    Args:
        reward_t: `[B, T]`, received on entering the state that each transition leads to.
        discount_t: `[B, T]`, zero where that state is terminal.
        valid: `[B, T]`, 1 where the transition is not padding.

    Returns:
        Each `[B, T]`: the sum, the discount of the value after it, and the steps that it spans.
    """

    def following(x: tf.Tensor) -> tf.Tensor:
        return tf.pad(x[:, 1:], [[0, 0], [0, 1]])

    total, discount, steps, goes_on = reward_t, discount_t, tf.ones_like(valid), following(valid)
    for _ in range(n - 1):
        total = reward_t + discount_t * goes_on * following(total)
        discount = discount_t * (1 - goes_on + goes_on * following(discount))
        steps = 1 + goes_on * following(steps)
    return total, discount, steps


def lambda_return(
    reward_t: tf.Tensor, discount_t: tf.Tensor, value_t: tf.Tensor, lambda_t: tf.Tensor
) -> tf.Tensor:
    """G = r_t + discount_t * ((1 - lambda_t) * value_t + lambda_t * G_t+1), all as `[T, N]`."""
    returns = [value_t[-1]]
    steps = zip(*map(tf.unstack, (reward_t, discount_t, value_t, lambda_t)), strict=True)
    for reward, discount, value, lambda_ in reversed(list(steps)):
        returns.append(reward + discount * (value + lambda_ * (returns[-1] - value)))
    return tf.stack(returns[:0:-1])


def discounted_sum(reward: tf.Tensor, discount: tf.Tensor, value: tf.Tensor | float) -> tf.Tensor:
    """Sums `[horizon, N]` rewards and a final `value`. A state's discount follows its reward."""
    for step in reversed(range(reward.shape[0])):
        value = reward[step] + discount[step] * value
    return value
