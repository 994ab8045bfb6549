"""From logs to a policy, and what is said of it without its env."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from browser import page_facts
from gymnasium.utils.env_checker import check_env
from PIL import Image
from support import (
    DOT,
    QUIET,
    TESTS,
    TOY,
    cli,
    episodes,
    json_of,
    refused,
    save,
    saved_tensors,
    snapshot,
    train,
)
from toy_envs import Dot, Spaces

import planetrun
from planetrun import images
from planetrun.config.settings import EnvSettings
from planetrun.envs import forms
from planetrun.envs.simulator import Simulator
from planetrun.evaluate import sources
from planetrun.model.rssm import DirectRSSM
from planetrun.rundir import RunDir

pytestmark = pytest.mark.usefixtures("unoptimised")

EXPERT = 17.9  # Dot's `centre` gets about this, and standing still gets 5.


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    """A plain directory, so that runs on it know no env."""
    path = tmp_path_factory.mktemp("demos")
    cli("collect", *DOT, "--policy", f"{TOY}:centre", "--episodes", 20, "--out", path)
    (path / "store.json").unlink()
    return path


@pytest.fixture(scope="module")
def copier(tmp_path_factory, demos):
    """Its model ignores actions, as one may where the state alone tells what comes next."""
    path, make, drive = (
        tmp_path_factory.mktemp("copier") / "run",
        DirectRSSM.__init__,
        DirectRSSM.drive,
    )

    def made(rssm, *arguments):
        make(rssm, *arguments)
        rssm.input.kernel[0].assign(0 * rssm.input.bias)  # The action's row.

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DirectRSSM, "__init__", made)
        patch.setattr(DirectRSSM, "drive", lambda rssm, *x: drive(rssm, *x[:2], 0 * x[2]))
        train(path, "--data", demos, "--steps", 300, set=QUIET)
    return path


def play(agent, env, seed, see=lambda env: np.float32([env.x]), goal=None):
    env.reset(seed=seed)
    agent.reset(goal=goal)
    return sum(env.step(agent.act(see(env)))[1] for _ in range(20))


def test_demonstrations_give_a_policy_as_good_as_theirs(copier):
    agent = planetrun.load(copier)
    assert np.mean([play(agent, Dot(), seed) for seed in range(100, 104)]) > EXPERT - 1


def test_a_model_that_ignores_actions_is_not_trusted_and_never_praises_what_leaves(copier):
    names = [f"{TOY}:centre", str(copier), f"{TOY}:flee", f"{TOY}:rest", "random"]
    flags = [f"--policy={name}" for name in names]
    found = json_of("judge", copier, *flags, "--episodes", 4)["policies"]
    assert [each["name"] for each in found] == names
    assert [each["left_the_data"] > 0.25 for each in found] == [False, False, True, True, True]
    assert not any(each["trusted"] for each in found)
    assert all("does not tell the logged actions from wrong" in each["reason"] for each in found)
    returns = [each["predicted_return"] for each in found]
    assert returns[:2] == pytest.approx([EXPERT] * 2, abs=1.5) and max(returns[2:]) < 6
    assert found[0]["interval"][0] <= returns[0] <= found[0]["interval"][1]
    pixels = TESTS / "fixtures/485cbcc/pixels"
    assert "needs observation 'image'" in refused("judge", copier, "--policy", pixels)


def test_reports_lead_with_the_policy_and_say_whose_the_returns_are(tmp_path, copier, chromium):
    said = cli("visualize", copier, "--episodes", 2, "--out", tmp_path / "eval").stdout
    assert said.startswith("The policy was not run in an env.") and "not the policy's" in said
    result = json.loads((tmp_path / "eval/summary.json").read_text())
    policy = result["policy"]
    assert not result["played"] and len(result["returns"]) == policy["held_out_episodes"] == 2
    assert result["held_out"] and Image.open(tmp_path / "eval/policy.gif").n_frames > 1
    assert policy["agreement"] > 0.9 and result["measured"] == "vectors"
    text = page_facts(chromium, tmp_path / "eval/report.html", 1280)["text"]
    assert policy["reason"] in said and policy["reason"] in text
    assert "Vector error 15 decisions" in said and "frame" not in said.split("GIFs")[0].lower()
    assert "prediction of vectors" in text and "5 frames" not in text
    assert text.index("Agreement") < text.index("The data's return") and "Mean return" not in text
    (group,) = json_of("compare", copier, "--out", tmp_path / "compared")["groups"]
    assert group["env"].startswith("predicted from demos") and "never played" in group["note"]
    assert group["episodes"] == 10 and group["mean"] == pytest.approx(EXPERT, abs=1.5)


@pytest.mark.filterwarnings("ignore:.*WARN")  # Of infinite bounds, and of having no registered id.
def test_the_model_is_an_env(offline_run, store):
    env = planetrun.ModelEnv(offline_run, data=store, render_mode="rgb_array")
    check_env(env)
    first = env.reset(seed=0)[0]
    assert first["state"] in [episode["state"][0] for episode in episodes(store)]
    steps = [env.step(np.float32([2 - 2 * np.sign(first["state"][0])])) for _ in range(20)]
    assert abs(steps[1][0]["state"]) < abs(first["state"]) - 0.2
    assert [step[3] for step in steps] == [False] * 19 + [True]
    doubts = [step[4]["uncertainty"] for step in steps]  # Zero while the actions are usual ones.
    assert min(doubts) >= 0 and max(doubts) > 0
    env.reset(seed=0)
    assert env.step(np.float32([9]))[4]["uncertainty"] > 1
    assert env.render().shape == (64, 64, 3)


@pytest.mark.parametrize(
    ("observation", "action"), [("robot", "multi"), ("discrete", "matrix"), ("nested", "mixed")]
)
def test_imagined_spaces_hold_what_an_agent_and_the_env_take(observation, action):
    kwargs = {"observation": observation, "action": action}
    obs = "state" if observation == "discrete" else "both"
    simulator = Simulator(EnvSettings(name=f"{TOY}:Spaces", obs=obs, kwargs=kwargs))
    spec, row = simulator.describe().spec, simulator.reset(0).row
    shown = forms.observation(spec, row)
    assert shown in forms.observation_space(spec)
    np.testing.assert_equal(spec.convert(shown), {key: row[key] for key in spec.observations})
    assert forms.action_space(spec.action).sample() in Spaces(**kwargs).action_space


def test_without_rewards_it_imitates_and_seeks_goals_also_when_exported(tmp_path, store):
    for i, episode in enumerate(episodes(store)):
        save(tmp_path / "logs", f"{i}", {key: episode[key] for key in ("image", "action")})
    run, env = tmp_path / "run", Dot()
    train(run, "--data", tmp_path / "logs", "--steps", 400, set=[*QUIET, "train.batch_size=8"])
    agent = planetrun.load(run)
    for place in (-0.4, 0.6):
        env.x = place
        goal = env.render()
        play(agent, env, 0, Dot.render, goal)
        assert env.x == pytest.approx(place, abs=0.15)

    goal = images.resize(goal, 64, 64)  # A run on logs knows no other size.
    cli("export", run, "--out", tmp_path / "model")
    graphs, frame = tf.saved_model.load(tmp_path / "model").signatures, np.flip(goal, 1)
    inputs = {"image": tf.constant(frame)}
    sought = graphs["seek"](
        **inputs, goal_image=tf.constant(goal), **graphs["initial_goal_state"]()
    )
    copied = graphs["act"](**inputs, **graphs["initial_state"]())
    for exported, aim in ((sought, goal), (copied, None)):
        agent.reset(goal=aim)
        np.testing.assert_allclose(exported["action"], agent.act(frame), atol=0.05)
    assert sought["action"] > 3

    Image.fromarray(goal).save(tmp_path / "goal.png")
    flags = "--goal", tmp_path / "goal.png", "--episodes", 1
    assert "needs an env" in refused("visualize", run, *flags)
    (score,) = json_of("visualize", run, "--env", f"{TOY}:Dot", *flags)["returns"]
    assert score == pytest.approx(20 * 0.4, abs=3)


def test_a_goal_is_read_as_users_save_it(tmp_path, store, offline_run):
    spec, file = RunDir(offline_run).read_config()[1], min(store.glob("*.npz"))
    last = {key: np.load(file)[key][-1] for key in ("image", "state")}
    np.testing.assert_equal(sources.read_goal(file, spec, 100), last)
    picture, exif = Image.fromarray(last["image"]).resize((128, 128), 0), Image.Exif()
    exif[0x0112] = 6  # As a phone saves a photo that it shows turned clockwise.
    picture.convert("RGBA").rotate(90).save(tmp_path / "a.PNG", exif=exif)
    found = sources.read_goal(tmp_path / "a.PNG", spec, 100)
    np.testing.assert_equal(found, {"image": last["image"]})
    with pytest.raises(planetrun.PlanetrunError, match="neither a picture nor"):
        sources.read_goal(store / "store.json", spec, 100)
    with pytest.raises(planetrun.PlanetrunError, match="none of the run's observations"):
        planetrun.load(offline_run).reset(goal={"photo": last["image"]})
    with pytest.raises(planetrun.PlanetrunError, match="no landmarks"):
        planetrun.load(TESTS / "fixtures/485cbcc/pixels").reset(goal=last["image"])


def test_demos_lead_an_online_run_from_its_first_episode(tmp_path, demos, online_run):
    early = [*QUIET, "train.early_ratio=0.1", "train.eval_every=0"]
    train(tmp_path / "run", *DOT, "--demos", demos, "--env-steps", 20, set=early)
    (played,) = episodes(tmp_path / "run/episodes")
    assert played["reward"].sum() > EXPERT - 2
    shutil.copytree(online_run, tmp_path / "other")
    assert "--init" in refused("train", "--logdir", tmp_path / "other", "--demos", demos)


def test_init_takes_what_fits_names_the_rest_and_only_reads(tmp_path, copier, demos, caplog):
    for i, episode in enumerate(episodes(demos)[:3]):
        save(tmp_path / "logs", f"{i}", episode | {"action": episode["action"].repeat(2, 1)})
    before, run = snapshot(copier), tmp_path / "run"
    flags = "train", "--logdir", run, "--data", tmp_path / "logs", "--steps", 0
    assert "is not a run" in refused(*flags, "--init", demos) and not run.exists()
    cli(*flags, "--init", copier, set=QUIET)
    assert "world.rssm.input" in caplog.text and "world.rssm.cell" not in caplog.text
    old, new = saved_tensors(copier), saved_tensors(run)
    for part in ("rssm/cell/gates/kernel", "vectors/scale", "head/out/kernel"):
        key = f"networks/world/{part}/.ATTRIBUTES/VARIABLE_VALUE"
        np.testing.assert_array_equal(old[key], new[key])
    assert not new["optimizers/model/count/.ATTRIBUTES/VARIABLE_VALUE"]
    assert RunDir(run).read_config()[0].preset == "debug" and snapshot(copier) == before
    assert "train.init" in refused(*flags, "--init", run)
