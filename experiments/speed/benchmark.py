"""Times planetrun beside PlaNet in plain PyTorch, and beside stock dm_control rendering.

    pip install torch==2.13.0
    python experiments/speed/benchmark.py [speed collection cores growth]

Run it on an idle machine. Each measurement has a process to itself, and gives a median. Both sides
use a GPU if they find one. `large` is meant for that, and runs only if it is named.
"""

import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from timing import (
    ACTIONS,
    median_metric,
    median_seconds,
    planetrun,
    seconds_between,
    seconds_to_first_report,
    write_episodes,
)

from planetrun import runtime
from planetrun.config.settings import EnvSettings, Settings, TrainSettings

# The baseline and preset planet both train on this many sequences of this many frames.
BATCH, LENGTH = 16, 32
# Multiply-adds for one frame's forward pass through PlaNet's convolutions and dense layers.
ENCODER = 31**2 * 48 * 32 + 14**2 * 512 * 64 + 6**2 * 1024 * 128 + 2**2 * 2048 * 256
DECODER = (
    230 * 1024 + 1024 * 25 * 128 + 5**2 * 128 * 25 * 64 + 13**2 * 64 * 36 * 32 + 30**2 * 32 * 36 * 3
)
LATENT = 200 * (30 + ACTIONS + 1200 + 260 + 1284 + 431)


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_baseline() -> tuple[float, float]:
    """The frames trained on and the actions planned, each in a second."""
    import torch
    from baseline import DEVICE, PlaNet

    frames = torch.randint(256, (LENGTH, BATCH, 3, 64, 64), dtype=torch.uint8)
    batch = frames, torch.rand(LENGTH, BATCH, ACTIONS), torch.rand(LENGTH, BATCH)
    if DEVICE != "cpu":  # The batch stays on the host, as planetrun's does.
        torch.set_default_device(DEVICE)
    model = PlaNet(ACTIONS)
    return (
        BATCH * LENGTH / median_seconds(lambda: model.update(*batch), 5),
        1 / median_seconds(lambda: model.act(frames[0, 0]), 5),
    )


def time_product() -> float:
    """FLOP a second in a large matrix product. Which library is faster depends on the CPU."""
    runtime.start_tensorflow()
    import tensorflow as tf

    square = tf.random.uniform((2048, 2048))
    seconds = min(
        median_seconds(lambda m=m: float((m @ m)[0, 0]), 9) for m in (square, square.numpy())
    )
    return 2 * 2048**3 / seconds


def count_flop(run: Path, store: Path) -> int:
    runtime.start_tensorflow()
    from arithmetic import flop_of_update

    return flop_of_update(run, store)


def time_action(run: Path, repeats: int) -> float:
    from planetrun import load

    agent, frame = load(run), np.zeros((64, 64, 3), np.uint8)
    return median_seconds(lambda: agent.act(frame), repeats)


def time_loader(store: Path) -> float:
    """Frames a second through the sampler and tf.data, with nothing consuming them."""
    runtime.start_tensorflow()
    import tensorflow as tf

    from planetrun.data.catalog import Catalog
    from planetrun.data.loader import Loader
    from planetrun.data.store import Store
    from planetrun.data.windows import Sampler

    catalog = Catalog([Store(store)], 2048)
    names = catalog.refresh()
    sampler = Sampler(catalog, catalog.infer_spec(), Settings(), {})
    sampler.use(names)
    loader = Loader(sampler, tf.distribute.get_strategy())
    seconds = median_seconds(lambda: sum(1 for _ in loader.batches(0, 100)), 3)
    return 100 * sampler.batch(0)["mask"].size / seconds


def time_collection(render: str) -> float:
    """Frames a second of one worker's random walker-walk episodes, writing them included."""
    from planetrun.data import episode, rollout
    from planetrun.envs.workers import Workers

    env = EnvSettings(name="dm_control/walker-walk-v0", render=render, max_decisions=100)
    with Workers(env, 1) as workers, tempfile.TemporaryDirectory() as scratch:

        def one() -> None:
            episode.write(Path(scratch) / "e.npz", next(rollout.play(workers, None, [0]))[1])

        return 100 / median_seconds(one, 3)


def train(run: Path, store: Path, every: int, *settings: str, preset: str = "fast") -> float:
    """Trains for five reports, and returns the updates a second."""
    quiet = (f"train.log_every={every}", "train.summaries=loss", "data.validation_share=0")
    flags = [f"--set={setting}" for setting in (*quiet, *settings)]
    planetrun(
        "train",
        "--logdir",
        run,
        "--data",
        store,
        "--preset",
        preset,
        f"--steps={5 * every}",
        *flags,
    )
    return median_metric(run, "speed/updates_per_second")


def row(name: str, ours: float, theirs: float, unit: str, lower_is_better: bool = False) -> None:
    ratio = theirs / ours if lower_is_better else ours / theirs
    print(
        f"{name}: {ours:,.1f} against {theirs:,.1f} {unit}, {ratio:.2f} times as fast", flush=True
    )


def speed(scratch: Path) -> None:
    store = write_episodes(scratch / "store", 4, 500)
    planet, fast = scratch / "planet", scratch / "fast"
    sizes = f"train.batch_size={BATCH}", f"train.sequence_length={LENGTH}"
    rows = TrainSettings().batch_size * (TrainSettings().burn_in + TrainSettings().sequence_length)
    before = apart(time_baseline)
    published = BATCH * LENGTH * train(planet, store, 2, *sizes, preset="planet")
    published_ms = 1e3 * apart(time_action, planet, 5)
    small, small_ms = rows * train(fast, store, 50), 1e3 * apart(time_action, fast, 200)
    # The baseline is given the better of two turns, so that a slow spell cannot flatter planetrun.
    frames, actions = np.maximum(before, apart(time_baseline))
    flops = apart(time_product)
    row("Training, planet (like for like)", published, frames, "frames/s")
    share = published * 6 * (ENCODER + DECODER + LATENT) / flops
    print(f"  {share:.0%} of this machine's {flops / 1e9:.0f} GFLOP/s, counting 3 forward passes")
    row("Planning, planet (like for like)", published_ms, 1e3 / actions, "ms", True)
    row("Training, fast (smaller model)", small, frames, "frames/s")
    share = small / rows * apart(count_flop, fast, store) / flops
    print(f"  {1e3 * rows / small:.0f} ms an update, and {share:.0%} of the machine's GFLOP/s")
    row("Planning, fast (smaller model)", small_ms, 1e3 / actions, "ms", True)
    print(f"Waiting for data, fast: {median_metric(fast, 'time/waiting_for_data'):.1%}")
    print(f"Loader alone: {apart(time_loader, store):,.0f} frames/s")
    for run in (planet, fast):
        print(f"Peak memory, {run.name}: {median_metric(run, 'usage/peak_mb'):,.0f} MB")
    one_update = "--data", store, "--steps=1", "--set=train.summaries=none"
    first = [seconds_to_first_report(scratch / f"first{n}", *one_update) for n in range(3)]
    print(f"Command to first update, fast: {np.median(first):.1f} s", flush=True)


def large(scratch: Path) -> None:
    store, run = write_episodes(scratch / "store", 4, 500), scratch / "large"
    sizes = f"train.batch_size={BATCH}", f"train.sequence_length={LENGTH - 2}"
    ours = BATCH * LENGTH * train(run, store, 20, *sizes, preset="large")
    frames, actions = apart(time_baseline)
    row("Training, large (larger model)", ours, frames, "frames/s")
    row(
        "Planning, large (larger model)",
        1e3 * apart(time_action, run, 20),
        1e3 / actions,
        "ms",
        True,
    )


def collection(scratch: Path) -> None:
    row("Collection, one worker", time_collection("fast"), time_collection("stock"), "frames/s")


def cores(scratch: Path) -> None:
    """Also times updates long after the start, since tracing uses only one core."""
    store = write_episodes(scratch / "store", 4, 500)
    online = "--env=dm_control/cheetah-run-v0", "--env-steps=16000", "--set=train.early_ratio=0"
    # Without early updates, and once rounds overlap, a short run spends its time as a long one.
    cases = {"Online": (online, 800, 1200), "Offline": (("--data", store, "--steps=300"), 100, 300)}
    for name, (flags, first, last) in cases.items():
        whole, steady = [], []
        for count in 2, 1:
            run = scratch / f"{name}{count}"
            whole.append(planetrun("train", "--logdir", run, *flags, cores=count))
            steady.append(seconds_between(run, first, last))
        row(f"{name}, two cores against one, updates {first} to {last}", *steady, "s", True)
        row("  The whole command", *whole, "s", True)


def growth(scratch: Path) -> None:
    few, many = (write_episodes(scratch / str(n), n, 200) for n in (4, 40))
    cases = {
        "base": (few, 20),
        "10 times the batch": (few, 2, "train.batch_size=160"),
        "10 times the length": (few, 2, "train.sequence_length=158", "loss.decoded_frames=60"),
        "10 times the episodes": (many, 20),
    }
    for name, arguments in cases.items():
        seconds = 1 / train(scratch / name, *arguments)
        peak = median_metric(scratch / name, "usage/peak_mb")
        print(
            f"{name}: {1e3 * seconds:.0f} ms an update, {peak:,.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    parts = {f.__name__: f for f in (speed, collection, cores, growth, large)}
    for chosen in sys.argv[1:] or list(parts)[:-1]:
        with tempfile.TemporaryDirectory() as directory:
            parts[chosen](Path(directory))
