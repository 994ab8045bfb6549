"""What tests use to call planetrun and to read what it wrote."""

import collections
import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

from planetrun.cli import main

TOY = "toy_envs"
# Plays as an agent or an export does. A batch of envs rounds differently, which can break a tie
# between two of the planner's candidates the other way.
ALONE = ["env.workers=1"]
DOT = ("--env", f"{TOY}:Dot", "--obs", "state")
QUIET = ["train.summaries=loss"]
# For tests of processes and files, which the critic would only make slower to start.
BARE = [*QUIET, "critic.enabled=false", "loss.prior_reward=0", "train.averaging=0"]
# Each step of a window and each iteration of the planner is traced, which takes time.
BRIEF = ["train.sequence_length=3", "planner.iterations=1"]
# With the four windows of preset debug, 200 updates leave the dynamics to chance.
STEADY = "train.batch_size=16"
TESTS = Path(__file__).parent
ROOT = TESTS.parent


def _invoke(arguments, set):
    flags = [str(a) for a in arguments] + [f"--set={setting}" for setting in set]
    return CliRunner().invoke(main, flags, catch_exceptions=False)


def cli(*arguments, set=()):
    """Runs a command in this process, and expects it to succeed."""
    result = _invoke(arguments, set)
    assert result.exit_code == 0, result.output
    return result


def refused(*arguments, set=()):
    """Runs a command that must fail with a short message, and returns the message."""
    result = _invoke(arguments, set)
    assert result.exit_code != 0, result.output
    message = result.stderr[result.stderr.index("Error: ") :]
    assert len(message.splitlines()) <= 2 and "Traceback" not in result.output
    return message


def train(logdir, *arguments, set=()):
    return cli("train", "--logdir", logdir, "--preset", "debug", *arguments, set=set)


def json_of(*arguments, set=()):
    return json.loads(cli(*arguments, "--json", set=set).stdout)


def start(*arguments, set=(), env=None, python=("-m", "planetrun")):
    """Starts a command in a process of its own, with the toy envs importable."""
    flags = [str(a) for a in arguments] + [f"--set={setting}" for setting in set]
    return subprocess.Popen(
        [sys.executable, *python, *flags],
        cwd=TESTS,
        env={**os.environ, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, code=0):
    """Waits for a started command, checks its exit code and returns its stderr."""
    try:
        _, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == code and "Traceback" not in errors, errors
    return errors


def wait_until(condition, *processes):
    deadline = time.monotonic() + 300
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def episodes(directory):
    return [dict(np.load(path)) for path in sorted(Path(directory).glob("*.npz"))]


def counting_episode(steps, first=0):
    """Row t observes t, and has action t / 1000 and reward t. All start at `first`."""
    rows = np.arange(first, first + steps + 1, dtype=np.float32)
    led = np.where(rows > first, rows, 0)
    return {"state": rows[:, None], "action": led[:, None] / 1000, "reward": led}


def save(directory, name, episode):
    Path(directory).mkdir(parents=True, exist_ok=True)
    np.savez(Path(directory) / name, **episode)
    return Path(directory) / f"{name}.npz"


def snapshot(directory):
    """The contents of every file below a directory."""
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def metrics(run):
    path = Path(run) / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def summaries(directory):
    """Every summary in the event files below a directory, as (step, value) by tag."""
    import tensorflow as tf
    from tensorboard.compat.proto.event_pb2 import Event

    found = collections.defaultdict(list)
    for path in sorted(Path(directory).rglob("events.out.*")):
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
            event = Event.FromString(record)
            for value in event.summary.value:
                found[value.tag].append((event.step, value))
    return dict(found)


def picture(value):
    return Image.open(io.BytesIO(value.image.encoded_image_string))


def saved_tensors(run):
    """The weights and optimizer state in a run's newest checkpoint."""
    import tensorflow as tf

    reader = tf.train.load_checkpoint(str(Path(run) / "checkpoints"))
    keys = [k for k in reader.get_variable_to_shape_map() if k.startswith(("networks", "optim"))]
    assert len(keys) > 50
    return {key: reader.get_tensor(key) for key in keys}


def assert_same_tensors(first, second, tolerance=0.0):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_allclose(first[key], second[key], tolerance, tolerance, err_msg=key)


def folded_inputs(function, *arguments):
    """How many inputs XLA takes for constants. It compiles again whenever one of those changes."""
    import tensorflow as tf

    arguments = tf.nest.map_structure(tf.constant, arguments)
    compiled = tf.function(function, autograph=False, jit_compile=True)
    entry = compiled.experimental_get_compiler_ir(*arguments)("hlo").partition("\nENTRY")[2]
    inputs = compiled.get_concrete_function(*arguments).inputs
    return sum(x.shape.num_elements() > 0 for x in inputs) - entry.count(" parameter(")
