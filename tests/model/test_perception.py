"""Landmarks, and what a camera makes of light."""

import numpy as np
import pytest
import tensorflow as tf

from planetrun.config.settings import ModelSettings
from planetrun.model.camera import Camera
from planetrun.model.landmarks import Finder, nearness
from planetrun.model.layers import Maker
from planetrun.model.patches import Patches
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


def test_nearness_is_the_same_anywhere():
    here, there = [0.0, 0.3, 0.0, 0.0, 0.4, 0.0], [-0.5, -0.9, -0.5, 0.9, 0.6, 0.9]
    expected = -0.2 * np.log(np.array([0.5**2, 0, 0.5**2]) + 0.05**2)
    np.testing.assert_allclose(nearness(2 * tf.constant([here, there])), [expected] * 2, atol=1e-5)


def fitted_camera(contrast=1.0):
    """Also gives its frames, of a square on grey."""
    frames = np.full((9, *SHAPE), 100, np.float32)
    for number, frame in enumerate(frames):
        frame[6 * number : 6 * number + 4, 20:24] += 80 * contrast
    camera = Camera(Maker(np.random.default_rng(0)), CAMERA, ModelSettings(), 3, "a")
    camera.fit(frames.astype(np.uint8))
    return camera, frames


def test_a_tint_and_a_lamp_leave_a_code_alone_and_a_move_does_not():
    camera, frames = fitted_camera()
    lamp = 30 * np.cos(np.pi * (np.arange(64) // 4 + 0.5) / 16)[:, None, None]
    seen = camera.prepare(
        np.stack([frames[3], frames[3] + [20, -10, 5] + lamp, frames[4]], dtype="f")
    )
    camera.finder = None  # Its own tests are above.
    camera.mix = camera.code = lambda x: x
    plain, lit, moved = camera.encode(seen)[0].numpy()
    assert np.abs(lit - plain).max() < 0.01 < 0.3 < np.abs(moved - plain).max()


@pytest.mark.parametrize("contrast", [1, 0.5])
def test_drawing_nothing_costs_the_same_whatever_the_contrast(contrast):
    camera, frames = fitted_camera(contrast)
    camera.codec.decode = lambda _: 0.0
    blank = camera.error(tf.zeros([9, 3]), camera.prepare(frames))
    assert np.mean(blank) == pytest.approx(100, rel=0.15)


def test_a_strong_new_tint_in_each_frame_takes_only_its_share_of_the_loss():
    camera, frames = fitted_camera()
    tinted = (frames + np.linspace(-60, 60, 9)[:, None, None, None]).astype(np.uint8)
    camera.fit(tinted)
    square = camera.prepare(frames).foreground
    camera.codec.decode = lambda _: square
    assert np.mean(camera.error(None, camera.prepare(tinted))) == pytest.approx(25, rel=0.15)
