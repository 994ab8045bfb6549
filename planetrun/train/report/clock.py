"""Measures where a run's time goes, and notices when it stalls."""

import collections
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tensorflow as tf
from absl import logging

ACTIVITIES = ("training", "planning", "simulating", "waiting_for_data", "summaries", "writing")
# The updates before these warm up.
_PROFILED_UPDATES = range(10, 20)


class Clock:
    """Adds up seconds by activity, between reports. With `profile`, writes a trace there."""

    def __init__(self, step: int, env_steps: int, profile: Path | None = None) -> None:
        self._profile, self._updates = profile, 0
        self._seconds: dict[str, float] = collections.defaultdict(float)
        self._last = time.monotonic(), step, env_steps

    def add(self, activity: str, seconds: float) -> None:
        self._seconds[activity] += seconds

    def count_update(self, waited: float) -> None:
        """Call it while timing "training", with the seconds that it waited for its batch."""
        self.add("waiting_for_data", waited)
        self.add("training", -waited)
        self._updates += 1
        if self._profile and self._updates == _PROFILED_UPDATES.start:
            tf.profiler.experimental.start(str(self._profile))
        if self._updates == _PROFILED_UPDATES.stop:
            self.close()

    def close(self) -> None:
        if self._profile and self._updates >= _PROFILED_UPDATES.start:
            self._profile = None
            tf.profiler.experimental.stop()

    @contextlib.contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.add(activity, time.monotonic() - start)

    def pop(self, step: int, env_steps: int) -> dict[str, float]:
        """Rates and shares of the wall clock since the last call."""
        (then, old_step, old_env_steps), now = self._last, time.monotonic()
        self._last, elapsed = (now, step, env_steps), now - then
        return {
            "speed/updates_per_second": (step - old_step) / elapsed,
            "speed/env_steps_per_second": (env_steps - old_env_steps) / elapsed,
            **{f"time/{name}": self._seconds.pop(name, 0.0) / elapsed for name in ACTIVITIES},
        }


@contextlib.contextmanager
def stall_warnings(step: Callable[[], int], seconds: float) -> Iterator[None]:
    """Warns whenever `step()` has stayed the same for `seconds`."""
    done = threading.Event()

    def watch() -> None:
        last, since = step(), time.monotonic()
        while not done.wait(min(seconds, 1.0)):
            if step() != last:
                last, since = step(), time.monotonic()
            elif time.monotonic() - since >= seconds:
                logging.warning(
                    "The step has not advanced from %d for %g s. Is the env, the disk or a "
                    "collector slow?",
                    last,
                    seconds,
                )
                since = time.monotonic()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
