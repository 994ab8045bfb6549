"""Finding the sources, and the format of each."""

import pytest
import robot_logs
from logged import assert_runs, flat, simulate, stopped
from support import cli, episodes, refused, save

RUNS = simulate()
LOG = flat(RUNS, next_obs="after", truncated="last")


def test_a_source_that_is_named_twice_and_holds_the_store_is_read_once(tmp_path):
    path = save(tmp_path, "a", LOG)
    for _ in range(2):
        cli("import", tmp_path, path, "--out", tmp_path / "out")
    assert_runs(episodes(tmp_path / "out"), RUNS)


def test_a_store_inside_a_data_set_is_refused(tmp_path):
    path = robot_logs.diffusion_policy(tmp_path / "a.zarr", RUNS)
    assert "never changes" in refused("import", path, "--out", path / "store")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lerobot", "There is nothing in"),
        ("dreamerv3", "must keep their names"),
        ("diffusion-policy", "Pass --format logs"),
        ("imitation", "Pass --format logs"),
        ("stable-worldmodel", "Pass --format logs"),
    ],
)
def test_a_format_that_does_not_fit_is_named(tmp_path, name, cause):
    assert cause in stopped(save(tmp_path, "a", LOG), "--format", name)
