import io
import re

import numpy as np
import pytest
from PIL import Image
from support import ROOT, metrics, picture, summaries, train
from tensorboard.plugins.custom_scalar import layout_pb2

from planetrun.summaries import events, gifs, plots
from planetrun.summaries.background import Background
from planetrun.summaries.statistics import Accumulator

pytestmark = pytest.mark.usefixtures("unoptimised")

LOSSES = ["loss/total", "loss/reward", "loss/divergence", "loss/frames"]


def charts(found):
    _, value = found["custom_scalars__config__"][-1]
    layout = layout_pb2.Layout.FromString(value.tensor.string_val[0])
    return {chart.title: (group.title, chart) for group in layout.category for chart in group.chart}


def test_every_hundred_updates_has_losses_a_gif_and_a_plot(offline_run):
    found, rows = summaries(offline_run), metrics(offline_run)
    for tag in LOSSES:
        assert [(s, v.simple_value) for s, v in found[tag]] == [
            (r["step"], pytest.approx(r[tag])) for r in rows
        ]
    assert [row["step"] for row in rows] == [100, 200]
    assert rows[1]["loss/total"] < rows[0]["loss/total"] / 2
    assert [step for step, _ in found["predictions/frames"]] == [100, 200]
    gif = picture(found["predictions/frames"][-1][1])
    assert (gif.format, gif.n_frames, gif.height) == ("GIF", 7, 3 * 64)
    assert picture(found["predictions/reward"][-1][1]).format == "PNG"
    rewards = np.load(offline_run / "train_rewards/rewards.npz")
    assert np.abs(rewards["true"] - rewards["pred"])[rewards["mask"] > 0].mean() < 0.15


def test_all_writes_every_kind(offline_run):
    found = summaries(offline_run)
    sizes = {"gradients/gru/gates/kernel": 64 * 64, "variables/actor/out/kernel": 32 * 2}
    assert {"activations/deter", "activations/prior_std"} <= found.keys()
    for tag, size in sizes.items():
        _, value = found[tag][-1]
        assert value.metadata.plugin_data.plugin_name == "histograms"
        assert np.frombuffer(value.tensor.tensor_content).reshape(-1, 3)[:, 2].sum() == size
    assert found["gradients/norm/model"][-1][1].simple_value > 0
    assert found["schedule/learning_rate"][-1][1].simple_value == pytest.approx(
        4e-3 * (1 - 0.75 * 199 / 9000)
    )
    assert found["validation/total"][-1][1].simple_value > 0
    assert picture(found["inputs/frames"][-1][1]).n_frames > 1


def test_episodes_are_logged_by_simulator_steps(online_run):
    found = summaries(online_run)
    assert [step for step, _ in found["eval/score"]] == [80, 160, 200]
    for tag in ("episodes/video", "episodes/video_prediction"):
        assert picture(found[tag][-1][1]).format == "GIF"
    assert {"episodes/score", "episodes/reward", "schedule/exploration_rate"} <= found.keys()
    assert not any(
        tag.startswith(("gradients", "variables", "activations", "inputs")) for tag in found
    )
    assert sum(row.get("time/planning", 0) for row in metrics(online_run)) > 0


def test_none_writes_none(tmp_path, store):
    settings = ["train.summaries=none", "train.weight_decay=0.1"]
    train(tmp_path, "--data", store, "--obs", "state", "--steps", 2, set=settings)
    assert not list(tmp_path.rglob("events.out.*"))
    assert metrics(tmp_path)[0]["regularization/weight_decay"] > 0


def test_margin_charts_show_one_standard_deviation(offline_run):
    found, row = summaries(offline_run), metrics(offline_run)[-1]
    group, chart = charts(found)["loss/total"]
    (series,) = chart.margin.series
    shown = [found[tag][-1][1].simple_value for tag in (series.lower, series.value, series.upper)]
    assert shown == pytest.approx(row["loss/total"] + row["loss/total_std"] * np.arange(-1, 2))
    patterns = charts(found)["all losses"][1].multiline.tag
    assert group == "loss" and all(any(re.match(p, tag) for p in patterns) for tag in LOSSES)


def test_a_late_tag_gets_its_chart(tmp_path):
    writer = events.EventWriter(tmp_path, ["old/tag"])
    writer.scalars(1, {"a/x": events.Band(1, 0, 2)})
    writer.scalars(2, {"b/y": events.Band(1, 0, 2)})
    writer.close()
    assert charts(summaries(tmp_path)).keys() == {"old/tag", "a/x", "b/y"}


def test_the_manual_explains_every_logged_metric(offline_run, online_run):
    manual = (ROOT / "docs/metrics.md").read_text()
    tags = {tag for run in (offline_run, online_run) for row in metrics(run) for tag in row}
    for tag in tags:
        assert (
            f"`{tag.removesuffix('_std')}`" in manual or f"`{tag.partition('/')[0]}/<" in manual
        ), tag


def test_spreads_are_exact_beside_a_large_mean():
    values = Accumulator()
    for x in (1e9 - 1, 1e9 + 1, np.nan):
        values.add({"a": x})
    assert (values.pop(), values.pop()) == ({"a": (1e9, 1.0)}, {})


def test_the_background_flushes_and_hands_back_errors():
    done, background = [], Background()
    for i in range(100):
        background.submit(done.append, i)
    background.submit(int, "x")
    with pytest.raises(ValueError, match="'x'"):
        background.close()
    assert done == list(range(100))


def test_unequal_lengths_share_a_video_and_a_plot():
    videos = [np.full((n, 8, 8, 3), 200, np.uint8) for n in (1, 3)]
    videos[1][:, 0, 0] = np.uint8([0, 80, 160])[:, None]
    gif = Image.open(io.BytesIO(gifs.encode_gif(gifs.side_by_side(videos))))
    gif.seek(2)
    assert np.array(gif.convert("RGB"))[4, [4, 14], 0].tolist() == [100, 200]
    rewards = [np.ones(1), np.arange(5)]
    assert Image.open(io.BytesIO(plots.reward_plot(rewards, rewards))).format == "PNG"
