"""Clocks are told from observations, and give the rate."""

import numpy as np
import pytest
from logged import (
    advised,
    assert_runs,
    cut,
    flat,
    join,
    load,
    named_columns,
    numbers,
    out_of,
    simulate,
    write_csv,
)
from support import save

from planetrun.data.store import Store

AFTER = ("--alignment", "after")


RUNS = simulate(20, 24)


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
    path = write_csv(tmp_path / "a.csv", **named_columns(RUNS[0], "xyz"), **{name: values})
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


@pytest.mark.parametrize("rises", [[1, 1, 1, 1, 0], [1, 1, 3, 1, 0.2]], ids=["rests", "uneven"])
def test_a_position_that_mostly_grows_stays_an_input(tmp_path, rises):
    found, _ = load(save(tmp_path, "a", flat(RUNS[:1]) | {"x": np.cumsum(rises * 4)}), *AFTER)
    assert_runs(found, cut(RUNS[:1]), others=["x"])


def test_a_clock_in_an_unknown_unit_gives_no_rate(tmp_path):
    load(path := save(tmp_path, "a", flat(RUNS[:1]) | {"time (days)": TICKS / 10}), *AFTER)
    assert Store(out_of(path)).record().fps is None


def test_a_clock_that_has_no_row_for_final_observations(tmp_path):
    runs = simulate(*[5] * 8)
    time = np.arange(40) / 20 + 0.3 * numbers(runs)
    path = save(tmp_path, "a", flat(runs, truncated="last") | join(runs, obs="state") | {"t": time})
    assert_runs(load(path)[0], runs)
    assert Store(out_of(path)).record().fps == 20
