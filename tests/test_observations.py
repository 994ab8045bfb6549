"""Agents, recorders, envs and exports accept and refuse the same observations."""

import contextlib
import json
import re

import numpy as np
import pytest
import tensorflow as tf
from support import TOY, episodes
from toy_envs import Shown, Tensor

import planetrun
from planetrun import PlanetrunError, images
from planetrun.agent import factory
from planetrun.agent.public import Agent
from planetrun.config.settings import EnvSettings
from planetrun.envs.simulator import Simulator
from planetrun.export import litert, policy
from planetrun.export.command import export
from planetrun.export.graph_ops import GRAPH
from planetrun.loading import load_trained
from planetrun.observations import ObservationSpec, Reader

RNG = np.random.default_rng(0)


def noise(*shape, top=256):
    return RNG.integers(0, top, shape, np.uint8)


def first(frame):
    return np.moveaxis(frame, -1, -3)


def spoiled(frame, value):
    frame = frame / 255
    frame[5, 7, 0] = value
    return frame


FRAME, LARGE = noise(96, 96, 3), noise(480, 480, 3)
DARK, DIM = noise(96, 96, 3, top=2), noise(96, 96, 3, top=4)
# What is given, and the frame of bytes that it stands for or the words that refuse it.
FRAMES = {
    "bytes": (FRAME, FRAME),
    "bytes, channels first": (first(FRAME), FRAME),
    "0..1": (FRAME / 255, FRAME),
    "0..1, channels first": (first(FRAME / np.float32(255)), FRAME),
    "0..1 in half precision": (np.float16(FRAME / 255), FRAME),
    "0..255": (np.float32(FRAME), FRAME),
    "wide integers": (np.int64(FRAME), FRAME),
    "dark bytes": (DARK, DARK),
    "dark 0..1": (DARK / 255, DARK),
    "dark 0..255": (np.float32(DIM), DIM),
    "black and white": (np.float32(DARK), 255 * DARK),
    "overshoot": (np.where(DARK, 1.04, -0.04), 255 * DARK),
    "batch of one": (FRAME[None], FRAME),
    "tensor": (Tensor(first(FRAME / np.float32(255))[None]), FRAME),
    "full size": (LARGE, LARGE),
    "full size, 0..1": (first(LARGE / 255), LARGE),
    "small": (FRAME[:40, :40], FRAME[:40, :40]),
    "portrait": (LARGE[:, :360], "aspect ratio"),
    "landscape": (first(LARGE[:360] / 255), "aspect ratio"),
    "batch of two": (np.stack([FRAME, FRAME]), "should be an image"),
    "grey": (FRAME[..., 0], "should be an image"),
    "alpha": (noise(96, 96, 4), "should be an image"),
    "flat": (FRAME.ravel(), "should be an image"),
    "one number": (np.uint8(3), "should be an image"),
    "no rows": (FRAME[:0], "should be an image"),
    "no channels": (np.zeros((96, 96, 0)), "should be an image"),
    "nine axes": (np.zeros((2,) * 9), "should be an image"),
    "NaN": (spoiled(FRAME, np.nan), "NaN"),
    "1e39": (spoiled(FRAME, 1e39), "too large"),
    "-1..1": (FRAME / 127.5 - 1, "normalisation"),
    "standardised": ((FRAME / 255 - 0.45) / 0.22, "normalisation"),
    "0..2": (FRAME / 127.5, "pixel values"),
    "12 bits": (16 * np.int32(FRAME), "pixel values"),
}
STATES = {
    "list": ([0.5], None),
    "number": (0.5, None),
    "batched tensor": (Tensor([[0.5]]), None),
    "NaN state": ([np.nan], "NaN"),
    "infinite state": ([-np.inf], "infinity"),
    "1e39 state": ([1e39], "too large"),
    "long state": (np.zeros(10**5), "should be a vector"),
    "empty state": ([], "should be a vector"),
}
CASES = {name: (x, [0.5], right) for name, (x, right) in FRAMES.items()} | {
    name: (FRAME, x, right or FRAME) for name, (x, right) in STATES.items()
}


@pytest.fixture(scope="module")
def trained(offline_run):
    return load_trained(offline_run, given={"planner": {"method": "policy"}})


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    """Of a run whose logs state their rate and names, and whose bounds were narrowed."""
    out = tmp_path_factory.mktemp("export")
    action = trained.spec.action.bounded([[1.9], [2.1]], "declared")
    changes = {"fps": 30.0, "names": {"action": ("push",)}, "action": action}
    changed = trained._replace(spec=trained.spec.model_copy(update=changes))
    export(changed, out, "savedmodel")
    return tf.saved_model.load(str(out)), out, Agent(changed)


def through_export(model, image, state, signature="act", start="initial_state", **more):
    image, state = (
        np.asarray(x.detach().cpu() if isinstance(x, Tensor) else x) for x in (image, state)
    )
    step = model.signatures[signature if image.dtype == np.uint8 else f"{signature}_floats"]
    with np.errstate(over="ignore"):
        return step(**{"image": image, "state": state, **model.signatures[start](), **more})


@pytest.mark.parametrize("name", CASES)
def test_all_four_ways_in_give_the_same_verdict(name, exported, tmp_path, monkeypatch):
    (image, state, right), (model, _, agent) = CASES[name], exported
    seen = {"image": image, "state": state}
    monkeypatch.setattr(Shown, "following", seen)

    def acted(observation):
        agent.reset()
        return agent.act(observation), agent.state

    def recorded():
        with planetrun.Recorder(tmp_path, image_size=64) as recorder:
            recorder.reset(Shown().reset()[0])
            recorder.step([0.0], seen)
        return {key: episodes(tmp_path)[0][key][1] for key in seen}

    def played():
        settings = EnvSettings(name=f"{TOY}:Shown", obs="both", image_size=64)
        return Simulator(settings).step(np.float32([0])).row

    if isinstance(right, str):
        for way in (lambda: acted(seen), recorded, played):
            with pytest.raises(PlanetrunError, match=right):
                way()
        with pytest.raises(tf.errors.InvalidArgumentError, match=right):
            through_export(model, image, state)
        return
    row = {"image": images.resize(right, 64, 64), "state": np.float32([0.5])}
    np.testing.assert_equal([recorded(), played()], [row, row])
    action, belief = acted(row)
    np.testing.assert_equal(acted(seen), (action, belief))
    output = through_export(model, image, state)
    np.testing.assert_allclose(output["action"], action, atol=1e-4)
    found = output["state_belief"]
    np.testing.assert_allclose(found, belief, atol=1e-4)
    black = acted(row | {"image": 0 * row["image"]})[1]
    assert np.abs(black - belief).max() > 1e-3


def test_goals_and_observe_take_what_act_takes(exported):
    agent = exported[2]
    rows = [{"image": x, "state": [0.5]} for x in (FRAME, first(FRAME / 255), LARGE[:, :360])]
    beliefs = [agent.model.observe([row], []).states for row in rows[:2]]
    np.testing.assert_array_equal(*beliefs)
    agent.reset(goal=first(FRAME / 255))
    for call in (lambda: agent.model.observe(rows[2:], []), lambda: agent.reset(goal=rows[2])):
        with pytest.raises(PlanetrunError, match="aspect ratio"):
            call()


def test_an_export_checks_its_goal_and_its_state(exported):
    model = exported[0]
    seek = {"signature": "seek", "start": "initial_goal_state", "goal_image": LARGE}
    for more, words in [
        (seek | {"goal_state": np.float32([np.nan])}, "NaN"),
        ({"state_belief": tf.zeros([5000])}, "state_belief"),
        ({"state_action": tf.constant([np.nan])}, "state_action"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            through_export(model, FRAME, [0.5], **more)


def test_an_export_carries_the_rate_and_names_and_keeps_to_its_bounds(exported):
    model, out, agent = exported
    description = json.loads((out / "planetrun.json").read_text())
    assert (description["fps"], description["names"]) == (30, {"action": ["push"]})
    assert agent.fps == 30
    for state in (-1.0, 1.0, 1e6):
        action = through_export(model, FRAME, [state])["action"].numpy()
        assert np.float32(1.9) <= action <= np.float32(2.1)


def camera(shape, raw=None, dtype="uint8", **more):
    return ObservationSpec(kind="image", shape=shape, dtype=dtype, raw_shape=raw or shape, **more)


def vector(shape, raw=None, **more):
    raw = shape if raw is None else raw
    return ObservationSpec(kind="vector", shape=shape, dtype="float32", raw_shape=raw, **more)


WIDE, STACK, SMALL = noise(427, 640, 3), noise(3, 16, 20, 3), noise(8, 8, 3)
NEWEST_FIRST, LABELS = np.concatenate(STACK[::-1], axis=-1), noise(16, 16, 1, top=5)
SHADOW, DEPTH = noise(8, 8, 3, top=2), RNG.uniform(0, 9, (30, 40, 1))
# A spec, and one episode of what is given with what is stored, or None if it is refused.
EPISODES = {
    "shrunk with rounding": (
        camera((43, 64, 3)),
        [
            (WIDE, images.resize(WIDE, 43, 64)),
            (WIDE[:67, :100], images.resize(WIDE[:67, :100], 43, 64)),
            (WIDE.swapaxes(0, 1), None),
            (WIDE[:360], None),
            (WIDE[:64, :64], None),
        ],
    ),
    "squeezed on purpose": (
        camera((64, 64, 3), (400, 600, 3)),
        [
            (WIDE[:200, :300], images.resize(WIDE[:200, :300], 64, 64)),
            (WIDE[:64, :64], WIDE[:64, :64]),
            (WIDE[:300, :200], None),
            (WIDE[:300, :300], None),
        ],
    ),
    "stack": (
        camera((16, 20, 9), STACK.shape),
        [
            (STACK, NEWEST_FIRST),
            (first(STACK)[None] / 255, NEWEST_FIRST),
            (np.moveaxis(STACK, 0, -1), NEWEST_FIRST),
            (NEWEST_FIRST, NEWEST_FIRST),
            (STACK[:2], None),
        ],
    ),
    "lights out in 0..255": (
        camera((8, 8, 3)),
        [(SMALL, SMALL), (SHADOW, SHADOW), (0.93 * SHADOW, SHADOW), (SMALL / 255, SMALL)],
    ),
    "declared as 0..255": (camera((8, 8, 3), white=255), [(SHADOW, SHADOW)]),
    "floats in 0..1": (
        camera((8, 8, 3), dtype="float32", white=1),
        [(SMALL / 255, SMALL / 255), (SMALL, SMALL / 255)],
    ),
    "floats in 0..255": (
        camera((8, 8, 3), dtype="float32", white=255),
        [(SMALL / 255, SMALL), (SMALL, SMALL), (SHADOW, SHADOW)],
    ),
    "grey floats": (
        camera((16, 16, 1), dtype="float32", white=1),
        [(60 * LABELS[..., 0], 60 * LABELS / 255), (LABELS, LABELS), (LABELS / 3, LABELS / 3)],
    ),
    "depth": (
        camera((12, 16, 1), dtype="float32"),
        [(first(DEPTH), images.resize(np.float32(DEPTH), 12, 16))],
    ),
    "matrix": (
        vector((2, 3)),
        [(np.eye(2, 3)[None], np.eye(2, 3)), (np.ones(6), np.ones((2, 3))), (np.eye(3, 2), None)],
    ),
    "choice": (
        vector((3,), (), start=2),
        [(3, [0, 1, 0]), ([4], [0, 0, 1]), ([1, 0, 0], [1, 0, 0]), (5, None), (2.5, None)],
    ),
}


@pytest.mark.parametrize("name", EPISODES)
def test_numpy_and_the_graph_read_an_episode_alike(name):
    spec, steps = EPISODES[name]
    graph = tf.function(
        lambda value, was_255: spec.read(GRAPH, "x", value, was_255),
        [tf.TensorSpec(None), tf.TensorSpec([], tf.bool)],
        autograph=False,
    )
    read, was_255 = Reader({"x": spec}), spec.white == 255
    for given, right in steps:
        refused = right is None
        with pytest.raises(PlanetrunError) if refused else contextlib.nullcontext():
            stored = read({"x": np.float32(given)})["x"]
        with pytest.raises(tf.errors.OpError) if refused else contextlib.nullcontext():
            traced, was_255 = graph(np.float32(given), was_255)
        if not refused:
            assert (stored.shape, stored.dtype) == (spec.shape, spec.dtype)
            np.testing.assert_allclose(stored, right, 1e-6)
            np.testing.assert_allclose(traced, right, 1e-6)


def assert_read_alike(spec, values):
    """The agent and a LiteRT export's policy.py store the same, or say the same."""
    ours, was_255 = Reader({"x": spec}), spec.white == 255
    described = json.loads(json.dumps(litert.described("x", spec)))
    for value in values:
        try:
            right = ours({"x": value})["x"]
        except PlanetrunError as error:
            with pytest.raises(policy.PlanetrunError, match=f"^{re.escape(str(error))}$"):
                policy._read(described, value, was_255)
        else:
            stored, was_255 = policy._read(described, value, was_255)
            assert stored.dtype == right.dtype
            np.testing.assert_allclose(stored, right, 1e-6)


def test_policy_py_reads_and_refuses_as_the_agent_does():
    for spec, steps in EPISODES.values():
        assert_read_alike(spec, [given for given, _ in steps])
    for given, _ in FRAMES.values():
        assert_read_alike(camera((64, 64, 3)), [given])
    assert_read_alike(vector((1,)), [x for x, _ in STATES.values()] + [None, "text", [[1], [2, 3]]])


def test_policy_py_resizes_as_the_training_frames_were():
    for old, new in [*RNG.integers(4, 700, (300, 2)), (1280, 4), (1080, 64), (720, 54), (640, 64)]:
        frame = np.concatenate([noise(old, 5, 3), np.full((old, 1, 3), 255, np.uint8)], 1)
        np.testing.assert_array_equal(policy._resized(frame, 0, new), images.resize(frame, new, 6))
        wide = frame.swapaxes(0, 1)
        np.testing.assert_array_equal(policy._resized(wide, 1, new), images.resize(wide, 6, new))


@pytest.mark.parametrize("value", [None, "text", [[1], [2, 3]], 1j])
def test_what_is_not_numbers_is_named(value):
    with pytest.raises(PlanetrunError, match=r"Observation 'x' .*numbers"):
        Reader({"x": vector((1,))})({"x": value})


@pytest.mark.parametrize("decoder", ["patch", "conv"])
@pytest.mark.parametrize("white", [1, 255])
def test_a_run_that_stores_floats_takes_either_range(trained, decoder, white):
    spec = trained.spec.model_copy(
        update={"observations": {"image": camera((8, 8, 3), None, "float32")}}
    )
    kind = {"decoder": "conv", "encoder": "conv", "channels": 2} if decoder == "conv" else {}
    model = trained.settings.model.model_copy(update=kind | {"landmarks": 0})
    settings = trained.settings.model_copy(update={"model": model})
    agent = factory.build(settings, spec)
    agent.fit({"image": np.float32(noise(9, 8, 8, 3) / 255 * white)}, [], None)
    observe = Agent(trained._replace(settings=settings, spec=spec, agent=agent)).model.observe
    frames = SMALL, SMALL / 255, np.float32(SMALL), SMALL // 2
    as_bytes, unit, wide, darker = (observe([frame], []).states for frame in frames)
    np.testing.assert_allclose([as_bytes, wide], [unit, unit], atol=1e-5)
    assert np.abs(darker - unit).max() > 1e-3
