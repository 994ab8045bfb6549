"""The bench's command and its arithmetic, on toy tasks that need no simulator."""

import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from click.testing import CliRunner

import planetrun
from experiments.learning import bench
from experiments.learning.baselines.nearest import Nearest
from experiments.learning.job import prepared
from experiments.learning.play import play
from experiments.learning.tasks import TASKS, footage
from experiments.learning.tasks.demonstrations import Demonstrations


class Walk(gym.Env):
    """Pays its action for six steps. From an even seed, the third step is a success."""

    observation_space = gym.spaces.Box(0, 9, (5,))
    action_space = gym.spaces.Box(0, 9, (2,))

    def reset(self, *, seed=None, options=None):
        self.time, self.lucky = 0, seed % 2 == 0
        return np.zeros(5, np.float32), {}

    def step(self, action):
        self.time += 1
        info = {"is_success": self.lucky and self.time == 3}
        return np.zeros(5, np.float32), action[0], False, self.time == 6, info


class Counting:
    def reset(self):
        self.calls = 0

    def act(self, observation):
        self.calls += 1
        return np.full(2, self.calls)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command, which also has a task `walk` whose demonstration's actions are 2."""

    def record(job, out):
        run.recordings += 1
        with planetrun.Recorder(out) as recorder:
            recorder.reset(np.zeros(5))
            recorder.step([2.0, 2.0], np.ones(5))

    def run(*arguments):
        return CliRunner().invoke(bench.main, [*map(str, arguments), f"--out={tmp_path}"])

    run.recordings = 0
    monkeypatch.setitem(TASKS, "walk", Demonstrations(Walk, record, ("nearest",), 10, "return"))
    monkeypatch.setattr(bench.main.params[0], "type", type(bench.main.params[0].type)(TASKS))
    monkeypatch.setattr(bench, "SAVED", tmp_path / "saved")
    monkeypatch.setattr(bench.os, "environ", dict(bench.os.environ))
    return run


def result_of(done):
    assert done.exit_code == 0, done.output
    path = Path(done.output.rpartition("The result is in ")[2].strip())
    return json.loads(path.read_text("utf-8"))


@pytest.mark.parametrize(
    ("measure", "repeat", "scores", "lengths"),
    [
        ("return", 1, [21, 21], [6, 6]),
        ("return", 4, [8, 8], [6, 6]),
        ("highest reward", 1, [3, 6], [3, 6]),
        ("success", 1, [1, 0], [3, 6]),
    ],
)
def test_an_episode_is_scored_by_its_tasks_measure(measure, repeat, scores, lengths):
    figures = play(Counting(), Walk(), [0, 1], measure, repeat)
    assert (figures["scores"], figures["lengths"]) == (scores, lengths)
    assert (figures["success_rate"], figures["action_change"]) == (0.5, 1)


def test_a_result_says_what_was_measured(run, tmp_path):
    result = result_of(run("walk", "--agent=nearest", "--seed=7", "--episodes=3", "--save"))
    assert (result["seed"], result["episodes"], result["score"]) == (7, 3, 12)
    assert result["success_rate"] == pytest.approx(2 / 3) and result["core_minutes"] >= 0
    assert {"commit", "cpu"} <= result.keys()
    assert [x.name for x in (tmp_path / "saved").iterdir()] == ["walk_nearest_seed7.json"]


def test_screening_is_short_and_never_takes_the_place_of_a_full_result(run, tmp_path):
    assert result_of(run("walk", "--agent=nearest", "--save"))["episodes"] == 100
    assert result_of(run("walk", "--agent=nearest", "--save", "--screen"))["episodes"] == 20
    assert len(list((tmp_path / "saved").iterdir())) == 2 and run.recordings == 1


def test_a_finished_job_is_done_again_only_for_changed_code(run, monkeypatch):
    played = []
    monkeypatch.setattr(Nearest, "reset", lambda self: played.append(self))
    for _ in range(2):
        result_of(run("walk", "--agent=nearest", "--episodes=1"))
    assert len(played) == 1
    monkeypatch.setattr(bench, "source_digest", lambda folder: "edited")
    result_of(run("walk", "--agent=nearest", "--episodes=1"))
    assert len(played) == 2


def test_an_interrupted_preparation_starts_again_from_nothing(tmp_path):
    def interrupted(out):
        (out / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepared(tmp_path / "store", interrupted)
    prepared(tmp_path / "store", lambda out: (out / "whole").touch())
    prepared(tmp_path / "store", interrupted)
    assert [path.name for path in (tmp_path / "store").iterdir()] == ["whole"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["pusht-state"], "needs --data"),
        (["pusht-pixels", "--agent=nearest"], "It has planetrun, cloning"),
        (["walker-run-state", "--demos=5"], "takes no --demos"),
        (["walker-run-state", "--data=."], "takes no --data"),
        (["walk", "--agent=nearest", "--set=seed=1"], "nearest has none"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(run, tmp_path, arguments, expected):
    done = run(*arguments)
    assert done.exit_code and expected in done.output and not any(tmp_path.iterdir())


def test_every_pixel_task_has_a_published_score(run):
    names = [name for name, task in TASKS.items() if "published" in task.baselines]
    scores = {name: result_of(run(name, "--agent=published"))["score"] for name in names}
    assert len(scores) == 10 and scores["cheetah-run-webcam"] == scores["cheetah-run-pixels"] == 482


def test_the_nearest_demonstration_is_shifted_with_the_block():
    def episode(angle, actions):
        states = np.tile([1.0, 1.0, 4.0, 4.0, angle], (3, 1))
        return {"state": states, "action": np.array([[0, 0], *actions], float)}

    logs = [episode(1.0, [[7, 7], [7, 7]]), episode(6.2, [[1, 2], [8.5, 4]])]
    policy, state = Nearest(logs, Walk.action_space), np.array([1, 1, 5, 3, 0.1])
    assert [policy.act(state).tolist() for _ in range(2)] == [[2, 1], [9, 3]]


def brightening(rate, rows=40):
    """An episode whose actions say by how much its picture brightens."""
    frames = np.arange(rows)[:, None, None, None] * np.full((16, 16, 3), rate)
    return {"camera": frames.astype(np.uint8), "action": np.full((rows, 1), float(rate))}


def test_predictions_are_compared_with_the_frames_that_their_actions_led_to():
    def exact(episode):
        return lambda row, actions: {
            "camera": episode["camera"][row] + actions.cumsum()[:, None, None, None]
        }

    episodes, ahead = [brightening(1), brightening(3)], np.arange(1, 16) / 255
    assert footage.errors(episodes, footage.repeating) == pytest.approx(5 * ahead**2)
    assert not footage.errors(episodes, exact).any()
    assert footage.errors(episodes, exact, wrong_actions=True) == pytest.approx(4 * ahead**2)


def test_held_out_footage_is_long_enough_and_leaves_the_training_store(tmp_path):
    with planetrun.Recorder(tmp_path / "train") as recorder:
        for rate, rows in [*((rate, 20) for rate in range(1, 12)), (12, 19)]:
            first, *frames = brightening(rate, rows)["camera"]
            recorder.reset({"camera": first})
            for frame in frames:
                recorder.step([float(rate)], {"camera": frame})
    footage.hold_out(tmp_path / "train", tmp_path / "held-out")
    rates = {
        name: [x["action"][1, 0] for x in footage.read_episodes(tmp_path / name)]
        for name in ("train", "held-out")
    }
    assert rates == {"train": [*range(2, 11), 12], "held-out": [1, 11]}
