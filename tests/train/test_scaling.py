import contextlib
import json
import signal
import socket

import numpy as np
import pytest
from support import (
    BARE,
    DOT,
    QUIET,
    assert_same_tensors,
    cli,
    episodes,
    finish,
    metrics,
    saved_tensors,
    start,
    summaries,
    train,
    wait_until,
)

from planetrun import checkpoint_files
from planetrun.train.report import clock

# Runs the command line, and saves this worker's weights and the windows that it drew.
SPY = """
import sys
from planetrun import cli, runtime
runtime.start_tensorflow()
import numpy as np
from planetrun.train.update import Learner

out, update, seen, learners = sys.argv.pop(1), Learner.update, [], []
def spy(self, *args):
    learners.append(self)
    seen.extend(updates := update(self, *args))
    return updates
Learner.update = spy
try:
    cli.main()
finally:
    # Only the chief acts and saves, so only it fills the memory and measures jumps and limits.
    acting = [f"imitation/{x}" for x in ("memory/", "jump:", "step:", "change:")]
    found = learners[0].agent.networks.variables
    shared = [v for v in found if not v.name.startswith((*acting, "monitor/"))]
    weights = np.concatenate([v.numpy().ravel() for v in shared])
    np.savez(out, weights=weights, losses=[each.by_window for each in seen])
"""


@contextlib.contextmanager
def two_workers(tmp_path, *arguments):
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]}
    flags = (
        "train",
        "--logdir",
        tmp_path / "run",
        "--preset",
        "debug",
        "--strategy",
        "multiworker",
    )
    workers = [
        start(
            tmp_path / f"{i}.npz",
            *flags,
            *arguments,
            set=[*QUIET, "train.log_every=5", "train.checkpoint_every=10"],
            python=["-c", SPY],
            env={
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": "worker", "index": i}}
                )
            },
        )
        for i in (0, 1)
    ]
    try:
        yield workers
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("victim", [0, 1])
def test_two_workers_agree_and_resume_after_one_is_killed(tmp_path, store, victim):
    run, source = tmp_path / "run", DOT if victim else ("--data", store, "--obs", "state")
    source += ("--set", "critic.enabled=false") * victim  # The other case has the critic.
    source += ("--set", "train.sync_every=9")  # Only the chief sees the episodes in progress.
    source += ("--set", "train.sequence_length=2")  # Each step of a window is traced.
    with two_workers(tmp_path, *source, "--steps", 10**6) as workers:
        wait_until(lambda: len(metrics(run)) > 4, *workers)
        workers[victim].kill()
        assert "Lost contact with another worker" in finish(workers[1 - victim], 1)
    total = checkpoint_files.steps(run / "checkpoints")[0] + 23
    with two_workers(tmp_path, *source, "--steps", total) as workers:
        for worker in workers:
            finish(worker)
    first, second = (np.load(tmp_path / f"{i}.npz") for i in (0, 1))
    np.testing.assert_array_equal(first["weights"], second["weights"])
    assert first["losses"].shape == (23, 2) and not np.allclose(first["losses"], second["losses"])
    steps = [step for step, _ in summaries(run)["loss/total"]]
    assert steps == [*range(5, total, 5), total]
    if not victim:
        train(tmp_path / "alone", *source, "--steps", 5, set=[*QUIET, "train.log_every=5"])
        assert metrics(run)[0]["loss/total"] == pytest.approx(
            metrics(tmp_path / "alone")[0]["loss/total"], rel=1e-4
        )


def test_four_collectors_feed_a_trainer_that_holds_its_ratio(tmp_path):
    run, data = tmp_path / "run", tmp_path / "data"
    cli("collect", *DOT, "--episodes", 2, "--out", data)
    settings = [
        *BARE,
        "train.wait_for_data=true",
        "train.update_ratio=0.5",
        "train.log_every=10",
        "train.checkpoint_every=10",
    ]
    trainer = start(
        "train",
        "--logdir",
        run,
        "--preset",
        "debug",
        "--data",
        data,
        "--env-steps",
        22 * 20,
        set=settings,
    )
    policies = [("--policy", run, "--follow")] * 2 + [DOT] * 2
    wait_until(lambda: metrics(run), trainer)
    collectors = [
        start("collect", *policy, "--out", data, "--episodes", 5, "--workers", 1)
        for policy in policies
    ]
    for process in (*collectors, trainer):
        finish(process)
    assert sorted(int(episode["meta_seed"]) for episode in episodes(data)) == list(range(22))
    rows = metrics(run)
    assert (rows[-1]["step"], rows[-1]["env_steps"]) == (220, 440)
    assert all(row["step"] <= 0.5 * row["env_steps"] for row in rows)


def test_a_follower_reloads_and_stops_on_a_signal(tmp_path):
    train(tmp_path, *DOT, "--env-steps", 40, set=BARE)
    follower = start(
        "collect", "--policy", tmp_path, "--follow", "--workers", 1, "--out", tmp_path / "more"
    )
    try:
        wait_until(lambda: episodes(tmp_path / "more"), follower)
        cli("train", "--logdir", tmp_path, "--steps", 12)
        count = len(episodes(tmp_path / "more"))
        wait_until(lambda: len(episodes(tmp_path / "more")) > count + 2, follower)
    finally:
        follower.send_signal(signal.SIGTERM)
    assert "Following checkpoint 12" in finish(follower)


def test_overlapped_collection_is_repeatable(tmp_path):
    settings = [*BARE, "train.overlap=true", "train.update_ratio=0.5", "train.eval_every=4"]
    settings.append("train.sync_every=9")
    for name in "ab":
        train(tmp_path / name, *DOT, "--env-steps", 240, set=settings)
    last = metrics(tmp_path / "a")[-1]
    assert (last["step"], last["env_steps"]) == (120, 240)
    np.testing.assert_equal(episodes(tmp_path / "a/episodes"), episodes(tmp_path / "b/episodes"))
    assert_same_tensors(saved_tensors(tmp_path / "a"), saved_tensors(tmp_path / "b"))


@pytest.mark.parametrize("overlap", [True, False])
def test_a_policy_learns_within_an_episode_which_is_still_stored_whole(tmp_path, overlap):
    settings = [*BARE, f"train.overlap={overlap}".lower(), "train.eval_every=100", "env.workers=1"]
    settings += ["train.update_ratio=0.5", "explore.random_episodes=1", "env.kwargs.length=40"]
    # The random episode pays for 20 updates, so the last is made in the middle of the next.
    for every in 0, 5:
        train(
            tmp_path / str(every),
            *DOT,
            "--steps",
            30,
            set=[*settings, f"train.sync_every={every}"],
        )
    fixed, learning = (episodes(tmp_path / f"{every}/episodes")[1]["action"] for every in (0, 5))
    same = 1 + 5 * (1 + overlap)
    assert len(learning) == 41 and (fixed[:same] == learning[:same]).all()
    assert (fixed[same : same + 5] != learning[same : same + 5]).any()
    last = metrics(tmp_path / "5")[-1]
    assert (last["step"], last["env_steps"]) == (30, 80) and "eval/score" in last


def test_no_graph_optimization_fails_and_the_profiler_writes_a_trace(tmp_path, store):
    # One pass that fails makes TensorFlow drop all of them, silently.
    flags = ("--data", store, "--steps", 25, "--profile")
    errors = finish(start("train", "--logdir", tmp_path, *flags, env={"TF_CPP_MIN_LOG_LEVEL": "0"}))
    assert "oneDNN custom operations are on" in errors
    assert "optimization failure" not in errors and "meta_optimizer" not in errors
    (trace,) = tmp_path.rglob("*.xplane.pb")
    assert b"MatMul" in trace.read_bytes()


def test_a_stall_is_reported(caplog):
    with clock.stall_warnings(lambda: 7, 0.01):
        wait_until(lambda: "has not advanced from 7" in caplog.text)
    assert caplog.records[0].levelname == "WARNING"
