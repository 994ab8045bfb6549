import shutil
import signal
import subprocess
import sys

import numpy as np
import psutil
import pytest
import tensorflow as tf
from support import (
    BARE,
    BRIEF,
    DOT,
    QUIET,
    ROOT,
    TESTS,
    assert_same_tensors,
    cli,
    counting_episode,
    episodes,
    finish,
    metrics,
    refused,
    save,
    saved_tensors,
    snapshot,
    start,
    summaries,
    train,
    wait_until,
)

import planetrun
from planetrun import checkpoint_files
from planetrun.config.settings import TrainSettings
from planetrun.data.windows import Sampler
from planetrun.rundir import RunDir
from planetrun.train.optim.optimizer import Optimizer

TIRED = """from toy_envs import Dot

class Tired(Dot):
    resets = 0

    def reset(self, *, seed=None, options=None):
        self.resets += 1
        if self.resets > 6:
            raise OSError("overheated")
        return super().reset(seed=seed)
"""


@pytest.fixture
def run(tmp_path, offline_run):
    return shutil.copytree(offline_run, tmp_path / "run")


@pytest.mark.parametrize(
    "settings",
    [
        [],
        [
            "data.cache_mb=0.6",
            "data.priority_exponent=1",
            "train.log_every=4",
            "train.schedule=linear",
            *BARE,
        ],
    ],
    ids=["plain", "small cache and priorities"],
)
@pytest.mark.usefixtures("unoptimised")
def test_ten_and_ten_updates_equal_twenty(tmp_path, store, settings):
    data = shutil.copytree(store, tmp_path / "données [1] *")
    split, whole = tmp_path / "é [a] ?", tmp_path / "whole"
    train(split, "--data", data, "--steps", 10, set=QUIET + BRIEF + settings)
    cli("train", "--logdir", split, "--steps", 20)
    train(whole, "--data", data, "--steps", 20, set=QUIET + BRIEF + settings)
    assert_same_tensors(saved_tensors(split.rename(tmp_path / "moved")), saved_tensors(whole))


def test_a_finished_command_does_nothing(run, store):
    before = snapshot(run)
    train(run, "--data", store, "--steps", 200)
    assert snapshot(run) == before


def test_new_flags_are_honoured_or_refused_by_name(run):
    before = snapshot(run)
    for flags, name in [
        (["--set", "model.deter_size=9"], "model.deter_size"),
        (["--preset", "fast"], "preset"),
        (["--obs", "state"], "env.obs"),
        (["--seed", 1], "seed"),
        (["--set", "train.init=other"], "train.init"),
    ]:
        was = f"without {name}," if name == "train.init" else f"with {name} = "
        assert f"made {was}" in refused("train", "--logdir", run, "--steps", 300, *flags)
    assert snapshot(run) == before
    flags = ("--steps", 203, "--strategy", "mirrored")
    settings = [*QUIET, "train.learning_rate=1e-9", "train.schedule=constant"]
    finish(start("train", "--logdir", run, *flags, set=settings))
    last = metrics(run)[-1]
    assert (last["step"], last["schedule/learning_rate"]) == (203, 1e-9)
    # The weights go on catching up with the plain steps, which are what the rate stops.
    names = "networks/world/rssm/embed/kernel", "optimizers/model/lead/rssm..embed..kernel"
    plain = []
    for step in (200, 203):
        saved = tf.train.load_checkpoint(str(run / f"checkpoints/ckpt-{step}"))
        weights, lead = (saved.get_tensor(f"{x}/.ATTRIBUTES/VARIABLE_VALUE") for x in names)
        plain.append(weights + 0.9 * lead)
    np.testing.assert_allclose(*plain, atol=2e-7)
    assert "strategy" not in (run / "config.toml").read_text()


@pytest.mark.usefixtures("unoptimised")
def test_an_online_run_resumes_with_no_prefill_and_no_burst(tmp_path):
    split, whole, settings = (
        tmp_path / "split",
        tmp_path / "whole",
        [*QUIET, *BRIEF, "train.update_ratio=0.25"],
    )
    train(split, *DOT, "--env-steps", 80, set=settings)
    cli("train", "--logdir", split, "--env-steps", 160)
    train(whole, *DOT, "--env-steps", 160, set=settings)
    np.testing.assert_equal(episodes(split / "episodes"), episodes(whole / "episodes"))
    assert_same_tensors(saved_tensors(split), saved_tensors(whole))
    cli("train", "--logdir", split, "--env-steps", 200, set=["train.update_ratio=1"])
    assert [(row["step"], row["env_steps"]) for row in metrics(split)] == [
        (20, 80),
        (40, 160),
        (80, 200),
    ]


@pytest.mark.usefixtures("unoptimised")
def test_data_and_env_together_start_from_the_data(tmp_path, store):
    train(tmp_path, "--data", store, *DOT, "--steps", 30, "--env-steps", 20, set=BARE)
    last = metrics(tmp_path)[-1]
    assert (last["step"], last["env_steps"], len(episodes(tmp_path / "episodes"))) == (30, 20, 1)


@pytest.mark.parametrize("damage", ["truncated data", "flipped byte", "empty index", "no data"])
def test_a_damaged_checkpoint_falls_back(run, damage, caplog):
    (data,) = (run / "checkpoints").glob("ckpt-200.data*")
    content = bytearray(data.read_bytes())
    content[len(content) // 2] ^= 1
    data.write_bytes(content[:1000] if damage == "truncated data" else content)
    if damage == "empty index":
        for name in ("ckpt-200.index", "checkpoint"):
            (run / "checkpoints" / name).write_bytes(b"")
    if damage == "no data":
        data.unlink()
    damaged = {path.name: path.read_bytes() for path in run.glob("checkpoints/ckpt-200.*")}
    cli("train", "--logdir", run, "--steps", 0)
    assert "ckpt-200 is damaged" in caplog.text
    assert {path.name: x for path, x in snapshot(run / "checkpoints/damaged").items()} == damaged
    assert [row["step"] for row in metrics(run)] == [0]
    assert "loss/total" not in summaries(run)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (tf.errors.UnknownError, "Input/output error"),
        (tf.errors.PermissionDeniedError, "Permission denied"),
    ],
)
def test_a_checkpoint_that_cannot_be_read_is_left_alone(run, monkeypatch, error, cause):
    def failing(prefix):
        if prefix.endswith("ckpt-200") and next(failures, False):
            raise error(None, None, f"{prefix}.index; {cause}")
        return real(prefix)

    real, failures, before = tf.train.load_checkpoint, iter([True] * 3), snapshot(run)
    monkeypatch.setattr(tf.train, "load_checkpoint", failing)
    assert cause in refused("train", "--logdir", run, "--steps", 300)
    cli("train", "--logdir", run)  # A read that fails only once is repeated.
    assert snapshot(run) == before


def test_optimizer_state_follows_a_variables_name(tmp_path):
    def optimizer(names):
        return Optimizer({name: tf.Variable([0.0]) for name in names}, TrainSettings(), 1e-3)

    old, new = optimizer(["a", "b"]), optimizer(["added", "b", "a"])
    old.first["a"].assign([1.0])
    old.first["b"].assign([2.0])
    tf.train.Checkpoint(o=new).read(tf.train.Checkpoint(o=old).write(str(tmp_path / "ckpt")))
    assert {name: float(x[0]) for name, x in new.first.items()} == {"added": 0, "b": 2, "a": 1}


@pytest.mark.usefixtures("unoptimised")
def test_an_env_that_raises_shows_the_users_line_and_the_run_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tired.py").write_text(TIRED)
    flags = ("--env", "tired:Tired", "--obs", "state", "--preset", "debug", "--logdir", "run")
    settings = [*BARE, "env.workers=1", "train.eval_every=0", "train.update_ratio=0.25"]
    message = refused("train", *flags, set=settings)
    assert "tired.py, line 9, in reset" in message and 'raise OSError("overheated")' in message
    assert len(episodes("run/episodes")) == 5
    assert checkpoint_files.steps(tmp_path / "run/checkpoints")[0] == 25


def test_a_checkpoint_that_cannot_be_used_fails_loudly(run):
    config = (run / "config.toml").read_text()
    for edit, expected in [
        (("deter_size = 32", "deter_size = 16"), "does not fit"),
        (("format_version = 3", "format_version = 9"), "config.toml has format version 9"),
    ]:
        (run / "config.toml").write_text(config.replace(*edit))
        assert expected in refused("visualize", run)
    (run / "config.toml").write_text(config)
    tf.train.Checkpoint(version=tf.Variable(1)).write(str(run / "checkpoints/ckpt-300"))
    assert "does not fit" in refused("visualize", run)
    tf.train.Checkpoint(version=tf.Variable(9)).write(str(run / "checkpoints/ckpt-300"))
    assert "ckpt-300 has format version 9" in refused("train", "--logdir", run)
    for index in (run / "checkpoints").glob("*.index"):
        index.write_bytes(b"x")
    assert "Every checkpoint" in refused("train", "--logdir", run)
    shutil.rmtree(run / "checkpoints")
    assert "holds no checkpoint" in refused("visualize", run)
    assert not (run / "eval").exists()


def test_a_second_trainer_is_refused(run):
    with RunDir(run).lock():
        assert "Another trainer" in refused("train", "--logdir", run, "--steps", 300)


@pytest.mark.usefixtures("unoptimised")
def test_non_finite_updates_are_skipped_and_then_stop_the_run(run, monkeypatch):
    original = Sampler.batch

    def poisoned(self, step, *share):
        batch = original(self, step, *share)
        if step == 202 or step >= 210:
            batch["reward"][:] = np.nan
        return batch

    monkeypatch.setattr(Sampler, "batch", poisoned)
    settings = [*QUIET, "train.log_every=5", "train.checkpoint_every=5"]
    assert "20 updates in a row were NaN" in refused(
        "train", "--logdir", run, "--steps", 300, set=settings
    )
    assert checkpoint_files.steps(run / "checkpoints")[0] == 210
    assert all(np.isfinite(x).all() for x in saved_tensors(run).values())
    assert next(row for row in metrics(run) if row["step"] == 210)["updates/skipped"] == 1


def test_nan_in_data_is_named_and_left_out(tmp_path, caplog):
    save(tmp_path / "data", "good", counting_episode(1))
    save(tmp_path / "data", "bad", counting_episode(1) | {"state": np.float32([[0], [np.nan]])})
    train(tmp_path / "run", "--data", tmp_path / "data", "--steps", 3, set=QUIET)
    assert caplog.text.count("bad.npz: 'state' holds NaN") == 1
    assert (
        metrics(tmp_path / "run")[0]["env_steps"],
        metrics(tmp_path / "run")[0]["updates/skipped"],
    ) == (1, 0)


def test_a_full_disk_harms_nothing(run):
    # A limit on file size fails writes as a full disk does, and needs no privileges.
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))"
    command = [
        sys.executable,
        "-c",
        f"{limit}; from planetrun.cli import main; main()",
        "train",
        "--logdir",
        run,
        "--steps",
        "202",
        "--set",
        QUIET[0],
    ]
    before = snapshot(run / "checkpoints")
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and "space" in result.stderr and "Traceback" not in result.stderr
    assert before.items() <= snapshot(run / "checkpoints").items()
    cli("train", "--logdir", run)
    assert [row["step"] for row in metrics(run)] == [100, 200, 202]
    assert not list((run / "checkpoints").glob(".*"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_leaves_no_worker(tmp_path, number):
    settings = [*BARE, "train.log_every=5", "train.checkpoint_every=100000"]
    process = start(
        "train", "--logdir", tmp_path, "--preset", "debug", *DOT, "--env-steps", 10**7, set=settings
    )
    wait_until(lambda: len(metrics(tmp_path)) > 3, process)
    children = psutil.Process(process.pid).children()
    for each in (process, *children):  # As a terminal or a scheduler sends it.
        each.send_signal(number)
    errors = finish(process)
    assert "Stopped on request" in errors and len(errors.splitlines()) < 6
    assert checkpoint_files.steps(tmp_path / "checkpoints")[0] >= metrics(tmp_path)[-1]["step"]
    wait_until(lambda: not any(c.is_running() and c.status() != "zombie" for c in children))


def test_kills_at_random_moments_lose_nothing(tmp_path):
    script = [
        sys.executable,
        ROOT / "experiments/faults/kills.py",
        tmp_path,
        "collect=2",
        "train=3",
    ]
    result = subprocess.run(script, capture_output=True, text=True)
    assert result.returncode == 0 and "3 kills of train" in result.stdout, (
        result.stdout + result.stderr
    )


@pytest.mark.usefixtures("unoptimised")
def test_a_stored_run_of_format_1_opens_whole(tmp_path, monkeypatch):
    run = shutil.copytree(TESTS / "fixtures/run-format-1", tmp_path / "run")
    expected = np.load(TESTS / "fixtures/run-format-1.npz")
    episode = episodes(run / "episodes")[0]
    for checkpoint in ("latest", "best"):
        seen = planetrun.load(run, checkpoint=checkpoint).model.observe(episode, episode["action"])
        np.testing.assert_allclose(seen.states, expected["states"], atol=1e-4)
        np.testing.assert_allclose(seen.rewards, expected["rewards"], atol=1e-4)
    before = metrics(run)
    cli("train", "--logdir", run, "--env-steps", 120, set=[*QUIET, *BRIEF])
    assert metrics(run / "released-1") == before and metrics(run)[-1]["env_steps"] == 120
    kept = planetrun.load(run / "released-1", checkpoint="best").model
    np.testing.assert_array_equal(kept.observe(episode, episode["action"]).states, seen.states)
    assert [step for step, _ in summaries(run / "tensorboard")["loss/total"]] == [
        row["step"] for row in metrics(run)
    ]
