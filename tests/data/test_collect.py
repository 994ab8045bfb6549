import signal

import numpy as np
import psutil
import pytest
from support import (
    TOY,
    cli,
    counting_episode,
    episodes,
    finish,
    json_of,
    refused,
    save,
    snapshot,
    start,
    wait_until,
)

from planetrun.actions import ActionSpec
from planetrun.config.settings import EnvSettings
from planetrun.data import rollout
from planetrun.data.rollout import Bursts, Exploration, Noise
from planetrun.envs.workers import Workers
from planetrun.runtime import own_usage

pytestmark = pytest.mark.usefixtures("unoptimised")

COUNTER = ("collect", "--env", f"{TOY}:Counter", "--obs", "state")


def test_rows_hold_the_action_and_reward_that_led_to_them(tmp_path):
    settings = [
        "env.action_repeat=2",
        "env.kwargs.length=5",
        "env.kwargs.low=2",
        "env.kwargs.high=3",
    ]
    cli(*COUNTER, "--episodes", 1, "--out", tmp_path, set=[*settings, "env.kwargs.terminal=true"])
    (episode,) = episodes(tmp_path)
    assert episode["state"][:, 0].tolist() == [0, 2, 4, 5]  # Although the env reuses its buffer.
    assert episode["reward"].tolist() == [0, 1 + 2, 3 + 4, 5]
    assert episode["action"][:, 0].tolist() == episode["state"][:, 1].tolist()
    assert episode["action"][0] == 0 and (episode["action"][1:] >= 2).all()
    assert episode["is_terminal"].tolist() == [False, False, False, True]
    assert episode["meta_env_steps"] == 5
    assert {episode[key].dtype.name for key in ("state", "action", "reward")} == {"float32"}


def test_collecting_again_continues_the_seeds_whatever_the_workers(tmp_path):
    cli(*COUNTER, "--episodes", 5, "--workers", 3, "--seed", 1, "--out", tmp_path / "once")
    cli(*COUNTER, "--episodes", 2, "--workers", 1, "--seed", 1, "--out", tmp_path / "twice")
    (tmp_path / "twice/.next").unlink()  # As after copying the visible files.
    cli(*COUNTER, "--episodes", 3, "--workers", 2, "--seed", 1, "--out", tmp_path / "twice")
    np.testing.assert_equal(episodes(tmp_path / "once"), episodes(tmp_path / "twice"))
    cli(*COUNTER, "--episodes", 2, "--seed", 0, "--out", tmp_path / "once")
    assert len({episode["action"].tobytes() for episode in episodes(tmp_path / "once")}) == 7


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (["--env", f"{TOY}:Dot"], "env.name"),
        (["--set", "env.action_repeat=3"], "env.action_repeat"),
        (["--set", "env.kwargs.length=4"], "env.kwargs"),
    ],
)
def test_a_second_env_is_refused_before_anything_is_written(tmp_path, change, expected):
    cli(*COUNTER, "--episodes", 1, "--out", tmp_path)
    before = snapshot(tmp_path)
    assert expected in refused(*COUNTER, *change, "--out", tmp_path)
    assert snapshot(tmp_path) == before


def test_other_observations_and_unknown_episodes_are_refused(tmp_path, store):
    assert "'state'" in refused("collect", "--env", f"{TOY}:Dot", "--out", store)
    save(tmp_path, "a", counting_episode(3))
    assert "unknown env" in refused(*COUNTER, "--out", tmp_path)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [("raise", "KeyError: 'lost the gripper' (toy_envs.py, line"), ("die", "exit code 7")],
)
def test_a_failing_worker_gives_its_cause(tmp_path, fault, expected):
    assert expected in refused(*COUNTER, "--out", tmp_path, set=[f"env.kwargs.fault={fault}"])
    assert not episodes(tmp_path)


def test_a_hung_env_ends_in_a_message(tmp_path):
    settings = ["env.kwargs.fault=hang", "env.timeout=8"]
    assert "did not answer" in refused(*COUNTER, "--episodes", 1, "--out", tmp_path, set=settings)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -9), (signal.SIGINT, 0)])
def test_workers_exit_with_their_parent(tmp_path, number, code):
    process = start("collect", "--env", f"{TOY}:Dot", "--episodes", 10**6, "--out", tmp_path)
    wait_until(lambda: list(tmp_path.glob("*.npz")), process)
    children = psutil.Process(process.pid).children()
    assert len(children) >= 2
    process.send_signal(number)
    finish(process, code)
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))
    assert json_of("inspect", tmp_path)["unreadable"] == []


def test_a_workers_memory_does_not_include_its_parents():
    with Workers(EnvSettings(name=f"{TOY}:Counter", obs="state"), 1) as workers:
        workers.describe()
    assert 10 < workers.usage[0].peak_mb < own_usage().peak_mb / 2


def test_a_run_can_be_the_policy(tmp_path, online_run):
    cli("collect", "--policy", online_run, "--episodes", 3, "--seed", 4, "--out", tmp_path)
    result = json_of("inspect", tmp_path)
    assert (result["episodes"], result["env"]) == (3, f"{TOY}:Dot")


@pytest.mark.parametrize("correlation", [0.0, 0.8])
def test_noise_has_the_stated_size_and_colour(correlation):
    spec = ActionSpec(discrete=False, shape=(1,), low=(-1,), high=(1,))
    explore = Exploration(spec, 0, Noise(0.3, correlation))
    noise = np.concatenate([explore(np.zeros(1)) for _ in range(20_000)])
    assert noise.std() == pytest.approx(0.3, abs=0.01)
    assert np.corrcoef(noise[1:], noise[:-1])[0, 1] == pytest.approx(correlation, abs=0.02)


def test_random_actions_are_uniform_and_epsilon_is_a_frequency():
    uniform = Exploration(ActionSpec(discrete=False, shape=(1,), low=(-1,), high=(1,)), 0, Noise())
    counts, _ = np.histogram([uniform(None) for _ in range(8000)], 4, (-1, 1))
    np.testing.assert_allclose(counts, 2000, atol=130)
    greedy = Exploration(ActionSpec(discrete=True, shape=(), low=(0,), high=(3,)), 0, Noise(0.4))
    counts = np.bincount([greedy(np.eye(4)[2]).argmax() for _ in range(8000)])
    np.testing.assert_allclose(counts / 8000, [0.1, 0.1, 0.7, 0.1], atol=0.02)


def test_random_actions_grow_strong_only_while_the_reward_stays_the_same():
    spec = ActionSpec(discrete=False, shape=(100,), low=(-1,) * 100, high=(1,) * 100)
    explore, strong = Exploration(spec, 0, Noise(2.0)), []
    for reward in [*range(20), *[-1.0] * 20, *[0.0] * 5]:
        strong.append(np.abs(explore(None)).max() > 1)
        explore.paid(reward)
    assert np.flatnonzero(strong).tolist() == [35, 36, 37, 38, 39, 40]


def test_bursts_take_over_half_of_the_time_where_nothing_pays():
    spec = ActionSpec(discrete=False, shape=(1,), low=(-1,), high=(1,))

    def play(seed, rewards):
        explore, actions = Exploration(spec, seed, Noise(bursts=Bursts(0.5, -1.0))), []
        for reward in rewards:
            actions.append(explore(np.zeros(1))[0])
            explore.paid(reward)
        return np.array(actions)

    idle = [-1.0] * 500
    firsts = [min(np.argmax(play(4 * n + k, idle) != 0) for n in range(50)) for k in range(3)]
    assert firsts == [15, 60, 15] and not play(3, idle).any()
    assert not play(0, ([-1.0] * 14 + [0.0]) * 100).any()
    assert not any(play(4 * n, [-1.0] * 20 + [0.0] * 10)[21:].any() for n in range(20))
    actions = play(0, idle * 40)
    assert np.mean(actions != 0) == pytest.approx(10 / 19, abs=0.03)
    assert actions[actions != 0].std() == pytest.approx(0.5, rel=0.05)
    lengths = np.diff(np.flatnonzero(np.diff(actions != 0, prepend=False)))[::2]
    assert not (lengths % 10).any()


@pytest.mark.parametrize(("rate", "expected"), [(0.2, [0.2, 0.6]), (0, [0, 0])])
def test_noise_is_as_wide_as_the_policy_is_unsure_unless_it_is_off(rate, expected):
    spec = ActionSpec(discrete=False, shape=(2,), low=(-1, -1), high=(1, 1))
    explore = Exploration(spec, 0, Noise(rate))
    actions = [explore(np.zeros(2), np.array([0.05, 0.6])) for _ in range(2000)]
    assert np.std(actions, axis=0) == pytest.approx(expected, rel=0.06)


def test_a_pause_shows_the_latest_rows_of_the_episode_in_progress():
    env = EnvSettings(name=f"{TOY}:Counter", obs="state", kwargs={"length": 450})
    with Workers(env, 1) as workers:
        events = rollout.play_with_pauses(workers, None, [0], rollout.NO_NOISE, None, every=150)
        short, long, (_, whole) = events
    assert (short.env_steps, long.env_steps) == (150, 300)
    for key in ("state", "action", "reward", "is_terminal"):
        np.testing.assert_array_equal(short.latest[0][key], whole[key][:151])
        np.testing.assert_array_equal(long.latest[0][key][1:], whole[key][46:301])
