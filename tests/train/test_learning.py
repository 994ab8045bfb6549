"""Tasks that must be learned."""

import pytest
from support import (
    DOT,
    QUIET,
    STEADY,
    TOY,
    cli,
    episodes,
    finish,
    json_of,
    metrics,
    start,
    train,
)

import planetrun
from planetrun.rundir import RunDir


def test_the_default_preset_learns(tmp_path):
    cli("train", "--logdir", tmp_path, *DOT, "--env-steps", 1400, set=QUIET)
    assert metrics(tmp_path)[-1]["eval/score"] > 17  # Random actions get about 6.


def test_the_dot_is_centred_from_pixels(tmp_path):
    settings = [
        *QUIET,
        "train.update_ratio=2",
        "train.batch_size=8",
        "explore.random_episodes=6",  # Two may leave one end of the line unseen.
        "critic.discount=0.9",  # At 0.99, Q is still rising after this preset's 800 steps of it.
    ]
    train(tmp_path, "--env", f"{TOY}:Dot", "--env-steps", 400, set=settings)
    result = json_of("visualize", tmp_path, "--episodes", 6)
    assert result["random_mean_return"] < 10 and result["mean_return"] > 16.5  # 20 is out of reach.
    model, episode = planetrun.load(tmp_path).model, episodes(tmp_path / "episodes")[-1]
    centred = model.observe(episode, episode["action"]).states[-1]
    frames = model.imagine(centred, [[[0]] * 2, [[4]] * 2]).observations["image"][:, -1]
    left, right = frames[..., 0].sum(axis=1).argmax(axis=1)
    assert left < 32 < right


@pytest.mark.parametrize("critic", ["true", "false"])
def test_a_constant_reward_until_failure_is_solved(tmp_path, critic):
    settings = [
        *QUIET,
        f"critic.enabled={critic}",
        "train.update_ratio=1.5",
        "train.batch_size=16",
        "planner.horizon=3",
        "explore.random_episodes=12",
    ]
    train(tmp_path, "--env", f"{TOY}:Ledge", "--obs", "state", "--env-steps", 400, set=settings)
    assert metrics(tmp_path)[-1]["eval/score"] == 30
    if critic == "true":
        assert RunDir(tmp_path).read_config()[0].critic.discount == 0.99
        assert json_of("visualize", tmp_path, "--episodes", 1, set=["planner.method=policy"])[
            "returns"
        ] == [30]


def test_bfloat16_stays_finite_and_learns(tmp_path, store, offline_run):
    # With AVX-512 but no bfloat16 instructions, oneDNN takes seconds for each of these updates.
    plain, settings = {"TF_ENABLE_ONEDNN_OPTS": "0"}, ["train.precision=bfloat16", STEADY, *QUIET]
    flags = "--logdir", tmp_path, "--preset", "debug", "--data", store, "--steps", 200
    assert "in bfloat16" in finish(start("train", *flags, set=settings, env=plain))
    (first, last), exact = metrics(tmp_path), metrics(offline_run)[-1]
    assert last["updates/skipped"] == 0 and last["loss/total"] < first["loss/total"] / 2
    assert last["loss/total"] != exact["loss/total"]
    assert last["loss/total"] == pytest.approx(exact["loss/total"], rel=0.2)
