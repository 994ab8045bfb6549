"""Prepares a task, trains an agent on it, scores it and writes a result file. See docs/bench.md.

python -m experiments.learning.bench pusht-state --data pusht_cchi_v7_replay.zarr
"""

import dataclasses
import json
import os
import platform
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any

import click

import planetrun
from experiments.learning.job import Figures, Job, digest
from experiments.learning.tasks import TASKS

HERE = Path(__file__).parent
SAVED = HERE / "results" / "bench"
PACKAGE = Path(planetrun.__file__).parent
_COUNT = click.IntRange(min=1)


@click.command(epilog="\b\nTasks, with their baselines:\n" + "\n".join(
    f"  {name}: {', '.join(task.baselines)}" for name, task in TASKS.items()
))  # fmt: skip
@click.argument("task", type=click.Choice(TASKS), metavar="TASK")
@click.option("--agent", default="planetrun", help="planetrun, or one of the task's baselines.")
@click.option("--seed", default=0, type=click.IntRange(min=0))
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="The task's data set.")
@click.option("--screen", is_flag=True, help="Run the short version.")
@click.option("--steps", type=_COUNT, help="Simulator steps with rewards, and otherwise updates.")
@click.option("--episodes", type=_COUNT, help="How many to score on.")
@click.option("--demos", type=_COUNT, help="How many demonstrations to learn from.")
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="As for train.")
@click.option("--import-flags", default="", help="Flags for importing footage, in one string.")
@click.option("--out", default="runs/bench", type=click.Path(file_okay=False, path_type=Path))
@click.option("--save", is_flag=True, help="Also put the result among the repository's.")
def main(screen: bool, save: bool, import_flags: str, **options: Any) -> None:
    """Trains an agent on TASK and scores it. Repeating the command resumes it."""
    # planetrun turns oneDNN on, which makes convolutions much faster. The baselines get it too.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    task = TASKS[options["task"]]
    for name, default in (task.screening if screen else {"episodes": task.episodes}).items():
        options[name] = options[name] or default
    source = PACKAGE if options["agent"] == "planetrun" else HERE / "baselines"
    job = Job(**options, import_flags=tuple(shlex.split(import_flags)), code=source_digest(source))
    _check(job)
    found, path = result(job), _result_file(job)
    if save:
        name = "_".join([job.name, *([found["data"]] if "data" in found else [])])
        path = write(SAVED / f"{name}.json", found)
    click.echo(f"{describe(found)}\nThe result is in {path}")


def source_digest(folder: Path) -> str:
    return digest([path.read_bytes() for path in sorted(folder.rglob("*.py"))])


def describe(result: Figures) -> str:
    line = f"{result['task']}, {result['agent']}: "
    if "published" in result:
        return line + ", ".join(f"{agent} {x}" for agent, x in result["published"].items())
    parts = [] if result["measure"] == "success" else [f"{result['measure']} {result['score']:.2f}"]
    if result.get("success_rate") is not None:
        parts.append(f"{result['success_rate']:.0%} success")
    return line + (
        f"{' and '.join(parts)} on {result['episodes']} episodes, "
        f"after {result['core_minutes']:.1f} core-minutes with seed {result['seed']}."
    )


def _check(job: Job) -> None:
    """Refuses options that would be ignored, since the result would then be mislabelled."""
    task = TASKS[job.task]
    if job.agent not in ("planetrun", *task.baselines):
        agents = ", ".join(["planetrun", *task.baselines])
        raise click.UsageError(f"{job.task} has no agent {job.agent}. It has {agents}.")
    if task.data and not job.data:
        raise click.UsageError(f"{job.task} needs --data: {task.data}. See docs/bench.md.")
    taken = {*task.options, *(["data"] if task.data else [])}
    for option in ("data", "demos", "import_flags"):
        if getattr(job, option) and option not in taken:
            raise click.UsageError(f"{job.task} takes no --{option.replace('_', '-')}.")
    if job.settings and job.agent not in ("planetrun", "sac"):
        raise click.UsageError(f"--set changes planetrun's settings, and {job.agent} has none.")


def _result_file(job: Job) -> Path:
    return job.folder / f"result-{job.episodes}.json"


def result(job: Job) -> Figures:
    """Measures a job, unless that is done."""
    if _result_file(job).exists():
        return json.loads(_result_file(job).read_text("utf-8"))
    asked = dataclasses.asdict(job)
    found = {
        **{key: asked[key] for key in ("task", "agent", "seed", "steps", "demos", "settings")},
        "commit": commit(),
        "cpu": _processor(),
    }
    found |= TASKS[job.task].measure_job(job)
    write(_result_file(job), found)
    return found


def write(path: Path, result: Figures) -> Path:
    """Writes a key to a line, and leaves no half-written file to be taken for a finished job."""
    rounded = json.loads(json.dumps(result), parse_float=lambda text: float(f"{float(text):.6g}"))
    lines = ",\n".join(f" {json.dumps(key)}: {json.dumps(x)}" for key, x in rounded.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(f"{{\n{lines}\n}}\n", "utf-8")
    return partial.replace(path)


def commit() -> str | None:
    """That of the planetrun in use, with `-dirty` if its code or the bench's has changed since."""
    root = PACKAGE.parent
    if not (root / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", "-C", root, *arguments], text=True).strip()

    changed = git("status", "--porcelain", "--", "planetrun", "experiments/learning/*.py")
    return git("rev-parse", "--short", "HEAD") + ("-dirty" if changed else "")


def _processor() -> str:
    """With its family, since a virtual machine gives several generations one name."""
    info = Path("/proc/cpuinfo")
    text = info.read_text("utf-8") if info.exists() else ""
    found = re.search(r"cpu family\s*: (\d+).*?model name\s*: ([^\n]+)", text, re.DOTALL)
    return f"{found[2]}, family {found[1]}" if found else platform.processor()


if __name__ == "__main__":
    main()
