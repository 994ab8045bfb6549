"""What the benchmarks share: made-up episodes, and timed commands."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

ACTIONS = 6


def write_episodes(directory: Path, count: int, steps: int, pixels: bool = True) -> Path:
    """Fills a directory with episodes of a moving square, which compress about as real ones do."""
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    background = rng.integers(100, size=(64, 64, 3), dtype=np.uint8)
    for number in range(count):
        state = rng.standard_normal((steps + 1, 24), np.float32)
        seen = {"state": state}
        if pixels:
            seen = {"image": np.tile(background, (steps + 1, 1, 1, 1))}
            for frame, (y, x) in zip(
                seen["image"], rng.integers(48, size=(steps + 1, 2)), strict=True
            ):
                frame[y : y + 16, x : x + 16] = rng.integers(256, size=(16, 16, 3))
        action = rng.uniform(-1, 1, (steps + 1, ACTIONS)).astype(np.float32)
        np.savez_compressed(directory / f"{number:06d}", **seen, action=action, reward=state[:, 0])
    return directory


def planetrun(
    *arguments: object, cores: int | None = None, start: tuple[str, ...] = ("-m", "planetrun")
) -> float:
    """Runs a command, on the first `cores` if given, and returns its seconds."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    began = time.perf_counter()
    result = subprocess.run(
        [sys.executable, *start, *map(str, arguments)], capture_output=True, text=True
    )
    os.sched_setaffinity(0, allowed)
    if result.returncode:
        sys.exit(result.stderr)
    return time.perf_counter() - began


def seconds_to_first_report(run: Path, *arguments: object) -> float:
    """From starting `train` until its first row of metrics is on disk."""
    metrics = run / "metrics.jsonl"
    with ThreadPoolExecutor(1) as pool:
        began = time.perf_counter()
        command = pool.submit(planetrun, "train", "--logdir", run, *arguments)
        while not (command.done() or (metrics.exists() and metrics.stat().st_size)):
            time.sleep(0.02)
        seconds = time.perf_counter() - began
    command.result()
    return seconds


def median_metric(run: Path, tag: str) -> float:
    """Over a run's reports, less the first two, which include tracing."""
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    return statistics.median(row[tag] for row in rows[2:])


def seconds_between(run: Path, first: int, last: int) -> float:
    """From one of a run's reports to a later one, which are 100 updates apart."""
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    timed = [row for row in rows if first < row["step"] <= last and row["step"] % 100 == 0]
    return sum(100 / row["speed/updates_per_second"] for row in timed)


def median_seconds(function: Callable[[], object], repeats: int) -> float:
    """After one call to warm up."""
    function()
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)
