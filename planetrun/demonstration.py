"""The part of an episode that a policy copies, and the examples that are cut from it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from planetrun.specs import Episode

CHUNK = 16  # The actions in an example.

# Arrays with one leading axis:
#   observation, before  {key: [N, ...]}, a row and the one before it, or itself at a reset
#   action               [N, CHUNK, A] in the model's units, the actions that followed
#   task                 [N], an index into the run's tasks
Examples = dict[str, Any]


class Demonstration(NamedTuple):
    episode: Episode  # With actions in the model's units.
    starts: np.ndarray  # `[N]`, the rows whose next action is copied.
    stops: np.ndarray  # `[N]`, for each, the row of the last action that is copied without a gap.
    task: int

    def examples(self, keys: Iterable[str], picked: Any = slice(None)) -> Examples:
        """At some of the starts. A chunk that reaches its stop holds the last action."""
        rows, stops = self.starts[picked], self.stops[picked]
        ahead = np.minimum(rows[:, None] + 1 + np.arange(CHUNK), stops[:, None])
        seen = {key: self.episode[key] for key in keys}
        return {
            "observation": {key: x[rows] for key, x in seen.items()},
            "before": {key: x[np.maximum(rows - 1, 0)] for key, x in seen.items()},
            "action": self.episode["action"][ahead],
            "task": np.full(len(rows), self.task, np.int32),
        }

    def runs(self, keys: Iterable[str]) -> Iterator[tuple[np.ndarray, Examples]]:
        """Each stretch `[T, A]` of copied actions, with a copy of the row `[1, ...]` before it."""
        stops, places = np.unique(self.stops, return_index=True)
        for start, stop in zip(self.starts[places], stops, strict=True):
            before = {key: self.episode[key][[start]] for key in keys}
            yield self.episode["action"][start + 1 : stop + 1], before


class Demonstrations(NamedTuple):
    """More than may fit in memory together."""

    lengths: Sequence[int]  # How many starts each has.
    reading: Iterator[Demonstration]  # It skips those that turn out to be unreadable.
