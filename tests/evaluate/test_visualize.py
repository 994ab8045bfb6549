import shutil

import av
import numpy as np
import pytest
from browser import page_facts
from PIL import Image
from support import (
    TOY,
    cli,
    episodes,
    json_of,
    metrics,
    picture,
    refused,
    save,
    summaries,
    train,
)

import planetrun
from planetrun.agent.forecast import Forecast

pytestmark = pytest.mark.usefixtures("unoptimised")

NAME = '<img src=x onerror="document.title=1"> $_$'


@pytest.fixture(scope="module")
def shown(tmp_path_factory, online_run):
    run = shutil.copytree(online_run, tmp_path_factory.mktemp("shown") / NAME)
    return run / "eval", json_of("visualize", run, "--episodes", 3)


def test_it_writes_the_score_gifs_plots_and_rewards(shown):
    out, result = shown
    assert result["mean_return"] == pytest.approx(np.mean(result["returns"]))
    assert result["interval"][0] < result["mean_return"] < result["interval"][1]
    for number, total in enumerate(result["returns"]):
        rewards = np.load(out / f"rewards/episode-{number:03d}.npz")
        assert rewards["true"].shape == rewards["pred"].shape == (20,)
        assert rewards["true"].sum() == pytest.approx(total)
        assert Image.open(out / f"prediction-{number:03d}.gif").n_frames > 10
    assert len(list(out.glob("episode-*.gif"))) == len(list(out.glob("reward-*.png"))) == 3
    with av.open(out / "prediction-000.mp4") as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    gif = Image.open(out / "prediction-000.gif").convert("RGB")
    shrunk = np.array(Image.fromarray(frames[0]).resize(gif.size, Image.NEAREST), float)
    assert len(frames) == 21 and np.abs(shrunk - np.array(gif)).mean() < 4
    found = summaries(out)
    assert [v.simple_value for _, v in found["episodes/score"]] == pytest.approx(result["returns"])
    assert picture(found["episodes/video_prediction"][0][1]).format == "GIF"


@pytest.mark.parametrize("width", [1280, 360])
def test_the_report_opens_offline_and_keeps_names_as_text(shown, chromium, width):
    facts = page_facts(chromium, shown[0] / "report.html", width)
    assert facts["title"] == f"{NAME} · planetrun" and facts["headings"][0] == NAME
    assert {"Learning curves", "Error by horizon", "What the planner considered"} < set(
        facts["headings"]
    )
    assert facts["images"] > 15 and facts["broken"] == facts["external"] == 0
    assert facts["width"] <= width and "Random policy" in facts["text"]


def test_stored_episodes_report_their_returns_and_the_baseline(tmp_path, offline_run, store):
    result = json_of("eval", offline_run, "--data", store, "--episodes", 2, "--out", tmp_path)
    stored = episodes(store)[:2]
    assert result["returns"] == pytest.approx([episode["reward"].sum() for episode in stored])
    errors = result["open_loop"]
    assert errors["horizon"] == list(range(1, 16))
    # With 21 rows, predictions start at rows 4 and 5.
    pairs = [(e["image"][t] / 255, e["image"][t + 3] / 255) for e in stored for t in (4, 5)]
    assert errors["frame_baseline"][2] == pytest.approx(
        np.mean([np.square(a - b) for a, b in pairs]), rel=1e-4
    )
    model, misses = planetrun.load(offline_run).model, []
    for episode in stored:
        states = model.observe(episode, episode["action"]).states
        for t in (4, 5):
            rewards = model.imagine(states[t], episode["action"][t + 1 : t + 16]).rewards
            misses.append(abs(rewards - episode["reward"][t + 1 : t + 16]))
    np.testing.assert_allclose(errors["reward_error"], np.mean(misses, axis=0), atol=1e-4)
    assert np.mean(errors["reward_error"]) < np.mean(errors["reward_baseline"])
    assert not result["held_out"]
    cli("eval", offline_run, "--data", store, "--episodes", 1, "--out", tmp_path)
    assert len(list(tmp_path.glob("episode-*.gif"))) == 1


def test_open_loop_predictions_never_see_what_they_predict(offline_run, store):
    model, episode = planetrun.load(offline_run).model, episodes(store)[0]
    blinded = episode | {key: episode[key].copy() for key in ("image", "state")}
    blinded["image"][5:] = blinded["state"][5:] = 0
    real, blind = (
        Forecast(model._predictor, model._spec, e).observations(21)["state"]
        for e in (episode, blinded)
    )
    np.testing.assert_allclose(real[:20], blind[:20], atol=1e-6)
    assert abs(real[20] - blind[20]) > 1e-3


def test_another_env_is_refused(tmp_path, online_run):
    message = refused("visualize", online_run, "--env", f"{TOY}:Spaces", "--out", tmp_path / "new")
    assert "'image' as uint8 [64, 64, 3]" in message and not (tmp_path / "new").exists()


def test_a_run_with_neither_rewards_nor_imitation_predicts_video_and_refuses_to_plan(
    tmp_path, store
):
    for i, episode in enumerate(episodes(store)):
        save(tmp_path / "logs", f"{i}", {key: episode[key] for key in ("image", "action")})
    run = tmp_path / "run"
    train(
        run,
        "--data",
        tmp_path / "logs",
        "--steps",
        3,
        set=["model.imitation=false", "model.style=published"],
    )
    assert "loss/reward" not in metrics(run)[0] and "validation/frames" in metrics(run)[0]
    assert json_of("visualize", run, "--episodes", 1)["returns"] == []
    assert (run / "eval/prediction-000.gif").exists()
    dot = ("--env", f"{TOY}:Dot")
    for command in (
        ("visualize", run, *dot),
        ("collect", "--policy", run, *dot, "--out", tmp_path / "new"),
        ("export", run, "--out", tmp_path / "new"),
        ("train", "--logdir", run, *dot, "--steps", 9),
    ):
        assert "without rewards" in refused(*command)
    assert not (run / "episodes").exists() and not (tmp_path / "new").exists()


def test_a_run_from_a_plain_directory_plays_in_an_env(tmp_path, store):
    for i, episode in enumerate(episodes(store)):
        save(tmp_path / "logs", f"{i}", episode)
    train(tmp_path / "run", "--data", tmp_path / "logs", "--obs", "state", "--steps", 200)
    result = json_of("visualize", tmp_path / "run", "--env", f"{TOY}:Dot", "--episodes", 2)
    assert result["mean_return"] > result["random_mean_return"] + 4
    gif = np.array(Image.open(tmp_path / "run/eval/episode-000.gif").convert("RGB"))
    assert gif[..., 0].max() > 240  # The env's orange dot, although the run observes no pixels.
