"""Boundaries, alignment, endings and roles come from the file or from a flag, never a guess."""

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
    write_hdf5,
)
from support import save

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


@pytest.mark.parametrize("name", ["next_obs", "obs_next", "new_obs", "next_observations", "obs2"])
@pytest.mark.parametrize("noise", [0, 1e-6])
def test_a_next_observation_that_differs_from_the_next_row_ends_an_episode(tmp_path, name, noise):
    log = flat(RUNS, **{name: "after"})
    log[name] += np.random.default_rng(0).normal(0, noise, (42, 3)).astype(np.float32)
    assert_runs(load(save(tmp_path, "a", log | {"infos": np.ones(42)}))[0], RUNS)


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


def test_shuffled_transitions_are_refused(tmp_path):
    order = np.random.default_rng(0).permutation(42)
    log = {key: x[order] for key, x in flat(RUNS, next_obs="after", truncated="last").items()}
    assert "shuffled" in stopped(save(tmp_path, "a", log))


def test_shuffled_rows_with_nothing_to_show_it_get_a_warning(tmp_path):
    log = flat(simulate(200))
    log["obs"] = np.random.default_rng(0).permutation(log["obs"])
    assert "no more alike than any two" in load(save(tmp_path, "a", log), *AFTER)[1]


def sticky(runs):
    return np.concatenate(
        [run.step >= start for run, start in zip(runs, (12, 99, 16), strict=True)]
    )


def test_repeated_flags_may_mark_success(tmp_path):
    path = save(tmp_path, "a", flat(EVEN, timeouts="last") | {"terminals": sticky(EVEN)})
    found, _ = follow(path, ["--alignment after", "--key log_success=terminals"])
    assert_runs(found, cut(EVEN))
    marked = [np.flatnonzero(x["log_success"]).tolist() for x in found]
    assert marked == [[*range(13, 20)], [], [17, 18, 19]]


def test_repeated_flags_may_end_episodes_at_the_first(tmp_path):
    log = flat(EVEN, next_obs="after", timeouts="last") | {"terminals": sticky(EVEN)}
    found, _ = follow(save(tmp_path, "a", log), ["--done-means terminal"])
    assert_runs(found, [EVEN[0].until(13), EVEN[1], EVEN[2].until(17)], terminal=(0, 2))


def test_true_one_step_episodes_are_kept(tmp_path):
    runs = simulate(9, 1, 1, 12)
    found, _ = load(save(tmp_path, "a", flat(runs, next_obs="after", terminated="last")))
    assert_runs(found, runs, terminal=range(4))


def test_terminals_that_all_come_at_one_length_are_questioned(tmp_path):
    path = save(tmp_path, "a", flat(EVEN, next_obs="after", terminals="last"))
    assert_runs(follow(path, ["--done-means timeout"])[0], EVEN)


def test_a_time_limit_tells_the_endings_apart(tmp_path):
    runs = simulate(20, 7, 20)
    path = save(tmp_path, "a", flat(runs, next_obs="after", done="last"))
    found, _ = follow(path, ["--done-means terminal", "--episode-length 20"])
    assert_runs(found, runs, terminal=[1])


def test_a_lone_last_reward_is_not_dropped_in_silence(tmp_path):
    run = RUNS[0]._replace(reward=np.float32(RUNS[0].last))
    advice = load(save(tmp_path, "a", flat([run])), *AFTER)[1]
    assert "only reward on the last row" in advice and "--done-means terminal" in advice
    found, _ = load(save(tmp_path, "b", flat([run])), *AFTER, "--done-means", "terminal")
    assert_runs(found, standing_in([run]), terminal=[0])


def test_an_extra_observation_for_each_episode_suggests_the_length(tmp_path):
    path = save(tmp_path, "a", flat(EVEN) | join(EVEN, obs="state"))
    assert_runs(follow(path, ["--episode-length 20"])[0], EVEN)


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_id": numbers(RUNS)},
        {"Trial": numbers(RUNS) % 2},
        join(RUNS, timestep="step"),
        {"t": join(RUNS, t="step")["t"] / 10 + np.arange(42) / 1e4},
        {"time": np.arange(42) / 10 + 60 * numbers(RUNS)},
        {"episode_lengths": np.array([14, 11, 17])},
        join(RUNS, episode_start="first"),
    ],
    ids=lambda marks: next(iter(marks)),
)
def test_other_marks_of_episodes(tmp_path, marks):
    assert_runs(load(save(tmp_path, "a", flat(RUNS) | marks), *AFTER)[0], cut(RUNS))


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


def test_an_inverted_flag(tmp_path):
    log = flat(RUNS, next_obs="after") | {"not_done": 1.0 - join(RUNS, x="last")["x"]}
    assert_runs(load(save(tmp_path, "a", log), "--done-means", "timeout")[0], RUNS)


def test_records_are_kept_but_are_no_inputs(tmp_path):
    run, stamps = RUNS[0], 1.7e18 + 1e8 * np.arange(15)
    log = flat([run]) | {"obs": run.state, "success": run.last, "timestamp": stamps}
    log |= {"n": np.arange(15) + 5, "wall": stamps / 1e9, "actions_abs": run.action * 2}
    found, output = load(save(tmp_path, "a", log))
    assert_runs(found, [run])
    assert found[0]["log_success"].tolist() == [0] * 14 + [1]
    np.testing.assert_array_equal(found[0]["log_timestamp"], stamps)
    for name in ("success", "timestamp", "n", "wall", "actions_abs"):
        assert f"kept as 'log_{name}'" in output
    found, _ = load(save(tmp_path, "b", log), "--key", "phase=n")
    assert_runs(found, [run], others=["phase"])


def padded(values, front):
    return np.insert(np.float32(values), 0 if front else len(values), np.nan, axis=0)


@pytest.mark.parametrize(("action", "reward"), [(False, False), (False, True), (True, True)])
def test_nan_shows_the_alignment_and_the_boundaries(tmp_path, action, reward):
    log = join(RUNS, obs="state") | {
        "action": np.concatenate([padded(run.action, action) for run in RUNS]),
        "reward": np.concatenate([padded(run.reward, reward) for run in RUNS]),
    }
    assert_runs(load(save(tmp_path, "a", log))[0], RUNS)


def test_a_flag_before_the_row_of_the_final_observation(tmp_path):
    log = join(RUNS, obs="state") | {
        "action": np.concatenate([padded(run.action, False) for run in RUNS]),
        "terminated": np.concatenate([[*run.last, False] for run in RUNS]),
    }
    assert_runs(load(save(tmp_path, "a", log))[0], RUNS, terminal=range(3), rewards=False)


def test_a_nan_within_an_episode_costs_only_that_episode(tmp_path):
    log = flat(RUNS, truncated="last")
    log["actions"][17] = np.nan
    found, output = load(save(tmp_path, "a", log), *AFTER)
    assert_runs(found, cut(RUNS[::2]))
    assert "'actions' holds NaN or infinity in row 17" in output


def test_the_unfilled_end_of_a_buffer_is_left_out(tmp_path):
    log = flat(RUNS, next_obs="after", truncated="last")
    log = {key: np.concatenate([x, np.zeros_like(x)]) for key, x in log.items()}
    assert_runs(load(save(tmp_path, "a", log))[0], RUNS)


def test_a_buffer_that_wrapped_is_read_from_its_oldest_row(tmp_path):
    log = flat(RUNS, next_obs="after", truncated="last")
    log["truncated"][-1] = False
    found, _ = load(save(tmp_path, "a", {key: np.roll(x, 5, 0) for key, x in log.items()}))
    assert_runs(found, RUNS)


def stacked(runs, axis, **fields):
    return {k: np.stack([getattr(r, name) for r in runs], axis) for k, name in fields.items()}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("obs", ["state", "before"])
@pytest.mark.parametrize("lengths", [[20] * 3, [6] * 6])
def test_batches_are_split_along_the_axis_that_is_not_time(tmp_path, axis, obs, lengths):
    runs = simulate(*lengths)
    path = save(tmp_path, "a", stacked(runs, axis, obs=obs, actions="action", rewards="reward"))
    assert_runs(load(path, *AFTER)[0], runs if obs == "state" else cut(runs))


def test_a_batch_without_rewards(tmp_path):
    path = save(tmp_path, "a", stacked(EVEN, 0, obs="state", actions="action"))
    assert_runs(load(path)[0], EVEN, rewards=False)


@pytest.mark.parametrize(("length", "episodes"), [(20, 3), (3, 20)])
def test_a_batch_whose_time_axis_is_unknown(tmp_path, length, episodes):
    log = stacked(EVEN, 0, actions="action", rewards="reward")
    path = save(tmp_path, "a", log | {"obs": np.random.default_rng(0).normal(size=(3, 20, 4))})
    assert len(follow(path, [f"--episode-length {length}"], *AFTER)[0]) == episodes


@pytest.mark.parametrize("padding", ["nan", "zero", "lengths", "mask"])
def test_padded_batches(tmp_path, padding):
    def pad(x, rows):
        filler = {"nan": np.nan, "zero": 0}.get(padding, x[-1])
        return np.concatenate([x, np.broadcast_to(filler, (rows - len(x), *x.shape[1:]))])

    log = {
        key: np.stack([pad(getattr(run, name), 17 + (key == "obs")) for run in RUNS])
        for key, name in (("obs", "state"), ("actions", "action"), ("rewards", "reward"))
    }
    lengths = np.array([14, 11, 17])
    extra = {"lengths": lengths, "mask": np.arange(17) < lengths[:, None]}
    log |= {padding: extra[padding]} if padding in extra else {}
    assert_runs(load(save(tmp_path, "a", log))[0], RUNS)


@pytest.mark.parametrize(("ours", "shape"), [("state", (40, 16)), ("image", (40, 16, 1))])
def test_a_matrix_is_not_taken_for_an_image(tmp_path, ours, shape):
    table = np.random.default_rng(0).normal(size=(15, 40, 16)).astype(np.float32)
    path = save(tmp_path, "a", flat(RUNS[:1]) | {"obs": table})
    (found,), output = follow(path, [f"--key {ours}=obs"])
    np.testing.assert_array_equal(found[ours], table.reshape(15, *shape))
    assert f"{'image' if ours == 'image' else 'vector'} {list(shape)}" in output


def test_grey_pictures_need_no_flag(tmp_path):
    (found,), _ = load(save(tmp_path, "a", flat(RUNS[:1]) | {"obs": film(15)[..., 0] / 255}))
    np.testing.assert_array_equal(found["image"], film(15)[..., :1])


def test_stacked_frames_become_channels(tmp_path):
    stacks = np.stack([film(15), film(15, channel=1)], axis=1)
    (found,), _ = load(save(tmp_path, "a", flat(RUNS[:1]) | {"obs": stacks}))
    np.testing.assert_array_equal(found["image"], np.concatenate([stacks[:, 1], stacks[:, 0]], -1))


def test_the_odd_array_is_the_one_named(tmp_path):
    log = {"a/odd": np.ones((2, 14)), "b": np.ones(3)} | flat(RUNS[:1]) | {"obs": RUNS[0].state}
    path = write_hdf5(tmp_path / "a.h5", log)
    assert "=obs" not in stopped(path)
    assert_runs(follow(path, ["--key =a/odd", "--key =b"])[0], RUNS[:1])


@pytest.mark.parametrize("flag", ["=obs.x", "state=missing", "=obs/x,typo"])
def test_an_unknown_key_is_an_error(tmp_path, flag):
    log = {"obs/x": RUNS[0].state, "obs/y": RUNS[0].state, "action": RUNS[0].action}
    message = stopped(write_hdf5(tmp_path / "a.h5", log), "--key", flag)
    assert "--key names" in message and "'obs/x'" in message


def test_parts_of_an_action_are_joined(tmp_path):
    run = RUNS[0]
    log = {"obs": run.state, "action/arm": run.action[:, :2], "action/grip": run.action[:, 2]}
    assert_runs(load(write_hdf5(tmp_path / "a.h5", log))[0], [run], rewards=False)


def test_whole_numbers_that_cannot_be_choices(tmp_path):
    path = save(tmp_path, "a", {"obs": RUNS[0].state, "action": 1000 + 50 * np.arange(14)})
    (found,), _ = follow(path, ["--actions continuous"])
    assert found["action"].dtype == np.float32


@pytest.mark.parametrize(
    "fault",
    [
        {"actions": np.full((8, 3), np.nan)},
        {"rewards": np.ones(3)},
        {"obs": np.ones((9, 5))},
        {"actions": None},
    ],
)
def test_one_bad_group_does_not_cost_the_others(tmp_path, fault):
    runs, log = simulate(*[8] * 8), {}
    for number, run in enumerate(runs):
        group = flat([run]) | {"obs": run.state} | (fault if number == 0 else {})
        log |= {f"trial_{number}/{key}": x for key, x in group.items() if x is not None}
    found, output = load(write_hdf5(tmp_path / "a.h5", log))
    assert_runs(found, runs[1:])
    assert "Leaving out" in output and "(trial_0)" in output and "1 were left out" in output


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


@pytest.mark.parametrize("flags", [{"terminals": "last"}, {"dones": "last", "timeouts": "first"}])
def test_a_few_time_limits_among_terminal_states(tmp_path, flags):
    runs = simulate(20, 7, 9, 20, 11, 12, 20, 14)
    log = flat(runs, next_obs="after", **flags)
    log |= {"timeouts": log["timeouts"] * 0} if "timeouts" in log else {}
    found, _ = follow(save(tmp_path, "a", log), ["--done-means terminal", "--episode-length 20"])
    assert_runs(found, runs, terminal=[1, 2, 4, 5, 7])


@pytest.mark.parametrize("axis", [0, 1])
def test_time_is_the_axis_of_drift_even_if_episodes_are_more_alike_than_steps(tmp_path, axis):
    (run,), rng = simulate(30), np.random.default_rng(0)
    runs = [run._replace(state=run.state + rng.normal(0, 1e-3, 3)) for _ in range(12)]
    log = stacked(runs, axis, obs="before", actions="action", rewards="reward")
    assert_runs(load(save(tmp_path, "a", log), *AFTER)[0], cut(runs))
