"""Resets that nothing marks are found in the observations, and other jumps are left alone."""

import zipfile

import gymnasium as gym
import numpy as np
import pytest
from logged import (
    assert_runs,
    cut,
    film,
    flat,
    follow,
    join,
    load,
    numbers,
    simulate,
    standing_in,
    stopped,
)
from support import save

from planetrun.data.importers import arrays

AFTER = ("--alignment", "after")
RUNS, EVEN = simulate(), simulate(20, 20, 20)


def test_unmarked_resets_stop_the_import_until_the_length_is_given(tmp_path):
    path = save(tmp_path, "a", flat(EVEN) | {"terminals": np.zeros(60)})
    assert "--episode-length 20" in stopped(path, *AFTER, "--episode-length", 25)
    assert_runs(follow(path, ["--alignment after", "--episode-length 20"])[0], cut(EVEN))


def test_jumps_can_be_declared_no_resets(tmp_path):
    (found,), output = follow(
        save(tmp_path, "a", flat(EVEN)), ["--episode-length 1000000000"], *AFTER
    )
    assert len(found["state"]) == 60 and " jumps " not in output


def test_resets_that_show_in_one_column_are_found_by_their_period(tmp_path):
    log = flat(simulate(200))
    log["obs"][:, 0] = np.arange(200) % 50 / 10
    found, _ = follow(save(tmp_path, "a", log), ["--episode-length 50"], *AFTER)
    assert [x["state"][0, 0] for x in found] == [0] * 4


def test_resets_are_found_in_frames(tmp_path):
    log = flat(simulate(45)) | {"obs": np.concatenate([film(15)] * 3)}
    assert len(follow(save(tmp_path, "a", log), ["--episode-length 15"], *AFTER)[0]) == 3


def test_unmarked_time_limits_between_terminal_states(tmp_path):
    runs = simulate(20, 7, 20, 20, 12)
    ended = np.concatenate([run.last & (len(run.action) < 20) for run in runs])
    path = save(tmp_path, "a", flat(runs) | {"terminals": ended})
    expected = [(cut if len(run.action) == 20 else standing_in)([run])[0] for run in runs]
    assert_runs(follow(path, ["--episode-length 20"], *AFTER)[0], expected, terminal=(1, 4))


@pytest.mark.parametrize("kind", ["angle", "quaternion", "bounce", "goal", "idle"])
def test_ordinary_leaps_are_no_resets(tmp_path, kind):
    t, rng = np.arange(300) / 10, np.random.default_rng(0)
    angle = (t + np.pi) % (2 * np.pi) - np.pi
    state = {
        "angle": angle[:, None],
        "quaternion": np.column_stack([np.cos(angle / 2), *[np.sin(angle / 2)] * 3]),
        "bounce": np.column_stack([np.abs(angle), np.sign(angle) * (5 + t / 100)]),
        "goal": np.column_stack([np.sin(t), np.cos(t), t // 4.1, t // 4.1 * 2]),
        "idle": np.clip(t - 20, 0, 1)[:, None] + rng.normal(0, 1e-4, (300, 3)),
    }[kind]
    found, output = load(save(tmp_path, "a", flat(simulate(300)) | {"obs": state}), *AFTER)
    assert len(found) == 1 and " jumps " not in output


def test_a_next_observation_from_after_the_reset_is_not_used(tmp_path):
    log = flat(RUNS, truncated="last")
    found, output = load(save(tmp_path, "a", log | {"next_obs": np.roll(log["obs"], -1, 0)}))
    assert_runs(found, cut(RUNS))
    assert "envs that reset themselves" in output


@pytest.mark.parametrize("with_next", [False, True])
def test_the_resetting_step_of_a_vector_env_is_left_out(tmp_path, with_next):
    log = join(RUNS, obs="state")
    for key, name in (("actions", "action"), ("rewards", "reward"), ("truncated", "last")):
        parts = [getattr(run, name) for run in RUNS]
        log[key] = np.concatenate([np.insert(x, len(x), 0, axis=0) for x in parts])
    log |= {"next_obs": np.roll(log["obs"], -1, 0)} if with_next else {}
    assert_runs(load(save(tmp_path, "a", log), *AFTER)[0], RUNS)


def test_done_flags_on_first_rows_are_questioned(tmp_path):
    path = save(tmp_path, "a", flat(RUNS, dones="first"))
    found, _ = follow(path, ["--key is_first=dones"], *AFTER, "--done-means", "timeout")
    assert_runs(found, cut(RUNS))


def test_shuffled_rows_with_nothing_to_show_it_get_a_warning(tmp_path):
    log = flat(simulate(200))
    log["obs"] = np.random.default_rng(0).permutation(log["obs"])
    assert "no more alike than any two" in load(save(tmp_path, "a", log), *AFTER)[1]


@pytest.mark.parametrize(
    ("advice", "values"),
    [
        ("--key is_first=flag", join(RUNS, x="first")["x"]),
        ("--key episode=flag", numbers(RUNS) * 7 + 1),
        ("--key done=flag", join(RUNS, x="last")["x"]),
    ],
)
def test_a_mark_of_unknown_name_is_suggested(tmp_path, advice, values):
    path = save(tmp_path, "a", flat(RUNS) | {"flag": values})
    assert_runs(follow(path, [advice], *AFTER, "--done-means", "timeout")[0], cut(RUNS))


def play(name, lengths):
    """Random episodes of a real env, joined without any mark."""
    env, rows = gym.make(name), []
    env.action_space.seed(0)
    for seed, length in enumerate(lengths):
        observation, _ = env.reset(seed=seed)
        for _ in range(length):
            rows.append((observation, env.action_space.sample()))
            observation, *_ = env.step(rows[-1][1])
    return dict(zip(("obs", "actions"), map(np.array, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("name", ["Pendulum-v1", "Acrobot-v1", "MountainCar-v0"])
def test_resets_that_are_no_larger_than_an_envs_steps(tmp_path, name):
    path = save(tmp_path, "a", play(name, [90] * 6))
    assert len(follow(path, ["--episode-length 90"], *AFTER)[0]) == 6
    assert " jumps " not in load(save(tmp_path, "b", play(name, [180])), *AFTER)[1]


def test_resets_at_no_fixed_length_are_named_by_their_rows(tmp_path):
    path = save(tmp_path, "a", play("CartPole-v1", [11, 8, 12, 9]))
    assert "jumps at rows [11, 19" in stopped(path, *AFTER)


def test_collisions_do_not_stop_an_import(tmp_path):
    log, rows = flat(simulate(203)), np.arange(203)[:, None]
    speed = log["obs"] + 2.0 * (rows > 70) - 7.0 * (rows > 150)
    log["obs"] = np.hstack([np.cumsum(speed, axis=0) / 10, speed])
    (found,), _ = load(save(tmp_path, "a", log), *AFTER)
    assert len(found["state"]) == 203


def test_flags_that_the_user_named_are_doubted_but_obeyed(tmp_path):
    path = save(tmp_path, "a", flat(RUNS, flag="first"))
    found, output = load(path, *AFTER, "--key", "is_timeout=flag")
    assert [len(x["state"]) for x in found] == [14, 11, 16]
    assert "jumps on the rows that 'flag' marks" in output


def test_a_rewarded_step_after_an_ending_is_kept(tmp_path):
    log = flat(RUNS) | {"truncated": np.roll(join(RUNS, x="last")["x"], -1)}
    found, output = load(save(tmp_path, "a", log), *AFTER, "--episode-length", 100)
    assert found[1]["reward"][1] == RUNS[0].reward[-1] and "only reset the env" not in output


def test_a_long_log_is_searched_without_reading_backwards(tmp_path, monkeypatch):
    """Going back in a compressed file would unpack it again from its start."""
    monkeypatch.setattr(arrays, "SMALL_BYTES", 0)
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 100 * 24)
    seek, rewinds = zipfile.ZipExtFile.seek, []

    def counted(file, place):
        rewinds.append(place < file.tell())
        return seek(file, place)

    monkeypatch.setattr(zipfile.ZipExtFile, "seek", counted)
    assert "--episode-length 500" in stopped(
        save(tmp_path, "a", flat(simulate(*[500] * 8))), *AFTER
    )
    assert 0 < sum(rewinds) < 20
