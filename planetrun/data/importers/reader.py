"""What a format's reader is, and what it gives. Users' readers follow the same protocol."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from planetrun.actions import ActionSpec
from planetrun.data.episode import BadEpisode

# Anything with `shape` and `dtype` that a slice of rows turns into a NumPy array.
Array = Any


class Log(NamedTuple):
    """Arrays with a row a step, and what their format says about them. The flags say the rest."""

    where: str  # For messages.
    arrays: Mapping[str, Array]  # By the file's own names.
    alignment: str | None = None  # As --alignment.
    done_means: str | None = None  # As --done-means.
    ends: Sequence[int] | None = None  # The row of actions after each episode, if that is known.
    keys: Mapping[str, str] = {}  # As --key, from their name to ours. "" leaves an array out.
    notes: Sequence[str] = ()  # What the user should know about the conversion.
    fps: float | None = None  # Rows a second, where the format states it.
    names: Mapping[str, Sequence[str]] = {}  # Of a vector's columns, by the array's own name.
    task: str | None = None  # What its episodes were meant to do.
    # The rest is for the built-in formats.
    share: float = 1.0  # Of its file, for the progress bar.
    action: ActionSpec | None = None  # If the source declares its action space.
    one_hot: bool = False  # Whether its tool writes discrete actions as one-hot floats.
    verbatim: bool = False  # Whether it is one episode with planetrun's names and alignment.
    contents: Sequence[str] = ()  # Lines for the summary, on what else its file holds.


class Reader(Protocol):
    def claims(self, path: Path) -> bool:
        """Whether this file or directory is in the format. Other directories are searched."""

    def read(self, path: Path) -> Iterable[Log | BadEpisode]:
        """Yields each log, or why it is unusable. A log is finished with before the next."""
