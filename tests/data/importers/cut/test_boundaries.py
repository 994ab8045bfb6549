"""Boundaries and alignment come from the file or from a flag, and are never guessed."""

import numpy as np
import pytest
from logged import (
    assert_runs,
    cut,
    flat,
    follow,
    join,
    load,
    numbers,
    simulate,
    stopped,
    write_hdf5,
)
from support import save

from planetrun.data.importers import arrays

AFTER = ("--alignment", "after")
RUNS, EVEN = simulate(), simulate(20, 20, 20)


@pytest.mark.parametrize("name", ["next_obs", "obs_next", "new_obs", "next_observations", "obs2"])
@pytest.mark.parametrize("noise", [0, 1e-6])
def test_a_next_observation_that_differs_from_the_next_row_ends_an_episode(tmp_path, name, noise):
    log = flat(RUNS, **{name: "after"})
    log[name] += np.random.default_rng(0).normal(0, noise, (42, 3)).astype(np.float32)
    assert_runs(load(save(tmp_path, "a", log | {"infos": np.ones(42)}))[0], RUNS)


def test_shuffled_transitions_are_refused(tmp_path):
    order = np.random.default_rng(0).permutation(42)
    log = {key: x[order] for key, x in flat(RUNS, next_obs="after", truncated="last").items()}
    assert "shuffled" in stopped(save(tmp_path, "a", log))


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


def test_the_odd_array_is_the_one_named(tmp_path):
    log = {"a/odd": np.ones((2, 14)), "b": np.ones(3)} | flat(RUNS[:1]) | {"obs": RUNS[0].state}
    path = write_hdf5(tmp_path / "a.h5", log)
    assert "=obs" not in stopped(path)
    assert_runs(follow(path, ["--key =a/odd", "--key =b"])[0], RUNS[:1])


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


@pytest.mark.parametrize(("alignment", "place"), [("before", 0), ("after", 14)])
def test_a_reward_for_each_observation_needs_the_alignment(tmp_path, alignment, place):
    run = RUNS[0]
    log = {"obs": run.state, "action": run.action, "reward": np.insert(run.reward, place, 9)}
    path = save(tmp_path, "a", log | {"terminated": np.arange(15) == 14})
    assert_runs(follow(path, [f"--alignment {alignment}"])[0], [run], terminal=[0])


def test_a_record_of_another_length_is_left_out(tmp_path):
    found, output = load(save(tmp_path, "a", flat(RUNS[:1]) | {"seed": [4, 5]}), *AFTER)
    assert_runs(found, cut(RUNS[:1]))
    assert "not one row a step" in output


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"episode_lengths": [14, 11, 16]}, "they end at [14, 25, 41]"),
        ({"run": np.arange(42)}, "would be one row long"),
        ({"terminated": np.zeros((42, 2))}, "must hold one flag a row"),
        ({"terminated": np.where(np.arange(42) == 5, np.nan, 0)}, "infinity in row 5"),
        ({key: x[:0] for key, x in flat(RUNS).items()}, "'actions' has no rows"),
    ],
)
def test_marks_that_cannot_be_right_are_named(tmp_path, change, cause):
    assert cause in stopped(save(tmp_path, "a", flat(RUNS) | change), *AFTER)


def test_one_unwritten_row_says_nothing_about_the_alignment(tmp_path):
    log = {key: padded(x, False) for key, x in flat(RUNS[:1]).items()}
    assert_runs(follow(save(tmp_path, "a", log), ["--alignment after"])[0], cut(RUNS[:1]))


def test_a_pause_does_not_split_a_numbered_episode(tmp_path):
    time = np.arange(42) / 10 + 60 * (np.arange(42) > 5)
    log = flat(RUNS) | {"episode": numbers(RUNS), "time": time}
    found, output = load(save(tmp_path, "a", log), *AFTER)
    assert_runs(found, cut(RUNS))
    assert "pauses within episodes" in output


def test_a_row_number_counts_for_less_than_a_clock(tmp_path):
    log = flat(RUNS, step="step") | {"index": np.arange(42) % 8}
    assert_runs(load(save(tmp_path, "a", log), *AFTER)[0], cut(RUNS))


def test_a_next_observation_in_another_precision_ends_no_episode(tmp_path):
    state = np.float32(np.where(np.arange(41) % 2, np.arange(41) + 0.1, np.arange(41)))[:, None]
    log = {"obs": state[:-1], "next_obs": np.float16(state[1:]), "action": np.ones((40, 1))}
    (found,), _ = load(save(tmp_path, "a", log))
    np.testing.assert_array_equal(found["state"], state)


def test_next_observations_are_compared_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 7 * 12)  # The first episode ends with a block.
    assert_runs(load(save(tmp_path, "a", flat(RUNS, next_obs="after")))[0], RUNS)
