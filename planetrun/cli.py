"""The command line. Each command parses its arguments, imports what it needs and calls it."""

import errno
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from planetrun import usercode
from planetrun.errors import PlanetrunError, is_full_disk

_FREE_SPACE = " Free some disk space and repeat the command; nothing is lost."
Command = Callable[..., None]


class _Place(click.ParamType):
    """A path, or a URL as the path of its working copy."""

    name = "path"

    def __init__(self, whole: bool) -> None:
        self._whole = whole

    def convert(self, value: Any, param: Any, ctx: Any) -> Path:
        from planetrun import remote

        return remote.fetched(value) if self._whole else remote.local(value)


PATH = _Place(whole=False)  # Of a store, a run or a `folders.Output`, which fetch what they need.
SOURCE = _Place(whole=True)  # Of anything else that is read.
POSITIVE = click.IntRange(min=1)
_RATE = click.FloatRange(1e-6, 1e6)
_env = click.option("--env", help="A Gymnasium id, dm_control/DOMAIN-TASK-v0, or module:Class.")
_seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="The random seed.")
_as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
_assignments = click.option(
    "--set", "assignments", multiple=True, metavar="SECTION.KEY=VALUE", help="Change one setting."
)
_checkpoint = click.option(
    "--checkpoint",
    type=click.Choice(["latest", "best"]),
    default="latest",
    show_default=True,
    help="Which weights to use.",
)
_max_mb = click.option(
    "--max-episode-mb",
    type=click.FloatRange(0, min_open=True),
    default=2048.0,
    show_default=True,
    help="Refuse files that unpack to more.",
)


_task = click.option("--task", metavar="TEXT", help="Which of the run's tasks, if it has several.")


def _settings(command: Command) -> Command:
    for option in (
        _assignments,
        click.option("--config", type=SOURCE, help="A TOML file of settings."),
        click.option(
            "--preset",
            type=click.Choice(["fast", "large", "planet", "debug"]),
            help="[default: fast]",
        ),
        click.option(
            "--obs",
            type=click.Choice(["pixels", "state", "both"]),
            help="What the agent sees. [default: pixels; offline, what the data has]",
        ),
        _seed,
        _env,
    ):
        command = option(command)
    return command


def _given(flags: dict[str, Any], command: str | None = None) -> dict[str, Any]:
    """Merges the settings file, `--set` and the other flags, in that order.

    Args:
        command: One that reads only some settings. A file may hold those of other commands too.
    """
    from planetrun.config import resolve, unused

    assigned = resolve.parse_assignments(flags["assignments"])
    if command:
        unused.refuse(command, assigned)
    return resolve.of_flags(flags, assigned)


def _say(message: str) -> None:
    """Prints a closing line on stderr."""
    from planetrun import remote

    click.echo(remote.shown(message), err=True)


def _start(tensorflow: bool = False) -> None:
    from planetrun import progress, runtime

    if tensorflow:
        runtime.start_tensorflow()
    click.get_current_context().with_resource(progress.logging_beside_bars())


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except PlanetrunError as error:
            from planetrun.remote import shown

            raise click.ClickException(shown(error)) from None
        except MemoryError as error:
            asked = f" ({error})" if str(error) else ""
            raise click.ClickException(
                f"The command ran out of memory{asked}. Free some, or split the largest input "
                "into files of fewer episodes."
            ) from None
        except OSError as error:
            if error.errno == errno.EPIPE:
                raise
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            advice = _FREE_SPACE if full else ""
            place = f": {error.filename}" if error.filename else ""
            raise click.ClickException(f"{error.strerror or error}{place}.{advice}") from None
        except Exception as error:
            if type(error).__module__.startswith("tensorflow") and is_full_disk(str(error)):
                raise click.ClickException(f"No space left on the disk.{_FREE_SPACE}") from None
            raise

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, "visualize" if cmd_name == "eval" else cmd_name)


@click.group(
    cls=_Group,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="planetrun")
def main() -> None:
    """Learn a PlaNet world model from episodes, plan with it, and see what it learned."""


@main.command()
@_settings
@click.option("--out", type=PATH, required=True, help="The directory to add episodes to.")
@click.option(
    "--episodes", type=POSITIVE, help="How many to add. [default: 10; endless with --follow]"
)
@click.option(
    "--policy", default="random", show_default=True, help="random, a run, or module:name."
)
@click.option("--follow", is_flag=True, help="Keep loading the run's newest checkpoint.")
@click.option("--workers", type=POSITIVE, help="Envs to run at once. [default: 2]")
@_task
def collect(
    out: Path, episodes: int | None, policy: str, follow: bool, task: str | None, **flags: Any
) -> None:
    """Add episodes to a directory."""
    own = re.fullmatch(usercode.REFERENCE, policy) and not Path(policy).exists()
    how = " with your own policy" if own else " with random actions" * (policy == "random")
    given, episodes = _given(flags, f"collect{how}"), episodes or (None if follow else 10)
    if follow and (own or policy == "random"):
        raise PlanetrunError("--follow needs a run to follow. Pass --policy RUN.")
    _start(tensorflow=not own and policy != "random")
    if own or policy == "random":
        from planetrun.data.collect import collect_without_run

        added = collect_without_run(out, given, episodes, policy if own else None, task)
    else:
        from planetrun.train.collect import collect_with_run

        added = collect_with_run(out, policy, given, episodes, follow, task)
    _say(f"Added {added} episodes to {out}.")


@main.command()
@_settings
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
    given = _given(flags)
    _start(tensorflow=True)
    from planetrun import interrupts
    from planetrun.rundir import RunDir
    from planetrun.train.setup import train

    with interrupts.stop_request() as stop:
        train(RunDir(logdir), given, stop, strategy, tpu, profile, set_threads=True)


@main.command()
@click.argument("run", type=PATH, required=False)
@click.option("--all", "everything", is_flag=True, help="List every setting.")
@_as_json
def settings(run: Path | None, everything: bool, as_json: bool) -> None:
    """List settings with their meanings: the defaults, or a run's."""
    from planetrun.config import listing, resolve
    from planetrun.rundir import RunDir

    listed = listing.listing(RunDir(run).read_config()[0] if run else resolve.resolve(), everything)
    click.echo(json.dumps(listed) if as_json else listing.describe(listed))


@main.command("import")
@click.argument("sources", type=SOURCE, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="The directory to add episodes to.")
@click.option(
    "--format",
    "format_name",
    metavar="NAME",
    help="The tool that wrote them, logs, table, or my_module:MyReader. [default: recognised]",
)
@click.option(
    "--key",
    "keys",
    multiple=True,
    metavar="OURS=THEIRS",
    help="Rename a key, or join several, as in action=u0,u1. =THEIRS drops it.",
)
@click.option(
    "--alignment",
    type=click.Choice(["before", "after", "action-after"]),
    help="Whether a row's action and reward led to its observation, or followed it.",
)
@click.option(
    "--done-means",
    type=click.Choice(["terminal", "timeout"]),
    help="What an episode's ending is, where no flag in the file says.",
)
@click.option(
    "--actions",
    type=click.Choice(["discrete", "continuous"]),
    help="What one-hot or whole-number actions are.",
)
@click.option(
    "--episode-length",
    type=POSITIVE,
    metavar="N",
    help="The time limit: an episode ends after N rows of actions.",
)
@click.option(
    "--image-size",
    type=click.IntRange(min=16),
    metavar="N",
    help="Shrink frames to a longer side of N. [default: 64 for frames above 256]",
)
@click.option("--fps", type=_RATE, metavar="N", help="Resample to N rows a second.")
@click.option(
    "--source-fps",
    type=_RATE,
    metavar="N",
    help="The rate that the sources were recorded at. [default: their own word, or their clock]",
)
@click.option(
    "--resample",
    metavar="last|sum|mean",
    help="How --fps combines actions: targets, moves per step or velocities. A list gives each "
    "column its own. [default: as the observations show]",
)
@click.option("--names", multiple=True, metavar="KEY=A,B", help="Name a vector's columns.")
@click.option(
    "--origin", multiple=True, metavar="KEY=X,Y", help="Subtract these from a vector's columns."
)
@click.option(
    "--scale",
    multiple=True,
    metavar="KEY=F",
    help="Multiply a vector by F, or each column by its own, after --origin.",
)
@click.option("--same-units", is_flag=True, help="Accept sources whose ranges differ widely.")
@click.option("--dry-run", is_flag=True, help="Check and summarise, but write nothing.")
@_max_mb
def import_(
    sources: tuple[Path, ...],
    out: Path,
    format_name: str | None,
    keys: tuple[str, ...],
    dry_run: bool,
    resample: str | None,
    names: tuple[str, ...],
    origin: tuple[str, ...],
    scale: tuple[str, ...],
    **flags: Any,
) -> None:
    """Convert other tools' episodes, or your own logs."""
    for name in ("fps", "source_fps"):
        if math.isnan(flags[name] or 0):
            raise click.UsageError(f"--{name.replace('_', '-')} takes a number.")
    if resample and not flags["fps"]:
        raise click.UsageError("--resample says how --fps combines actions. Pass --fps N too.")
    _start()
    from planetrun.data.importers import options as parsing
    from planetrun.data.importers.command import import_episodes

    given = parsing.Options(
        format_name,
        parsing.parse_keys(keys),
        resample=parsing.parse_resample(resample),
        names=parsing.parse_lists("--names", names),
        origin=parsing.parse_numbers("--origin", origin),
        scale=parsing.parse_numbers("--scale", scale),
        **flags,
    )
    added, present, replaced, rejected, summary = import_episodes(sources, out, given, dry_run)
    click.echo("\n".join(summary))
    verb = "Would add" if dry_run else "Added"
    instead = f", in place of {replaced} from an earlier import" if replaced else ""
    closing = f"{verb} {added} episodes to {out}{instead}; {present} were already there"
    _say(closing + (f", and {rejected} were left out." if rejected else "."))


@main.command()
@click.argument("directory", type=PATH)
@click.option(
    "--episode", type=click.IntRange(min=0), default=0, show_default=True, help="Which one to draw."
)
@click.option("--gif", type=PATH, help="Write that episode as a .gif or an .mp4.")
@click.option("--sheet", type=PATH, help="Write that episode as a PNG contact sheet.")
@_max_mb
@_as_json
def inspect(
    directory: Path,
    episode: int,
    gif: Path | None,
    sheet: Path | None,
    max_episode_mb: float,
    as_json: bool,
) -> None:
    """Describe a directory of episodes, and say what in it will hurt learning."""
    from planetrun.data import inspection

    result = inspection.inspect(directory, max_episode_mb, episode, gif, sheet)
    click.echo(json.dumps(result) if as_json else inspection.describe(result))


@main.command()
@click.argument("run", type=PATH)
@_env
@click.option("--data", type=PATH, help="Replay the episodes stored here.")
@click.option("--goal", type=SOURCE, help="A picture or an episode to plan towards.")
@_task
@click.option("--episodes", type=POSITIVE, default=10, show_default=True, help="How many.")
@click.option("--out", type=PATH, help="Where to write. [default: RUN/eval]")
@_seed
@_checkpoint
@_assignments
@_as_json
def visualize(
    run: Path,
    data: Path | None,
    goal: Path | None,
    task: str | None,
    episodes: int,
    out: Path | None,
    seed: int | None,
    checkpoint: str,
    as_json: bool,
    **flags: Any,
) -> None:
    """Score a run, and write GIFs, plots and a report. Alias: eval."""
    given = _given(flags, "visualize")
    _start(tensorflow=True)
    from planetrun.evaluate.visualize import describe, visualize
    from planetrun.loading import load_trained

    trained = load_trained(run, checkpoint, given, data)
    result = visualize(trained, data, episodes, out or run / "eval", seed or 0, goal, task)
    click.echo(json.dumps(result) if as_json else describe(result))


@main.command()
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
@click.option("--out", type=PATH, help="Where to draw each policy acting. [default: RUN/judge]")
@_task
@_as_json
def judge(
    run: Path,
    policies: tuple[str, ...],
    data: Path | None,
    episodes: int,
    out: Path | None,
    task: str | None,
    as_json: bool,
) -> None:
    """Predict how well policies do, in a run's model, and say whether to trust them."""
    _start(tensorflow=True)
    from planetrun.evaluate.judge import describe, judge
    from planetrun.loading import load_trained

    result = judge(load_trained(run, data=data), policies, data, episodes, task, out)
    click.echo(json.dumps(result) if as_json else describe(result))


@main.command()
@click.argument("file", type=SOURCE)
@click.option("--out", type=PATH, required=True, help="Where the runs go. A used one resumes.")
@click.option("--jobs", type=POSITIVE, default=1, show_default=True, help="Runs at a time.")
def sweep(file: Path, out: Path, jobs: int) -> None:
    """Train and score every run that a TOML file names."""
    _start()
    from planetrun.evaluate.sweep import sweep

    if sweep(file, out, jobs):
        _say(f"All runs are done. Results are in {out / 'results'}.")


@main.command()
@click.argument("runs", type=PATH, nargs=-1, required=True)
@click.option("--out", type=PATH, required=True, help="Where to write.")
@click.option(
    "--allow",
    "allowed",
    multiple=True,
    metavar="MODULE:NAME",
    help="Code that may be run to score an offline run. Repeatable.",
)
@_as_json
def compare(runs: tuple[Path, ...], out: Path, allowed: tuple[str, ...], as_json: bool) -> None:
    """Compare runs, sweeps or result files, grouped by their settings."""
    _start(tensorflow=True)
    from planetrun.evaluate.compare import compare, table

    rows = compare(runs, out, allowed)
    click.echo(json.dumps({"groups": rows}) if as_json else table(rows))
    _say(f"The report is {out / 'report.html'}.")


@main.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, required=True, help="The directory to write.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["savedmodel", "litert"]),
    default="savedmodel",
    show_default=True,
    help="savedmodel needs TensorFlow. litert needs only NumPy and ai-edge-litert.",
)
@_checkpoint
@_assignments
def export(run: Path, out: Path, form: str, checkpoint: str, **flags: Any) -> None:
    """Write a run's agent in a form that runs without planetrun."""
    given = _given(flags, "export")
    _start(tensorflow=True)
    from planetrun.export.command import export
    from planetrun.loading import load_trained

    export(load_trained(run, checkpoint, given), out, form)
    _say(f"Exported {run} to {out}.")
