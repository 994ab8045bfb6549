"""The command line. Each command parses its arguments, imports what it needs and calls it."""

import errno
from typing import Any

import click

from planetrun.cli import analysis, importing, inspecting, learning
from planetrun.errors import PlanetrunError, is_full_disk

_FREE_SPACE = " Free some disk space and repeat the command; nothing is lost."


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
    commands=[
        learning.collect,
        learning.train,
        learning.settings,
        importing.import_,
        inspecting.inspect,
        analysis.visualize,
        analysis.judge,
        analysis.sweep,
        analysis.compare,
        analysis.export,
    ],
)
@click.version_option(package_name="planetrun")
def main() -> None:
    """Learn a PlaNet world model from episodes, plan with it, and see what it learned."""
