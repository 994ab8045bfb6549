"""The flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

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
env = click.option("--env", help="A Gymnasium id, dm_control/DOMAIN-TASK-v0, or module:Class.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="The random seed.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
assignments = click.option(
    "--set", "assignments", multiple=True, metavar="SECTION.KEY=VALUE", help="Change one setting."
)
checkpoint = click.option(
    "--checkpoint",
    type=click.Choice(["latest", "best"]),
    default="latest",
    show_default=True,
    help="Which weights to use.",
)
max_mb = click.option(
    "--max-episode-mb",
    type=click.FloatRange(0, min_open=True),
    default=2048.0,
    show_default=True,
    help="Refuse files that unpack to more.",
)


def settings(command: Command) -> Command:
    for option in (
        assignments,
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
        seed,
        env,
    ):
        command = option(command)
    return command


def given(flags: dict[str, Any], command: str | None = None) -> dict[str, Any]:
    """Merges the settings file, `--set` and the other flags, in that order.

    Args:
        command: One that reads only some settings. A file may hold those of other commands too.
    """
    from planetrun.config import resolve, unused

    assigned = resolve.parse_assignments(flags["assignments"])
    if command:
        unused.refuse(command, assigned)
    return resolve.of_flags(flags, assigned)


def say(message: str) -> None:
    """Prints a closing line on stderr."""
    from planetrun import remote

    click.echo(remote.shown(message), err=True)


def start(tensorflow: bool = False) -> None:
    from planetrun import progress, runtime

    if tensorflow:
        runtime.start_tensorflow()
    click.get_current_context().with_resource(progress.logging_beside_bars())
