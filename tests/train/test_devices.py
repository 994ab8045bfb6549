"""GPUs and TPUs, as far as a CPU can stand in for them. No test asks a real resolver."""

import ast
import importlib.util
import shutil
import socket
import subprocess
import sys
from unittest import mock

import pytest
import tensorflow as tf
from support import (
    QUIET,
    ROOT,
    assert_same_tensors,
    finish,
    metrics,
    saved_tensors,
    start,
    train,
)

from planetrun.config.settings import TrainSettings
from planetrun.errors import PlanetrunError
from planetrun.train import distribute

# A pod's hosts: TensorFlow's servers alone, which can run no Python function of the coordinator's.
HOSTS = """
import sys
import tensorflow as tf
servers = [tf.distribute.Server({"worker": [address]}) for address in sys.argv[1:]]
servers[0].join()
"""
# The command line, with each host's CPU in place of its TPU cores. It checks every call's input.
COORDINATOR = """
import sys
from planetrun import cli, runtime
runtime.start_tensorflow()
import tensorflow as tf
from planetrun.train.update import Learner

resolvers = tf.distribute.cluster_resolver
def resolver(tpu):
    hosts = tpu.replace("grpc://", "").split(",")
    return resolvers.SimpleClusterResolver(tf.train.ClusterSpec({"worker": hosts}), hosts[0])
cores = [f"/job:worker/replica:0/task:{i}/device:CPU:0" for i in (0, 1)]
resolvers.TPUClusterResolver = resolver
tf.tpu.experimental.initialize_tpu_system = lambda resolver: None
def strategy(resolver):
    # The constructor refuses several hosts.
    made = tf.distribute.MirroredStrategy(cores[:1], tf.distribute.ReductionToOneDevice())
    made.extended._devices, made.extended._default_device = tuple(cores), None
    return made
tf.distribute.TPUStrategy = strategy
update, graphs, make_graph = Learner.update, [], tf.Graph.__init__
tf.Graph.__init__ = lambda self: graphs.append(None) or make_graph(self)
def checked(self, batches, factors):
    assert [each._iterator_resource.device for each in batches.iterators] == cores
    specs = tf.nest.flatten([each.element_spec for each in batches.iterators])
    assert all(spec.shape.is_fully_defined() and spec.shape[0] == 2 for spec in specs), specs
    updates = update(self, batches, factors)
    print(len(factors), "updates after", len(graphs), "traces", file=sys.stderr)
    graphs.clear()
    assert tf.uint8 in {spec.dtype for spec in specs}
    return updates
Learner.update = checked
cli.main()
"""


@pytest.fixture
def pod():
    """The `--tpu` of two hosts."""
    with socket.socket() as first, socket.socket() as second:
        for each in (first, second):
            each.bind(("127.0.0.1", 0))
        addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]
    options = {"cwd": "/", "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-I", "-c", HOSTS, *addresses], **options) as hosts:
        yield ",".join(f"grpc://{address}" for address in addresses)
        hosts.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_pod_resumes_a_run_and_makes_the_updates_of_one_device(tmp_path, store, pod):
    exact = [*QUIET, "train.optimizer=sgd", "train.log_every=10", "train.updates_per_call=5"]
    exact += ["train.batch_size=4", "critic.enabled=false", "data.priority_exponent=0.5"]
    exact += ["train.checkpoint_every=10", "train.learning_rate=1e-3"]
    exact += ["model.landmarks=0"]  # Their threshold can turn a rounding error into a large one.
    train(tmp_path / "one", "--data", store, "--steps", 30, set=exact)
    later = shutil.ignore_patterns("ckpt-20.*", "ckpt-30.*")
    shutil.copytree(tmp_path / "one", tmp_path / "pod", ignore=later)
    # A path that only the coordinator can open, as its disk is on a real pod.
    private = ("--logdir", "/proc/self/cwd/pod", "--steps", 30, "--tpu", pod)
    code = f"import os; os.chdir({str(tmp_path)!r})\n{COORDINATOR}"
    lines = finish(start("train", *private, python=["-c", code])).splitlines()
    assert lines[0] == "Training on 2 TPU devices in float32, with a global batch of 4 (2 on each)."
    calls = [line for line in lines if line.endswith("traces")]
    # Before the third call come the first report and checkpoint, which trace their own work.
    assert len(calls) == 4 and calls[1::2] == ["5 updates after 0 traces"] * 2
    saved = [saved_tensors(tmp_path / name) for name in ("pod", "one")]
    for tensors in saved:  # Axes of like variance are arbitrary, unlike the features they give.
        axes, keys = (next(k for k in tensors if f"memory/{x}" in k) for x in ("axes", "keys"))
        tensors[keys] = tensors[keys] @ tensors.pop(axes).T
    assert_same_tensors(*saved, 1e-4)
    losses = [[row["loss/total"] for row in metrics(tmp_path / name)] for name in ("pod", "one")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


@pytest.fixture
def tpu_calls(monkeypatch):
    calls = mock.Mock()
    calls.strategy.return_value.num_replicas_in_sync = 8
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", calls.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", calls.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", calls.initialize)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", calls.strategy)
    return calls


@pytest.mark.parametrize(
    ("name", "needs", "advice"),
    [("local", {"libtpu"}, "tensorflow-tpu"), ("a", {"googleapiclient", "oauth2client"}, "[tpu]")],
)
def test_the_tpu_is_set_up_in_order(monkeypatch, tpu_calls, name, needs, advice):
    monkeypatch.setattr(importlib.util, "find_spec", lambda module: None)
    with pytest.raises(PlanetrunError) as refusal:
        distribute.make_team("auto", name, TrainSettings())
    assert advice in str(refusal.value) and not tpu_calls.mock_calls
    monkeypatch.setattr(importlib.util, "find_spec", lambda module: module in needs)
    team = distribute.make_team("auto", name, TrainSettings())
    resolver = tpu_calls.resolver.return_value
    assert tpu_calls.mock_calls == [
        mock.call.resolver(tpu=name),
        mock.call.connect(resolver, make_master_device_default=False),
        mock.call.initialize(resolver),
        mock.call.strategy(resolver),
    ]
    assert (team.acting_device, team.updates_per_call(TrainSettings())) == ("CPU:0", 20)
    assert bool(team.host) == (name != "local")
    with pytest.raises(PlanetrunError, match="multiple of 8"):
        distribute.make_team("auto", name, TrainSettings(batch_size=12))


@pytest.mark.parametrize(
    ("name", "gpus", "devices"),
    [
        ("auto", 0, "the CPU in bfloat16, with a global batch of 16."),
        ("mirrored", 1, "1 GPU (H100) in bfloat16, with a global batch of 16."),
        ("single", 2, "1 GPU (H100) in bfloat16, with a global batch of 16."),
        ("auto", 2, "2 GPUs (H100) in bfloat16, with a global batch of 16 (8 on each)."),
    ],
)
def test_the_first_line_names_the_devices(monkeypatch, name, gpus, devices):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["H100"] * gpus)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda x: {"device_name": x})
    monkeypatch.setattr(
        tf.distribute, "MirroredStrategy", lambda _: mock.Mock(num_replicas_in_sync=gpus)
    )
    settings = TrainSettings(batch_size=16, precision="bfloat16")
    team = distribute.make_team(name, None, settings)
    assert team.describe(settings) == f"Training on {devices}"
    assert team.distributed == devices.startswith("2")


@pytest.mark.parametrize(
    ("built", "libraries", "visible", "words"),
    [
        (True, False, None, "pip install '.[cuda]'"),
        (True, True, "0", "TF_CPP_MIN_LOG_LEVEL=0"),
        (False, False, None, "no CUDA support"),
        (True, False, "", None),
    ],
)
def test_an_unusable_gpu_is_explained(monkeypatch, caplog, built, libraries, visible, words):
    monkeypatch.setattr(shutil, "which", lambda name: name == "nvidia-smi")
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: built)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: libraries)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    if visible is None:
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    distribute.warn_of_unused_gpu(distribute.Team(tf.distribute.get_strategy(), "cpu"))
    assert words in caplog.text if words else not caplog.text


def test_no_module_needs_unix_to_be_imported():
    unix = {"fcntl", "grp", "posix", "pty", "pwd", "resource", "termios", "tty"}
    for path in (ROOT / "planetrun").rglob("*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if hasattr(node, "module") else [x.name for x in node.names]
                assert not unix.intersection(modules), path
