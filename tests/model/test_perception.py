"""Landmarks and their tracks, and the limit on clutter."""

import math

import numpy as np
import pytest
import tensorflow as tf

from planetrun.config.settings import ModelSettings
from planetrun.model import objectives
from planetrun.model.landmarks import Finder, Landmarks, Marks
from planetrun.model.layers import Maker
from planetrun.model.patches import Patches
from planetrun.model.rssm import RSSM
from planetrun.observations import ObservationSpec

SHAPE = (64, 64, 3)
CAMERA = ObservationSpec(kind="image", shape=SHAPE, dtype="uint8", raw_shape=SHAPE)


def test_a_landmark_is_trusted_on_one_object_whatever_the_light_and_not_on_two():
    layout = Patches(CAMERA, "a")
    finder = Finder(Maker(np.random.default_rng(0)), layout, 1, "a")
    finder.stem.kernel.assign(np.ones(finder.stem.kernel.shape) / 48)
    finder.respond.kernel.assign(np.ones(finder.respond.kernel.shape))
    one = np.zeros(SHAPE, np.float32)
    one[12:16, 48:52] = 1
    noise = 0.03 * np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    frames = np.stack([one, 0.5 * one + 0.3 + noise, one + one[::-1], 0 * one])
    marks = finder(layout.prepare(frames))
    np.testing.assert_allclose(marks.points[:2, :, 0], [[-0.6, 0.6]] * 2, atol=1e-3)
    trust = marks.trust.numpy().ravel()
    assert min(trust[:2]) > 0.95 and max(trust[2:]) < 0.06


def test_a_landmark_finds_a_small_object_before_a_backdrop_that_is_brighter_elsewhere():
    layout = Patches(CAMERA, "a")
    finder = Finder(Maker(np.random.default_rng(0)), layout, 1, "a")
    finder.stem.kernel.assign(np.ones(finder.stem.kernel.shape) / 48)
    finder.respond.kernel.assign(np.ones(finder.respond.kernel.shape))
    rows, columns = np.mgrid[:64, :64]
    frame = np.exp(-((rows - 40) ** 2 + (columns - 20) ** 2) / 400)
    frame[12:16, 48:52] += 0.8
    marks = finder(layout.prepare(np.tile(frame[None, ..., None], 3).astype(np.float32)))
    np.testing.assert_allclose(marks.points[0, :, 0], [-0.6, 0.6], atol=0.03)


def marks_at(*rows):
    """Each row lists its landmarks' (y, x), with None for one that finds nothing."""
    points = np.float32([[place or (0, 0) for place in row] for row in rows]).transpose(0, 2, 1)
    spread = np.float32([[[0.4 * (place is None) for place in row]] * 3 for row in rows])
    return Marks(tf.constant(points), tf.constant(spread))


def tracked(marks, followed=(True,)):
    """An untrained RSSM, and the states that it has after each row of one episode."""
    (rows, count), cameras = marks.gain.shape, len(followed)
    model = ModelSettings(landmarks=count // cameras, deter_size=4, stoch_size=2, hidden_size=4)
    rssm = RSSM(Maker(np.random.default_rng(0)), model, 1, 1, cameras)
    rssm.fit(followed)
    evidence = rssm.evidence(tf.zeros([rows, 4]), marks)[None]
    return rssm, rssm.observe(evidence, tf.zeros([1, rows, 1]), tf.zeros([1, rows, 2]))[0]


def test_an_rssm_follows_while_any_camera_is_not_muted():
    rssm = RSSM(Maker(np.random.default_rng(0)), ModelSettings(landmarks=2), 1, 1, cameras=2)
    for cameras in ([True, True], [False, True], [False, False]):
        rssm.fit(cameras)
        assert rssm.following.numpy() == any(cameras)


def test_a_track_takes_what_is_seen_and_keeps_what_is_hidden_or_imagined():
    rssm, states = tracked(marks_at([(0.5, -0.2), (0.1, 0.8)], [(0.6, -0.2), None]))
    seen, last = rssm.points(states.features[0]), [[0.6, 0.09], [-0.2, 0.72]]
    np.testing.assert_allclose(seen, [[[0.5, 0.1], [-0.2, 0.8]], last], atol=1e-6)
    imagined = rssm.imagine(rssm.split(states.features[:, -1]), tf.ones([1, 3, 1]))
    np.testing.assert_allclose(rssm.points(imagined.features[0]), [last] * 3, atol=1e-6)


def test_nearness_is_the_same_anywhere_and_never_spans_two_cameras():
    here = [(0.0, 0.0), (0.3, 0.4), (0.1, 0.1), (0.1, 0.1)]
    there = [(-0.5, 0.9), (-0.9, 0.6), (0.7, -0.7), (0.7, -0.7)]
    _, states = tracked(marks_at(here, there), followed=[True, True])
    expected = -0.2 * np.log([0.5**2 + 0.05**2, 0.05**2])
    np.testing.assert_allclose(states.deter[0, :, 4 + 16 :], [expected] * 2, atol=1e-5)


def test_the_points_of_a_muted_camera_can_still_be_read():
    marks = marks_at(*np.random.default_rng(0).uniform(-1, 1, (3, 4, 2)).tolist())
    (_, whole), (rssm, muted) = tracked(marks, [True, True]), tracked(marks, [True, False])
    shares = [1, 1, 1e-3, 1e-3] * 4 + [1, 1e-3]
    np.testing.assert_allclose(muted.deter[..., 4:], shares * whole.deter[..., 4:], atol=1e-6)
    np.testing.assert_allclose(rssm.points(muted.features[0]), marks.points, atol=1e-5)


def test_what_is_expected_of_a_row_never_draws_on_that_row():
    marks = marks_at([(0.5, 0.5), (0.2, 0.0)], [(0.5, 0.6), (0.2, 0.0)])
    rssm, states = tracked(marks)
    rssm.tracks.move.bias.assign([0, 0, 0.5, 0])  # The first moves half as far as it really does.
    expected = rssm.expected(states.deter, marks)
    imagined = rssm.imagine_step(rssm.split(states.features[:, 0]), tf.zeros([1, 1]))
    np.testing.assert_allclose(expected.deter[1:], imagined.deter, atol=1e-6)
    np.testing.assert_allclose(expected.prior.mean[1:], imagined.stoch, atol=1e-6)
    np.testing.assert_allclose(expected.track_error, [0, math.log(2) / 2], atol=1e-5)


def test_bearings_point_from_one_landmark_to_another_and_fade_with_either():
    landmarks = Landmarks(Maker(np.random.default_rng(0)), [Patches(CAMERA, "a")], 2, 4, 1)
    marks = marks_at([(0.9, 0.5), (0.1, -0.1)], [(0.8, 0.6), None], [(0.3, 0.3)] * 2)
    found = np.hstack(landmarks._bearings(marks))
    np.testing.assert_allclose(found, [[0.8, 0.6], [0.08, 0.06], [0, 0]], atol=0.005)


@pytest.mark.parametrize(("limit", "heed"), [(2.0, [1, 1 / 16, 1]), (math.inf, [1, 1, 1])])
def test_clutter_trains_the_decoder_and_hardly_the_state(limit, heed):
    features, bias = tf.Variable([[1.0], [1], [4], [4], [2], [99]]), tf.Variable(0.0)
    weight = tf.constant([[1.0, 1], [1, 1], [1, 0]])
    with tf.GradientTape() as tape:
        error = objectives._reconstruction(lambda x: x + bias, 1 * features, 0.0, weight, limit)
        loss = tf.reduce_sum(weight * error)
    of_state, of_decoder = tape.gradient(loss, [features, bias])
    assert of_state.numpy()[::2, 0].tolist() == (np.array([1, 4, 2]) * heed).tolist()
    assert of_decoder == 12


@pytest.mark.parametrize(("noise", "light", "still"), [(0, 0, 1), (5, 0, 0), (0, 20, 0)])
def test_only_a_render_has_a_still_background(noise, light, still):
    rng = np.random.default_rng(0)
    frames = 100 + rng.normal(0, noise, (50, *SHAPE)) + rng.normal(0, light, (50, 1, 1, 1))
    frames[:, 32:] = rng.integers(256, size=(50, 32, 64, 3))  # A floor that scrolls.
    finder = Finder(Maker(rng), Patches(CAMERA, "a"), 1, "a")
    finder.fit(frames.astype(np.uint8))
    assert finder.still.numpy() == still


@pytest.mark.parametrize(
    ("turn", "noise", "followed"), [(0, 0, True), (np.pi, 0, False), (np.pi, 5, True)]
)
def test_landmarks_are_followed_unless_things_turn_before_a_still_background(turn, noise, followed):
    rng = np.random.default_rng(0)
    pixels = np.arange(64) + 1j * np.arange(64)[:, None]
    centre = rng.uniform(16, 48, (50, 1, 1, 2)) @ [1, 1j]
    along = (pixels - centre) * np.exp(1j * rng.uniform(0, turn, (50, 1, 1)))
    rod = (np.abs(along.real) < 12) & (np.abs(along.imag) < 2)
    frames = 60 + 120 * rod[..., None] + rng.normal(0, noise, (50, *SHAPE))
    finder = Finder(Maker(rng), Patches(CAMERA, "a"), 1, "a")
    assert finder.fit(frames.astype(np.uint8)) is followed
    assert finder.followed.numpy() == followed
