"""The model of logged actions that released runs act with."""

import math

import numpy as np
import pytest
import tensorflow as tf

from planetrun.agent.released.mixture import BehaviourCloning, Choices, Mixture


def mixture(shares, means, std):
    means = tf.constant(means)[None, :, None]
    return Mixture(tf.math.log([shares]), means, std + 0 * means)


def test_the_usual_action_takes_one_of_two_ways_and_the_middle_of_one():
    assert mixture([0.4, 0.3, 0.3], [-0.8, 0.7, 0.8], 0.1).mode().numpy() == pytest.approx(
        0.75, abs=1e-3
    )
    assert mixture([0.5, 0.5], [-0.2, 0.2], 0.6).mode().numpy() == pytest.approx(0, abs=1e-3)


def test_surprise_is_in_nats_above_the_least():
    found = mixture([0.5, 0.5], [-0.8, 0.8], 0.1).nll(tf.constant([[[0.8], [0.6]]]))
    assert found.numpy()[0] == pytest.approx([math.log(2), math.log(2) + 2], abs=1e-4)
    choices = Choices((tf.math.log([[0.25, 0.75]]), tf.math.log([[0.9, 0.1]])))
    assert choices.mode().numpy().tolist() == [[0, 1, 1, 0]]
    found = choices.nll(choices.mode()[:, None])
    assert found.numpy() == pytest.approx(-math.log(0.75 * 0.9) / 2)
    assert set(np.sum(choices.alternatives(tf.constant([0, 1])), -1).ravel()) == {2}


def test_purpose_is_the_share_of_an_action_that_is_not_noise():
    distributions = [
        *(
            mixture([1.0], [mean], std)
            for mean, std in [(0.0, 0.1), (0.7, 0.1), (0.7, 0.3), (0.0, 0.5)]
        ),
        *(Choices((tf.math.log([chances]),)) for chances in ([0.9, 0.1], [1 / 3] * 3)),
    ]
    found = [float(distribution.purpose()[0]) for distribution in distributions]
    assert found == pytest.approx([1, 1, 0.5 / 0.58, 0.04, 0.64, 0], abs=1e-5)
    assert mixture([0.5, 0.5], [-0.7, 0.7], 0.1).purpose()[0].numpy() == pytest.approx(0.02)


@pytest.mark.parametrize(
    ("still", "moving_std", "expected"),
    [
        pytest.param((0.2, 0.5), 0.45, 0.2, id="aimless, and motion settles little"),
        pytest.param((0.2, 0.5), 0.2, 0.6, id="aimless, and motion settles much"),
        pytest.param((0.4, 0.5), 0.45, 0.6, id="purposeful, and in doubt"),
        pytest.param((0.4, 0.12), 0.1, 0.4, id="sure without motion"),
    ],
)
def test_motion_is_heeded_only_where_a_still_view_is_in_doubt(still, moving_std, expected):
    def views(embedding, before, known):
        mean, std = (0.6, moving_std) if known[0] else still
        return mixture([1.0], [mean], std)

    distribution = BehaviourCloning.for_acting(views, None, None, tf.constant([True]))
    assert distribution.mode().numpy() == pytest.approx(expected)
