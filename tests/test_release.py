"""Holds today's code to what each release stored and computed."""

import functools
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import (
    BRIEF,
    DOT,
    QUIET,
    TESTS,
    TOY,
    cli,
    episodes,
    json_of,
    metrics,
    refused,
    snapshot,
)
from toy_envs import ACTIONS

import planetrun
from planetrun.config import resolve
from planetrun.config.migrations import earlier_values
from planetrun.data import replay
from planetrun.data.store import Store
from planetrun.data.windows import Sampler
from planetrun.loading import load_trained
from planetrun.rundir import RunDir
from planetrun.trees import flatten

FIRST, SECOND = TESTS / "fixtures/485cbcc", TESTS / "fixtures/ef7444d"
VERSIONS = {FIRST: 1, SECOND: 2}
SWEPT = "sweep/default_toy_envs-Ledge_seed1"
# Where each run's logs are. The other runs collected their own.
LOGS = {
    "imitation": "shown",
    "offline": "store",
    "demos": "demos-store",
    "goals": "wandering",
    "small": "small-moves",
    "planet": "store",
}
RUNS = [(FIRST, name) for name in ("pixels", "discrete", "planet")] + [
    (SECOND, name) for name in ("pixels", "discrete", *LOGS)
]
# Exporting takes the time, so of the second release one run of each kind does it.
EXPORTED = {"imitation", "demos", "planet"}


def named(value):
    return getattr(value, "name", value)


def copied(release, tmp_path):
    """A copy, whose runs find their logs in it."""
    copy = shutil.copytree(release, tmp_path / "old")
    for path in copy.glob("*/config.toml"):
        path.write_text(path.read_text().replace(f"/tmp/planetrun-{release.name}", str(copy)))
    return copy


def folder(name):
    return SWEPT if name == "discrete" else name


def first_episode(release, name):
    return episodes(release / LOGS.get(name, f"{folder(name)}/episodes"))[0]


@functools.cache
def numbers(release):
    return dict(np.load(release / "numbers.npz"))


def assert_released(release, name, value, tolerance=1e-4):
    np.testing.assert_allclose(value, numbers(release)[name], 0, tolerance, err_msg=name)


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


class AsReleased(Sampler):
    """Draws the windows and the noise that the releases did, of which some went unused."""

    def _places(self, rows):
        return rows

    def _starts(self, rng, anchors, rows):
        starts = anchors - rng.integers(self._length, size=self.size)
        return np.clip(starts, 0, np.maximum(rows - self._length, 0))

    def batch(self, step, share=slice(None)):
        ours, critic = self._noise, self._settings.critic
        length, size = ours["frames"][0], self._spec.action.size
        self._noise = {
            "latent": (1 + critic.imagined_updates, *ours["latent"]),
            "action": (critic.updates + 2 * critic.imagined_updates, length, size),
            "frames": (length,),
        }
        batch, self._noise = super().batch(step, share), ours
        drawn = batch["noise"]
        return batch | {"noise": {"latent": drawn["latent"][:, 0], "frames": drawn["frames"]}}


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(("release", "name"), RUNS, ids=named)
def test_a_run_predicts_acts_exports_and_resumes_as_it_did(tmp_path, monkeypatch, release, name):
    old, check = copied(release, tmp_path), functools.partial(assert_released, release)
    run, episode = old / folder(name), first_episode(release, name)
    agent = planetrun.load(run, settings={"planner.sample_latents": False})
    seen = agent.model.observe(episode, episode["action"])
    future = agent.model.imagine(seen.states[1], episode["action"][2:4])
    found = {"states": seen.states, "future": future.states, "terminals": future.terminals}
    found |= {"rewards": seen.rewards} if "reward" in episode else {}
    for key, value in (found | future.observations).items():
        check(f"{name}/{key}", value.astype(float), 1 if value.dtype == np.uint8 else 1e-4)
    rows = [{key: episode[key][row] for key in future.observations} for row in (0, 1, 2, -1)]
    if name != "small":  # Its bounds were a guess.
        check(f"{name}/actions", [agent.act(row) for row in rows[:3]], 1e-3)
    if release == FIRST or name in EXPORTED:
        cli("export", run, "--out", old / "new")
        check(f"{name}/first_action", exported_action(old / "new", rows[0]), 1e-3)
    if name == "goals":
        agent.reset(goal=rows[-1])
        check(f"{name}/seeking", [agent.act(row) for row in rows[:3]], 1e-3)

    if name != "planet":  # The others have networks that were replaced.
        return
    monkeypatch.setattr(replay, "Sampler", AsReleased)
    # The optimizers' state, the split and the priorities all shape these updates.
    before = metrics(run)
    offline = ["train.online=false", "data.validation_share=0"] * (run / "episodes").exists()
    cli("train", "--logdir", run, "--steps", before[-1]["step"] + 6, set=offline)
    resumed = planetrun.load(run).model.observe(episode, episode["action"]).states
    assert np.abs(resumed - seen.states).max() > 5e-3
    check(f"{name}/resumed", resumed, 2e-4)
    assert metrics(run)[: len(before)] == before


def first_return(run, number):
    return episodes(run / "episodes")[number]["reward"].sum()


# With one env, episodes overlap with updates from the fifth on.
SUCCESSOR = ["env.workers=1", "train.log_every=2", "train.update_ratio=0.2", *QUIET]


def test_a_run_whose_networks_were_replaced_is_kept_and_passes_on_its_episodes(tmp_path):
    run, row = copied(SECOND, tmp_path) / "demos", first_episode(SECOND, "demos")["state"][0]
    cli("collect", *DOT, "--episodes", 3, "--out", run / "episodes", set=["env.image_size=16"])
    assert_released(SECOND, "demos/first_action", planetrun.load(run).act(row), 1e-3)
    before = snapshot(run)
    assert "action_repeat" in refused("train", "--logdir", run, set=["env.action_repeat=3"])
    assert snapshot(run) == before

    said = cli("train", "--logdir", run, "--env-steps", 140, set=SUCCESSOR).stderr
    assert "earlier release" in said and str(run / "released-2") in said
    for path, contents in before.items():
        if path.parent != run / "episodes" and path.name != ".lock":
            assert (run / "released-2" / path.relative_to(run)).read_bytes() == contents
    assert_released(SECOND, "demos/first_action", planetrun.load(run / "released-2").act(row), 1e-3)
    assert RunDir(run).version() == 3 and first_return(run, 6) > 17


def test_init_from_such_a_run_learns_from_its_episodes_before_acting(tmp_path):
    source, run = copied(SECOND, tmp_path) / "demos", tmp_path / "new"
    before, flags = snapshot(source), ("--init", source, "--env", f"{TOY}:Dot", "--env-steps", 20)
    settings = ["env.workers=1", "train.early_ratio=0", "train.eval_every=0", *QUIET]
    assert "earlier release" in cli("train", "--logdir", run, *flags, set=settings).stderr
    assert metrics(run)[-1]["step"] >= 545 and first_return(run, 0) > 17
    assert snapshot(source) == before


def logged_range(directory):
    actions = np.concatenate([episode["action"][1:] for episode in episodes(directory)])
    return tuple(actions.min(axis=0).tolist()), tuple(actions.max(axis=0).tolist())


def test_a_run_whose_bounds_were_guessed_keeps_to_the_range_of_its_logs(tmp_path):
    old, places = copied(SECOND, tmp_path), first_episode(SECOND, "small")["state"]
    low, high = np.float32(logged_range(old / "small-moves"))
    agent = planetrun.load(old / "small")
    copying = [agent.act(place) for place in places[:3]]
    earlier = numbers(SECOND)["small/actions"]
    np.testing.assert_allclose(copying, np.clip(earlier, low, high), atol=1e-5)

    agent.reset(goal=places[-1])
    seeking = np.array([agent.act(place) for place in places[:3]])
    assert np.abs(numbers(SECOND)["small/seeking"]).max() > 0.1
    assert ((low <= seeking) & (seeking <= high)).all()
    cli("export", old / "small", "--out", old / "new")
    np.testing.assert_allclose(exported_action(old / "new", {"state": places[0]}), copying[0], 1e-4)


@pytest.mark.usefixtures("unoptimised")
def test_such_a_run_is_kept_whole_when_it_is_trained_further_on_its_logs(tmp_path):
    old, place = copied(SECOND, tmp_path), first_episode(SECOND, "small")["state"][0]
    before = planetrun.load(old / "small").act(place)
    cli("train", "--logdir", old / "small", "--steps", 2, set=[*QUIET, *BRIEF])
    assert RunDir(old / "small").read_config()[1].action.bounds == logged_range(old / "small-moves")
    np.testing.assert_array_equal(planetrun.load(old / "small/released-2").act(place), before)


def test_without_its_logs_such_a_run_predicts_and_asks_for_bounds_to_act(tmp_path):
    old, episode = copied(SECOND, tmp_path), first_episode(SECOND, "small")
    run, moved = old / "small", shutil.move(old / "small-moves", tmp_path / "moved")
    # Other logs in the same place say nothing of this run's.
    (old / "small-moves").mkdir()
    np.savez(old / "small-moves/0", state=episode["state"], action=40 * episode["action"])
    agent = planetrun.load(run)
    assert_released(SECOND, "small/states", agent.model.observe(episode, episode["action"]).states)
    for goal in None, episode["state"][-1]:
        with pytest.raises(planetrun.PlanetrunError, match=r"env\.action_bounds"):
            agent.reset(goal=goal)
            agent.act(episode["state"][0])
    assert "env.action_bounds" in refused("export", run, "--out", tmp_path / "out")

    told = planetrun.load(run, settings={"env.action_bounds": [[0.01, -0.002], [0.02, -0.001]]})
    expected = np.clip(numbers(SECOND)["small/first_action"], [0.01, -0.002], [0.02, -0.001])
    np.testing.assert_allclose(told.act(episode["state"][0]), expected, atol=1e-5)
    assert load_trained(run, data=moved).spec.action.bounds == logged_range(moved)


@pytest.mark.parametrize(("release", "name"), [(FIRST, "pixels"), (SECOND, "imitation")], ids=named)
def test_its_export_still_acts_and_can_be_replaced(tmp_path, release, name):
    old = copied(release, tmp_path)
    row = {key: x[0] for key, x in first_episode(release, name).items() if x.ndim}
    assert_released(release, f"{name}/first_action", exported_action(old / "export", row), 1e-3)
    cli("export", old / "pixels", "--out", old / "export", set=["planner.method=policy"])
    graph = "export/saved_model.pb"
    assert (old / graph).read_bytes() != (release / graph).read_bytes()


@pytest.mark.parametrize(("release", "score"), [(FIRST, 30), (SECOND, 3)], ids=named)
def test_its_store_sweep_and_reports_stay_usable(tmp_path, release, score):
    old = copied(release, tmp_path)
    dot = ("--env", "toy_envs:Dot", "--obs", "both", "--set", "env.image_size=16")
    cli("collect", *dot, "--episodes", 1, "--out", old / "store")
    assert json_of("inspect", old / "store")["episodes"] == 6

    run = old / SWEPT
    before = snapshot(run)
    cli("sweep", old / "sweep.toml", "--out", old / "sweep")
    assert snapshot(run) == before
    (group,) = json_of("compare", old / "sweep", run, "--out", old / "compared")["groups"]
    assert (group["mean"], group["env_steps"]) == (score, 62)
    assert len(list(old.glob("compared/tensorboard/*"))) == 1

    (run / "eval/episode-007.gif").write_text("the user's")
    assert json_of("visualize", run, "--episodes", 1)["returns"] == [score]
    left = sorted(path.name for path in run.glob("eval/episode-*.gif"))
    assert left == ["episode-000.gif", "episode-007.gif"]


def test_its_store_of_dict_actions_opens_whole_and_takes_more(tmp_path):
    store = copied(SECOND, tmp_path) / "dict-store"
    action = Store(store).record().spec.action
    assert [part.name for part in action.parts] == ["arm.0", "arm.1", "grip"]
    assert action.to_env(episodes(store)[0]["action"][1]) in ACTIONS["mixed"]
    spaces = ["env.kwargs.observation=discrete", "env.kwargs.action=mixed"]
    flags = "--env", "toy_envs:Spaces", "--obs", "state", "--episodes", 1
    cli("collect", *flags, "--out", store, set=spaces)
    assert json_of("inspect", store)["episodes"] == 4


def test_its_recorded_and_imported_stores_take_more_and_nothing_twice(tmp_path):
    old = copied(SECOND, tmp_path)
    cli("import", old / "logs", "--out", old / "wandering", "--alignment", "before")
    assert len(episodes(old / "wandering")) == 5
    row = {key: first_episode(SECOND, "imitation")[key][0] for key in ("camera", "place")}
    with planetrun.Recorder(old / "shown") as recorder:
        recorder.reset(row)
        recorder.step([2.0], row)
    assert json_of("inspect", old / "shown")["episodes"] == 5


@pytest.mark.parametrize("release", VERSIONS, ids=named)
def test_every_changed_default_and_new_setting_has_a_migration(release):
    version = VERSIONS[release]
    for preset, defaults in json.loads((release / "names.json").read_text())["defaults"].items():
        saved = resolve.saved(release, version, {"preset": preset})
        migrated = flatten(saved.model_dump(mode="json"))
        # These shaped only the training of replaced networks.
        losses = (f"loss.{x}" for x in ("imitation", "clutter_limit", "value", "actions"))
        for name in (*losses, "critic.pessimism"):
            defaults.pop(name, None)
        assert {name: migrated[name] for name in defaults} == defaults
        added = {name for name in migrated.keys() - defaults.keys() if migrated[name] is not None}
        assert added <= earlier_values(version, preset).keys()


def test_a_missing_setting_has_its_releases_value_and_an_unknown_one_says_to_upgrade(tmp_path):
    run = RunDir(copied(FIRST, tmp_path) / "pixels")
    text = run.config.read_text()
    run.config.write_text(text.replace("camera = 0\n", ""))
    assert resolve.resolve().env.camera is None and run.read_config()[0].env.camera == 0
    assert resolve.resolve(resolve.read_file(run.config)).env.revision == 1
    run.config.write_text(text.replace("[loss]\n", "[loss]\nnovelty = 1\n"))
    message = refused("settings", run.path)
    assert "loss.novelty" in message and "upgrade planetrun" in message
