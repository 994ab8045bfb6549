"""Reads a log's flags: where they end episodes, and whether in a terminal state."""

import itertools

import numpy as np

from planetrun.data.importers import names
from planetrun.data.importers.cut.motion import Motion
from planetrun.data.importers.names import DONE, FIRST, TERMINAL, TIMEOUT
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles.table import Table

_MEANINGS = "Pass --done-means terminal or --done-means timeout."


class Endings:
    """`cuts` are the rows known to start an episode. With `complete`, no other row does."""

    def __init__(
        self,
        table: Table,
        flags: dict[str, np.ndarray],
        cuts: set[int],
        chained: np.ndarray | None,
        moves: Motion,
        complete: bool,
    ) -> None:
        self._fields, self._flags = table.flags, flags
        self._chained, self._moves, self._complete = chained, moves, complete
        self._count = table.action_rows
        self._extra = table.observation_rows - self._count
        self._cuts = cuts | {0, self._count}
        if FIRST in flags:
            self._cuts |= set(np.flatnonzero(flags[FIRST]).tolist())
        self._repeated: list[str] = []
        self._has_finals = bool(self._extra or table.next_observations)
        self.any = any(values.any() for key, values in flags.items() if key != FIRST)

    def bounds(
        self, meaning: str | None, questions: list[str], notes: list[str]
    ) -> list[tuple[int, int]]:
        """The first row of each episode, and the one after its last."""
        ends = {
            k: set((np.flatnonzero(x) + 1).tolist()) for k, x in self._flags.items() if k != FIRST
        }
        every = self._cuts.union(*ends.values())
        # An observation more for each episode shows that the flags are right.
        repeated = [key for key in ends if self._extra != len(every) - 1 and self._repeats(key)]
        self._repeated = repeated
        if not repeated:
            return list(itertools.pairwise(sorted(every)))
        name = self._fields[repeated[0]].theirs
        if meaning is None:
            questions.append(
                f"'{name}' is set on successive rows, or before an episode's last. If it only "
                f"marks success while the episode goes on, pass --key log_success={name}. To end "
                "each episode at its first flag and leave out the rows after it, pass "
                "--done-means terminal or --done-means timeout."
            )
        cuts = self._cuts.union(*(ends[key] for key in ends if key not in repeated))
        flagged = np.logical_or.reduce([self._flags[key] for key in repeated])
        if not self._complete:
            lasts = np.flatnonzero(flagged[:-1] & ~flagged[1:])
            resets = lasts if len(cuts) == 2 else lasts[~self._goes_on(lasts)]
            cuts |= set((resets + 1).tolist())
        bounds = list(itertools.pairwise(sorted(cuts)))
        if self._extra > 1 or meaning is None:
            if meaning:
                questions.append(f"'{name}' is set on successive rows. Pass --key ={name}.")
            return bounds
        notes.append(f"Episodes end at their first '{name}'. The rows after it were left out.")
        return [
            (a, a + int(flagged[a:b].argmax()) + 1 if flagged[a:b].any() else b) for a, b in bounds
        ]

    def _repeats(self, key: str) -> bool:
        """Whether a flag is set on rows that the same episode goes on from."""
        flags = self._flags[key]
        rows = np.flatnonzero(flags[:-1] & (self._complete | flags[1:]))
        rows = rows[~np.isin(rows + 1, list(self._cuts))]
        if not len(rows) or self._complete:
            return bool(len(rows))
        if self._chained is not None or self._moves.smooth:
            return bool(self._goes_on(rows).mean() >= 0.5)
        return len(rows) > flags.sum() / 2

    def _goes_on(self, rows: np.ndarray) -> np.ndarray:
        return self._moves.is_ordinary(rows) if self._chained is None else self._chained[rows]

    def terminals(
        self,
        bounds: list[tuple[int, int]],
        options: Options,
        log: Log,
        questions: list[str],
    ) -> list[bool]:
        """Whether each episode ends in a terminal state."""
        starts, stops = np.array(bounds).T
        last = {key: values[stops - 1] for key, values in self._flags.items() if key != FIRST}
        lengths, meaning = stops - starts, options.done_means or log.done_means
        asked = any("--done-means" in question for question in questions)
        limit = lengths == options.episode_length
        key = TERMINAL if TERMINAL in last else DONE
        if key == TERMINAL and (len(last) > 1 or self._fields[key].chosen):
            return (last[key] & (meaning != "timeout" or key not in self._repeated)).tolist()
        if key == DONE and DONE in last and TIMEOUT in last and self._flags[TIMEOUT].any():
            return (last[DONE] & ~last[TIMEOUT]).tolist()
        if key == TERMINAL or last.keys() >= {DONE, TIMEOUT}:
            # Tools from before Gymnasium write time limits there too, and some leave them unmarked.
            name, ended = self._fields[key].theirs, last[key]
            vague = key == DONE or names.plain(name) in ("terminal", "terminals")
            if vague and meaning is None and not asked and (full := _full(lengths, ended)):
                questions.append(
                    f"'{name}' ends {full} episodes after {lengths.max()} rows, as a time limit "
                    f"would. {_MEANINGS}{_mixed(lengths, ended)}"
                )
            return (ended & (meaning != "timeout") & ~(limit & vague)).tolist()
        if DONE in last:
            if last[DONE].any() and meaning is None and not asked:
                questions.append(
                    f"'{self._fields[DONE].theirs}' may mark terminal states or time limits. "
                    f"{_MEANINGS}{_mixed(lengths, last[DONE])}"
                )
            return (last[DONE] & (meaning == "terminal") & ~limit).tolist()
        # With no flag for endings, an episode is terminal only on the user's word.
        unmarked = self._has_finals and len(self._cuts) == 2 and not self._complete
        return (~limit & (meaning == "terminal" and not last and not unmarked)).tolist()


def _full(lengths: np.ndarray, ended: np.ndarray) -> int:
    """How many episodes ended at the greatest length, if too many did for it to be chance."""
    longest = lengths == lengths.max()
    full, others = int((ended & longest).sum()), np.bincount(lengths[ended & ~longest], minlength=1)
    return full if full > max(1, ended.sum() / 2) or full > 2 * max(1, others.max()) else 0


def _mixed(lengths: np.ndarray, ended: np.ndarray) -> str:
    if _full(lengths, ended) in (0, ended.sum()):
        return ""
    return (
        f" If only the shorter ones are terminal, add --episode-length {lengths.max()} to the "
        "first."
    )
