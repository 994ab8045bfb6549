"""Which array is the action, an image, a vector or only a record."""

import numpy as np
import pytest
from logged import assert_runs, film, flat, follow, load, simulate, stopped, write_hdf5
from support import save

RUNS, EVEN = simulate(), simulate(20, 20, 20)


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


@pytest.mark.parametrize("flag", ["=obs.x", "state=missing", "=obs/x,typo"])
def test_an_unknown_key_is_an_error(tmp_path, flag):
    log = {"obs/x": RUNS[0].state, "obs/y": RUNS[0].state, "action": RUNS[0].action}
    message = stopped(write_hdf5(tmp_path / "a.h5", log), "--key", flag)
    assert "--key names" in message and "'obs/x'" in message


def test_parts_of_an_action_are_joined(tmp_path):
    run = RUNS[0]
    log = {"obs": run.state, "action/arm": run.action[:, :2], "action/grip": run.action[:, 2]}
    assert_runs(load(write_hdf5(tmp_path / "a.h5", log))[0], [run], rewards=False)


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        ({"action": RUNS[0].action}, "", "all stand for 'action'"),
        ({"u": RUNS[0].action}, "--key actions=u", "would hide its own 'actions'"),
        ({"u": RUNS[0].state}, "--key state=obs,u", "cannot be joined"),
        ({"next_obs": np.ones((14, 2))}, "", "'next_obs' has rows of [2]"),
        ({}, "--key =obs", "has no observation"),
        ({}, "--key state", "--key takes OURS=THEIRS"),
    ],
)
def test_roles_that_clash_are_named(tmp_path, change, flags, cause):
    assert cause in stopped(save(tmp_path, "a", flat(RUNS[:1]) | change), *flags.split())


def test_nothing_of_the_next_step_becomes_an_input(tmp_path):
    run = RUNS[0]
    log = flat([run], next_obs="after", next_pose="after", time="step", next_time="step")
    found, output = load(save(tmp_path, "a", log))
    assert_runs(found, [run])
    assert output.count("left out: of the next step") == 2


def test_a_vector_named_like_an_episode_number_is_an_observation(tmp_path):
    found, _ = load(
        save(tmp_path, "a", flat(RUNS[:1], next_obs="after", traj="before", next_traj="after"))
    )
    assert_runs(found, RUNS[:1], others=["traj"])
