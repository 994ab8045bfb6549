import functools
import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from support import ALONE, BRIEF, QUIET, TESTS, TOY, cli, episodes, json_of, refused, train
from toy_envs import Dot, Spaces

import planetrun
from planetrun.data.rollout import evaluation_seeds
from planetrun.export.policy import Policy
from planetrun.trees import by_key

PLAY = """
import sys
sys.modules["planetrun"] = None  # Makes importing it fail.
import tensorflow as tf
from toy_envs import Dot

model, env = tf.saved_model.load(sys.argv[1]), Dot()
for seed in sys.argv[2:]:
    env.reset(seed=int(seed))
    state, total = model.signatures["initial_state"](), 0
    for _ in range(20):
        state = model.signatures["act"](image=tf.constant(env.render()), **state)
        total += env.step(state.pop("action").numpy())[1]
    print(total)
"""


def test_an_export_scores_as_the_run_does_without_planetrun(tmp_path, online_run):
    cli("export", online_run, "--out", tmp_path / "model", set=["planner.method=policy"])
    cli("export", online_run, "--out", tmp_path / "model")
    command = [sys.executable, "-c", PLAY, tmp_path / "model", *map(str, evaluation_seeds(0, 2))]
    returns = list(map(float, subprocess.check_output(command, cwd=TESTS).split()))
    shown = json_of("visualize", online_run, "--episodes", 2, "--out", tmp_path / "eval", set=ALONE)
    assert returns == pytest.approx(shown["returns"], abs=0.05)
    description = json.loads((tmp_path / "model/planetrun.json").read_text())
    assert (description["format_version"], description["action_repeat"]) == (2, 1)
    assert "other files" in refused("export", online_run, "--out", tmp_path)


def test_preset_planet_trains_and_exports_its_compiled_planner(tmp_path, store):
    small = ["model.channels=2", "train.batch_size=2", "train.sequence_length=3"]
    small += ["model.deter_size=8", "model.hidden_size=8", "planner.iterations=2", *QUIET]
    run, flags = tmp_path / "run", ("--preset", "planet", "--obs", "pixels", "--steps", 3)
    cli("train", "--logdir", run, "--data", store, *flags, set=small)
    cli("export", run, "--out", tmp_path / "model")
    model, env = tf.saved_model.load(str(tmp_path / "model")), Dot()
    env.reset(seed=0)
    state = model.signatures["initial_state"]()
    action = model.signatures["act"](image=tf.constant(env.render()), **state)["action"]
    np.testing.assert_allclose(action, planetrun.load(run).act(env.render()), atol=1e-3)


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize(
    ("observation", "obs", "action"),
    [("robot", "both", "multi"), ("discrete", "state", "matrix"), ("nested", "both", "mixed")],
)
def test_unusual_spaces_work_from_training_to_gifs_and_export(tmp_path, observation, obs, action):
    run, settings = (
        tmp_path / "run",
        [f"env.kwargs.observation={observation}", f"env.kwargs.action={action}"],
    )
    settings += [*BRIEF, "train.averaging=0"]
    train(run, "--env", f"{TOY}:Spaces", "--obs", obs, "--env-steps", 30, set=settings)
    assert {len(episode["action"]) - 1 for episode in episodes(run / "episodes")} == {1, 5, 9}
    assert sorted(json_of("visualize", run, "--episodes", 3)["returns"]) == [1, 5, 9]
    assert all(Image.open(path).n_frames > 1 for path in run.glob("eval/prediction-*.gif"))
    cli("export", run, "--out", tmp_path / "model")
    model, agent, env = (
        tf.saved_model.load(tmp_path / "model"),
        planetrun.load(run),
        Spaces(observation, action),
    )
    inputs = json.loads((tmp_path / "model/planetrun.json").read_text())["inputs"]
    seen = env.reset(seed=0)[0]
    flat = by_key(seen, [i["key"] for i in inputs.values()])
    given = {name: tf.constant(flat[i["key"]], i["dtype"]) for name, i in inputs.items()}
    output = model.signatures["act"](**given, **model.signatures["initial_state"]())
    exported = tf.nest.map_structure(lambda x: x.numpy(), model.env_action(output["action"]))
    assert agent.act(seen) in env.action_space and exported in env.action_space
    np.testing.assert_allclose(output["state_belief"], agent.state, atol=2e-3)
    assert output["state_uncertainty"].numpy() == pytest.approx(agent.uncertainty, 1e-3)
    cli("export", run, "--out", tmp_path / "model", "--format=litert")
    assert not (tmp_path / "model/saved_model.pb").exists()
    agent.reset()
    ours, theirs = Policy(tmp_path / "model").act(seen), agent.act(seen)
    assert ours in env.action_space and type(ours) is type(theirs)
    tf.nest.map_structure(functools.partial(np.testing.assert_allclose, atol=1e-4), ours, theirs)
