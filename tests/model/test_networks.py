import numpy as np
import pytest
import tensorflow as tf

from planetrun import images
from planetrun.actions import ActionSpec
from planetrun.config import resolve
from planetrun.model import objectives, patches
from planetrun.model.convolutions import ConvCodec, TransposedConv
from planetrun.model.layers import Maker
from planetrun.model.rssm import GRU
from planetrun.observations import ObservationSpec
from planetrun.policy.networks import Networks
from planetrun.specs import Spec


def networks(preset="debug", shape=(64, 64, 3), dtype="uint8", **model):
    image = ObservationSpec(kind="image", shape=shape, dtype=dtype, raw_shape=shape)
    action = ActionSpec(discrete=False, shape=(2,), low=(-1, -1), high=(1, 1))
    settings = resolve.resolve({"preset": preset, "model": model})
    return Networks(settings, Spec(observations={"image": image}, action=action))


def codec(**changes):
    return networks(**changes).world.cameras[0].codec


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def test_planet_has_the_published_layers():
    world = networks("planet").world
    camera = world.cameras[0]
    assert [tuple(layer.kernel.shape) for layer in camera.down] == [
        (4, 4, 3, 32),
        (4, 4, 32, 64),
        (4, 4, 64, 128),
        (4, 4, 128, 256),
    ]
    assert [tuple(layer.kernel.shape) for layer in camera.up] == [
        (5, 5, 128, 1024),
        (5, 5, 64, 128),
        (6, 6, 32, 64),
        (6, 6, 3, 32),
    ]
    assert world.decode(normal(2, 230))["image"].shape == (2, 64, 64, 3)
    levels = camera.prepare(np.uint8([0, 7, 8, 255]).repeat(3072).reshape(1, 64, 64, 3))
    assert np.unique(levels).tolist() == [-0.5 + 1 / 64, -0.5 + 3 / 64, 0.5 - 1 / 64]


@pytest.mark.parametrize(
    ("shape", "dtype"), [((64, 64, 3), "uint8"), ((48, 64, 1), "uint8"), ((32, 16, 4), "float32")]
)
def test_the_patch_layout_loses_nothing(shape, dtype):
    camera = codec(shape=shape, dtype=dtype)
    sample = (abs(normal(5, *shape)) * 40).astype(dtype)
    camera.fit(sample)
    prepared = camera.prepare(sample)
    np.testing.assert_allclose(np.median(prepared, 0), 0, atol=1e-5)
    np.testing.assert_allclose(camera.restore(prepared), sample, atol=1e-3)


def test_a_shift_moves_each_windows_foreground_and_repeats_the_edge():
    camera, frames = codec(shape=(16, 24, 3)), normal(6, 16, 24, 3)
    background = normal(1, 16, 24, 3) * 5
    camera.fit(background)
    moved = camera.prepare_shifted(frames + background, tf.constant([[1, -2], [0, 0]]))
    padded = np.pad(frames[:3], [(0, 0), (1, 0), (0, 2), (0, 0)], "edge")
    expected = np.concatenate([padded[:, :-1, 2:], frames[3:]]) + background
    np.testing.assert_allclose(camera.restore(moved), expected, atol=1e-4)


def test_patches_and_blobs_equal_their_plain_forms():
    camera = codec(shape=(16, 24, 3))
    image, points = normal(1, 16, 24, 3), normal(2, 2, 4) / 2
    cut = camera.prepare(image).numpy().reshape(-1, 4, 4, 3)
    for patch, (y, x) in zip(
        cut, np.rint((camera.grid + 1) / 2 * [3, 5]).astype(int) * 4, strict=True
    ):
        np.testing.assert_array_equal(patch, image[0, y : y + 4, x : x + 4])
    distance = np.square(camera.grid[None, :, :, None] - points[:, None]).sum(2)
    np.testing.assert_allclose(camera._blobs(points), np.exp(-distance / (2 * 0.12**2)), atol=1e-4)


def test_blobs_keep_their_place_in_products_of_low_precision(monkeypatch):
    camera, points, matmul = codec(), np.tanh(2 * normal(8, 2, 4)), tf.matmul
    exact = camera._blobs(points)
    monkeypatch.setattr(
        tf, "matmul", lambda *x: matmul(*(tf.cast(tf.cast(y, "bfloat16"), "float32") for y in x))
    )
    assert 0 < np.abs(camera._blobs(points) - exact).max() < 0.005


def test_large_has_ten_to_twenty_million_weights():
    assert 10e6 < sum(np.prod(v.shape) for v in networks("large").trainable_variables) < 20e6


def test_keypoints_are_the_mass_centre_and_spread_of_each_channel():
    camera = codec(shape=(16, 24, 3))
    stem = 100 * abs(normal(1, 24, 8))
    mass, y, x, yy, xx, yx = (part.numpy()[0, 3] for part in camera._keypoints(stem))
    weights = stem[0, :, 3]
    assert np.expm1(mass / 0.3) == pytest.approx(weights.sum(), rel=1e-4)
    np.testing.assert_allclose([y / 3, x / 3], np.average(camera.grid, 0, weights), atol=1e-4)
    covariance = np.cov(camera.grid.T, aweights=weights, ddof=0)
    np.testing.assert_allclose([[yy, yx], [yx, xx]], 10 * covariance, atol=1e-3)


def test_blobs_are_drawn_wherever_the_weights_put_them():
    camera = codec(decoder="keypoints")
    camera.points.bias.assign(tf.fill(camera.points.bias.shape, 1000.0))
    assert np.ptp(camera.decode(normal(1, 94)).numpy().reshape(256, -1), axis=0).max() > 1e-3


@pytest.mark.parametrize(("side", "size", "outputs"), [(1, 5, 4), (5, 5, 4), (13, 6, 8), (7, 6, 3)])
def test_transposed_convolutions_equal_the_plain_one(side, size, outputs):
    layer = TransposedConv(Maker(np.random.default_rng(0)), 6, outputs, size, "up")
    x, out = tf.constant(normal(2, side, side, 6)), 2 * (side - 1) + size
    results = []
    for function in (
        layer,
        lambda x: tf.nn.conv2d_transpose(x, layer.kernel, [2, out, out, outputs], 2, "VALID"),
    ):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        results.append([y, *tape.gradient(y, [x, layer.kernel], tf.constant(normal(*y.shape)))])
    for ours, plain in zip(*results, strict=True):
        np.testing.assert_allclose(ours, plain, atol=1e-3)


@pytest.mark.parametrize(("count", "colours"), [(1, 3), (3, 1)])
def test_convolutions_on_blocks_equal_the_plain_ones_in_value_and_gradient(count, colours):
    shape, results = (64, 64, colours), []
    spec = ObservationSpec(kind="image", shape=shape, dtype="uint8", raw_shape=shape)
    model = resolve.resolve({"model": {"channels": 3}}).model
    x, features = tf.constant(normal(count, 64 * 64 * colours)), tf.constant(normal(count, 7))
    for blocked in (True, False):
        codec = ConvCodec(Maker(np.random.default_rng(0), blocked=blocked), spec, model, 7, "c")
        for layer in (*codec.down, *codec.up):
            layer.bias.assign(0.3 * normal(*layer.bias.shape))
        with tf.GradientTape() as tape:
            tape.watch([x, features])
            outputs = [codec.raw_code(x), codec.decode(features)]
        pulls = [tf.constant(normal(*y.shape)) for y in outputs]
        results.append(
            outputs + tape.gradient(outputs, [x, features, *codec.trainable_variables], pulls)
        )
    for ours, plain in zip(*results, strict=True):
        assert np.linalg.norm(ours - plain) < 1e-4 * np.linalg.norm(plain)


def test_the_fused_gru_equals_keras():
    ours, plain = GRU(Maker(np.random.default_rng(0)), 3, 4), tf.keras.layers.GRUCell(4)
    x, state = normal(2, 3), normal(2, 4)
    plain.build(x.shape)
    order = np.r_[4:8, 0:4, 8:12]  # Keras puts the update gate first.
    kernels = [layer.kernel.numpy()[:, order] for layer in (ours.from_input, ours.from_state)]
    plain.set_weights([*kernels, np.zeros((2, 12))])
    np.testing.assert_allclose(ours(x, state), plain(x, [state])[0], atol=1e-5)


@pytest.mark.parametrize("style", ["normed", "published"])
def test_training_and_acting_reach_the_same_states_and_never_look_ahead(style):
    world = networks(shape=(16, 16, 3), style=style).world
    frames, action, real = 100 * abs(normal(2, 5, 16, 16, 3)), normal(2, 5, 2), np.ones((2, 5), "f")
    world.fit({"image": frames[0]})
    batch = {"observation": {"image": frames}, "action": action, "mask": real, "acted": real}
    batch |= {"reward": real, "terminal": 0 * real, "weight": real[:, 0]}
    # This noise shifts no window.
    batch["noise"] = {
        "latent": np.zeros((2, 5, 8), "f"),
        "frames": np.full((2, 5), 2, "i").view("f"),
    }
    batch = tf.nest.map_structure(tf.constant, batch)
    weights, blank = objectives.row_weights(batch, resolve.resolve()), tf.zeros([2, world.features])
    acting = world.observe(blank, {"image": frames}, action)
    for unroll in (True, False):
        np.testing.assert_allclose(world.loss(batch, weights, unroll).states, acting, atol=1e-4)
    frames[:, 3] = frames[:, 0]
    changed = world.observe(blank, {"image": frames}, action)
    np.testing.assert_array_equal(changed[:, :3], acting[:, :3])
    np.testing.assert_array_equal(changed[:, 3, :32], acting[:, 3, :32])  # The GRU's.
    assert not np.allclose(changed[:, 3], acting[:, 3])


@pytest.mark.parametrize("kind", ["keypoints", "patches", "both", "conv"])
def test_every_codec_trains_all_of_its_weights_at_an_odd_size(kind):
    world = networks(shape=(84, 50, 1), encoder=kind, decoder=kind).world
    camera = world.cameras[0]
    with tf.GradientTape() as tape:
        code = world.code({"image": 50 * abs(normal(2, 84, 50, 1))})
        decoded = world.decode(normal(2, world.features))["image"]
        loss = tf.reduce_sum(code * normal(*code.shape)) + tf.reduce_sum(decoded**2)
    assert decoded.shape == (2, 84, 50, 1)
    assert all(np.any(g) for g in tape.gradient(loss, camera.trainable_variables))


def test_resizing_in_the_graph_matches_the_env_workers():
    image = np.random.default_rng(0).integers(256, size=(100, 150, 3), dtype=np.uint8)
    np.testing.assert_allclose(
        patches.resize(image[None], 64, 64)[0], images.resize(image, 64, 64), atol=1.01
    )
