"""Measures start-up, inspect, the cache, the cost of summaries and the agent's latency.

    python experiments/speed/limits.py [start inspect cache summaries act]

Run it on an idle machine. It takes about five minutes on two cores.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import median_metric, median_seconds, planetrun, write_episodes

# Runs the command line, and fails unless every episode was trained on.
WATCHED = """
from planetrun import cli
from planetrun.data.cache import Cache
load, unseen = Cache.load, []
def watched(self, index):
    unseen[:] = unseen or [set(self.names)]
    unseen[0].discard(self.names[index])
    return load(self, index)
Cache.load = watched
cli.main(standalone_mode=False)
assert not unseen[0], f"{len(unseen[0])} episodes were never sampled"
"""


def start(scratch: Path) -> None:
    print(f"--help: {median_seconds(lambda: planetrun('--help'), 9):.2f} s")


def inspect(scratch: Path) -> None:
    for count in (1000, 10_000):
        store = write_episodes(scratch / str(count), count, 100, pixels=False)
        print(
            f"inspect, {count:,} state episodes of 100 steps: {planetrun('inspect', store):.1f} s"
        )


def cache(scratch: Path) -> None:
    for times in (1, 10):
        store, run = write_episodes(scratch / f"x{times}", 25 * times, 100), scratch / f"run{times}"
        settings = ("--set=data.cache_mb=30", "--set=data.validation_share=0")
        planetrun(
            "train",
            "--logdir",
            run,
            "--data",
            store,
            "--steps=800",
            *settings,
            start=("-c", WATCHED),
        )
        peak, speed = (
            median_metric(run, tag) for tag in ("usage/peak_mb", "speed/updates_per_second")
        )
        print(f"{times} times the cache, all sampled: {peak:.0f} MB, {speed:.1f} updates/s")


def summaries(scratch: Path) -> None:
    for name in ("pixels", "state"):
        store, run = (
            write_episodes(scratch / name, 2, 500, name == "pixels"),
            scratch / f"{name}-run",
        )
        planetrun("train", "--logdir", run, "--data", store, "--steps=500")
        paused, beside = (median_metric(run, f"time/{tag}") for tag in ("summaries", "writing"))
        print(f"summaries, {name}: training paused {paused:.1%}, background CPU {beside:.1%}")


def act(scratch: Path) -> None:
    from planetrun import load

    planetrun(
        "train",
        "--logdir",
        scratch / "run",
        "--data",
        write_episodes(scratch / "d", 1, 50),
        "--steps=1",
    )
    frame = np.zeros((64, 64, 3), np.uint8)
    for method in ("cem", "policy"):
        agent = load(scratch / "run", settings={"planner.method": method})
        seconds = median_seconds(lambda agent=agent: agent.act(frame), 300)
        print(f"act, {method}: {1000 * seconds:.1f} ms")


if __name__ == "__main__":
    measures = {f.__name__: f for f in (start, inspect, cache, summaries, act)}
    for chosen in sys.argv[1:] or measures:
        with tempfile.TemporaryDirectory() as directory:
            measures[chosen](Path(directory))
