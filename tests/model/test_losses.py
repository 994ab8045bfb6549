import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from planetrun.model import losses
from planetrun.model.rssm import Gaussian
from planetrun.policy import actor_critic


def gaussian(mean, std):
    return Gaussian(tf.constant([mean], tf.float32), tf.constant([std], tf.float32))


def test_kl_divergence():
    # log(2) + (1 + 1) / 8 - 1/2 for the first dimension, and 9/2 for the second.
    assert losses.kl_divergence(
        gaussian([0, 3], [1, 1]), gaussian([1, 0], [2, 1])
    ).numpy() == pytest.approx([4.943147])


@pytest.mark.parametrize(
    ("free_nats", "loss", "gradients"),
    [
        ((0, 0), 2.4, [0.4, -2]),
        ((0, 3), 2.0, [0, -2]),
        ((3, 1), 0.2, [0.4, 0]),
        ((3, 3), 0, [0, 0]),
    ],
)
def test_balancing_and_free_nats(free_nats, loss, gradients):
    posterior, prior = gaussian([2], [1]), gaussian([0], [1])
    with tf.GradientTape() as tape:
        tape.watch([posterior.mean, prior.mean])
        found, divergence = losses.balanced_kl(posterior, prior, (1.0, 0.2), free_nats)
    assert found.numpy() == pytest.approx([loss])
    assert divergence.numpy() == pytest.approx([2])  # Never clamped.
    assert np.ravel(tape.gradient(found, [posterior.mean, prior.mean])) == pytest.approx(gradients)


def test_squared_error():
    assert losses.squared_error(tf.constant([[1.0, 2]]), tf.constant([[0.0, 5]])) == [5]


@pytest.mark.parametrize(
    ("n", "discount", "valid", "expected"),
    [
        (1, [0.5, 0.5, 0.5], [1, 1, 1], [6, 12, 24]),
        (2, [0.5, 0.5, 0.5], [1, 1, 1], [7, 14, 24]),
        (3, [0.5, 0.5, 0.5], [1, 1, 1], [8, 14, 24]),
        (3, [0.5, 0.5, 0.5], [1, 1, 0], [7, 12]),  # A time limit: the value stands in.
        (3, [0.5, 0.0, 0.5], [1, 1, 0], [2, 2]),  # A terminal state: nothing follows.
    ],
)
def test_n_step_target(n, discount, valid, expected):
    arrays = [tf.constant([x], tf.float32) for x in ([1, 2, 4], discount, valid)]
    total, discount, steps = (x.numpy()[0] for x in losses.n_step_return(*arrays, n))
    values = np.array([10, 20, 40])[np.arange(3) + steps.astype(int) - 1]
    assert (total + discount * values)[: len(expected)].tolist() == expected


def test_small_errors_count_by_their_square_and_large_ones_by_their_size():
    found = losses.pseudo_huber(tf.constant([0.0, 0.1, -4, 1000]), np.float32(3))
    assert found.numpy() == pytest.approx([0, 0.1**2 / 6, 2, 997], rel=1e-3)


def test_a_prediction_competes_with_the_real_rows_of_its_own_window():
    codes = tf.constant([[[0.0], [1], [2]], [[1], [1], [1]]])
    found = losses.contrastive(codes[:, 1:], codes, tf.constant([[1, 1, 1], [1, 1, 0]]), 0.5)
    expected = np.log([1 + 2 * np.exp(-2), 1 + np.exp(-2) + np.exp(-8), 2])
    assert found.numpy().ravel()[:3] == pytest.approx(expected)


def test_the_step_that_ends_an_episode_still_pays():
    reward, discount = tf.constant([[1.0, 1], [2, 2]]), tf.constant([[0.5, 0], [0.5, 0.5]])
    assert losses.discounted_sum(reward, discount, 8.0).numpy().tolist() == [4, 1]


def test_tanh_gaussian_density():
    choice = actor_critic.tanh_gaussian(*tf.constant([[[0.3], [40]], [[-1.0], [0]], [[0.5], [0]]]))
    x = 0.3 + 0.5 * np.exp(-1)
    density = stats.norm(0.3, np.exp(-1)).pdf(x) / (1 - np.tanh(x) ** 2)
    assert choice.action.numpy()[0] == pytest.approx([np.tanh(x)])
    assert choice.entropy.numpy()[0] == pytest.approx(-np.log(density), abs=1e-5)
    assert np.isfinite(choice.entropy[1])


def test_categorical_samples_follow_the_probabilities():
    p = np.float32([0.1, 0.2, 0.7, 0.5, 0.5])
    noise = np.random.default_rng(0).standard_normal((20_000, 5), np.float32)
    choice = actor_critic.categorical(tf.constant(np.log(p)[None]), [3, 2], noise)
    np.testing.assert_allclose(np.mean(choice.action, 0), p, atol=0.01)
    np.testing.assert_allclose(choice.expected[0], p, rtol=1e-5)
    assert choice.entropy.numpy() == pytest.approx([0.801819 + 0.693147])
