import numpy as np
import pytest
import tensorflow as tf

from planetrun.model.angles import Angles
from planetrun.model.layers import Maker
from planetrun.model.rssm import MinimalGRU


def test_only_a_column_that_fills_a_turn_and_jumps_across_it_wraps():
    angles = Angles(5)
    first = [[0.01, -179, 0, -1], [3, 0, 6.28, 5.28], [1, -3, 6.28, 5.28], [2, -9, 5, -1]]
    second = [[0.1, -170, 1, 0], [6.27, 178, 2, 1], [6.2, -170, 1, 0], [0.1, 175, 2, 1]]
    ranges = np.float32([first, second])
    angles.fit(ranges, lambda x: tf.constant(x / 2), lambda values: values)
    step = np.float32([[-6, 350, 6, 6, 6]]) / 2
    assert 2 * angles.shortest(step)[0].numpy() == pytest.approx(
        [2 * np.pi - 6, -10, 6, 6, 6], 1e-4
    )
    code = np.float32([[6.5, -190, 6.5, 6.5, 6.5]]) / 2
    assert 2 * angles.within(code)[0].numpy() == pytest.approx(
        [6.5 - 2 * np.pi, 170, *[6.5] * 3], 1e-4
    )


def test_a_leaky_memory_settles_within_a_window_however_closed_its_gate():
    cell, state, states = (
        MinimalGRU(Maker(np.random.default_rng(0)), 1, 1, 0.5),
        tf.zeros([1, 1]),
        [],
    )
    cell.gates.kernel.assign(0 * cell.gates.kernel)
    cell.gates.bias.assign([-50, 50])
    for _ in range(3):
        states.append((state := cell(tf.zeros([1, 1]), state)).numpy().item())
    assert states == pytest.approx([0.5, 0.75, 0.875])
