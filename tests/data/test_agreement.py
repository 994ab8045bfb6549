"""Sources in different units are told from honest ones, and numbers from their rounding."""

import re

import numpy as np
import pytest
from support import json_of, refused, save

from planetrun.data import agreement, numerics


def session(seed, rows=120, count=3, factor=1.0, centre=0.0, size=30.0):
    """Four joints that lag behind smooth targets."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        phase = np.arange(rows)[:, None] / rng.uniform(8, 20, 4) + rng.uniform(0, 6, 4)
        action = (centre + size * np.sin(phase) + rng.normal(0, 0.05, (rows, 4))) * factor
        found.append(
            {"state": (action + np.vstack([action[:1], action[:-1]])) / 2, "action": action}
        )
    return found


def drifting(seed, push):
    """A puck that starts at random, under random pushes of some size."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-push, push, (4, 100, 2))
    return [{"state": rng.normal(0, 0.02, 2) + (x.cumsum(0) - x[0]), "action": x} for x in actions]


def mismatch(*sessions):
    found = {str(n): agreement.pooled(map(agreement.spreads, x)) for n, x in enumerate(sessions)}
    return agreement.unit_mismatch(found)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("centre", [0.0, 70.0])
@pytest.mark.parametrize(
    "factor", [np.pi / 180, 0.001, 0.01, 1 / 25.4, [1e-3, 1e-3, 1, 1], [1, 1, 1, np.pi / 180]]
)
def test_other_units_are_found_with_their_columns(seed, centre, factor):
    found = mismatch(session(seed, centre=centre), session(9, factor=factor, centre=centre))
    assert (found.small, found.large) == ("1", "0")
    for key in ("state", "action"):
        np.testing.assert_allclose(found.factors[key] * factor, 1, rtol=0.1)


def test_one_odd_file_is_found_among_many():
    files = [session(n, count=1, factor=1000 if n == 13 else 1) for n in range(30)]
    assert mismatch(*files).large == "13"


@pytest.mark.parametrize("seed", range(4))
def test_honest_sessions_agree(seed):
    full = session(9)
    assert mismatch(full, session(seed, size=[0, 30, 30, 30])) is None
    assert mismatch(full, session(seed, size=0)) is None
    assert mismatch(full, session(seed, size=0.3, centre=20)) is None
    assert mismatch(full, session(seed, rows=4)) is None
    assert mismatch(drifting(seed, 0.01), drifting(9, 1)) is None
    assert mismatch(*(session(10 * seed + n, rows=15, count=1) for n in range(10))) is None


def test_a_short_start_from_zero_agrees_with_the_long_way():
    way = np.cumsum(np.random.default_rng(0).uniform(0.5, 1, (1000, 3)), axis=0)
    episodes = [[{"state": way[:n] - way[0], "action": np.ones((n, 1))}] for n in (18, 1000)]
    assert mismatch(*episodes) is None


WALK = np.random.default_rng(0).uniform(-1, 1, (60, 1)).cumsum(axis=0)
JITTER = np.random.default_rng(1).normal(0, 1, (60, 1))


@pytest.mark.parametrize(
    ("values", "lost"),
    [
        (4e6 + WALK / 10, True),
        (5e4 + WALK / 20, True),
        (52.5 + np.arange(60)[:, None] * 1e-6, True),
        (2**31 + np.int64(WALK * 20), True),
        (900 + WALK / 10, False),
        (4e6 + WALK * 1000, False),
        (np.full((60, 1), 4e6 + 0.1), False),
        (101_325.3 + JITTER * 1e-9, False),
        (350.2 + JITTER * 1e-5, False),
        (np.cos(WALK * 1e-4), False),
    ],
    ids=range(10),
)
def test_only_real_motion_counts_as_rounded_away(values, lost):
    assert numerics.rounded_away(values).tolist() == [lost]


@pytest.mark.parametrize("key", ["state", "action"])
def test_episode_files_that_float32_would_blur_are_named_and_start_no_run(tmp_path, key):
    for name in "ab":
        save(
            tmp_path / "far", name, {"state": WALK, "action": WALK} | {key: np.c_[WALK, WALK + 7e6]}
        )
    found = json_of("inspect", tmp_path / "far")["findings"][0]
    assert (found["kind"], found["key"], found["grave"]) == ("rounded_columns", key, True)
    message = refused("train", "--data", tmp_path / "far", "--logdir", tmp_path / "run")
    near = re.search(rf"Column 1 of '{key}' lies near ([\d.]+),.*--origin", message)[1]
    assert float(near) == pytest.approx(7e6, abs=10)
