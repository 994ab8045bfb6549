"""Arrays of `[episodes, steps, ...]` and `[steps, envs, ...]`."""

import numpy as np
import pytest
from logged import assert_runs, cut, follow, load, simulate
from support import save

from planetrun.data.importers.read import batches

AFTER = ("--alignment", "after")
RUNS, EVEN = simulate(), simulate(20, 20, 20)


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


@pytest.mark.parametrize("axis", [0, 1])
def test_time_is_the_axis_of_drift_even_if_episodes_are_more_alike_than_steps(tmp_path, axis):
    (run,), rng = simulate(30), np.random.default_rng(0)
    runs = [run._replace(state=run.state + rng.normal(0, 1e-3, 3)) for _ in range(12)]
    log = stacked(runs, axis, obs="before", actions="action", rewards="reward")
    assert_runs(load(save(tmp_path, "a", log), *AFTER)[0], cut(runs))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_batch_of_one(tmp_path, axis):
    log = stacked(EVEN[:1], axis, obs="before", actions="action", rewards="reward")
    assert_runs(load(save(tmp_path, "a", log), *AFTER)[0], cut(EVEN[:1]))


def test_envs_that_are_too_large_to_hold(tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "_HELD_BYTES", 1)
    path = save(tmp_path, "a", stacked(EVEN, 1, obs="state", actions="action", rewards="reward"))
    assert_runs(load(path)[0], EVEN)
