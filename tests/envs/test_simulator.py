import importlib.util
import types

import numpy as np
import pytest
from support import TOY
from toy_envs import ACTIONS

from planetrun.config.settings import EnvSettings
from planetrun.data import rollout
from planetrun.envs import gl, make
from planetrun.envs.simulator import Simulator
from planetrun.errors import PlanetrunError
from planetrun.observations import Reader


def simulator(name, obs="state", repeat=None, bounds=None, size=None, **kwargs):
    return Simulator(
        EnvSettings(
            name=f"{TOY}:{name}",
            obs=obs,
            action_repeat=repeat,
            action_bounds=bounds,
            image_size=size,
            kwargs=kwargs,
        )
    )


@pytest.mark.parametrize("terminal", [False, True])
def test_an_ending_in_the_middle_of_a_repeat_keeps_its_kind(terminal):
    env = simulator("Counter", repeat=4, length=6, terminal=terminal)
    env.reset(0)
    steps = [env.step(np.float32([0.5]))[1:] for _ in range(2)]
    assert steps == [(1 + 2 + 3 + 4, False, False, 4), (5 + 6, terminal, True, 2)]


@pytest.mark.parametrize(
    ("observation", "shape", "dtype"),
    [
        ("32", (32, 32, 3), "uint8"),
        ("84_grey", (84, 84, 1), "uint8"),
        ("48x64", (48, 64, 3), "uint8"),
        ("large", (48, 64, 3), "uint8"),
        ("rgbd", (32, 32, 4), "float32"),
        ("float", (32, 32, 3), "uint8"),
        ("first", (32, 40, 3), "uint8"),
    ],
)
def test_images_are_stored_channels_last(observation, shape, dtype):
    image = simulator("Spaces", "pixels", observation=observation).reset(0).row["image"]
    assert (image.shape, image.dtype) == (shape, dtype)
    assert image.max() > (200 if dtype == "uint8" else 4.9)


def test_image_size_applies_to_every_camera_and_keeps_depth_exact():
    row = simulator("Spaces", "pixels", size=(16, 16), observation="robot").reset(0).row
    assert {image.shape[:2] for image in row.values()} == {(16, 16)}
    whole = simulator("Spaces", "pixels", observation="robot").reset(0).row["rgbd"]
    np.testing.assert_allclose(row["rgbd"], whole.reshape(16, 2, 16, 2, 4).mean((1, 3)), rtol=1e-5)


def test_nested_and_discrete_observations():
    row = simulator("Spaces", observation="robot").reset(0).row
    assert row["arm.Joints"].shape == (2, 3)
    assert sorted(row) == ["arm.Joints", "arm.mode"] and sorted(row["arm.mode"]) == [0, 0, 0, 1]


@pytest.mark.parametrize("name", ["WrappedDot", "Wrapped-v0"])
def test_a_wrapper_class_gives_the_frames_of_the_env_in_it(name):
    wrapped, plain = (simulator(each, "pixels").reset(0).row for each in (name, "Dot"))
    assert plain["image"].any()
    np.testing.assert_array_equal(wrapped["image"], plain["image"])


def test_a_registered_id_in_a_module_renders():
    row = simulator("Registered-v0", "both").reset(0).row
    assert row["image"].shape == (64, 64, 3) and row["image"].any() and row["state"].shape == (1,)


@pytest.mark.parametrize(
    "action",
    ["matrix", "scalar", "discrete", "multi", "buttons", "integers", "dict", "tuple", "mixed"],
)
def test_any_model_action_is_legal_and_survives_a_round_trip(action):
    spec = simulator("Spaces", "pixels", action=action).describe().spec.action
    stored = spec.decode(3 * np.random.default_rng(0).standard_normal((200, spec.size)))
    assert all(spec.to_env(stored[i, ...]) in ACTIONS[action] for i in range(200))
    np.testing.assert_allclose(stored.reshape(200, -1).min(0), spec.low, rtol=1e-6)
    np.testing.assert_allclose(stored.reshape(200, -1).max(0), spec.high, rtol=1e-6)
    np.testing.assert_allclose(spec.decode(spec.encode(stored)), stored, atol=1e-6)
    np.testing.assert_array_equal([spec.from_env(spec.to_env(row)) for row in stored], stored)


def test_a_setting_bounds_infinite_actions():
    spec = simulator("Spaces", "pixels", bounds=(-2, 3), action="infinite").describe().spec.action
    assert (spec.low, spec.high) == ((-2, -2), (3, 3))


@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({"action": "infinite"}, "env.action_bounds"),
        ({"action": "text"}, "holds Text"),
        ({"action": "wide"}, "over 1000 choices"),
        ({"observation": "reserved"}, "'reward' is reserved"),
        ({"observation": "sequence"}, "Sequence space"),
    ],
)
def test_unsupported_spaces_are_refused_at_the_start(kwargs, expected):
    with pytest.raises(PlanetrunError, match=expected):
        simulator("Spaces", "pixels", **kwargs)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("nan", "'state' holds NaN"),
        ("nan_reward", "reward nan"),
        ("shape", r"but has shape \[5\]. toy_envs:Counter declares .*'state' as float32 \[2\]"),
        ("old_api", "five values"),
    ],
)
def test_an_env_that_misbehaves_is_named(fault, expected):
    env = simulator("Counter", repeat=3, fault=fault)
    env.reset(0)
    with pytest.raises(PlanetrunError, match=expected):
        env.step(np.float32([0]))


def test_a_nan_action_never_reaches_the_env():
    with pytest.raises(PlanetrunError, match="NaN action"):
        simulator("Counter").describe().spec.action.decode(np.float32([[np.nan]]))


def test_default_action_repeats():
    tasks = ["cartpole-swingup", "walker-walk", "finger-spin", "cheetah-run", "hopper-hop"]
    repeats = [make.default_action_repeat(f"dm_control/{task}-v0") for task in tasks]
    assert repeats == [8, 2, 2, 4, 4]
    assert make.default_action_repeat("my_module:MyEnv") == 1


@pytest.mark.parametrize(
    ("name", "extra"), [("dm_control/a-b-v0", "dmc"), ("ALE/Pong-v5", "atari")]
)
def test_a_missing_extra_is_named(monkeypatch, name, extra):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(PlanetrunError, match=rf"pip install '\.\[{extra}\]'"):
        make.make(EnvSettings(name=name), render=False)


def test_no_gl_library_names_the_packages(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(gl, "_works", lambda backend: False)
    monkeypatch.setattr(gl.sys, "platform", "linux")
    with pytest.raises(PlanetrunError, match="libegl1 libgl1-mesa-dri"):
        gl.choose_backend()


@pytest.mark.parametrize(
    ("form", "obs", "shapes", "note"),
    [
        ("tuple", "state", {"state.0": (2,), "state.1": (3,)}, None),
        ("text", "state", {"at": (2,)}, "Leaving out observation 'task'"),
        ("ram", "state", {"state": (128,)}, None),
        ("matrix", "state", {"state": (30, 20)}, None),
        ("matrix", "both", {"state": (30, 20), "image": (64, 64, 3)}, None),
        ("open", "state", {"state": (20, 20)}, None),
        ("open", "pixels", {"image": (20, 20, 1)}, "If it is a table of numbers"),
        ("stack", "pixels", {"image": (16, 16, 9)}, None),
    ],
)
def test_each_form_of_observation_is_read_as_what_it_is(form, obs, shapes, note):
    env = simulator("Awkward", obs, form=form)
    row, (spec, _, _, notes) = env.reset(0).row, env.describe()
    assert {key: value.shape for key, value in row.items()} == shapes
    assert spec.obs == obs and [note in text for text in notes] == [True] * bool(note)
    np.testing.assert_equal(Reader(spec.observations)(env.observation), row)  # As `agent.act` does.


def test_the_newest_frame_of_a_stack_comes_first():
    image = simulator("Awkward", "pixels", form="stack").reset(0).row["image"]
    assert image[5, 7].tolist() == [3, 3, 3, 2, 2, 2, 1, 1, 1]


@pytest.mark.parametrize("terminal", [False, True])
def test_an_old_gym_env_is_seeded_and_keeps_the_kind_of_its_ending(terminal):
    env = simulator("OldGym", repeat=5, terminal=terminal)
    assert env.reset(7).row["state"].tolist() == [0, 7]
    assert env.step(np.float32([0]))[1:] == (1 + 2 + 3, terminal, True, 3)
    assert "old Gym API" in env.describe().notes[0]


def test_a_setting_bounds_each_column_of_an_action_in_parts():
    bounds = (0.25, -0.5, -3), (0.75, 0.5, 0)
    spec = simulator("Spaces", "pixels", bounds=bounds, action="dict").describe().spec.action
    assert [part.name for part in spec.parts] == ["move", "boost"]
    assert spec.bounds == ((0.25, -0.5, 0), (0.75, 0.5, 0))


@pytest.mark.parametrize("stream", ["np_random", "own"])
def test_a_seed_repeats_an_episode_in_an_env_that_ignores_it(stream):
    first = simulator("Stubborn", stream=stream)
    starts = [first.reset(seed).row["state"].tolist() for seed in (1, 2)]
    second = simulator("Stubborn", stream=stream)
    assert [second.reset(seed).row["state"].tolist() for seed in (2, 1)] == starts[::-1]
    assert starts[0] != starts[1]


@pytest.mark.parametrize("repeat", [1, 3])
@pytest.mark.parametrize(("at", "last"), [([2], 0), ([3], 0), ([5], 0), ([6], 1)])
def test_success_counts_at_any_step_and_at_the_last(repeat, at, last):
    env = simulator("Fleeting", repeat=repeat, at=at)
    workers = types.SimpleNamespace(
        count=1,
        describe=env.describe,
        call=lambda method, arguments: {0: getattr(env, method)(*arguments[0])},
    )
    ((_, episode),) = rollout.play(workers, None, [0])
    assert rollout.successes(episode) == {"success": last, "any_success": 1}
    assert rollout.successes({"log_success": np.zeros(3)}) == {"success": 0, "any_success": 0}


def test_a_batch_of_one_env_in_tensors_plays_as_the_env_does():
    found = []
    for env in simulator("BatchedDot", "both"), simulator("Dot", "both", length=2):
        env.reset(3)
        found.append([env.step(np.float32([1])) for _ in range(2)])
    for batched, plain in zip(*found, strict=True):
        assert batched[1:] == plain[1:] and plain.row["image"].any()
        np.testing.assert_array_equal(batched.row["image"], plain.row["image"])
        np.testing.assert_array_equal(batched.row["state"][0], plain.row["state"])
    assert [step.row["log_success"] for step in found[0]] == [0, 1]


@pytest.mark.parametrize("obs", ["pixels", "state"])
def test_a_batch_of_several_envs_is_refused_by_name(obs):
    with pytest.raises(PlanetrunError, match=r"num_envs at 1.*CPUGymWrapper"):
        simulator("BatchedDot", obs, num_envs=4).step(np.float32([1]))
