"""One run on logs as people record them: two tasks, waits, failed takes, a fork and a glitch."""

import json

import numpy as np
import pytest
import tensorflow as tf
from support import BARE, BRIEF, cli, json_of, refused, train

import planetrun

pytestmark = pytest.mark.usefixtures("unoptimised")

SPEED, GOALS = 2.0, {"go left": -40.0, "go right": 40.0}


def record(recorder, rng, task, success):
    """Joint 0 goes to the goal after a wait, and joint 1 passes an obstacle on either side."""
    goal = GOALS[task] * (1 if success else -1)
    along = np.clip(SPEED * (np.arange(1, 81) - rng.integers(15, 45)), 0, 40)
    aside = rng.choice([-1, 1]) * np.minimum(along, 40 - along)
    targets = np.stack([np.sign(goal) * along, aside], 1)
    pose = np.zeros(2)
    recorder.reset({"joints": pose}, task=task)
    for step, target in enumerate(targets):
        pose = (pose + target) / 2
        target[1] += 30 * (step == 70 and rng.random() < 0.15)  # A glitch.
        recorder.step(target, {"joints": pose + rng.normal(0, 0.02, 2)})
    recorder.end(success=success)


@pytest.fixture(scope="module")
def run(once):
    def make(path):
        rng = np.random.default_rng(0)
        with planetrun.Recorder(path / "logs") as recorder:
            for number in range(40):
                record(recorder, rng, list(GOALS)[number % 2], success=number % 5 < 2)
        said = train(path / "run", "--data", path / "logs", "--steps", 300, set=[*BARE, *BRIEF])
        assert "16 of 40" in said.stderr

    return once("untidy", make) / "run"


def play(act, start=(0.0, 0.0)):
    """The start and then each action, and the last pose."""
    pose, actions = np.float32(start), [np.float32(start)]
    for _ in range(50):
        actions.append(np.asarray(act(pose)))
        pose = (pose + actions[-1]) / 2
    return np.array(actions), pose


def test_each_task_is_done_promptly_on_one_side_and_without_a_jump(run):
    agent = planetrun.load(run)
    assert agent.tasks == tuple(GOALS)
    for task, goal in GOALS.items():
        for start in (0, 0), (0.3, -0.2), (-9, 7):
            agent.reset(task=task)
            actions, pose = play(lambda pose: agent.act({"joints": pose}), start)
            np.testing.assert_allclose(pose, [goal, 0], atol=2)
            assert np.abs(actions[:, 1]).max() > 15  # The logs swing out by 20, either way.
            assert np.abs(np.diff(actions, axis=0)).max() < SPEED + 0.1


def test_no_task_or_an_unknown_one_lists_them(run, tmp_path):
    agent, listed = planetrun.load(run), "'go left', 'go right'"
    for call in lambda: agent.act({"joints": [0, 0]}), agent.reset, lambda: agent.reset(task="up"):
        with pytest.raises(planetrun.PlanetrunError, match=listed):
            call()
    assert listed in refused("judge", run, "--policy", "random", "--task", "up")
    assert listed in refused("visualize", run, "--env", "Pendulum-v1", "--out", tmp_path)


def test_it_is_judged_on_one_task_and_imagines_that_alone(run, tmp_path):
    flags = "--task", "go left", "--episodes", 3, "--out", tmp_path
    assert json_of("visualize", run, *flags)["policy"]["episodes"] == 3
    env = planetrun.ModelEnv(run, task="go right")
    assert {env.reset(seed=seed)[1]["task"] for seed in range(8)} == {"go right"}


def test_an_export_is_told_its_task_and_plays_the_same(run, tmp_path):
    cli("export", run, "--out", tmp_path / "export")
    assert json.loads((tmp_path / "export/planetrun.json").read_text())["tasks"] == list(GOALS)
    model, agent = tf.saved_model.load(str(tmp_path / "export")), planetrun.load(run)
    state = model.signatures["initial_state"](task=tf.constant("go right"))

    def exported(pose):
        state.update(model.signatures["act"](joints=tf.constant(pose), **state))
        return state.pop("action")

    agent.reset(task="go right")
    expected, _ = play(lambda pose: agent.act({"joints": pose}))
    np.testing.assert_allclose(play(exported)[0], expected, atol=1e-2)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"go left.*go right"):
        model.signatures["initial_state"](task=tf.constant("up"))
