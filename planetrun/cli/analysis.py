"""The commands that score, compare and export runs."""

import json
from pathlib import Path
from typing import Any

import click

from planetrun.cli import options
from planetrun.cli.options import PATH, POSITIVE


@click.command()
@click.argument("run", type=PATH)
@options.env
@click.option("--data", type=PATH, help="Replay the episodes stored here.")
@click.option("--goal", type=options.SOURCE, help="A picture or an episode to plan towards.")
@click.option("--episodes", type=POSITIVE, default=10, show_default=True, help="How many.")
@click.option("--out", type=PATH, help="Where to write. [default: RUN/eval]")
@options.seed
@options.checkpoint
@options.assignments
@options.as_json
def visualize(
    run: Path,
    data: Path | None,
    goal: Path | None,
    episodes: int,
    out: Path | None,
    seed: int | None,
    checkpoint: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a run, and write GIFs, plots and a report. Alias: eval."""
    given = options.given(flags, "visualize")
    options.start(tensorflow=True)
    from planetrun.analysis.visualize import describe, visualize
    from planetrun.training.loading import load_trained

    trained = load_trained(run, checkpoint, given, data)
    result = visualize(trained, data, episodes, out or run / "eval", seed or 0, goal)
    click.echo(json.dumps(result) if as_json else describe(result))


@click.command()
@click.argument("run", type=PATH)
@click.option(
    "--policy",
    "policies",
    multiple=True,
    required=True,
    help="random, a run, or module:name. Repeatable.",
)
@click.option("--data", type=PATH, help="Start from these episodes. [default: the run's]")
@click.option("--episodes", type=POSITIVE, default=20, show_default=True, help="For each policy.")
@options.as_json
def judge(
    run: Path, policies: tuple[str, ...], data: Path | None, episodes: int, as_json: bool
) -> None:
    """Predict the returns of policies in a run's model, and say whether to trust them."""
    options.start(tensorflow=True)
    from planetrun.analysis.judge import describe, judge
    from planetrun.training.loading import load_trained

    result = judge(load_trained(run, data=data), policies, data, episodes)
    click.echo(json.dumps(result) if as_json else describe(result))


@click.command()
@click.argument("file", type=options.SOURCE)
@click.option("--out", type=PATH, required=True, help="Where the runs go. A used one resumes.")
@click.option("--jobs", type=POSITIVE, default=1, show_default=True, help="Runs at a time.")
def sweep(file: Path, out: Path, jobs: int) -> None:
    """Train and score every run that a TOML file names."""
    options.start()
    from planetrun.analysis.sweep import sweep

    if sweep(file, out, jobs):
        options.say(f"All runs are done. Results are in {out / 'results'}.")


@click.command()
@click.argument("runs", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="Where to write.")
@click.option(
    "--allow",
    "allowed",
    multiple=True,
    metavar="MODULE:NAME",
    help="Code that may be run to score an offline run. Repeatable.",
)
@options.as_json
def compare(runs: tuple[Path, ...], out: Path, allowed: tuple[str, ...], as_json: bool) -> None:
    """Compare runs, sweeps or result files, grouped by their settings."""
    options.start(tensorflow=True)
    from planetrun.analysis.compare import compare, table

    rows = compare(runs, out, allowed)
    click.echo(json.dumps({"groups": rows}) if as_json else table(rows))
    options.say(f"The report is {out / 'report.html'}.")


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="The SavedModel directory to write.")
@options.checkpoint
@options.assignments
def export(run: Path, out: Path, checkpoint: str, **flags: Any) -> None:
    """Write a run's agent as a SavedModel that needs only TensorFlow."""
    given = options.given(flags, "export")
    options.start(tensorflow=True)
    from planetrun.analysis.export import export
    from planetrun.training.loading import load_trained

    export(load_trained(run, checkpoint, given), out)
    options.say(f"Exported {run} to {out}.")
