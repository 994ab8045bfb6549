import numpy as np
import pytest
import tensorflow as tf

from planetrun.config.settings import PlannerSettings
from planetrun.model.layers import one_hot_argmax
from planetrun.policy import planner

TARGETS = np.float32([[[0.5, -0.3], [-0.8, 0.1], [3, 0]], [[-0.5, 0.9], [0.2, 0.2], [0, -3]]])


def solve(
    targets, start=None, proposals=None, legalise=lambda x: tf.clip_by_value(x, -1, 1), **changes
):
    sizes = {
        "candidates": 300,
        "elites": 30,
        "iterations": 12,
        "horizon": targets.shape[1],
    }
    settings = PlannerSettings(**sizes | changes)

    def score(actions):
        return -tf.reduce_sum(tf.square(actions - targets[:, None]), [2, 3])

    start = tf.zeros_like(targets) if start is None else tf.constant(start)
    noise = planner.noise(settings, targets.shape[-1], [0, 0])
    return tf.function(lambda: planner.plan(score, legalise, start, noise, settings, proposals))()


@pytest.mark.parametrize("method", ["cem", "mppi"])
@pytest.mark.parametrize("correlation", [0.0, 0.7])
def test_it_finds_each_envs_optimum_within_bounds(method, correlation):
    plan = solve(TARGETS, method=method, correlation=correlation)
    np.testing.assert_allclose(plan.mean, np.clip(TARGETS, -1, 1), atol=0.05)
    assert np.abs(plan.elites).max() <= 1


def test_an_env_gets_the_same_plan_alone():
    np.testing.assert_allclose(solve(TARGETS[1:]).mean[0], solve(TARGETS).mean[1], atol=1e-6)


def test_a_warm_start_and_a_proposal_help_a_small_search():
    best, small = (
        np.clip(TARGETS, -1, 1),
        {"iterations": 1, "candidates": 8, "elites": 1, "std": 0.05},
    )
    assert np.abs(solve(TARGETS, **small).mean - best).max() > 0.7
    assert np.abs(solve(TARGETS, best, **small).mean - best).max() < 0.2
    np.testing.assert_array_equal(solve(TARGETS, proposals=best[:, None], **small).mean, best)


def test_discrete_plans():
    targets = np.eye(3, dtype=np.float32)[[[2, 0, 1, 1]]]
    plan = solve(targets, legalise=lambda x: one_hot_argmax(x, [3]), iterations=4)
    np.testing.assert_allclose(plan.mean, targets, atol=1e-5)


def test_mppi_weights():
    # The scores' standard deviation is 1, so the softmax is over [0, -4].
    weights = planner.elite_weights(tf.constant([[5.0, 3.0]]), PlannerSettings(method="mppi"))
    np.testing.assert_allclose(weights, [[0.982014, 0.017986]], rtol=1e-4)


def test_coloured_noise_keeps_unit_variance():
    matrix = planner.colour(3, 0.5)
    np.testing.assert_allclose(
        matrix @ matrix.T, [[1, 0.5, 0.25], [0.5, 1, 0.5], [0.25, 0.5, 1]], atol=1e-6
    )
