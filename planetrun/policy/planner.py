"""The sampling loop that CEM and MPPI share. It sees nothing of the model but `score`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.config.settings import PlannerSettings

# More iterations than this go into a symbolic loop, which is slower to run but quick to trace.
_LONGEST_UNROLL = 4

# Maps candidates `[envs, N, horizon, A]` to scores `[envs, N]`.
Score = Callable[[tf.Tensor], tf.Tensor]


class Plan(NamedTuple):
    mean: tf.Tensor  # `[envs, horizon, A]`
    std: tf.Tensor
    elites: tf.Tensor  # `[envs, elites, horizon, A]`, the best first.
    scores: tf.Tensor  # `[envs, elites]`


def colour(horizon: int, correlation: float) -> np.ndarray:
    """The matrix that gives white noise unit variance and `correlation` between its neighbours."""
    lags = np.abs(np.subtract.outer(np.arange(horizon), np.arange(horizon)))
    return np.linalg.cholesky(correlation**lags).astype(np.float32)


def elite_weights(scores: tf.Tensor, settings: PlannerSettings) -> tf.Tensor:
    """Weights `[envs, elites]` that sum to one: equal for CEM, and a softmax for MPPI."""
    if settings.method != "mppi":
        return tf.ones_like(scores) / settings.elites
    # In units of the scores' own spread, so that one temperature suits any reward scale.
    spread = tf.math.reduce_std(scores, -1, keepdims=True)
    lag = tf.math.divide_no_nan(scores - scores[:, :1], spread)
    return tf.nn.softmax(lag / settings.temperature)


def noise(settings: PlannerSettings, size: int, seed: tf.Tensor) -> tf.Tensor:
    """What `plan` needs for actions of a size: standard normal `[iterations, N, horizon, A]`."""
    shape = [settings.iterations, settings.candidates, settings.horizon, size]
    return tf.random.stateless_normal(shape, seed)


def plan(
    score: Score,
    legalise: Callable[[tf.Tensor], tf.Tensor],
    mean: tf.Tensor,
    white: tf.Tensor,
    settings: PlannerSettings,
    proposals: tf.Tensor | None = None,
    reach: tf.Tensor | np.ndarray | float = 1.0,
) -> Plan:
    """Refits a Gaussian over action sequences to its best samples.

    Args:
        legalise: Maps samples to actions that can be taken.
        mean: `[envs, horizon, A]`, where the search starts.
        white: From `noise`. All envs share it, so none depends on what it is batched with.
        proposals: `[envs, P, horizon, A]`, which compete in every iteration.
        reach: `[A]` or `[envs, 1, A]`, the unit of the settings' standard deviations.
    """
    horizon = mean.shape[1]
    # The colour fades, because it helps to explore but biases a plan that leans on a bound.
    fading = [colour(horizon, settings.correlation ** (i + 1)) for i in range(settings.iterations)]
    coloured = tf.einsum("its,insa->inta", np.stack(fading), white)

    def refit(iteration: tf.Tensor | int, mean: tf.Tensor, std: tf.Tensor) -> Plan:
        actions = legalise(mean[:, None] + std[:, None] * coloured[iteration])
        if proposals is not None:
            actions = tf.concat([actions, proposals], 1)
        scores, best = tf.math.top_k(score(actions), settings.elites)
        elites = tf.gather(actions, best, batch_dims=1)
        weights = elite_weights(scores, settings)[:, :, None, None]
        mean = tf.reduce_sum(weights * elites, 1)
        variance = tf.reduce_sum(weights * tf.square(elites - mean[:, None]), 1)
        return Plan(mean, tf.sqrt(variance) + settings.min_std * reach, elites, scores)

    result = refit(0, mean, settings.std * reach * tf.ones_like(mean))
    if settings.iterations > _LONGEST_UNROLL:
        return tf.while_loop(
            lambda i, _: i < settings.iterations,
            lambda i, last: (i + 1, refit(i, last.mean, last.std)),
            (1, result),
            parallel_iterations=1,
        )[1]
    for iteration in range(1, settings.iterations):
        result = refit(iteration, result.mean, result.std)
    return result
