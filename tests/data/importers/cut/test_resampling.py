"""Sources at different rates, and bringing them to one."""

import re

import numpy as np
import pytest
from logged import follow, load, out_of, stopped
from support import cli, episodes, json_of, refused, save

from planetrun.data.store import Record, Store

AFTER = ("--alignment", "after")


def driven(fps, steps=62, seed=0):
    """Three columns, whose actions are a target, a move and a velocity."""
    rng, time = np.random.default_rng(seed), np.arange(steps + 1) / fps
    action = rng.uniform(-1, 1, (steps, 3))
    action[:, 0] = np.sin(3 * time[1:] + seed)
    state = np.cumsum([[0, 0, 0], *action / [1, 1, fps]], axis=0)
    state[:, 0] = np.sin(3 * (time - 0.5 / fps) + seed)
    return {"time": time, "obs": state, "action": action, "reward": rng.integers(1, 9, steps)}


def test_two_rates_stop_until_they_are_resampled(tmp_path):
    fast, slow = driven(24), driven(8, seed=1)
    save(tmp_path / "logs", "a", fast)
    save(tmp_path / "logs", "b", slow)
    assert re.search(r"8 fps in \S+b.npz, but 24 fps in \S+a.npz", stopped(tmp_path / "logs"))
    (found, same), output = follow(tmp_path / "logs", ["--fps 8"])
    assert "8 fps, resampled from 24 with --resample last,sum,mean" in output
    rows = [*range(0, 61, 3), 62]
    np.testing.assert_allclose(found["state"], fast["obs"][rows], atol=1e-5)
    windows = fast["action"][:60].reshape(20, 3, 3)
    expected = np.c_[windows[:, 2, 0], windows[..., 1].sum(1), windows[..., 2].mean(1)]
    np.testing.assert_allclose(found["action"][1:21], expected, atol=1e-5)
    assert found["reward"][1:].tolist() == np.add.reduceat(fast["reward"], rows[:-1]).tolist()
    np.testing.assert_allclose(same["action"][1:], slow["action"], atol=1e-6)
    assert json_of("inspect", out_of(tmp_path / "logs"))["fps"] == 8


def test_a_store_keeps_its_rate_and_can_be_resampled_with_a_slower_source(tmp_path):
    out, slow = tmp_path / "out", save(tmp_path, "b", driven(8, seed=1))
    cli("import", save(tmp_path, "a", driven(24)), "--out", out, "--names", "action=p,d,v")
    assert "into a new --out, with --fps 8" in refused("import", slow, "--out", out)
    assert "holds episodes at 24 fps" in refused("import", slow, "--out", out, "--fps", 8)
    cli("import", out, slow, "--out", tmp_path / "new", "--fps", 8)
    assert sorted(len(x["action"]) for x in episodes(tmp_path / "new")) == [22, 63]
    assert Store(tmp_path / "new").record() == Record(fps=8, names={"action": ("p", "d", "v")})


def test_rates_that_differ_within_a_file_or_in_an_unknown_unit(tmp_path):
    logs = [{k: x[:30] for k, x in driven(fps, seed=fps).items()} for fps in (30, 10)]
    joined = {key: np.concatenate([log[key] for log in logs]) for key in logs[0]}
    assert "--fps 10" in stopped(save(tmp_path, "a", joined), *AFTER)
    for name, log in zip("ab", logs, strict=True):
        save(tmp_path / "logs", name, log | {"time": log["time"] * 1000})
    assert "--key log_time_ms=time" in stopped(tmp_path / "logs", *AFTER)
    assert "--fps 10" in stopped(tmp_path / "logs", *AFTER, "--key", "log_time_ms=time")


@pytest.mark.parametrize("dropped", [(), (7, 8, 20, 41)])
def test_a_resampled_row_holds_nothing_from_its_future(tmp_path, dropped):
    time = np.delete(np.arange(61), dropped) / 30
    frames = np.broadcast_to(np.uint8(time * 30 + 0.5)[:, None, None, None], (len(time), 16, 16, 3))
    log = {"time": time, "image": frames, "obs": time[:, None], "action": np.diff(time)}
    (found,), output = load(save(tmp_path, "a", log), "--fps", 12)
    due = np.arange(25) / 12
    expected = [time[time <= t + 1e-9].max() for t in due]
    np.testing.assert_allclose(found["state"][:, 0], np.unique(expected), atol=1e-6)
    assert found["image"][:, 0, 0, 0].tolist() == np.rint(found["state"][:, 0] * 30).tolist()
    np.testing.assert_allclose(found["action"].cumsum(), found["state"][:, 0], atol=1e-5)
    assert "spans 2 or 3 rows" in output


def test_flags_survive_resampling(tmp_path):
    step = np.arange(62)
    log = driven(24) | {"terminated": step == 61, "success": step == 30, "intervention": step == 4}
    del log["reward"]
    (found,), _ = load(save(tmp_path, "a", log), "--fps", 8)
    keys = ("is_terminal", "log_success", "log_intervention")
    assert [np.flatnonzero(found[key]).tolist() for key in keys] == [[21], [11], [2]]


def test_resampling_asks_what_it_cannot_tell(tmp_path):
    log = driven(24)
    assert "--fps 24" in stopped(save(tmp_path, "a", log), "--fps", 48)
    path = save(tmp_path, "b", log | {"action": log["action"] * [1, 200, 1]})
    assert "last,KIND,mean" in stopped(path, "--fps", 8)
    echoed = save(tmp_path, "c", log | {"obs": np.vstack([[0, 0, 0], log["action"]])})
    assert "columns [1, 2]" in stopped(echoed, "--fps", 8)
    del log["time"]
    assert "--source-fps" in stopped(path := save(tmp_path, "d", log), "--fps", 8)
    assert len(load(path, "--fps", 8, "--source-fps", 24)[0][0]["action"]) == 22


def test_discrete_actions_are_resampled_only_if_they_are_held(tmp_path):
    log, step = driven(24, 60), np.arange(60)
    (found,), _ = load(save(tmp_path, "a", log | {"action": step // 15}), "--fps", 8)
    assert found["action"][1:].tolist() == [*np.arange(20) // 5]
    path = save(tmp_path, "b", log | {"action": step % 4})
    assert "--resample last" in stopped(path, "--fps", 8)
    assert "no sum or mean" in stopped(path, "--fps", 8, "--resample", "sum")


def test_an_action_column_of_zeros_needs_no_kind(tmp_path):
    log = driven(24)
    output = load(save(tmp_path, "a", log | {"action": log["action"] * [1, 1, 0]}), "--fps", 8)[1]
    assert "--resample last,sum,last" in output


def test_a_source_without_a_rate_is_said_to_take_the_others(tmp_path):
    save(tmp_path / "logs", "a", driven(24))
    save(tmp_path / "logs", "b", {k: x for k, x in driven(24, seed=1).items() if k != "time"})
    assert (
        "b.npz does not state its rate, and is taken to have the 24" in load(tmp_path / "logs")[1]
    )
