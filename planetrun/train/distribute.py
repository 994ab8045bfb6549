"""Chooses the devices that train, and lets the processes of one run agree."""

import contextlib
import dataclasses
import functools
import importlib.util
import json
import os
import shutil
import sys
import threading
from typing import Any

import tensorflow as tf
from absl import logging

from planetrun.config.settings import TrainSettings
from planetrun.errors import PlanetrunError, missing_extra


@dataclasses.dataclass
class Team:
    """A strategy, and this process's place in it. Worker 0 is the chief.

    Attributes:
        host: The remote task that drives a TPU pod's updates. All else runs in this process.
    """

    strategy: tf.distribute.Strategy
    kind: str  # "cpu", "gpu" or "tpu"
    worker: int = 0
    workers: int = 1
    host: str | None = None
    _dismissed: bool = False

    @property
    def is_chief(self) -> bool:
        return self.worker == 0

    @property
    def distributed(self) -> bool:
        return self.strategy is not tf.distribute.get_strategy()

    @property
    def acting_device(self) -> str:
        return "GPU:0" if self.kind == "gpu" else "CPU:0"

    def describe(self, train: TrainSettings) -> str:
        """The first line of a run."""
        replicas, kind = self.strategy.num_replicas_in_sync, self.kind.upper()
        devices = f"{replicas} {kind}{' device' * (kind != 'GPU')}{'s' * (replicas > 1)}"
        if kind == "CPU" and replicas == 1:
            devices = "the CPU"
        if kind == "GPU":
            details = map(tf.config.experimental.get_device_details, _gpus()[:replicas])
            names = dict.fromkeys(each.get("device_name", "unnamed") for each in details)
            devices += f" ({', '.join(names)})"
        if self.workers > 1:
            devices += f" of {self.workers} workers"
        each = f" ({train.batch_size // replicas} on each)" if replicas > 1 else ""
        return (
            f"Training on {devices} in {train.precision}, with a global batch of "
            f"{train.batch_size}{each}."
        )

    def xla(self, train: TrainSettings) -> bool:
        """Whether to ask for XLA. It is slower on a CPU, and TPUStrategy always uses it itself."""
        return self.kind != "tpu" and (self.kind == "gpu" if train.xla == "auto" else train.xla)

    def updates_per_call(self, train: TrainSettings) -> int:
        if train.updates_per_call == "auto":
            return 20 if self.kind == "tpu" else 1
        return train.updates_per_call

    def agree(
        self, until: int, reward_scale: float, stop: threading.Event
    ) -> tuple[int, float] | None:
        """Shares the chief's next step and reward scale; others give zeros. None means stop."""
        target, scale, stopping = self.sum(until, reward_scale, stop.is_set())
        if stopping:
            stop.set()
        self._dismissed = bool(stopping) or target < 0
        return None if self._dismissed else (int(target), scale)

    def dismiss(self, stop: threading.Event) -> None:
        """Tells the other workers that the run is over, unless they know."""
        if not self._dismissed:
            self.agree(-1, 0.0, stop)

    def sum(self, *values: float) -> list[float]:
        """Adds up each value over the workers, all of which must call this together."""
        if self.workers == 1:
            return list(values)
        local = self.strategy.num_replicas_in_sync // self.workers
        return (self._reduce(tf.constant(values, tf.float64)).numpy() / local).tolist()

    @functools.cached_property
    def _reduce(self) -> Any:
        strategy = self.strategy
        return tf.function(
            lambda x: strategy.reduce("sum", strategy.run(tf.identity, (x,)), None), autograph=False
        )


def make_team(name: str, tpu: str | None, train: TrainSettings) -> Team:
    """Sets up `--strategy` or `--tpu`. Call it before TensorFlow runs any operation."""
    if tpu is not None:
        if name != "auto":
            raise PlanetrunError("--tpu brings its own strategy. Leave out --strategy.")
        team = _tpu_team(tpu)
    elif name not in ("auto", "single", "mirrored", "multiworker"):
        raise PlanetrunError(
            f"The strategy must be auto, single, mirrored or multiworker, not {name!r}."
        )
    else:
        gpus = len(_gpus())
        kind = "gpu" if gpus else "cpu"
        if name == "multiworker":
            team = _multi_worker_team(kind, train)
        elif (name != "single" and gpus > 1) or (name == "mirrored" and not gpus):
            devices = None if gpus else _logical_cpus(train.logical_cpus)
            team = Team(tf.distribute.MirroredStrategy(devices), kind)
        else:
            # Not OneDeviceStrategy, whose iterator makes malloc page-fault on every large tensor.
            team = Team(tf.distribute.get_strategy(), kind)
    replicas = team.strategy.num_replicas_in_sync
    if train.batch_size % replicas:
        raise PlanetrunError(
            f"train.batch_size = {train.batch_size} cannot be split over {replicas} replicas. Set "
            f"it to a multiple of {replicas}."
        )
    return team


def halve_threads() -> None:
    """Gives each operation half of the cores, so that two chains of small ones run side by side.

    It does nothing where the user chose a number, or once TensorFlow has run an operation.
    """
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if "TF_NUM_INTRAOP_THREADS" not in os.environ:
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(max(1, cores // 2))


def warn_of_unused_gpu(team: Team) -> None:
    """Explains why a machine with NVIDIA's driver trains on its CPU, unless the user chose so."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if team.kind != "cpu" or hidden or not shutil.which("nvidia-smi"):
        return
    if not tf.test.is_built_with_cuda():
        cause = "this build of TensorFlow has no CUDA support. On Windows, use WSL 2"
    elif not importlib.util.find_spec("nvidia"):
        cause = "the CUDA libraries are missing. In the checkout, run: pip install '.[cuda]'"
    else:
        cause = "see why with nvidia-smi, or repeat the command with TF_CPP_MIN_LOG_LEVEL=0"
    logging.warning("This machine has NVIDIA's driver, but TensorFlow can use no GPU: %s", cause)


def _gpus() -> list[tf.config.PhysicalDevice]:
    return tf.config.get_visible_devices("GPU")


def _logical_cpus(count: int) -> list[str]:
    cpu, parts = tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()]
    try:
        tf.config.set_logical_device_configuration(cpu, parts * count)
    except RuntimeError:
        raise PlanetrunError(
            "TensorFlow is already running in this process, so its CPU cannot be split. Use "
            "strategy mirrored before anything else runs, or from the command line."
        ) from None
    return [device.name for device in tf.config.list_logical_devices("CPU")]


def _multi_worker_team(kind: str, train: TrainSettings) -> Team:
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        cluster, task = config["cluster"], config["task"]
        tasks = [(job, i) for job in ("chief", "worker") for i in range(len(cluster.get(job, ())))]
        worker = tasks.index((task["type"], int(task["index"])))
    except (KeyError, ValueError, TypeError, AttributeError):
        raise PlanetrunError(
            "--strategy multiworker needs a TF_CONFIG that lists this process, such as "
            '{"cluster": {"worker": ["host1:2222", "host2:2222"]}, '
            '"task": {"type": "worker", "index": 0}}.'
        ) from None
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=train.peer_timeout)
    strategy = tf.distribute.MultiWorkerMirroredStrategy(communication_options=options)
    return Team(strategy, kind, worker, len(tasks))


def _tpu_team(name: str) -> Team:
    advice = "docs/scaling.md shows how to set up a TPU VM or a pod. Elsewhere, leave out --tpu."
    # Looked for here, because the resolver may ask a cloud metadata server when it finds no TPU.
    libraries = map(os.environ.get, ("TPU_LIBRARY_PATH", "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"))
    if name == "local" and not (importlib.util.find_spec("libtpu") or any(libraries)):
        raise PlanetrunError(
            "This machine has no TPU runtime (libtpu), which comes with tensorflow-tpu. " + advice
        )
    by_name = name != "local" and not name.startswith("grpc://")
    if by_name and not all(map(importlib.util.find_spec, ("googleapiclient", "oauth2client"))):
        raise missing_extra("Finding a TPU by its name", "tpu")
    try:
        resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu=name)
        # Or acting, summaries and checkpoints would move to the pod's first host too.
        tf.config.experimental_connect_to_cluster(resolver, make_master_device_default=False)
        tf.tpu.experimental.initialize_tpu_system(resolver)
        strategy = tf.distribute.TPUStrategy(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError, OSError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise PlanetrunError(f"Cannot use the TPU '{name}': {reason} {advice}") from None
    # Hosts cannot call this process, which TensorFlow lists as localhost, so one of them drives.
    return Team(strategy, "tpu", host=None if name == "local" else "/job:worker/replica:0/task:0")
