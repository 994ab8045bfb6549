"""The commands that collect and train, and list their settings."""

import json
import re
from pathlib import Path
from typing import Any

import click

from planetrun import usercode
from planetrun.cli import options
from planetrun.cli.options import PATH, POSITIVE
from planetrun.errors import PlanetrunError


@click.command()
@options.settings
@click.option("--out", type=PATH, required=True, help="The directory to add episodes to.")
@click.option(
    "--episodes", type=POSITIVE, help="How many to add. [default: 10; endless with --follow]"
)
@click.option(
    "--policy", default="random", show_default=True, help="random, a run, or module:name."
)
@click.option("--follow", is_flag=True, help="Keep loading the run's newest checkpoint.")
@click.option("--workers", type=POSITIVE, help="Envs to run at once. [default: 2]")
def collect(out: Path, episodes: int | None, policy: str, follow: bool, **flags: Any) -> None:
    """Add episodes to a directory."""
    own = re.fullmatch(usercode.REFERENCE, policy) and not Path(policy).exists()
    how = " with your own policy" if own else " with random actions" * (policy == "random")
    given, episodes = options.given(flags, f"collect{how}"), episodes or (None if follow else 10)
    if follow and (own or policy == "random"):
        raise PlanetrunError("--follow needs a run to follow. Pass --policy RUN.")
    options.start(tensorflow=not own and policy != "random")
    if own or policy == "random":
        from planetrun.data.collect import collect_without_run

        added = collect_without_run(out, given, episodes, policy if own else None)
    else:
        from planetrun.training.collector import collect_with_run

        added = collect_with_run(out, policy, given, episodes, follow)
    options.say(f"Added {added} episodes to {out}.")


@click.command()
@options.settings
@click.option("--logdir", type=PATH, required=True, help="The run directory. A used one resumes.")
@click.option("--data", type=PATH, multiple=True, help="A directory of episodes. Repeatable.")
@click.option("--demos", type=PATH, multiple=True, help="Episodes worth copying. Repeatable.")
@click.option("--init", type=PATH, metavar="RUN", help="Start from this run's weights.")
@click.option("--steps", type=click.IntRange(min=0), help="Total gradient updates to reach.")
@click.option("--env-steps", type=click.IntRange(min=0), help="Total simulator steps to reach.")
@click.option(
    "--strategy",
    type=click.Choice(["auto", "single", "mirrored", "multiworker"]),
    default="auto",
    show_default=True,
    help="Which devices train.",
)
@click.option("--tpu", is_flag=False, flag_value="local", metavar="[NAME]", help="Train on a TPU.")
@click.option("--profile", is_flag=True, help="Write a profiler trace of ten updates.")
def train(
    logdir: Path,
    strategy: str,
    tpu: str | None,
    profile: bool,
    **flags: Any,
) -> None:
    """Train offline on --data, online in --env, or both."""
    given = options.given(flags)
    options.start(tensorflow=True)
    from planetrun import interrupts
    from planetrun.rundir import RunDir
    from planetrun.training.setup import train

    with interrupts.stop_request() as stop:
        train(RunDir(logdir), given, stop, strategy, tpu, profile)


@click.command()
@click.argument("run", type=PATH, required=False)
@click.option("--all", "everything", is_flag=True, help="List every setting.")
@options.as_json
def settings(run: Path | None, everything: bool, as_json: bool) -> None:
    """List settings with their meanings: the defaults, or a run's."""
    from planetrun.config import listing, resolve
    from planetrun.rundir import RunDir

    listed = listing.listing(RunDir(run).read_config()[0] if run else resolve.resolve(), everything)
    click.echo(json.dumps(listed) if as_json else listing.describe(listed))
