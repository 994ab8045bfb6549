"""This process: starting TensorFlow in it, and what it has used."""

import contextlib
import gc
import importlib
import logging
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

# TensorFlow leaves oneDNN off on many CPUs, where it makes convolutions six times faster.
_TUNING = {"TF_ENABLE_ONEDNN_OPTS": "1"}
# TensorFlow does without these, but imports them if it can, for old Keras models and TensorBoard.
_OPTIONAL = ("keras.src.optimizers", "scipy", "boto3")


class Usage(NamedTuple):
    cpu_seconds: float
    peak_mb: float


def own_usage() -> Usage:
    peak = 0.0
    if sys.platform == "linux":  # Where getrusage would start at the parent's size.
        peak = int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) / 2**10
    elif sys.platform == "darwin":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return Usage(time.process_time(), peak)


def import_tensorflow() -> None:
    """Imports TensorFlow tuned, for a program that is not ours: nothing else changes."""
    added = {name: value for name, value in _TUNING.items() if name not in os.environ}
    os.environ.update(added)
    try:
        importlib.import_module("tensorflow")  # It reads them once, now.
    finally:
        for name in added:
            del os.environ[name]


def start_tensorflow() -> None:
    """Imports TensorFlow tuned and quiet, for the command line. The user's variables win."""
    if "tensorflow" in sys.modules:
        return
    for name, value in (_TUNING | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}).items():
        os.environ.setdefault(name, value)
    sys.unraisablehook = _ignore_pool_errors
    # Tracing makes millions of objects that live on, so look for garbage less often.
    gc.set_threshold(50_000, 20, 100)
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        _import_quickly()
        return
    # Some start-up lines are printed by native code before it reads the log level.
    with silenced():
        _import_quickly()
    logging.getLogger("tensorflow").setLevel(logging.ERROR)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops what native code writes to the standard error."""
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("w") as null:
            os.dup2(null.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _import_quickly() -> None:
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        importlib.import_module("tensorflow")
    finally:
        for name in hidden:
            del sys.modules[name]
        gc.freeze()  # Modules live until the end, so no search for garbage need visit them.
        gc.enable()


def _ignore_pool_errors(unraisable: Any) -> None:
    """TensorFlow's collectives never close their thread pool, which may complain at exit."""
    if getattr(unraisable.object, "__qualname__", "") != "Pool.__del__":
        sys.__unraisablehook__(unraisable)
