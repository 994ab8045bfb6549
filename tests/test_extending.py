"""Runs docs/extending.md in this process, and checks what becomes of the user's parts."""

import re
import shlex
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
from support import (
    QUIET,
    ROOT,
    TESTS,
    TOY,
    assert_same_tensors,
    cli,
    episodes,
    metrics,
    refused,
    saved_tensors,
)

import planetrun
from planetrun.loading import load_trained

BLOCKS = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.S)
MISTAKES = """
import tensorflow as tf

hidden = tf.Variable(1.0, name="gain")

def flat_code(shape, rng):
    return lambda images: tf.reduce_mean(images, [1, 2, 3])

def stray_variable(shape, rng):
    return lambda images: hidden * tf.reduce_mean(images, [1, 2])

def mean_loss(shapes, rng):
    return lambda rows: tf.reduce_mean(rows["reward"])

def typo(shapes, rng):
    return lambda rows: rows["rewards"]

def no_seed(settings, rng):
    return lambda score, start: start
"""
POLICIES = """
def two_actions(observation):
    return [0.0, 0.0]

class Counts:
    def reset(self):
        self.steps = 0

    def __call__(self, observation):
        self.steps += 1
        return [self.steps / 100]
"""


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    (folder / "mistakes.py").write_text(MISTAKES)
    (folder / "scripted.py").write_text(POLICIES)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for kind, code in BLOCKS:
            if kind == "python":
                (folder / re.match(r"# (\S+)", code)[1]).write_text(code)
            else:
                for line in code.replace("\\\n", "").splitlines():
                    cli(*shlex.split(line)[1:])
        yield folder


def test_the_policy_swings_up(guide):
    assert min(episode["reward"].sum() for episode in episodes("swings")) > -400


def test_a_policy_is_reset_for_each_episode(guide, tmp_path):
    flags = ("--obs", "state", "--episodes", 2, "--workers", 1, "--out", tmp_path)
    cli("collect", "--env", f"{TOY}:Counter", "--policy", "scripted:Counts", *flags)
    actions = [episode["action"][:, 0] for episode in episodes(tmp_path)]
    np.testing.assert_allclose(actions, [np.arange(11) / 100] * 2, atol=1e-6)


def test_the_parts_are_trained_saved_and_resumed_exactly(guide, tmp_path):
    assert metrics("runs/own")[-1]["loss/extra"] > 0
    run, trained = shutil.copytree("runs/own", tmp_path / "run"), saved_tensors("runs/own")
    for path in run.glob("checkpoints/ckpt-10.*"):
        path.unlink()
    cli("train", "--logdir", run, "--steps", 0, set=QUIET)
    first = {k: tf.train.load_variable(str(run / "checkpoints/ckpt-0"), k) for k in trained}
    own = [key for key in trained if key.startswith("networks") and "/weights/" in key]
    unchanged = [key for key in own if np.array_equal(first[key], trained[key])]
    # The imitation policy has a second encoder, with six weights.
    assert len(own) == 14 and len(unchanged) == 1 and "spread" in unchanged[0]
    cli("train", "--logdir", run, "--steps", 10, set=QUIET)
    assert_same_tensors(saved_tensors(run), trained)


def test_the_export_acts_as_the_agent_does_without_the_users_code(guide, monkeypatch):
    row = {key: episodes("swings")[0][key][0] for key in ("image", "state")}
    agent = planetrun.load("runs/own")
    for name in ("my_encoder", "my_loss", "my_planner"):
        monkeypatch.setitem(sys.modules, name, None)
    model = tf.saved_model.load("exported")
    frame = np.zeros((500, 500, 3), np.uint8) + row["image"][0, 0]
    given = {"image": frame, "state": row["state"]}
    inputs = {key: tf.constant(value) for key, value in given.items()}
    action = model.signatures["act"](**inputs, **model.signatures["initial_state"]())["action"]
    np.testing.assert_allclose(action, agent.act(given), atol=1e-4)


def test_a_trained_run_changes_to_a_planner_and_back(guide):
    changed = load_trained(
        TESTS / "fixtures/485cbcc/pixels", given={"planner": {"method": "my_planner:Shooting"}}
    )
    assert list(changed.agent.weights()["planners"]) == ["my_planner:Shooting"]
    assert not load_trained("runs/own", given={"planner": {"method": "cem"}}).agent.weights()[
        "planners"
    ]


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("model.encoder=mistakes:flat_code", "of shape (2, None), but returned float32 (2,)"),
        ("model.encoder=mistakes:stray_variable", "gain:0, which would be neither trained"),
        ("model.encoder=mistakes:absent", "mistakes has no class or function 'absent'"),
        ("loss.extra=mistakes:mean_loss", "of shape (2, 3)"),
        ("loss.extra=mistakes:typo", "KeyError: 'rewards' (mistakes.py, line 16"),
        ("planner.method=mistakes:no_seed", "callable as f(score, start, seed)"),
    ],
)
def test_a_faulty_part_is_named_before_anything_is_written(guide, setting, expected):
    flags = ("--data", "swings", "--preset", "debug", "--logdir", "faulty")
    assert expected in refused("train", *flags, set=[setting])
    assert not (guide / "faulty").exists()


def test_a_policys_wrong_action_is_named(guide, tmp_path):
    flags = ("--env", f"{TOY}:Counter", "--obs", "state", "--episodes", 1, "--out", tmp_path)
    assert "scripted:two_actions" in refused("collect", *flags, "--policy", "scripted:two_actions")
