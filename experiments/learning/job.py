"""One measurement of the bench, and what all tasks need to make it."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import click
import filelock
import numpy as np

Episode = dict[str, np.ndarray]
Figures = dict[str, Any]

ARMS = "Run it with `make bench`, which installs Push-T and Meta-World in a venv of their own."
EXTRAS = "Run it with `make bench`, or after `pip install '.[dmc,import]'`."


@dataclasses.dataclass(frozen=True)
class Job:
    """What was asked for. `None` leaves a number to the task."""

    task: str
    agent: str
    seed: int
    out: Path
    code: str  # A digest of the learner's source, so that changed code never resumes an old run.
    steps: int | None = None
    episodes: int | None = None
    demos: int | None = None
    data: Path | None = None
    import_flags: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """Names the result's file after everything that differs from the task's defaults."""
        parts = [self.task, self.agent, f"seed{self.seed}"]
        parts += [f"{x}{getattr(self, x)}" for x in ("steps", "demos") if getattr(self, x)]
        parts += [f"set{digest(self.settings)}"] if self.settings else []
        return "_".join(parts)

    @property
    def store(self) -> Path:
        """The prepared episodes, which all agents and seeds share."""
        source = self.data and self.data.resolve(), self.demos, self.import_flags
        return self.out / "episodes" / f"{self.task}_{digest(source)}"

    @property
    def folder(self) -> Path:
        return self.out / f"{self.name}_{digest((self.code, self.store.name))}"

    @property
    def run(self) -> Path:
        return self.folder / "run"


class Task(Protocol):
    baselines: tuple[str, ...]
    episodes: int
    screening: dict[str, int]  # The `steps` and `episodes` of the short version.
    data: str | None  # What --data must be, if the task needs it.
    options: tuple[str, ...]  # Which of `demos` and `import_flags` it takes.

    def measure_job(self, job: Job) -> Figures:
        """Prepares, trains and scores, going on from whatever is already done."""


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]


def command(*arguments: object) -> str:
    """Runs a planetrun command with its progress shown, and returns what it printed."""
    call = [sys.executable, "-m", "planetrun", *map(str, arguments)]
    with subprocess.Popen(call, stdout=subprocess.PIPE, text=True) as process:
        try:
            printed, _ = process.communicate()
        except KeyboardInterrupt:  # The command got the signal too, and is saving its run.
            process.communicate()
            raise
    if process.returncode:
        raise click.ClickException(f"planetrun {arguments[0]} failed, for the reason above.")
    return printed


def train(job: Job, *flags: object) -> Figures:
    """Trains or resumes the job's run, and returns what it cost over all its starts."""
    settings = [f"--set={setting}" for setting in job.settings]
    command("train", f"--logdir={job.run}", f"--seed={job.seed}", *flags, *settings)
    last = json.loads((job.run / "metrics.jsonl").read_text("utf-8").splitlines()[-1])
    return {
        "core_minutes": last["usage/cpu_minutes"],
        "updates": last["step"],
        "env_steps": last["env_steps"],
    }


def prepared(folder: Path, write: Callable[[Path], None]) -> None:
    """Has `write` fill `folder` once. It appears whole, even if jobs are killed or run together."""
    with filelock.FileLock(f"{folder}.lock"):
        if folder.exists():
            return
        partial = Path(f"{folder}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        write(partial)
        partial.rename(folder)


@contextlib.contextmanager
def needs(install: str) -> Iterator[None]:
    """Turns a failed import into a message that says how to install what is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(f"This task needs {error.name}. {install}") from None


def read_episodes(store: Path) -> list[Episode]:
    return [dict(np.load(path)) for path in sorted(store.glob("*.npz"))]


def observation_keys(episode: Episode) -> Sequence[str]:
    others = "is_", "log_", "meta_"
    return [
        x for x in sorted(episode) if x not in ("action", "reward") and not x.startswith(others)
    ]
