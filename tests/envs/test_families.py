"""Real envs, through the commands."""

import json

import numpy as np
import pytest
from PIL import Image
from support import cli, episodes, json_of, metrics, refused, train

from planetrun.config.settings import EnvSettings
from planetrun.envs.workers import Workers

pytestmark = pytest.mark.usefixtures("unoptimised")

CARTPOLE = "dm_control/cartpole-swingup-v0"


def test_dm_control_renders_headless_and_records_how(tmp_path, opengl, monkeypatch):
    for name in ("DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    found = {}
    for render in ("fast", "stock"):
        out, settings = tmp_path / render, [f"env.render={render}", "env.max_decisions=5"]
        cli(
            "collect",
            "--env",
            CARTPOLE,
            "--obs",
            "both",
            "--episodes",
            1,
            "--out",
            out,
            set=settings,
        )
        env = json.loads((out / "store.json").read_text())["env"]
        assert (env["render"], env["action_repeat"]) == (render, 8)
        (found[render],) = episodes(out)
    fast, stock = found.values()
    assert fast["image"].shape == (6, 64, 64, 3) and fast["meta_env_steps"] == 40
    np.testing.assert_array_equal(fast["position"], stock["position"])
    assert 0 < np.abs(fast["image"].astype(int) - stock["image"]).mean() < 15


def test_fast_frames_follow_the_physics_and_not_the_episode_before(tmp_path, opengl):
    for workers in (1, 2):
        arguments = "--episodes", 2, "--workers", workers, "--out", tmp_path / str(workers)
        cli(
            "collect",
            "--env",
            "dm_control/reacher-easy-v0",
            *arguments,
            set=["env.max_decisions=5"],
        )
    after_another, alone = (episodes(tmp_path / name)[1]["image"] for name in "12")
    np.testing.assert_array_equal(after_another, alone)
    assert (alone[0] != alone[-1]).any()


def test_dm_control_state_needs_no_gl_and_ends_on_a_time_limit(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "wrong")
    cli("collect", "--env", CARTPOLE, "--obs", "state", "--episodes", 1, "--out", tmp_path)
    (episode,) = episodes(tmp_path)
    assert episode["meta_env_steps"] == 1000 and not episode["is_terminal"].any()


def test_a_wrong_mujoco_gl_names_the_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "wrong")
    message = refused("collect", "--env", CARTPOLE, "--out", tmp_path / "new")
    assert "MUJOCO_GL=wrong" in message and "libegl1" in message


def test_pong_is_collected_trained_on_and_shown(tmp_path):
    train(tmp_path, "--env", "ALE/Pong-v5", "--env-steps", 200, set=["env.max_decisions=20"])
    episode = episodes(tmp_path / "episodes")[0]
    assert episode["image"].shape == (21, 84, 84, 1) and episode["meta_env_steps"] == 80
    assert episode["action"].dtype == np.int64 and episode["action"].shape == (21,)
    assert len(json_of("visualize", tmp_path, "--episodes", 1)["returns"]) == 1
    assert Image.open(tmp_path / "eval/episode-000.gif").n_frames > 1


def first_step(name, obs="pixels", **settings):
    with Workers(EnvSettings(name=name, obs=obs, **settings), 1) as workers:
        return workers.call("reset", {0: (0,)})[0].row, workers.describe()


def test_fast_frames_are_as_bright_as_stock_and_an_old_store_keeps_its_look(tmp_path, opengl):
    walker, short = "dm_control/walker-walk-v0", ["env.max_decisions=1"]
    collect = "collect", "--env", walker, "--episodes", 1, "--out", tmp_path
    stock, fast = (first_step(walker, render=x)[0]["image"].mean() for x in ("stock", "fast"))
    assert fast == pytest.approx(stock, rel=0.05)

    cli(*collect, set=[*short, "env.revision=1"])
    record = json.loads((tmp_path / "store.json").read_text())
    del record["env"]["revision"]
    (tmp_path / "store.json").write_text(json.dumps(record | {"format_version": 1}))
    cli(*collect, set=short)
    cli(*collect[:3], "--episodes", 2, "--out", tmp_path / "dark", set=[*short, "env.revision=1"])
    np.testing.assert_equal(episodes(tmp_path), episodes(tmp_path / "dark"))
    assert record["env"]["action_repeat"] == 2
    assert all(e["image"].mean() < 0.95 * stock for e in episodes(tmp_path))
    assert "env.revision = 1" in refused(*collect, set=["env.revision=2", "env.action_repeat=2"])


def test_the_quadruped_is_seen_from_the_usual_camera_and_escapes_without_gl(opengl):
    assert first_step("dm_control/quadruped-walk-v0")[1].settings.camera == 2
    assert "rangefinder" in first_step("dm_control/quadruped-escape-v0", "state")[0]


@pytest.mark.parametrize("name", ["Hopper-v5", "PointMaze_UMaze-v3"])
def test_gymnasiums_mujoco_is_drawn_cheaply_only_where_no_model_sees_it(name, opengl):
    def frame(obs, render):
        with Workers(EnvSettings(name=name, obs=obs, render=render), 1, video=True) as workers:
            row = workers.call("reset", {0: (0,)})[0].row
        return row["log_video" if obs == "state" else "image"].astype(int)

    stock = frame("state", "stock")
    np.testing.assert_array_equal(frame("pixels", "fast"), stock)
    assert 0 < np.abs(frame("state", "fast") - stock).mean() < 15


def test_a_fetch_env_runs():
    row, description = first_step("FetchPush-v4", "state")
    assert description.has_goals and row["observation"].shape == (25,)


@pytest.mark.parametrize("env", ["PointMaze_UMaze-v3"])
def test_a_robotics_goal_env_trains_with_hindsight(tmp_path, env):
    train(tmp_path, "--env", env, "--obs", "state", "--env-steps", 60, set=["env.max_decisions=20"])
    assert "eval/success" in metrics(tmp_path)[-1]
    # Twenty steps reach no real goal, so any reward is a relabelled one.
    assert not any(episode["reward"].any() for episode in episodes(tmp_path / "episodes"))
    assert np.load(tmp_path / "train_rewards/rewards.npz")["true"].any()
