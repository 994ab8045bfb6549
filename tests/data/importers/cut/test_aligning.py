"""Successes, interventions and tasks are stored with the steps that they belong to."""

import numpy as np
import pytest
from logged import flat, load, numbers, out_of, simulate
from support import cli, save

from planetrun.data import episode as episode_file

AFTER = ("--alignment", "after")


RUNS = simulate(20, 24)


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
