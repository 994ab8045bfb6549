"""Columns are matched by name across sources."""

import pytest
from logged import advised, assert_runs, cut, load, named_columns, simulate, stopped, write_csv
from support import cli, episodes, refused, save

from planetrun.data.store import Store

AFTER = ("--alignment", "after")


RUNS = simulate(20, 24)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("form", ["csv", "npz"])
def test_action_columns_are_matched_by_name(tmp_path, form, together):
    out, logs = tmp_path / "out", tmp_path / "logs"
    for name, run, order in zip("ab", RUNS, ("zxy", "yzx"), strict=True):
        if form == "csv":
            path = write_csv(logs / f"{name}.csv", **named_columns(run, order))
        else:
            named = {k: x for k, x in named_columns(run, order, "action/{}").items() if "/" in k}
            path = save(logs, name, {"q": run.before} | named)
        if name == "b" or not together:
            cli("import", logs if together else path, "--out", out, *AFTER)
    expected = [run._replace(action=run.action[:, [2, 0, 1]]) for run in RUNS]
    assert_runs(episodes(out), cut(expected), "q", rewards=False)
    assert [name[-1] for name in Store(out).record().names["action"]] == ["z", "x", "y"]


def test_observed_columns_follow_the_store_whatever_the_list_says(tmp_path):
    for name, run, order in zip("ab", RUNS, ("q0,q1,q2", "q2,q0,q1"), strict=True):
        path = write_csv(tmp_path / f"{name}.csv", **named_columns(run, "xyz"))
        cli("import", path, "--out", tmp_path / "out", "--key", f"state={order}", *AFTER)
    assert_runs(episodes(tmp_path / "out"), cut(RUNS), rewards=False)


def test_columns_of_other_names_stop_until_they_are_renamed(tmp_path):
    out = ("--out", tmp_path / "out", *AFTER)
    cli("import", write_csv(tmp_path / "a.csv", **named_columns(RUNS[0], "xyz")), *out)
    second = (
        "import",
        write_csv(tmp_path / "b.csv", **named_columns(RUNS[1], "xyz", "action_d{}")),
        *out,
    )
    message = refused(*second)
    assert "'action_dx'" in message and "'action_x'" in message
    cli(*second, *advised(message, "--names"))
    assert_runs(episodes(tmp_path / "out"), cut(RUNS), "q", rewards=False)


@pytest.mark.parametrize(("other", "agrees"), [("Action_{}", True), ("action_{} (cm)", False)])
def test_names_match_across_capitals_but_not_across_units(tmp_path, other, agrees):
    write_csv(tmp_path / "logs/a.csv", **named_columns(RUNS[0], "xyz", "action_{} (mm)"))
    write_csv(tmp_path / "logs/b.csv", **named_columns(RUNS[1], "zyx", other))
    if agrees:
        assert_runs(load(tmp_path / "logs", *AFTER)[0], cut(RUNS), "q", rewards=False)
    else:
        assert "'action_z (cm)' where" in stopped(tmp_path / "logs", *AFTER)
