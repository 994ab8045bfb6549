"""The units of actions and of vectors, and the size of frames, do not change what is learned."""

import tracemalloc

import numpy as np
import pytest
from support import QUIET, TOY, cli, episodes, json_of, refused, save, train

from planetrun import images
from planetrun.data.store import Record, Store
from planetrun.envs.simulator import Simulator
from planetrun.errors import PlanetrunError
from planetrun.model.vectors import column_scales
from planetrun.rundir import RunDir
from planetrun.training import inputs

WIDE = {"name": f"{TOY}:Awkward", "obs": "state"}


def logs(directory, largest=1.0, count=1):
    """Logs of `Awkward`, whose actions reach `largest`."""
    for seed in range(count):
        action = np.random.default_rng(seed).uniform(-largest, largest, (21, 2)).astype("f")
        action[0] = 0
        state = np.cumsum(0.2 * action, axis=0)
        save(directory, str(seed), {"state": state, "action": action, "reward": state[:, 0]})
    return directory


def checked(tmp_path, directories, env=(), **data):
    """What a new run would train on."""
    run, places = RunDir(tmp_path / "run"), list(map(str, directories))
    given = {"env": dict(env), "data": {"directories": places, **data}}
    settings, _ = inputs.requested_settings(run, given)
    described = Simulator(settings.env).describe() if settings.train.online else None
    return inputs.check(run, settings, None, described)


@pytest.mark.parametrize(("repeat", "warned"), [(None, True), (2, False)])
def test_logs_beside_an_env_that_repeats_actions_get_a_warning(tmp_path, caplog, repeat, warned):
    state, action = np.zeros((9, 3), "f"), np.full((9, 1), 2, "f")
    save(tmp_path / "logs", "a", {"state": state, "action": action, "reward": state[:, 0]})
    env = {"name": "Pendulum-v1", "obs": "state", "action_repeat": repeat}
    assert checked(tmp_path, [tmp_path / "logs"], env).settings.env.action_repeat == 2
    assert ("held for 2 steps of Pendulum-v1" in caplog.text) == warned


@pytest.mark.parametrize(("repeat", "warned"), [(None, True), (2, False)])
def test_a_trained_run_gets_that_warning_where_it_acts(tmp_path, caplog, repeat, warned):
    given = {"env": {"name": "Pendulum-v1", "obs": "state", "action_repeat": repeat}}
    settings, _ = inputs.requested_settings(RunDir(tmp_path), given)
    env = Simulator(settings.env).describe()
    assert env.actions_for(env.spec, settings) == env.spec.action
    assert ("held for 2 steps of Pendulum-v1" in caplog.text) == warned


@pytest.mark.parametrize(("preset", "repeat"), [("planet", 2), ("fast", None)])
def test_preset_planet_keeps_the_published_action_repeat(tmp_path, preset, repeat):
    given = {"preset": preset, "env": {"name": "dm_control/walker-walk-v0"}}
    assert inputs.requested_settings(RunDir(tmp_path), given)[0].env.action_repeat == repeat


@pytest.mark.parametrize(("units", "factor"), [("normalised", 2), ("env", 1)])
def test_logs_beside_an_env_with_other_bounds_are_refused_until_told(tmp_path, units, factor):
    small, large = logs(tmp_path / "small"), logs(tmp_path / "large", 2)
    with pytest.raises(PlanetrunError, match=f"small lie within.*data.action_units={units}"):
        checked(tmp_path, [small, large], WIDE)
    catalog = checked(tmp_path, [small, large], WIDE, action_units=units).catalog
    for name, directory, gain in (("1/0.npz", small, factor), ("2/0.npz", large, 1)):
        logged = episodes(directory)[0]["action"]
        np.testing.assert_allclose(catalog.load(name)["action"], gain * logged, atol=1e-6)


def test_logs_that_show_their_units_need_no_telling(tmp_path, caplog):
    spec = checked(tmp_path, [logs(tmp_path / "large", 2)], WIDE).spec
    Store(tmp_path / "recorded").create(Record(spec=spec))
    checked(tmp_path, [logs(tmp_path / "recorded")], WIDE)
    checked(tmp_path, [logs(tmp_path / "narrow", 0.4)], WIDE | {"action_bounds": [-0.4, 0.4]})
    assert not caplog.text
    checked(tmp_path, [logs(tmp_path / "beyond", 3)], WIDE)
    assert "outside their bounds" in caplog.text


def test_a_run_on_normalised_logs_asks_when_it_meets_the_env_and_keeps_its_bounds(tmp_path):
    run, env = tmp_path / "run", ("--env", WIDE["name"])
    told = ["data.action_units=normalised", "env.workers=1"]
    train(run, "--data", logs(tmp_path / "logs", count=2), "--steps", 2, set=QUIET)
    collect = "collect", "--policy", run, *env, "--episodes", 1, "--out", tmp_path / "played"
    assert told[0] in refused(*collect)
    cli(*collect, set=[*told, "explore.noise=9"])
    assert np.abs(episodes(tmp_path / "played")[0]["action"]).max() == 2

    # The env pays the size of an action, and a policy this new barely heeds what it sees.
    look = "visualize", run, *env, "--episodes", 1
    (whole,), (half,) = (
        json_of(*look, set=[f"data.action_units={units}", "planner.method=policy"])["returns"]
        for units in ("normalised", "env")
    )
    assert whole == pytest.approx(2 * half, rel=0.2) and half > 0

    train(run, *env, "--env-steps", 20, set=told)
    assert RunDir(run).read_config()[1].action.bounds == ((-2, -2), (2, 2))
    message = refused("train", "--logdir", run, set=["env.action_bounds=[-1, 1]"])
    assert "env.action_bounds, which cannot change" in message


@pytest.mark.parametrize(("given", "size"), [(None, (48, 64)), (32, (32, 32))])
def test_large_frames_are_shrunk_on_loading_without_being_held(tmp_path, given, size):
    frames = np.zeros((100, 480, 640, 3), np.uint8)
    for row, frame in enumerate(frames):
        frame[100:300, 5 * row : 5 * row + 40] = 250
    save(tmp_path / "data", "a", {"camera": frames, "action": np.zeros((100, 1), "f")})
    tracemalloc.start()
    _, spec, catalog = checked(tmp_path, [tmp_path / "data"], {"image_size": given})
    loaded = catalog.load("1/a.npz")["camera"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < frames.nbytes / 2 and loaded.shape == (100, *size, 3)
    np.testing.assert_array_equal(loaded[77], images.resize(frames[77], *size))
    np.testing.assert_array_equal(spec.convert(frames[77])["camera"], loaded[77])


@pytest.mark.parametrize(("factor", "offset"), [(1e3, 0), (1e-4, 0), (1e9, 0), (1e9, 1.7e18)])
def test_a_columns_units_change_no_other_columns_scale(factor, offset):
    values = np.random.default_rng(0).normal(size=(500, 3)) * [0.05, 2, 1]
    other = np.float32(values * [1, 1, factor] + [0, 0, offset]).astype(float)
    before, after = column_scales(values), column_scales(other)
    np.testing.assert_allclose(after[:2], before[:2], rtol=1e-6)
    if not offset:
        assert after[2] == pytest.approx(factor * before[2])
    assert np.abs((other - other.mean(axis=0)) / after).max() < 5


def test_a_column_that_has_hardly_moved_is_not_magnified():
    rng = np.random.default_rng(0)
    resting = [np.zeros(500), 0.4 + rng.normal(0, 1e-6, 500), 1e-3 * (np.arange(500) == 7)]
    assert column_scales(np.column_stack([rng.normal(size=500), *resting]))[1:].min() > 0.05
