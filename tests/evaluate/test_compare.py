import csv
import json
import os
import shutil
import signal
import tomllib
import types

import numpy as np
import psutil
import pytest
import tomli_w
from browser import page_facts
from support import (
    DOT,
    ROOT,
    TESTS,
    TOY,
    cli,
    finish,
    json_of,
    metrics,
    refused,
    snapshot,
    start,
    summaries,
    wait_until,
)

from planetrun import runtime
from planetrun.config import resolve
from planetrun.evaluate import intervals, sweep
from planetrun.evaluate.results import Result


def result(directory, curve, env="A-v0", seed=0, returns=(), **settings):
    name = f"run{len(list(directory.glob('*.json')))}"
    settings = {"env.name": env, "seed": seed, "size": 1} | settings
    Result(name=name, curve=curve, returns=list(returns), settings=settings).write(
        directory / f"{name}.json"
    )


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_statistics():
    assert intervals.interquartile_mean(np.array([0, 1, 2, 3, 4, 5, 6, 1000])) == 3.5
    assert intervals.estimate([[5]]) == (5, None, None) and intervals.estimate([[5, 5]]) == (
        5,
        5,
        5,
    )
    sample = np.random.default_rng(0).standard_normal(400)
    mean, low, high = intervals.estimate([sample])
    assert (mean - low, high - mean) == pytest.approx([1.96 * sample.std() / 20] * 2, rel=0.1)
    assert intervals.estimate([[0, 0], [10, 10]]) == (5, 5, 5)  # Each env is resampled by itself.


@pytest.mark.parametrize("name", ["env.action_repeat", "critic.discount"])
def test_a_setting_that_follows_the_env_labels_groups_only_within_one(tmp_path, name):
    def labels():
        return [g["label"] for g in json_of("compare", tmp_path, "--out", tmp_path / "o")["groups"]]

    result(tmp_path, [(100, 1)], **{name: 1})
    result(tmp_path, [(100, 1)], env="B-v0", **{name: 2})
    assert labels() == ["default"] * 3
    result(tmp_path, [(100, 1)], env="B-v0", **{name: 3})
    assert labels() == [f"{name}={value}" for value in (1, 2, 3)]


def test_runs_are_grouped_by_settings_and_aligned_by_steps(tmp_path):
    result(tmp_path, [(0, 0), (100, 10), (200, 20)])
    result(tmp_path, [(50, 15), (150, 45)], seed=1)
    result(tmp_path, [(100, 1)], returns=[6, 8], size=2)
    result(tmp_path, [(100, 100)], env="B-v0")
    groups = json_of("compare", tmp_path, "--out", tmp_path / "out")["groups"]
    assert [(g["env"], g["label"], g["runs"], g["env_steps"], g["mean"]) for g in groups] == [
        ("A-v0", "size=1", 2, 150, 30),
        ("A-v0", "size=2", 1, 100, 7),
        ("B-v0", "size=1", 1, 100, 100),
        ("all 2 envs", "size=1", 3, 100, 65),
    ]
    assert "unequal lengths" in groups[0]["note"] and "single seed" in groups[1]["note"]
    points = read_csv(tmp_path / "out/curves.csv")[:5]
    assert [(p["env_steps"], p["runs"], p["mean"]) for p in points] == [
        ("0", "1", "0.0"),
        ("50", "2", "10.0"),
        ("100", "2", "20.0"),
        ("150", "2", "30.0"),
        ("200", "1", "20.0"),
    ]
    found = summaries(tmp_path / "out")
    assert [v.simple_value for _, v in found["margins/A-v0/0_size=1/upper"]] == [0, 15, 30, 45, 20]
    assert "custom_scalars__config__" in found and len(list(tmp_path.glob("out/curves-*.png"))) == 2


def test_names_stay_text_in_the_csv_and_the_page(tmp_path, chromium):
    name = '=HYPERLINK("x"),<script>document.title=1</script> $\\bad$'
    for seed in range(2):
        result(tmp_path, [(1, seed), (2, 5)], env=name, seed=seed)
    cli("compare", tmp_path, "--out", tmp_path / "out")
    assert read_csv(tmp_path / "out/summary.csv")[0]["env"] == "'" + name
    for width in (1280, 360):
        facts = page_facts(chromium, tmp_path / "out/report.html", width)
        assert name in facts["text"] and facts["title"] == "Comparison · planetrun"
        assert (facts["images"], facts["broken"], facts["external"]) == (1, 0, 0) and facts[
            "width"
        ] <= width


def test_runs_compare_and_an_offline_one_is_played_in_its_env(tmp_path, online_run, offline_run):
    (group,) = json_of("compare", online_run, "--out", tmp_path)["groups"]
    assert group["mean"] == pytest.approx(metrics(online_run)[-1]["eval/score"], abs=1e-3)
    assert {point["episodes"] for point in read_csv(tmp_path / "curves.csv")} == {"2"}
    (group,) = json_of("compare", offline_run, "--out", tmp_path, "--allow", DOT[1])["groups"]
    assert (group["env"], group["episodes"], group["env_steps"]) == (f"{TOY}:Dot", 10, 120)
    assert 10 < group["mean"] < 20


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """The file that the module `marking` leaves when any process imports it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "imported"
    (tmp_path / "marking.py").write_text(f"open({str(path)!r}, 'w').close()\nraise LookupError\n")
    return path


def edited(run, to, settings):
    config = shutil.copytree(run, to) / "config.toml"
    values = resolve.merge(tomllib.loads(config.read_text()), resolve.nest(settings))
    config.write_text(tomli_w.dumps(values))
    return to


@pytest.mark.parametrize(
    "name", ["env.name", "env.kwargs.env_id", "planner.method", "model.encoder", "loss.extra"]
)
def test_reading_results_runs_no_code_that_a_file_names(
    tmp_path, marker, online_run, offline_run, name
):
    settings = {"env.name": "Pendulum-v1", name: "marking:part"}
    online = edited(online_run, tmp_path / "online", settings)
    offline = edited(offline_run, tmp_path / "runs/offline", settings)
    record = online / "episodes/store.json"
    record.write_text(record.read_text().replace(DOT[1], "marking:part"))
    assert json_of("inspect", online / "episodes")["env"] == "marking:part"
    assert "marking:part" in cli("settings", offline, "--all").stdout
    for flags in ((offline,), (offline.parent, "--allow", "marking:other")):
        assert "pass --allow marking:part" in refused("compare", *flags, "--out", "out")
    if name == "planner.method":  # Once is enough for what draws charts.
        result(tmp_path, [(100, 1)], env="marking:part", **{name: "marking:part"})
        assert len(json_of("compare", online, "run0.json", "--out", "out")["groups"]) == 2
    assert not marker.exists()
    if name in ("env.name", "planner.method"):
        message = refused("compare", offline, "--out", "out", "--allow", "marking:part")
        assert "LookupError" in message and marker.exists()


def test_a_killed_sweep_leaves_no_trainer_resumes_and_carries_on_past_a_failure(tmp_path):
    file, out = tmp_path / "sweep.toml", tmp_path / "out"
    file.write_text(
        f'envs = ["Absent-v0", "{TOY}:Dot"]\nseeds = [3]\nepisodes = 2\n'
        '[settings]\npreset = "debug"\nenv.obs = "state"\n'
        '"train.env_steps" = 400\ntrain.log_every = 5\ncritic.enabled = false\n'
        'train.summaries = "loss"\ntrain.averaging = 0\nplanner.iterations = 1\n'
    )
    command, run = ("sweep", file, "--out", out, "--jobs", 2), out / f"default_{TOY}-Dot_seed3"
    process = start(*command)
    wait_until(lambda: metrics(run), process)
    trainers = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_until(lambda: not any(p.is_running() and p.status() != "zombie" for p in trainers))
    assert not list(out.glob("results/*")) and metrics(run)[-1]["env_steps"] < 400
    errors = finish(start(*command), 1)
    assert "1 of 2 runs failed: default_Absent-v0_seed3" in errors and "Unknown env" in errors
    stored = json.loads((out / f"results/{run.name}.json").read_text())
    assert (
        len(stored["returns"]) == 2 and stored["curve"][-1][0] == 400 and stored["cpu_minutes"] > 0
    )
    assert "Resuming" in (out / f"logs/{run.name}.log").read_text()
    scored = json_of("visualize", run, "--episodes", 2, "--seed", 3, "--out", tmp_path / "own")
    assert stored["returns"] == pytest.approx(scored["returns"], abs=1e-3)
    before = snapshot(run)
    file.write_text(file.read_text().replace('"Absent-v0", ', ""))
    finish(start(*command))
    assert snapshot(run) == before
    (group,) = json_of("compare", out, "--out", tmp_path / "compared")["groups"]
    assert group["mean"] == pytest.approx(np.mean(stored["returns"]))


def test_a_changed_setting_never_relabels_trained_weights(tmp_path):
    old = shutil.copytree(TESTS / "fixtures/485cbcc", tmp_path / "old")
    text, before = (old / "sweep.toml").read_text(), snapshot(old / "sweep")
    (old / "sweep.toml").write_text(text + "\n[variants.default]\ntrain.learning_rate = 0.5\n")
    message = refused("sweep", old / "sweep.toml", "--out", old / "sweep")
    assert "train.learning_rate unset, but the sweep now has it 0.5" in message
    assert snapshot(old / "sweep") == before


def test_jobs_share_the_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 5}, raising=False)
    assert sweep.core_shares(2) == [{0, 2}, {1, 5}] and sweep.core_shares(5)[3:] == [{5}, {0}]


def test_a_system_without_pinning_or_proc_shares_no_cores_and_knows_its_memory(monkeypatch):
    """As macOS is, where the peak is in bytes."""
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr("sys.platform", "darwin")
    monkeypatch.setattr("resource.getrusage", lambda _: types.SimpleNamespace(ru_maxrss=2**30))
    assert not any(sweep.core_shares(2)) and runtime.own_usage().peak_mb == 1024


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('env = ["A"]', "'env'"),
        ('envs = ["A", "A"]', "twice"),
        ('envs = ["A"]\nsettings.train.size = 1', "train.size"),
        ('envs = ["A"]\nsettings.seed = 1', "under `seeds`"),
        ('envs = ["A"]\nvariants.b.env.name = "B"', "under `envs`"),
        ('envs = ["A"]\nseeds = [true]', "'seeds'"),
    ],
)
def test_a_bad_sweep_file_starts_nothing(tmp_path, text, expected):
    (tmp_path / "sweep.toml").write_text(text)
    assert expected in refused("sweep", tmp_path / "sweep.toml", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_projects_sweep_files_are_valid():
    paths = list((ROOT / "experiments/learning/sweeps").glob("*.toml"))
    assert paths and all(sweep.read_sweep(path)[0] for path in paths)
