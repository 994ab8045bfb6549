"""The small export, and the programs that run it."""

import importlib.metadata
import runpy
import subprocess
import sys
import types
import venv
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from support import BRIEF, QUIET, ROOT, cli, episodes, refused, train

import planetrun
from planetrun.export.policy import PlanetrunError, Policy

NAMES = {"action": ["pan", "lift"], "joints": ["pan", "lift"]}
GOALS = {"up": 60.0, "down": 20.0}
REPLAY = """
import importlib.util, sys
assert not any(map(importlib.util.find_spec, ["tensorflow", "planetrun", "PIL"]))
import numpy as np
sys.path.insert(0, sys.argv[1])
from policy import Policy

policy = Policy(sys.argv[1])
for frame in np.load(sys.argv[2])["image"]:
    print(policy.act(frame.repeat(3, 0).repeat(3, 1))[0], policy.uncertainty)
"""


def seen(joints):
    """Wide enough for the world model to shrink it."""
    frame = np.full((24, 72, 3), (90, 40, 10), np.uint8)
    frame[int(joints[0]) // 4, :], frame[:, int(joints[1]) // 4] = 255, 160
    return {"camera": frame, "joints": joints}


@pytest.fixture(scope="module")
def arm(once):
    """Two tasks of an arm whose actions are targets."""

    def make(path):
        rng = np.random.default_rng(0)
        with planetrun.Recorder(path / "logs", fps=20, names=NAMES) as recorder:
            for task in list(GOALS) * 6:
                joints = rng.uniform(35, 45, 2)
                recorder.reset(seen(joints), task=task)
                for _ in range(25):
                    joints = joints + np.clip(GOALS[task] - joints, -1, 1)
                    recorder.step(joints, seen(joints))
        train(path / "run", "--data", path / "logs", "--steps", 30, set=QUIET + BRIEF)
        cli("export", path / "run", "--out", path / "small", "--format=litert")

    return once("arm", make)


def test_a_planner_runs_with_numpy_and_litert_alone_as_the_agent_does(tmp_path, online_run):
    cli("export", online_run, "--out", tmp_path / "small", "--format=litert")
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    for name in ("numpy", "ai-edge-litert"):
        found = importlib.metadata.distribution(name)
        for top in {file.parts[0] for file in found.files} - {".."}:
            (packages / top).symlink_to(found.locate_file(top))
    path = min(online_run.glob("episodes/*.npz"))
    command = tmp_path / "venv/bin/python", "-Ic", REPLAY, tmp_path / "small", path
    printed = np.loadtxt(subprocess.check_output(command, text=True).splitlines())
    agent = planetrun.load(online_run)
    right = [(agent.act(x)[0], agent.uncertainty) for x in episodes(path.parent)[0]["image"]]
    np.testing.assert_allclose(printed, right, atol=1e-4)
    assert np.ptp(printed[:, 0]) > 0.1


def test_imitation_keeps_its_chunks_tasks_and_limits(arm):
    policy, agent = Policy(arm / "small"), planetrun.load(arm / "run")
    assert (policy.fps, policy.names, policy.tasks) == (20, NAMES, ("down", "up"))
    for task, goal in GOALS.items():
        joints = np.float32([41, 38])
        policy.reset(task)
        agent.reset(task=task)
        for _ in range(30):
            action = policy.act(seen(joints))
            np.testing.assert_allclose(action, agent.act(seen(joints)), atol=1e-4)
            assert policy.uncertainty == pytest.approx(agent.uncertainty, abs=1e-3)
            assert np.abs(action - joints).max() < 1.001
            joints = action
        assert np.abs(joints - goal).max() < 4


def test_mistakes_are_named_and_leave_no_trace(arm, tmp_path):
    policy, good = Policy(arm / "small"), seen(np.float32([41, 38]))
    for call, words in [
        (lambda: policy.act(good), "several tasks. Give one of 'down', 'up'"),
        (lambda: policy.reset("left"), "Unknown task 'left'"),
        (lambda: Policy(tmp_path), "holds no export"),
    ]:
        with pytest.raises(PlanetrunError, match=words):
            call()
    policy.reset("up")
    first = policy.act(good)
    policy.reset("up")
    for bad, words in [
        ({"joints": [1, 2]}, r"lacks \['camera'\]"),
        (good | {"joints": [1]}, "vector"),
    ]:
        with pytest.raises(PlanetrunError, match=words):
            policy.act(bad)
    np.testing.assert_array_equal(policy.act(good), first)


class Shuffling:
    def __init__(self, settings, rng):
        pass

    def __call__(self, score, start, seed):
        return tf.random.stateless_normal(tf.shape(start), seed)


def test_an_operation_that_litert_lacks_is_named(tmp_path, online_run):
    flags = "export", online_run, "--out", tmp_path / "small", "--format=litert"
    message = refused(*flags, set=[f"planner.method={__name__}:Shuffling"])
    assert "StatelessRandom" in message and not list(tmp_path.glob("small/[!.]*"))


def test_the_ros_node_reads_joints_by_name_and_holds_on_a_black_frame(arm, monkeypatch):
    class Node:
        def __init__(self, name):
            self.heard, self.out, self.get_logger = {}, mock.Mock(), mock.Mock()

        def create_subscription(self, kind, topic, callback, qos):
            self.heard[topic] = callback

        def create_publisher(self, kind, topic, depth):
            return self.out

        def create_timer(self, period, callback):
            self.period, self.tick = period, callback

    for name in (
        "rclpy",
        "rclpy.node",
        "rclpy.qos",
        "rclpy.utilities",
        "sensor_msgs.msg",
        "std_msgs.msg",
    ):
        monkeypatch.setitem(sys.modules, name, mock.Mock(Node=Node, Float64MultiArray=dict))
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    made = runpy.run_path(str(ROOT / "integrations/ros2/planetrun_node.py"))["PolicyNode"]
    node = made(Policy(arm / "small"), {"camera": "/camera", "joints": "/joints"}, "/go", "up")
    good, message = seen(np.float32([44, 36])), types.SimpleNamespace
    for frame in (None, 0 * good["camera"], good["camera"]):
        assert not node.out.publish.called
        node.heard["/joints"](message(name=["lift", "wheel", "pan"], position=[36.0, 9.0, 44.0]))
        if frame is not None:
            padded = np.pad(frame[..., ::-1].reshape(24, -1), [(0, 0), (0, 4)]).tobytes()
            node.heard["/camera"](
                message(encoding="bgr8", height=24, width=72, step=220, data=padded)
            )
        node.tick()
    (policy := Policy(arm / "small")).reset("up")
    assert node.period == 0.05
    node.out.publish.assert_called_once_with({"data": policy.act(good).tolist()})


def test_the_lerobot_plugin_runs_the_same_policy_py():
    copy = ROOT / "integrations/lerobot_policy_planetrun/lerobot_policy_planetrun/policy.py"
    assert copy.read_bytes() == Path(sys.modules[Policy.__module__].__file__).read_bytes()
