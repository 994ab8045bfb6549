"""Shared fixtures. Runs are trained once, so a test copies one to change it."""

import os
import shutil

import filelock
import pytest
from buckets import cloud, clouds, new_machine  # noqa: F401
from support import TOY, cli, train

from planetrun import runtime
from planetrun.envs import gl
from planetrun.errors import PlanetrunError

# Tests run side by side, and small models gain nothing from threads that spin while they wait.
for pool in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(pool, "1")
# What XLA compiles here runs for a few steps, which would never repay optimising its machine code.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 "
    "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters=true",
)
runtime.start_tensorflow()
import tensorflow as tf  # noqa: E402

# For tests of two replicas. It must be set before TensorFlow runs anything.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that neither worker is left waiting at the end."""
    items.sort(key=lambda item: item.path.parent.name != "train")


@pytest.fixture
def unoptimised():
    """For tests whose graphs run for a few steps, which would never repay optimising them."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    yield
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})


def _missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def opengl():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != "MUJOCO_GL"})
        try:
            gl.choose_backend()
        except PlanetrunError as error:
            _missing(str(error))


@pytest.fixture(scope="session")
def chromium():
    return shutil.which("chromium") or _missing("needs chromium on PATH")


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """Calls `make(path)` in the first of the workers that asks for a name, and gives that path."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base

    def made(name, make):
        path = shared / "shared" / name
        path.parent.mkdir(exist_ok=True)
        with filelock.FileLock(f"{path}.lock"):
            if not (done := path.with_suffix(".done")).exists():
                make(path)
                done.touch()
        return path

    return made


@pytest.fixture(scope="session")
def store(once):
    """Six random episodes of a dot, as pixels and state."""
    flags = "--env", f"{TOY}:Dot", "--obs", "both", "--episodes", 6
    return once("store", lambda path: cli("collect", *flags, "--out", path))


@pytest.fixture(scope="session")
def offline_run(tmp_path_factory, once, store):
    # The episodes are short, so part of each batch is padding.
    settings = ["train.summaries=all", "train.batch_size=20"]
    flags = "--data", store, "--steps", 200
    made = once("offline", lambda path: train(path, *flags, set=settings))
    return shutil.copytree(made, tmp_path_factory.mktemp("offline") / "run")


@pytest.fixture(scope="session")
def online_run(tmp_path_factory, once):
    flags = "--env", f"{TOY}:Dot", "--env-steps", 200
    settings = ["train.update_ratio=1", "train.eval_every=4", "train.log_every=50"]
    made = once("online", lambda path: train(path, *flags, set=settings))
    return shutil.copytree(made, tmp_path_factory.mktemp("online") / "run")
