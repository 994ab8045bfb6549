"""The rest of planetrun needs nothing of an agent but its interface."""

import numpy as np
import pytest
import tensorflow as tf
from support import DOT, TOY, cli, finish, json_of, metrics, start, train
from toy_agent import Linear

import planetrun
from planetrun.agent import factory

SETTINGS = ["train.update_ratio=1", "train.log_every=40", "train.summaries=all", "env.workers=1"]


def gain(run):
    return tf.train.load_variable(
        run / "checkpoints", "networks/net/gain/.ATTRIBUTES/VARIABLE_VALUE"
    )


def test_a_toy_agent_trains_resumes_is_evaluated_and_exports(tmp_path, monkeypatch):
    monkeypatch.setattr(factory, "build", Linear)
    whole, parted = tmp_path / "whole", tmp_path / "parted"
    for run, totals in (whole, [120]), (parted, [60, 120]):
        for total in totals:
            train(run, *DOT, "--env-steps", total, set=SETTINGS)
    assert gain(whole) == gain(parted) == pytest.approx(0.25, abs=0.05)
    assert metrics(parted)[-1]["step"] == 120 and metrics(parted)[-1]["eval/score"] > 18

    shown = json_of("visualize", parted, "--episodes", 2)
    assert shown["mean_return"] > 18 and (parted / "eval/report.html").exists()
    own, fleeing = json_of("judge", parted, "--policy", parted, "--policy", f"{TOY}:flee")[
        "policies"
    ]
    assert own["predicted_return"] > 18 > 0 > fleeing["predicted_return"] and not own["trusted"]

    cli("export", parted, "--out", tmp_path / "out")
    graphs, place = tf.saved_model.load(str(tmp_path / "out")).signatures, np.float32([0.1])
    exported = graphs["act"](state=place, **graphs["initial_state"]())["action"]
    expected = 2 - 2 * 0.1 / gain(parted)
    assert exported.numpy() == pytest.approx(expected) and "seek" not in graphs
    assert planetrun.load(parted).act(place) == pytest.approx(expected)


def test_train_is_the_function_before_and_after_its_package_is_used():
    script = (
        "import planetrun.train.budget, planetrun; first = planetrun.train; "
        "from planetrun.train import budget; import planetrun.train.report; "
        "from planetrun import train; assert callable(train) and train is first is planetrun.train"
    )
    finish(start(python=("-c", script)))
