"""Units, origins and whole-number actions, and the flags that settle them."""

import numpy as np
import pytest
from logged import advised, follow, load, simulate, stopped, write_hdf5
from support import cli, episodes, refused, save

RUNS = simulate(20, 24)


def scaled(run, factor):
    return {"obs": run.state * np.float64(factor), "action": run.action * np.float64(factor)}


@pytest.mark.parametrize("factor", [1000, 0.001, [1000, 1000, 1]])
def test_other_units_stop_and_the_advice_converts_them(tmp_path, factor):
    first = save(tmp_path / "logs", "a", scaled(RUNS[0], 1))
    second = save(tmp_path / "logs", "b", scaled(RUNS[1], factor))
    assert all(x in stopped(tmp_path / "logs") for x in ("a.npz", "b.npz", "-fold"))
    out = ("--out", tmp_path / "out")
    cli("import", first, *out)
    cli("import", second, *out, *advised(refused("import", second, *out), "--scale"))
    found = episodes(tmp_path / "out")[1]
    np.testing.assert_allclose(found["state"], RUNS[1].state, rtol=1e-5)
    np.testing.assert_allclose(found["action"][1:], RUNS[1].action, rtol=1e-5)


def test_the_units_can_be_declared_the_same(tmp_path):
    save(tmp_path / "logs", "a", scaled(RUNS[0], 1))
    save(tmp_path / "logs", "b", scaled(RUNS[1], 100))
    assert len(follow(tmp_path / "logs", ["--same-units"])[0]) == 2
    assert "Added 0" in load(tmp_path / "logs")[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--scale stat=2", "--scale names 'stat'"),
        ("--origin state=1,2", "has 3 columns"),
        ("--scale state=0", "erase"),
        ("--scale state=inf", "takes numbers"),
        ("--names action=a", "has 3 columns"),
        ("--names action", "KEY=VALUE"),
        ("--resample sum", "--fps"),
        ("--fps nan", "takes a number"),
        ("--fps 5 --resample first", "last, sum, mean"),
        ("--fps 5 --source-fps 10 --resample sum,sum", "3 action columns"),
    ],
)
def test_a_wrong_flag_is_named(tmp_path, flags, cause):
    assert cause in stopped(save(tmp_path, "a", scaled(RUNS[0], 1)), *flags.split())


@pytest.mark.parametrize("key", ["obs", "action"])
def test_motion_far_from_zero_is_kept_by_the_advised_origin(tmp_path, key):
    log = {"obs": np.float64(RUNS[0].state), "action": np.float64(RUNS[0].after)}
    path = save(tmp_path, "a", log | {key: log[key] + [0, 4.2e6, -3e5]})
    message = stopped(path)
    assert f"column 1 of '{key}'" in message
    (found,), _ = load(path, *advised(message, "--origin"))
    for steps in (np.diff(found["state"], axis=0)[1:], np.diff(found["action"][1:], axis=0)):
        np.testing.assert_allclose(steps, np.diff(RUNS[0].after, axis=0), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
@pytest.mark.parametrize("values", [(70, 110), (0, 180), (8, 14)])
def test_whole_numbers_that_may_be_quantities_are_asked_about(tmp_path, dtype, values):
    action = np.linspace(*values, 20).astype(dtype)
    path = save(tmp_path, "a", {"obs": RUNS[0].state, "action": action})
    assert "--actions discrete" in stopped(path)
    (found,), _ = follow(path, ["--actions continuous"])
    assert found["action"].dtype == np.float32 and found["action"][1:, 0].tolist() == [*action]


def test_other_units_within_one_file_stop_the_import(tmp_path):
    logs = {"a": scaled(RUNS[0], 1), "b": scaled(RUNS[1], 1000)}
    merged = {f"{name}/{key}": x for name, log in logs.items() for key, x in log.items()}
    assert "Save the two kinds apart" in stopped(write_hdf5(tmp_path / "a.h5", merged))


@pytest.mark.parametrize(("step", "cause"), [(0.5, "holds fractions"), (10**6, "too many")])
def test_actions_that_cannot_be_discrete(tmp_path, step, cause):
    path = save(tmp_path, "a", {"obs": RUNS[0].state, "action": step * np.arange(20)})
    assert cause in stopped(path, "--actions", "discrete")
