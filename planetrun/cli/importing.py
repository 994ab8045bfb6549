"""`planetrun import`."""

import math
from pathlib import Path
from typing import Any

import click

from planetrun.cli import options
from planetrun.cli.options import PATH

_RATE = click.FloatRange(1e-6, 1e6)


@click.command("import")
@click.argument("sources", type=options.SOURCE, nargs=-1, required=True)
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
    type=options.POSITIVE,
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
@options.max_mb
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
    options.start()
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
    options.say(closing + (f", and {rejected} were left out." if rejected else "."))
