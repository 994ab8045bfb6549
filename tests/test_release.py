"""Holds today's code to what release 485cbcc stored, computed and named."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import TESTS, cli, episodes, json_of, metrics, refused, snapshot

import planetrun
from planetrun.cli import main
from planetrun.config import resolve
from planetrun.config.migrations import earlier_values
from planetrun.rundir import RunDir
from planetrun.trees import flatten

RELEASE = TESTS / "fixtures/485cbcc"
NAMES = json.loads((RELEASE / "names.json").read_text())
NUMBERS = np.load(RELEASE / "numbers.npz")
RUNS = {"pixels": "pixels", "discrete": "sweep/default_toy_envs-Ledge_seed1", "planet": "planet"}


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(RELEASE, tmp_path / "old")


def first_episode(name):
    return episodes(RELEASE / ("store" if name == "planet" else f"{RUNS[name]}/episodes"))[0]


def assert_released(name, value, tolerance=1e-4):
    np.testing.assert_allclose(value, NUMBERS[name], 0, tolerance, err_msg=name)


def exported_action(directory, row):
    model = tf.saved_model.load(str(directory))
    inputs = json.loads((directory / "planetrun.json").read_text())["inputs"]
    given = {}
    for name, described in inputs.items():
        value = row[described["key"]]
        if value.ndim == 3:  # It takes frames as the env draws them.
            zoom = described["shape"][0] // len(value)
            value = value.repeat(zoom, 0).repeat(zoom, 1)
        given[name] = tf.constant(value)
    return model.signatures["act"](**given, **model.signatures["initial_state"]())["action"]


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_acts_exports_and_resumes_as_it_did(old, name):
    run, episode = old / RUNS[name], first_episode(name)
    agent = planetrun.load(run, settings={"planner.sample_latents": False})
    seen = agent.model.observe(episode, episode["action"])
    future = agent.model.imagine(seen.states[1], episode["action"][2:4])
    found = {"states": seen.states, "rewards": seen.rewards, "future": future.states}
    for key, value in (found | {"terminals": future.terminals} | future.observations).items():
        assert_released(f"{name}/{key}", value.astype(float), 1 if key == "image" else 1e-4)
    rows = [{key: episode[key][row] for key in future.observations} for row in range(3)]
    assert_released(f"{name}/actions", [agent.act(row) for row in rows], 1e-3)

    cli("export", run, "--out", old / "new")
    assert_released(f"{name}/first_action", exported_action(old / "new", rows[0]), 1e-3)

    # The optimizers' state, the split and the priorities all shape these updates.
    before = metrics(run)
    offline = ["train.online=false", "data.validation_share=0"]
    flags = ("--data", old / "store") if name == "planet" else [f"--set={x}" for x in offline]
    cli("train", "--logdir", run, "--steps", before[-1]["step"] + 6, *flags)
    resumed = planetrun.load(run).model.observe(episode, episode["action"]).states
    assert np.abs(resumed - seen.states).max() > 5e-3
    assert_released(f"{name}/resumed", resumed, 2e-4)
    assert metrics(run)[: len(before)] == before


def test_its_export_still_acts_and_can_be_replaced(old):
    row = {key: first_episode("pixels")[key][0] for key in ("image", "state")}
    assert_released("pixels/first_action", exported_action(old / "export", row), 1e-3)
    cli("export", old / "pixels", "--out", old / "export", set=["planner.method=policy"])
    assert (
        snapshot(old)[old / "export/saved_model.pb"]
        != (RELEASE / "export/saved_model.pb").read_bytes()
    )


def test_its_store_sweep_and_reports_stay_usable(old):
    dot = ("--env", "toy_envs:Dot", "--obs", "both", "--set", "env.image_size=16")
    cli("collect", *dot, "--episodes", 1, "--out", old / "store")
    assert json_of("inspect", old / "store")["episodes"] == 6

    run = old / RUNS["discrete"]
    before = snapshot(run)
    cli("sweep", old / "sweep.toml", "--out", old / "sweep")
    assert snapshot(run) == before
    (group,) = json_of("compare", old / "sweep", run, "--out", old / "compared")["groups"]
    assert (group["mean"], group["env_steps"]) == (30, 62)
    assert len(list(old.glob("compared/tensorboard/*"))) == 1

    (run / "eval/episode-007.gif").write_text("the user's")
    assert json_of("visualize", run, "--episodes", 1)["returns"] == [30]
    left = sorted(path.name for path in run.glob("eval/episode-*.gif"))
    assert left == ["episode-000.gif", "episode-007.gif"]


def test_no_command_flag_setting_or_python_name_disappears():
    for command, flags in NAMES["flags"].items():
        params = {name: p for p in main.commands[command].params for name in p.opts}
        assert set(flags) <= params.keys(), command
        for key, choices in NAMES["choices"].items():
            if key.startswith(f"{command} "):
                assert set(choices) <= set(params[key.split()[1]].type.choices), key
    assert set(NAMES["settings"]) <= set(resolve.setting_names())
    agent = planetrun.load(RELEASE / "pixels")
    prediction = agent.model.imagine(np.zeros(12), [[0]])
    owners = {
        "planetrun": planetrun,
        "agent": agent,
        "model": agent.model,
        "prediction": prediction,
    }
    for owner, names in NAMES["python"].items():
        assert set(names) <= set(dir(owners[owner])), owner


@pytest.mark.parametrize("preset", NAMES["defaults"])
def test_every_changed_default_and_new_setting_has_a_migration(preset):
    migrated = flatten(resolve.saved(RELEASE, 1, {"preset": preset}).model_dump(mode="json"))
    released = NAMES["defaults"][preset]
    assert {name: migrated[name] for name in released} == released
    added = {name for name in migrated.keys() - released.keys() if migrated[name] is not None}
    assert added <= earlier_values(1, preset).keys()


def test_a_missing_setting_has_its_releases_value_and_an_unknown_one_says_to_upgrade(old):
    run = RunDir(old / "pixels")
    text = run.config.read_text()
    run.config.write_text(text.replace("camera = 0\n", ""))
    assert resolve.resolve().env.camera is None and run.read_config()[0].env.camera == 0
    assert resolve.resolve(resolve.read_file(run.config)).env.revision == 1
    run.config.write_text(text.replace("[loss]\n", "[loss]\nnovelty = 1\n"))
    message = refused("settings", run.path)
    assert "loss.novelty" in message and "upgrade planetrun" in message
