"""Sources that disagree in columns, units or rate, and what else an import keeps or asks about."""

import re
import shlex

import numpy as np
import pytest
from logged import assert_runs, cut, flat, follow, load, numbers, out_of, simulate, stopped
from support import cli, episodes, json_of, refused, save

from planetrun.data import episode as episode_file
from planetrun.data.store import Record, Store

AFTER = ("--alignment", "after")


def table(path, **columns):
    path.parent.mkdir(exist_ok=True)
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, "%.17g", ",", header=",".join(columns), comments="")
    return path


def advised(message, flag):
    """The flags of one kind that a message gives."""
    found = re.findall(rf"{flag} ('[^']*'|\S+=\S*[^\s.,])", message)
    assert found, message
    return [part for value in found for part in (flag, *shlex.split(value))]


def parts(run, order, key="action_{}"):
    named = {key.format(name): run.action[:, "xyz".index(name)] for name in order}
    return {f"q{i}": run.before[:, i] for i in range(3)} | named


RUNS = simulate(20, 24)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("form", ["csv", "npz"])
def test_action_columns_are_matched_by_name(tmp_path, form, together):
    out, logs = tmp_path / "out", tmp_path / "logs"
    for name, run, order in zip("ab", RUNS, ("zxy", "yzx"), strict=True):
        if form == "csv":
            path = table(logs / f"{name}.csv", **parts(run, order))
        else:
            named = {k: x for k, x in parts(run, order, "action/{}").items() if "/" in k}
            path = save(logs, name, {"q": run.before} | named)
        if name == "b" or not together:
            cli("import", logs if together else path, "--out", out, *AFTER)
    expected = [run._replace(action=run.action[:, [2, 0, 1]]) for run in RUNS]
    assert_runs(episodes(out), cut(expected), "q", rewards=False)
    assert [name[-1] for name in Store(out).record().names["action"]] == ["z", "x", "y"]


def test_observed_columns_follow_the_store_whatever_the_list_says(tmp_path):
    for name, run, order in zip("ab", RUNS, ("q0,q1,q2", "q2,q0,q1"), strict=True):
        path = table(tmp_path / f"{name}.csv", **parts(run, "xyz"))
        cli("import", path, "--out", tmp_path / "out", "--key", f"state={order}", *AFTER)
    assert_runs(episodes(tmp_path / "out"), cut(RUNS), rewards=False)


def test_columns_of_other_names_stop_until_they_are_renamed(tmp_path):
    out = ("--out", tmp_path / "out", *AFTER)
    cli("import", table(tmp_path / "a.csv", **parts(RUNS[0], "xyz")), *out)
    second = ("import", table(tmp_path / "b.csv", **parts(RUNS[1], "xyz", "action_d{}")), *out)
    message = refused(*second)
    assert "'action_dx'" in message and "'action_x'" in message
    cli(*second, *advised(message, "--names"))
    assert_runs(episodes(tmp_path / "out"), cut(RUNS), "q", rewards=False)


@pytest.mark.parametrize(("other", "agrees"), [("Action_{}", True), ("action_{} (cm)", False)])
def test_names_match_across_capitals_but_not_across_units(tmp_path, other, agrees):
    table(tmp_path / "logs/a.csv", **parts(RUNS[0], "xyz", "action_{} (mm)"))
    table(tmp_path / "logs/b.csv", **parts(RUNS[1], "zyx", other))
    if agrees:
        assert_runs(load(tmp_path / "logs", *AFTER)[0], cut(RUNS), "q", rewards=False)
    else:
        assert "'action_z (cm)' where" in stopped(tmp_path / "logs", *AFTER)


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


JITTER = np.random.default_rng(0).uniform(-0.2, 0.2, 20)
TICKS = np.arange(20.0)


@pytest.mark.parametrize(
    ("name", "values", "fps"),
    [
        ("time", TICKS / 25, 25),
        ("Time (ms)", TICKS * 50, 20),
        ("stamp_ns", TICKS * 1e8, 10),
        ("timestamp", 1.7e12 + TICKS * 40, 25),
        ("t", (TICKS + JITTER) / 50, 50),
        ("uptimeMs", 9000 + TICKS * 20, 50),
        ("time", TICKS * 33, None),
        ("step", TICKS, None),
        ("zeit", TICKS / 10, None),
        ("mcu", 512 + (TICKS + JITTER) * 7, None),
    ],
)
def test_a_clock_is_no_input_and_gives_the_rate_if_its_unit_shows(tmp_path, name, values, fps):
    path = table(tmp_path / "a.csv", **parts(RUNS[0], "xyz"), **{name: values})
    assert_runs(load(path, *AFTER)[0], cut(RUNS[:1]), "q", rewards=False)
    assert Store(out_of(path)).record().fps == fps


def test_an_odd_clock_that_restarts_is_no_input_unless_asked(tmp_path):
    clock = np.concatenate([run.step for run in RUNS]) * 0.05
    log = flat(RUNS) | {"episode": numbers(RUNS), "tau": clock}
    found, output = load(save(tmp_path, "a", log), *AFTER)
    assert_runs(found, cut(RUNS))
    found, _ = load(save(tmp_path, "b", log), *AFTER, *advised(output, "--key"))
    assert_runs(found, cut(RUNS), others=["tau"])


@pytest.mark.parametrize("speed", [1 + RUNS[0].action[:, 0] / 3, 1 + np.sin(TICKS / 4) / 3])
def test_a_distance_that_only_grows_stays_an_input(tmp_path, speed):
    found, _ = load(save(tmp_path, "a", flat(RUNS[:1]) | {"odo": np.cumsum(speed)}), *AFTER)
    assert_runs(found, cut(RUNS[:1]), others=["odo"])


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


@pytest.mark.parametrize(
    ("alignment", "success", "intervention"),
    [("after", [6, 19], [1, 6]), ("before", [5, 19], [5, 19]), ("action-after", [5, 19], [1, 6])],
)
def test_marks_go_with_their_actions(tmp_path, alignment, success, intervention):
    step = RUNS[0].step
    marks = {"is_success": np.isin(step, (5, 19)), "intervention": np.isin(step, (0, 5, 19))}
    found, _ = load(save(tmp_path, "a", flat(RUNS[:1]) | marks), "--alignment", alignment)
    for key, rows in (("log_success", success), ("log_intervention", intervention)):
        assert found[0][key].dtype == np.float32 and np.flatnonzero(found[0][key]).tolist() == rows


def test_tasks_and_successes_are_reported_and_survive_another_import(tmp_path):
    runs = simulate(9, 9, 9)
    task = np.array(["open", "shut ✓", "open"])[numbers(runs)]
    log = flat(runs) | {"episode": numbers(runs), "task": task, "success": np.arange(27) == 17}
    found, output = load(path := save(tmp_path, "a", log), *AFTER)
    copied, again = load(out_of(path))
    for text in (output, again, cli("inspect", out_of(path)).stdout):
        assert "1 of 3 episodes succeed" in text and "'open' (2), 'shut ✓' (1)" in text
    np.testing.assert_equal(copied, found)
    file = sorted(out_of(path).glob("*.npz"))[1]
    assert episode_file.read(file)["meta_task"] == episode_file.read_info(file).task == "shut ✓"
