"""Predicted frames keep what the camera saw, and move what the actions move."""

import numpy as np
import pytest
import tensorflow as tf
from support import BARE, STEADY, save, train

import planetrun
from planetrun import clip
from planetrun.config import resolve
from planetrun.model.editor import FrameEditor
from planetrun.model.layers import Maker
from planetrun.observations import ObservationSpec
from planetrun.specs import Spec


def filmed(seed, steps=20):
    """A bar that the actions move, before a wall that is new in each episode."""
    rng = np.random.default_rng(seed)
    action = np.float32([0, *np.repeat(rng.uniform(-1, 1, 4), steps // 4)])
    place = np.clip(rng.uniform(6, 18) + action.cumsum(), 2, 21)
    bar = np.clip(2.5 - np.abs(np.arange(24) - place[:, None]), 0, 1)[:, None, :, None]
    image = np.uint8((1 - bar) * rng.integers(120, size=(16, 24, 3)) + 255 * bar)
    return {"image": image, "state": np.float32(place[:, None]), "action": action[:, None]}


@pytest.fixture(scope="module")
def agent(once):
    def make(path):
        for seed in range(40):
            save(path / "logs", f"{seed}", filmed(seed))
        settings = [*BARE, STEADY, "model.editor=16", "model.imitation=false"]
        train(path / "run", "--data", path / "logs", "--steps", 300, set=settings)

    return planetrun.load(once("edited", make) / "run")


def test_a_new_wall_stays_sharp_while_the_bar_moves(agent):
    errors = []
    for episode in map(filmed, range(100, 110)):
        state = agent.model.observe(episode, episode["action"]).states[5]
        later = episode["image"][6:16].astype(float)
        guesses = [
            agent.model.imagine(state, sign * episode["action"][6:16]).observations["image"]
            for sign in (1, -1)
        ]
        errors.append(
            [np.square(x - later).mean((1, 2, 3)) for x in (*guesses, episode["image"][5])]
        )
    right, wrong, repeating = np.mean(errors, 0)
    assert (right < repeating).all() and right[-1] < 0.4 * min(wrong[-1], repeating[-1])
    assert right[0] < 0.3 * 120**2 / 12  # The wall's variance, which no drawing of the state beats.


def test_a_state_is_a_plain_array_that_holds_all_that_imagining_needs(agent):
    episode = filmed(100)
    actions, model = episode["action"][6:12], agent.model
    state = np.array(model.observe(episode, episode["action"]).states[5].tolist())
    whole, halfway = model.imagine(state, actions), model.imagine(state, actions[:3]).states[-1]
    rest = model.imagine(halfway, actions[3:])
    np.testing.assert_allclose(rest.states, whole.states[3:], atol=1e-5)
    assert (
        np.abs(rest.observations["image"] - whole.observations["image"][3:].astype(int)).max() <= 1
    )
    agent.reset(goal={"state": [5.0]})
    first = {key: episode[key][0] for key in ("image", "state")}
    agent.act(first)
    np.testing.assert_allclose(agent.state, model.observe([first], []).states[0], atol=1e-5)


@pytest.mark.parametrize(("shape", "dtype"), [((50, 67, 3), "uint8"), ((5, 9, 1), "float32")])
def test_cells_hold_a_frame_of_any_size_whole(shape, dtype):
    spec = ObservationSpec(kind="image", shape=shape, dtype=dtype, raw_shape=shape)
    editor = FrameEditor(Maker(np.random.default_rng(0)), spec, resolve.resolve({}).model, 3, "a")
    frames = np.random.default_rng(0).integers(256, size=(4, *shape)).astype(dtype)
    editor.fit(frames)
    np.testing.assert_allclose(editor.frames(editor.cells(tf.constant(frames))), frames, atol=1e-3)


@pytest.mark.parametrize("steps", [1, 4, 40])
def test_a_clip_imagines_the_actions_that_led_to_its_target(steps):
    rows = np.arange(steps + 1, dtype=np.float32)
    episode = {"image": rows.reshape(-1, 1, 1, 1), "action": rows[:, None]}
    image = {"kind": "image", "shape": (1, 1, 1), "dtype": "float32", "raw_shape": (1, 1, 1)}
    action = {"discrete": False, "shape": (1,), "low": (0,), "high": (1,)}
    clips = clip.blank(Spec(observations={"image": image}, action=action), 300)
    for i, draws in enumerate(np.random.default_rng(0).random((300, 4))):
        clip.fill(clips, i, episode, draws)
    seen, target = clips["seen"]["image"][..., 0, 0, 0], clips["target"]["image"].ravel()
    np.testing.assert_array_equal(seen[:, 1:], clips["action"][:, : clip.CONTEXT, 0])
    np.testing.assert_array_equal(target, seen[:, -1] + clips["steps"])
    last = clips["action"][np.arange(300), clip.CONTEXT - 1 + clips["steps"], 0]
    np.testing.assert_array_equal(last, target)
    np.testing.assert_array_equal(clips["far"], seen[:, 0] < seen[:, -1])
    assert set(clips["steps"]) == set(range(1, min(steps, clip.HORIZON) + 1))
