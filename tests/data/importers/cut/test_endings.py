"""Which flags end an episode, and whether it ends in a terminal state."""

import numpy as np
import pytest
from logged import assert_runs, cut, flat, follow, join, load, simulate, standing_in
from support import save

AFTER = ("--alignment", "after")
RUNS, EVEN = simulate(), simulate(20, 20, 20)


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


def test_an_inverted_flag(tmp_path):
    log = flat(RUNS, next_obs="after") | {"not_done": 1.0 - join(RUNS, x="last")["x"]}
    assert_runs(load(save(tmp_path, "a", log), "--done-means", "timeout")[0], RUNS)


@pytest.mark.parametrize("flags", [{"terminals": "last"}, {"dones": "last", "timeouts": "first"}])
def test_a_few_time_limits_among_terminal_states(tmp_path, flags):
    runs = simulate(20, 7, 9, 20, 11, 12, 20, 14)
    log = flat(runs, next_obs="after", **flags)
    log |= {"timeouts": log["timeouts"] * 0} if "timeouts" in log else {}
    found, _ = follow(save(tmp_path, "a", log), ["--done-means terminal", "--episode-length 20"])
    assert_runs(found, runs, terminal=[1, 2, 4, 5, 7])


def test_repeated_flags_are_questioned_where_the_observations_show_nothing(tmp_path):
    log = flat(EVEN, timeouts="last") | {"terminals": sticky(EVEN)}
    log["obs"] = np.random.default_rng(0).normal(size=(60, 3))
    found, _ = follow(save(tmp_path, "a", log), ["--key log_success=terminals"], *AFTER)
    assert [len(x["state"]) for x in found] == [20] * 3
