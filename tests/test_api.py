import signal
import subprocess
import sys
import time

import pytest
from support import DOT, QUIET, TESTS, TOY, assert_same_tensors, metrics, saved_tensors, train

import planetrun

# No `__main__` guard, so a worker that imported it would train again.
SCRIPT = """
import logging, os, signal, sys
import absl.logging
import planetrun

def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    hooks = sys.stderr, os.fstat(2), sys.unraisablehook, sys.excepthook, list(sys.path)
    root = logging.getLogger()
    logs = list(root.handlers), root.level, absl.logging.get_verbosity()
    ours = {k: v for k, v in os.environ.items() if k.startswith(("TF_ENABLE", "TF_FORCE"))}
    return handlers, hooks, logs, ours

print("started", flush=True)
before = state()
agent = planetrun.train(
    sys.argv[1], env="toy_envs:Dot", obs="state", preset="debug", env_steps=80, seed=3,
    settings={"train.summaries": "loss", "train.eval_every": 0, "critic.enabled": False},
)
assert 0 <= agent.act([0.5])[0] <= 4
assert state() == before, (state(), before)
"""


def test_a_script_trains_as_the_command_does_and_keeps_its_global_state(tmp_path, monkeypatch):
    (tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, tmp_path / "script.py", tmp_path / "script"]
    with monkeypatch.context() as patch:
        patch.delenv("TF_ENABLE_ONEDNN_OPTS")
        done = subprocess.run(command, cwd=TESTS, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
    flags = (*DOT, "--env-steps", 80, "--seed", 3)
    train(tmp_path / "command", *flags, set=[*QUIET, "train.eval_every=0", "critic.enabled=false"])
    assert_same_tensors(saved_tensors(tmp_path / "script"), saved_tensors(tmp_path / "command"))


@pytest.mark.usefixtures("unoptimised")
def test_what_the_caller_spent_before_is_not_counted_as_the_runs(tmp_path, store, monkeypatch):
    clock = time.process_time
    monkeypatch.setattr(time, "process_time", lambda: clock() + 60 * 1000)
    planetrun.train(tmp_path, data=store, obs="state", preset="debug", steps=2)
    assert 0 < metrics(tmp_path)[-1]["usage/cpu_minutes"] < 1000


@pytest.mark.usefixtures("unoptimised")
def test_ctrl_c_saves_and_then_reaches_the_caller(tmp_path, store, monkeypatch, request):
    from planetrun.data.replay import Replay

    # A shell starts background jobs with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    def record(self, step, *_):
        if step == 3:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Replay, "record", record)
    settings = {"train.summaries": "none"}
    with pytest.raises(KeyboardInterrupt):
        planetrun.train(tmp_path, data=store, obs="state", preset="debug", settings=settings)
    assert (tmp_path / "checkpoints/ckpt-3.index").exists() and len(metrics(tmp_path)) <= 1


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"env": object()}, "env takes a name"),
        ({"env": f"{TOY}:Dot", "settings": {"train.lr": 1}}, "train.learning_rate"),
        ({"env": f"{TOY}:Dot", "obs": "video"}, "env.obs"),
        ({"env": f"{TOY}:Dot", "strategy": "all"}, "'all'"),
        ({"data": "absent"}, "absent is not a directory"),
    ],
)
def test_a_mistake_raises_and_writes_nothing(tmp_path, keywords, expected):
    with pytest.raises(planetrun.PlanetrunError, match=expected):
        planetrun.train(tmp_path / "run", **keywords)
    assert not (tmp_path / "run").exists()
