import numpy as np
import pytest
import tensorflow as tf

from planetrun.config.settings import TrainSettings
from planetrun.model.layers import Maker
from planetrun.policy.distance import Distance
from planetrun.train.optim.optimizer import Optimizer
from planetrun.variables import trainable


def on_the_track(step):
    """A horseshoe of 20 steps, whose ends are as near as three steps are."""
    angle = 2 * np.pi * np.asarray(step) / 23
    return np.stack([np.cos(angle), np.sin(angle)], -1).astype(np.float32)


def test_a_distance_counts_the_steps_of_the_way_round():
    rng = np.random.default_rng(0)
    distance = Distance(Maker(rng), np.ones(2), 32)
    optimizer = Optimizer(trainable(distance), TrainSettings(), 2e-3)

    @tf.function(autograph=False)
    def learn(*steps):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(distance.loss(*steps))
        optimizer.apply(tape.gradient(loss, distance.trainable_variables), tf.constant(1.0))

    for _ in range(600):
        first = rng.uniform(0, 19, (8, 8))
        learn(on_the_track(first), on_the_track(first + 1), rng.standard_normal((8, 8, 2), "f"))
    found = distance(on_the_track([0, 0, 0, 0]), on_the_track([3, 10, 15, 20])).numpy()
    assert np.all(np.diff(found) > 2) and found == pytest.approx([3, 10, 15, 20], rel=0.35)
