"""`inspect` names each planted fault and nothing else, and `collect` and `train` the grave ones."""

import numpy as np
import pytest
from support import TOY, cli, json_of, save

from planetrun.config.settings import EnvSettings
from planetrun.data.store import Record, Store
from planetrun.envs.simulator import Simulator
from planetrun.rundir import RunDir
from planetrun.train import inputs


def episode(seed, noise=None):
    """A pushed point, seen and measured. With `noise`, a controller steers it to the middle."""
    rng = np.random.default_rng(seed)
    state, action = np.zeros((41, 3), np.float32), np.zeros((41, 2), np.float32)
    state[0] = rng.uniform(-1, 1, 3)
    image = np.full((41, 24, 24, 3), 40, np.uint8)
    for t in range(1, 41):
        steered = -0.5 * state[t - 1, :2] + rng.normal(0, noise or 0, 2)
        action[t] = rng.uniform(-1, 1, 2) if noise is None else np.clip(steered, -1, 1)
        state[t] = state[t - 1] + [*0.1 * action[t], 0.01]
    row, column = (np.linspace(-2, 2, 24) - state[:, i, None] for i in (0, 1))
    image[..., 0] = 255 * np.exp(-4 * (row[:, :, None] ** 2 + column[:, None] ** 2))
    return {"state": state, "image": image, "action": action, "reward": 1 - state[:, 0] ** 2 / 9}


def shifted(rows, without=None):
    def change(e, number):
        e["action"] = np.roll(e["action"], rows, axis=0)
        e.pop(without, None)

    return change


def put(key, place, value, only=None):
    def change(e, number):
        if only in (None, number):
            e[key][place] = value(e[key]) if callable(value) else value

    return change


def write(directory, change, count=6, noise=None):
    for number in range(count):
        arrays = episode(number, noise)
        change(arrays, number)
        save(directory, f"e{number}", arrays)
    return directory


FAULTS = {
    "black": (put("image", ..., lambda x: x // 40), "black_frames", True, "246 of 246"),
    "one black": (put("image", ..., 0, only=2), "black_frames", False, "e2.npz"),
    "frozen": (put("image", ..., lambda x: x[0]), "frozen_frames", True, "246 of 246"),
    "freezes": (put("image", np.s_[15:], lambda x: x[15], 1), "frozen_frames", False, "26 of"),
    "constant": (put("state", np.s_[:, 2], 0), "constant_columns", False, "column 2"),
    "copy": (put("state", np.s_[:, 2], lambda x: x[:, 0]), "duplicated_columns", False, "[2] = "),
    "saturated": (
        put("action", np.s_[:, 1], lambda x: np.clip(5 * x[:, 1], -1, 1)),
        "saturated_actions",
        False,
        "column 1",
    ),
    "outlier": (put("reward", 9, 1000, only=4), "reward_outliers", False, "e4.npz"),
    "twice": (lambda e, n: e.update(episode(n % 5)), "duplicated_episodes", False, "e5.npz = e0"),
    "late": (shifted(1), "misaligned_actions", True, "previous transition"),
    "late pixels": (shifted(1, "state"), "misaligned_actions", True, "previous transition"),
    "early": (shifted(-1), "misaligned_actions", True, "next transition"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_inspect_names_a_fault_and_nothing_else(tmp_path, fault):
    change, kind, grave, words = FAULTS[fault]
    (found,) = json_of("inspect", write(tmp_path, change))["findings"]
    assert (found["kind"], found["grave"]) == (kind, grave) and words in found["message"]
    assert found["message"] in " ".join(cli("inspect", tmp_path).stdout.split())


@pytest.mark.parametrize("without", [None, "state", "image"])
@pytest.mark.parametrize("noise", [None, 0.0, 0.3])
def test_sound_logs_have_no_findings_whoever_steers(tmp_path, noise, without):
    assert json_of("inspect", write(tmp_path, shifted(0, without), noise=noise))["findings"] == []


def test_collected_and_explored_episodes_have_no_findings(store, online_run):
    for directory in (store, online_run / "episodes"):
        assert json_of("inspect", directory)["findings"] == []


def test_an_outlier_is_found_in_a_single_episode_but_a_usual_bonus_is_none(tmp_path):
    one, all_of_them = (write(tmp_path / str(n), put("reward", -1, 1000), n) for n in (1, 6))
    assert [f["kind"] for f in json_of("inspect", one)["findings"]] == ["reward_outliers"]
    assert json_of("inspect", all_of_them)["findings"] == []


def test_actions_outside_the_recorded_bounds_are_grave(tmp_path):
    spec = Simulator(EnvSettings(name=f"{TOY}:Awkward", obs="state")).describe().spec
    Store(tmp_path).create(Record(spec=spec))
    arrays = episode(0)
    arrays["action"][5, 1] = 2.5
    save(tmp_path, "a", arrays | {"state": arrays["state"][:, :2]})
    (found,) = json_of("inspect", tmp_path)["findings"]
    assert found["kind"] == "actions_out_of_bounds" and found["grave"]
    assert "column 1" in found["message"] and "to 2.5, where -2 to 2" in found["message"]


def test_collect_warns_once_of_black_frames_and_of_what_it_leaves_out(tmp_path, caplog):
    flags = "--episodes", 3, "--workers", 1, "--out", tmp_path
    cli("collect", "--env", f"{TOY}:Awkward", *flags, set=["env.kwargs.form=text"])
    assert caplog.text.count("frames of 'image' are black") == 1
    assert caplog.text.count("Leaving out observation 'task'") == 1


@pytest.mark.parametrize(("fault", "warned"), [("late", True), ("frozen", True), ("copy", False)])
def test_train_warns_of_the_grave_faults_only(tmp_path, caplog, fault, warned):
    data, run = write(tmp_path / "data", FAULTS[fault][0]), RunDir(tmp_path / "run")
    settings, _ = inputs.requested_settings(run, {"data": {"directories": [str(data)]}})
    inputs.check(run, settings, None, None)
    assert (FAULTS[fault][3] in caplog.text) == warned


def test_an_agent_that_leans_on_a_wall_is_no_frozen_camera(tmp_path):
    def lean(e, number):
        if number == 1:
            e["action"][:], e["image"][5:] = 0.8 + 0.1 * e["action"], e["image"][5]
        del e["state"]

    assert json_of("inspect", write(tmp_path, lean))["findings"] == []
