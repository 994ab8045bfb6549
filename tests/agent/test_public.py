import shutil

import numpy as np
import pytest
import tensorflow as tf
from support import ALONE, TESTS, episodes, folded_inputs, json_of, metrics, summaries
from toy_envs import Dot

import planetrun
from planetrun.agent.runner import Runner
from planetrun.data.rollout import evaluation_seeds
from planetrun.loading import load_trained
from planetrun.policy.controller import Controller


def play(agent, seed):
    env, total, done = Dot(), 0.0, False
    env.reset(seed=seed)
    agent.reset()
    while not done:
        _, reward, _, done, _ = env.step(agent.act(env.render()))
        total += reward
    return total


def test_a_bare_checkpoint_plays_as_visualize_does(tmp_path, online_run):
    shutil.copy(online_run / "config.toml", tmp_path)
    shutil.copytree(online_run / "checkpoints", tmp_path / "checkpoints")
    agent = planetrun.load(tmp_path)
    expected = json_of("visualize", tmp_path, "--episodes", 2, "--seed", 3, set=ALONE)["returns"]
    assert [play(agent, seed) for seed in evaluation_seeds(3, 2)] == pytest.approx(
        expected, abs=0.05
    )
    assert agent.action_repeat == 1


def test_the_best_checkpoint_is_the_best_evaluated_one(tmp_path, online_run):
    scores = [row["eval/score"] for row in metrics(online_run) if "eval/score" in row]
    agent = planetrun.load(online_run, checkpoint="best")
    assert len(scores) == len(summaries(online_run)["eval/score"]) == 3
    best = "visualize", online_run, "--checkpoint=best", "--episodes=2", "--out", tmp_path
    assert json_of(*best)["mean_return"] == pytest.approx(max(scores), abs=0.01)
    assert [play(agent, seed) for seed in evaluation_seeds(0, 2)] == pytest.approx(
        json_of(*best, set=ALONE)["returns"], abs=0.01
    )


@pytest.mark.parametrize("method", ["policy", "mppi"])
def test_other_ways_to_act(online_run, method):
    assert 0 < play(planetrun.load(online_run, settings={"planner.method": method}), 0) <= 20


def test_another_decision_needs_no_other_program(offline_run, store):
    _, _, spec, agent, _ = load_trained(offline_run)
    runner, episode = Runner(agent.policy(), spec), episodes(store)[0]
    seen = {key: episode[key][:2] for key in spec.observations}
    assert folded_inputs(runner.decide, seen, runner.initial_state(2), {}) == 0


def test_a_decision_compiles_under_xla_and_matches(online_run, store, monkeypatch):
    # XLA would draw other candidates from the same seed.
    monkeypatch.setattr(
        tf.random,
        "stateless_normal",
        lambda shape, seed: np.random.default_rng(0).standard_normal(shape, np.float32),
    )
    _, _, spec, agent, _ = load_trained(online_run)
    seen, previous = {"image": episodes(store)[0]["image"][:2]}, np.zeros((2, 1), np.float32)
    runners = [Runner(agent.policy(), spec, xla=x) for x in (False, True)]
    plain, compiled = (runner(seen, previous, None) for runner in runners)
    np.testing.assert_allclose(*(runners[0].belief(x[1]) for x in (compiled, plain)), atol=1e-4)
    np.testing.assert_allclose(compiled[0], plain[0], atol=1e-3)


def test_sampled_latents_are_new_at_each_decision(online_run):
    _, settings, spec, agent, _ = load_trained(online_run)
    # No spread and no proposals, so that every candidate is the start at any time.
    fixed = {"std": 0.0, "iterations": 1, "policy_candidates": 0}

    def scores(sample_latents):
        planner = settings.planner.model_copy(update=fixed | {"sample_latents": sample_latents})
        policy = Controller(agent.networks, settings.model_copy(update={"planner": planner}), spec)
        belief = policy.initial_state(1)["belief"]
        return [policy.candidates(belief, policy.noise(time))[1][0, 0] for time in (0, 0, 1)]

    first, again, second = scores(True)
    assert first == again != second
    assert len(set(map(float, scores(False)))) == 1


def test_it_plans_for_a_users_objective(online_run):
    def objective(futures):
        assert futures.observations["image"].shape == (16, 2, 64, 64, 3)
        return -np.square(futures.actions - 3.5).sum((1, 2))

    agent = planetrun.load(online_run, objective=objective, settings={"planner.iterations": 6})
    assert agent.act(np.zeros((96, 96, 3), np.uint8)) == pytest.approx([3.5], abs=0.3)


def test_observe_and_imagine(offline_run, store):
    episode, agent = episodes(store)[0], planetrun.load(offline_run)
    seen = agent.model.observe(episode, episode["action"])
    assert np.abs(seen.observations["state"] - episode["state"]).mean() < 0.1
    as_list = [
        {"image": i, "state": s} for i, s in zip(episode["image"], episode["state"], strict=True)
    ]
    np.testing.assert_array_equal(
        agent.model.observe(as_list, episode["action"][1:]).states, seen.states
    )
    futures = agent.model.imagine(seen.states[5], np.float32([[[0]] * 3, [[4]] * 3]))
    assert futures.rewards.shape == futures.terminals.shape == (2, 3)
    alone = agent.model.imagine(seen.states[5], np.float32([[4]] * 3))
    np.testing.assert_allclose(alone.states, futures.states[1], atol=1e-5)
    assert not np.allclose(alone.states, futures.states[0], atol=1e-3)
    agent.act(as_list[0])
    np.testing.assert_allclose(agent.state, seen.states[0], atol=1e-5)


def test_best_is_the_last_offline_and_needs_an_evaluation_online(tmp_path, offline_run, online_run):
    assert load_trained(offline_run, "best").step == 200
    shutil.copytree(online_run, tmp_path / "run", ignore=shutil.ignore_patterns("best"))
    with pytest.raises(planetrun.PlanetrunError, match="never evaluated"):
        planetrun.load(tmp_path / "run", checkpoint="best")


def test_uncertainty_is_of_the_last_observation(online_run):
    agent, frame = planetrun.load(online_run), episodes(online_run / "episodes")[-1]["image"][3]
    found = [agent.uncertainty]
    for shown in (frame, 0 * frame, frame):
        agent.act(shown)
        found.append(agent.uncertainty)
    assert found[0] == 0 < found[1] == found[3] < 1 < found[2]
    assert planetrun.load(TESTS / "fixtures/485cbcc/pixels").uncertainty is None


def test_mistakes_are_named(offline_run):
    agent, image = planetrun.load(offline_run), np.zeros((64, 64, 3), np.uint8)
    for call, expected in [
        (lambda: agent.act(image), r"dict with \['image', 'state'\]"),
        (lambda: agent.act({"image": image, "state": [0, 0]}), r"'state' should be a vector"),
        (lambda: agent.act({"image": image, "state": [np.nan]}), "NaN"),
        (lambda: agent.model.imagine(np.zeros(3), [[0]]), r"shape \[96\]"),
        (lambda: planetrun.load(offline_run, settings={"model.deter_size": 9}), "deter_size"),
    ]:
        with pytest.raises(planetrun.PlanetrunError, match=expected):
            call()


def test_the_planner_keeps_to_the_policy_where_the_model_sees_no_difference(online_run):
    _, settings, spec, agent, _ = load_trained(online_run)
    planner = settings.planner.model_copy(update={"elites": 1})
    settings, found = settings.model_copy(update={"planner": planner}), []
    for slope in (0, 100, -100):
        policy = Controller(agent.networks, settings, spec)
        policy._score = lambda _, actions, __, slope=slope: slope * actions[:, :, 0, 0]
        state = policy.initial_state(1) | {"time": tf.zeros(1, tf.int32)}
        found.append(policy.proposals(state["belief"], state, policy.noise(0))[0].numpy().ravel())
    (planned, own), (up, _), (down, _) = found
    assert planned == pytest.approx(own, abs=1e-6)
    assert up >= min(1, own + 0.05) and down <= max(-1, own - 0.05)  # Actions end at -1 and 1.
