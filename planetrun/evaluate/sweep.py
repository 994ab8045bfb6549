"""`planetrun sweep`: trains and scores every combination of variant, env and seed."""

import collections
import itertools
import json
import os
import queue
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

import pydantic
import tomli_w
from absl import logging

from planetrun import files, folders, interrupts, remote, unrecorded
from planetrun.config import resolve
from planetrun.config.resolve import Overrides
from planetrun.errors import PlanetrunError, check_version
from planetrun.evaluate import grouping, results
from planetrun.progress import Progress
from planetrun.rundir import RunDir
from planetrun.trees import flatten

FORMAT_VERSION = 1


class SweepFile(pydantic.BaseModel, extra="forbid"):
    envs: list[str] = pydantic.Field(min_length=1)
    seeds: list[pydantic.StrictInt] = pydantic.Field([0], min_length=1)
    episodes: int = pydantic.Field(10, gt=0, strict=True)
    settings: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = pydantic.Field({"default": {}}, min_length=1)


def read_sweep(path: Path) -> tuple[dict[str, Overrides], int]:
    """Checks a sweep file. Gives each run's settings by name, and the episodes to score with."""
    values = resolve.read_toml(path)
    check_version(path, values.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    try:
        plan = SweepFile.model_validate(values)
    except pydantic.ValidationError as error:
        first = error.errors()[-1]
        raise PlanetrunError(
            f"{path}: '{first['loc'][0]}': {first['msg']}. A sweep file has "
            f"{', '.join(SweepFile.model_fields)}."
        ) from None
    runs = {}
    for seed, variant, env in itertools.product(plan.seeds, plan.variants, plan.envs):
        name = re.sub(r"[^\w.-]+", "-", f"{variant}_{env.removeprefix('dm_control/')}_seed{seed}")
        if name in runs:
            raise PlanetrunError(f"{path} names the run {name} twice. Remove the repeated entry.")
        given = resolve.merge(*map(resolve.nest, (plan.settings, plan.variants[variant])))
        for setting, home in (("seed", "seeds"), ("env.name", "envs")):
            if setting in flatten(given):
                raise PlanetrunError(
                    f"{path} has {setting} among its settings. List it under `{home}` at the top."
                )
        runs[name] = resolve.merge(given, {"seed": seed, "env": {"name": env}})
        resolve.resolve(runs[name])
    return runs, plan.episodes


def sweep(path: Path, out: Path, jobs: int) -> bool:
    """Runs what has no result yet, and raises if any run failed. False if a signal stopped it."""
    runs, episodes = read_sweep(path)
    for name, settings in runs.items():
        _require_same_settings(out, name, settings)
    kinds = {"settings": "toml", "logs": "log", "results": "json"}
    names = [f"{folder}/{name}.{suffix}" for name in runs for folder, suffix in kinds.items()]
    names += [f"{name}/config.toml" for name in runs]
    with folders.Output(out, "sweep", unrecorded.of_sweep).claiming(names):
        for folder in kinds:
            (out / folder).mkdir(exist_ok=True)
        return _run_all(runs, episodes, out, jobs)


def _require_same_settings(out: Path, name: str, settings: Overrides) -> None:
    """Refuses to label what was trained under some settings with others. A total may grow."""
    config = out / "settings" / f"{name}.toml"
    remote.fetch(config)
    if not (config.exists() and RunDir(out / name).has_config()):
        return
    before, after = flatten(resolve.read_file(config)), flatten(settings)
    for key in sorted(before | after):
        old, new = before.get(key), after.get(key)
        total = key in ("train.steps", "train.env_steps")
        allowed = (old and new and new > old) if total else key in grouping.INCIDENTAL
        if old != new and not allowed:
            was, now = ("unset" if x is None else repr(x) for x in (old, new))
            raise PlanetrunError(
                f"{out / name} was trained with {key} {was}, but the sweep now has it {now}. "
                "Give the change a variant of its own, or use another --out."
            )


def _run_all(runs: dict[str, Overrides], episodes: int, out: Path, jobs: int) -> bool:
    shares: queue.Queue[set[int]] = queue.Queue()
    for share in core_shares(jobs):
        shares.put(share)
    failures = {}
    with interrupts.stop_request() as stop, ThreadPoolExecutor(jobs) as pool:

        def run(name: str) -> None:
            cores = shares.get()
            try:
                if cores:
                    os.sched_setaffinity(0, cores)  # Of this thread, and so of what it starts.
                _train_and_score(out, name, runs[name], episodes, stop)
            finally:
                shares.put(cores)

        started = {pool.submit(run, name): name for name in runs}
        with Progress("sweep", len(runs), "runs") as progress:
            for future in as_completed(started):
                try:
                    future.result()
                except PlanetrunError as error:
                    if not stop.is_set():
                        failures[started[future]] = str(error)
                        logging.warning("%s failed: %s", started[future], error)
                progress.advance(not stop.is_set())
    if failures:
        raise PlanetrunError(
            f"{len(failures)} of {len(runs)} runs failed: {', '.join(sorted(failures))}. "
            f"Their logs are in {out / 'logs'}; repeat the command to try them again."
        )
    return not stop.is_set()


def core_shares(jobs: int) -> list[set[int]]:
    """Deals this process's cores out to the jobs. The sets are empty where that is unsupported."""
    if not hasattr(os, "sched_getaffinity"):
        return [set() for _ in range(jobs)]
    cores = sorted(os.sched_getaffinity(0))
    return [set(cores[job % len(cores) :: jobs]) for job in range(jobs)]


def _train_and_score(
    out: Path, name: str, settings: Overrides, episodes: int, stop: threading.Event
) -> None:
    config, result_file = out / "settings" / f"{name}.toml", out / "results" / f"{name}.json"
    text = tomli_w.dumps(settings)
    if (
        result_file.exists()
        and config.exists()
        and config.read_text("utf-8") == text
        and len(results.read(result_file)[0].returns) == episodes
    ):
        return
    if stop.is_set():
        return
    result_file.unlink(missing_ok=True)
    files.write_text(config, text)
    remote.publish(result_file, config)
    run, log, commit = RunDir(out / name), out / "logs" / f"{name}.log", _commit()
    _call(["train", f"--logdir={remote.shown(run.path)}", f"--config={config}"], log, stop)
    scoring = f"--episodes={episodes}", f"--seed={settings['seed']}"
    _call(["visualize", *scoring, "--", remote.shown(run.path)], log, stop)
    scored = json.loads(remote.fetched(run.path / "eval" / "summary.json").read_text("utf-8"))
    returns = [round(value, 3) for value in scored["returns"]]
    final = {"returns": returns, "success_rate": scored["success_rate"], "commit": commit}
    results.of_run(run).model_copy(update=final).write(result_file)
    remote.publish(result_file)


def _call(arguments: list[str], log: Path, stop: threading.Event) -> None:
    with log.open("ab") as output:
        # In a group of its own, so that Ctrl-C reaches it only once: through this process.
        process = subprocess.Popen(
            [sys.executable, "-m", "planetrun.evaluate.exit_with_parent", *arguments],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    with process:
        while process.poll() is None:
            if stop.wait(0.2):
                process.terminate()
                process.wait()
    remote.publish(log)
    if process.returncode or stop.is_set():
        last = collections.deque(log.read_text("utf-8", "replace").splitlines(), 1)
        raise PlanetrunError(f"exit code {process.returncode}. {''.join(last)}")


def _commit() -> str | None:
    """The commit that planetrun runs from, if it runs from a checkout."""
    root = Path(__file__).parents[2]
    if not (root / ".git").exists():
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
