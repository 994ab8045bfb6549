"""What a run takes from its logs and its settings: bounds, rate, columns and action repeat."""

import numpy as np
import pytest
from support import TOY, refused, save

from planetrun.actions import ActionSpec
from planetrun.config import resolve, unused
from planetrun.data.store import Record, Store
from planetrun.envs.simulator import Simulator
from planetrun.errors import PlanetrunError
from planetrun.rundir import RunDir
from planetrun.train import inputs

MOVES = np.float32([[0, 0, 0], [-0.02, 0.4, 7], [0.01, 0.6, 7], [0.01, 0.6, 7]])


def logs(directory, action=MOVES, **record):
    state = np.cumsum(action.reshape(len(action), -1), axis=0)
    save(directory, "a", {"state": state, "action": action, "reward": state[:, 0]})
    if record:
        Store(directory).create(Record(**record))
    return directory


def checked(tmp_path, *directories, **settings):
    """What a run would train on. A second call resumes it."""
    run = RunDir(tmp_path / "run")
    named = {name.replace("_", ".", 1): value for name, value in settings.items()}
    given = resolve.nest(named | {"data.directories": list(map(str, directories))})
    wanted, saved = inputs.requested_settings(run, given)
    env = Simulator(wanted.env).describe() if wanted.train.online else None
    found = inputs.check(run, wanted, saved, env)
    run.path.mkdir(exist_ok=True)
    run.write_config(found.settings, found.spec)
    return found


def test_bounds_are_each_columns_logged_range_and_a_fixed_column_stays_fixed(tmp_path):
    spec = checked(tmp_path, logs(tmp_path / "logs")).spec
    np.testing.assert_allclose(spec.action.bounds, [[-0.02, 0.4, 7], [0.01, 0.6, 7]], 1e-6)
    np.testing.assert_allclose(spec.action.limits, [[-1, -1, 0], [1, 1, 0]], atol=1e-6)
    wild = np.float32([[-9, 9, 9], [9, -9, -9]])
    np.testing.assert_array_equal(
        spec.action.decode(wild), np.float32([[-0.02, 0.6, 7], [0.01, 0.4, 7]])
    )
    assert RunDir(tmp_path / "run").read_config()[1] == spec


@pytest.mark.parametrize(
    ("given", "expected"),
    [([-1, 8], ((-1,) * 3, (8,) * 3)), ([[-1, 0, 7], 7], ((-1, 0, 7), (7,) * 3))],
)
@pytest.mark.parametrize("resumed", [False, True])
def test_the_setting_replaces_the_logged_range(tmp_path, given, expected, resumed):
    first = resumed and checked(tmp_path, logs(tmp_path / "logs")).spec.action
    action = checked(tmp_path, logs(tmp_path / "logs"), env_action_bounds=given).spec.action
    assert action.bounds == expected
    if resumed:
        np.testing.assert_array_equal(action.encode(MOVES), first.encode(MOVES))


def test_the_setting_narrows_recorded_bounds_and_must_fit_the_action(tmp_path):
    spec = checked(tmp_path, logs(tmp_path / "plain")).spec
    action = ActionSpec(discrete=False, shape=(3,), low=(-1, 0, 0), high=(1, 1, 9))
    recorded = logs(tmp_path / "recorded", spec=spec.model_copy(update={"action": action}))
    narrowed = checked(tmp_path / "plain", recorded, env_action_bounds=[-0.5, 8]).spec.action
    assert narrowed.bounds == ((-0.5, 0, 0), (1, 1, 8))
    with pytest.raises(PlanetrunError, match="one number or a list of 3"):
        checked(tmp_path / "recorded", recorded, env_action_bounds=[[0, 0], [1, 1]])


def test_choices_are_the_logged_ones_unless_the_setting_gives_more(tmp_path):
    chosen = logs(tmp_path / "logs", np.array([0, 5, 7, 6]))
    assert checked(tmp_path, chosen).spec.action.bounds == ((5,), (7,))
    with pytest.raises(PlanetrunError, match=r"env\.action_bounds cannot change"):
        checked(tmp_path, chosen, env_action_bounds=[4, 7])
    assert checked(chosen, chosen, env_action_bounds=[4, 7]).spec.action.classes == [4]


def test_the_range_grows_with_later_logs_but_not_into_other_units(tmp_path):
    first = checked(tmp_path, logs(tmp_path / "monday")).spec.action
    wider = logs(tmp_path / "tuesday", MOVES * np.float32([2, 1, 1]))
    later = checked(tmp_path, wider).spec.action
    np.testing.assert_allclose(later.bounds, [[-0.04, 0.4, 7], [0.02, 0.6, 7]], 1e-6)
    np.testing.assert_array_equal(later.encode(MOVES), first.encode(MOVES))
    np.testing.assert_allclose(later.decode(later.limits), later.bounds, 1e-6)
    with pytest.raises(PlanetrunError, match="other units"):
        checked(tmp_path, logs(tmp_path / "millimetres", 1000 * MOVES))


def test_stores_are_read_in_one_order_of_their_named_columns(tmp_path):
    def named(*names):
        return {"fps": 30, "names": {"action": names, "state": names}}

    first = logs(tmp_path / "a", **named("pan", "lift", "grip"))
    second = logs(tmp_path / "b", MOVES[:, [2, 0, 1]], **named("grip", "pan", "lift"))
    for stores in (first, second), (second,):
        _, spec, catalog = checked(tmp_path, *stores)
        assert (spec.fps, spec.names["action"]) == (30, ("pan", "lift", "grip"))
        np.testing.assert_allclose(spec.action.bounds, [[-0.02, 0.4, 7], [0.01, 0.6, 7]], 1e-6)
        for episode in map(catalog.load, catalog.episodes):
            np.testing.assert_array_equal(episode["action"], MOVES)
            np.testing.assert_array_equal(episode["state"], MOVES.cumsum(axis=0))
    with pytest.raises(PlanetrunError, match=r"'roll'.* in .*c, but .* in the run"):
        checked(tmp_path, logs(tmp_path / "c", **named("pan", "lift", "roll")))
    with pytest.raises(PlanetrunError, match=r"10 fps in .*d, but 30 fps in the run.*--fps"):
        checked(tmp_path, logs(tmp_path / "d", fps=10))


def test_stores_in_different_units_are_refused(tmp_path):
    time = np.arange(80)[:, None] / 20
    for name, unit in ("radians", 1), ("degrees", 180 / np.pi):
        action = unit * np.sin(time * [1, 2, 3] + len(name) + unit)
        save(tmp_path / name, "a", {"action": action, "state": np.roll(action, 1, axis=0)})
    with pytest.raises(PlanetrunError, match=r"57-fold between .*radians and .*degrees"):
        checked(tmp_path, tmp_path / "radians", tmp_path / "degrees")


def test_a_run_takes_the_action_repeat_that_its_logs_were_recorded_with(tmp_path, caplog):
    recorded, env = tmp_path / "logs", {"env_name": "Pendulum-v1", "env_obs": "state"}
    save(recorded, "a", {"state": MOVES, "action": 3 * MOVES[:, 1:2], "reward": MOVES[:, 0]})
    Store(recorded).create(Record(action_repeat=1))
    assert checked(tmp_path, recorded).settings.env.action_repeat == 1
    assert checked(recorded, recorded, **env).settings.env.action_repeat == 1
    assert not caplog.text
    with pytest.raises(PlanetrunError, match=r"recorded with env\.action_repeat = 1"):
        checked(tmp_path / "run", recorded, env_action_repeat=2, **env)


@pytest.mark.parametrize(
    ("command", "setting"),
    [
        (("collect", "--env", f"{TOY}:Dot"), "explore.noise=0.5"),
        (("collect", "--env", f"{TOY}:Dot", "--policy", f"{TOY}:centre"), "planner.horizon=5"),
        (("collect", "--policy", "run"), "train.batch_size=3"),
        (("visualize", "run"), "explore.noise=0.5"),
        (("export", "run"), "data.action_units=normalised"),
    ],
)
def test_a_command_refuses_a_setting_that_it_never_reads(tmp_path, command, setting):
    message = refused(*command, "--out", tmp_path, set=[setting])
    assert f"does not use the setting {setting.partition('=')[0]}" in message


def test_training_names_the_settings_that_have_nothing_to_act_on(tmp_path):
    values = {"train.eval_every": 3, "model.channels": 4, "loss.vectors": 2, "train.shift": 2}
    given = {name.replace(".", "_"): value for name, value in values.items()}
    settings, spec, _ = checked(tmp_path, logs(tmp_path / "logs"), **given)
    assert unused.in_training(settings, spec, resolve.nest(values)) == [
        "Not using train.eval_every, because this run collects no episodes.",
        "Not using model.channels, because this run has no images.",
    ]
