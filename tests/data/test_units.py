"""The units of actions and of vectors, and the size of frames, do not change what is learned."""

import tracemalloc

import numpy as np
import pytest
from support import QUIET, TOY, cli, episodes, json_of, refused, save, train

import planetrun
from planetrun import images
from planetrun.agent.predictor import Predictor
from planetrun.data.store import Record, Store
from planetrun.envs.simulator import Simulator
from planetrun.errors import PlanetrunError
from planetrun.loading import load_trained
from planetrun.model.vectors import column_scales, least_scales
from planetrun.rundir import RunDir
from planetrun.train import inputs

pytestmark = pytest.mark.usefixtures("unoptimised")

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


def test_a_run_on_normalised_logs_asks_when_it_meets_the_env_and_takes_its_bounds(tmp_path):
    run, env = tmp_path / "run", ("--env", WIDE["name"])
    told = ["data.action_units=normalised", "env.workers=1"]
    train(run, "--data", logs(tmp_path / "logs", count=2), "--steps", 2, set=QUIET)
    collect = "collect", "--policy", run, *env, "--episodes", 1, "--out", tmp_path / "played"
    assert told[0] in refused(*collect)
    cli(*collect, set=[*told, "explore.noise=9"])
    logged = np.concatenate([episode["action"] for episode in episodes(tmp_path / "logs")])
    played = episodes(tmp_path / "played")[0]["action"]
    np.testing.assert_allclose(np.ptp(played, axis=0), 2 * np.ptp(logged, axis=0), 1e-6)

    # The env pays the size of an action, and the first is chosen alike in both units.
    look = "visualize", run, *env, "--episodes", 1
    (whole,), (half,) = (
        json_of(*look, set=[f"data.action_units={units}", "env.max_decisions=1"])["returns"]
        for units in ("normalised", "env")
    )
    assert whole == pytest.approx(2 * half, rel=1e-3) and half > 0

    train(run, *env, "--env-steps", 20, set=told)
    action = RunDir(run).read_config()[1].action
    assert action.bounds == ((-2, -2), (2, 2))
    np.testing.assert_allclose(action.scale, [2 * logged.min(0), 2 * logged.max(0)], 1e-6)
    message = refused("train", "--logdir", run, set=["env.action_bounds=[-1, 1]"])
    assert "env.action_bounds, which cannot change" in message


@pytest.mark.parametrize(("given", "size"), [(None, (72, 96)), (32, (32, 32))])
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
    assert (np.abs(other - other.mean(axis=0)) <= 5 * after).all()


@pytest.mark.parametrize(("factor", "offset"), [(2.0**-30, 0), (1e3, 0), (1, 4096)])
def test_the_scale_of_a_column_at_rest_follows_its_unit_too(factor, offset):
    rng, rows = np.random.default_rng(0), np.arange(500)
    values = np.column_stack([rng.normal(size=500), 0 * rows + 0.5, rows == 7, rows > 480])
    scales = column_scales(values)
    assert scales[1] == 0 and scales[2] == pytest.approx(1.1 * 0.04468, 1e-3)
    other = column_scales(values * [1, factor, factor, factor] + offset)
    np.testing.assert_allclose(other, scales * [1, factor, factor, factor], 1e-6)


def test_a_scale_grows_once_several_episodes_go_far_and_not_for_a_glitch():
    low, high = np.zeros((20, 3)), np.full((20, 3), [1e-6, 1, 0])
    high[:2, 0], high[5, 1], high[9, 2] = 3.2, 65535, 0.64
    found = least_scales(low, high, np.array([1e-6, 0.3, 0]))
    np.testing.assert_allclose(found, [0.1, 1 / 32, 0.02])


def reaching(seed):
    """Noisy moves to the origin. One joint is locked, and a switch is seldom on."""
    rng = np.random.default_rng(seed)
    place, action = [rng.uniform(-1, 1, 2)], [np.zeros(2)]
    for _ in range(15):
        action.append(-0.2 * place[-1] + rng.uniform(-0.05, 0.1, 2))
        place.append(place[-1] + action[-1])
    locked, switch = np.full(16, 0.25), np.arange(16) == 3 * seed
    return {
        "state": np.column_stack([place, locked, switch]),
        "action": np.column_stack([action, locked]),
        "reward": -np.linalg.norm(place, axis=1),
    }


def test_rescaled_and_shifted_logs_give_the_same_actions_rescaled(tmp_path):
    rng, found = np.random.default_rng(7), []
    same = {"state": (1, 0), "action": (1, 0), "reward": (1, 0)}
    other = {"reward": (1e-8, 0)}
    for key, size in ("state", 4), ("action", 3):
        factor = 10 ** rng.uniform(-6, 4, size)
        other[key] = factor, factor * rng.uniform(-3, 3, size)
    for name, units in ("same", same), ("other", other):
        for seed in range(7):
            episode = {k: x * units[k][0] + units[k][1] for k, x in reaching(seed).items()}
            save(tmp_path / name, str(seed), episode)
        run = tmp_path / f"{name}-run"
        train(run, "--data", tmp_path / name, "--steps", 30, set=[*QUIET, "model.ensemble=2"])
        agent, actions = planetrun.load(run), []
        for goal in None, episode["state"][-1]:
            agent.reset(goal=goal)
            actions += [agent.act(state) for state in episode["state"][:3]]
        logged = np.concatenate([x["action"][1:] for x in episodes(tmp_path / name)]).astype("f")
        assert ((logged.min(axis=0) <= actions) & (actions <= logged.max(axis=0))).all()
        rewards = agent.model.observe(episode, episode["action"]).rewards / units["reward"][0]
        _, _, spec, loaded, _ = load_trained(run)
        standardised = Predictor(loaded, spec).standardise(episode)
        assert not standardised[:, 2].any()
        found.append(
            ((np.array(actions) - units["action"][1]) / units["action"][0], rewards, standardised)
        )
    assert np.ptp(found[0][0][:, 0]) > 0.05
    for ours, theirs in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
