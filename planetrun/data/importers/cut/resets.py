"""Cross-checks a log's boundaries against its observations, which jump where an env is reset."""

from collections.abc import Iterable

import numpy as np

from planetrun.data.importers import arrays, names
from planetrun.data.importers.cut.motion import Motion
from planetrun.data.importers.roles.table import Table

_LONG = 10**9
Bounds = list[tuple[int, int]]  # The first row of each episode, and the one after its last.


def rows_of(flags: np.ndarray, shift: int) -> set[int]:
    return set((np.flatnonzero(flags) + shift).tolist())


def inside(bounds: Bounds, cuts: Iterable[int]) -> list[int]:
    """The cuts that would split an episode."""
    rows, (starts, stops) = np.array(sorted(cuts), np.int64), np.array(bounds).T
    around = np.maximum(starts.searchsorted(rows, "right") - 1, 0)
    return rows[(starts[around] < rows) & (rows < stops[around])].tolist()


def _period(offsets: np.ndarray) -> int:
    """The length that most jumps come at a multiple of, counted from their episodes' starts."""
    values, counts = np.unique(offsets, return_counts=True)
    for length in values[np.argsort(-counts, kind="stable")][:3].tolist():
        if (offsets % length == 0).sum() > max(1, len(offsets) / 2):
            return int(length)
    return int(np.gcd.reduce(offsets)) if len(offsets) > 2 else 0


class Resets:
    """Appends what the user must answer to `questions`, and what they should know to `notes`."""

    def __init__(
        self, table: Table, moves: Motion, bounds: Bounds, questions: list[str], notes: list[str]
    ) -> None:
        self._table, self._moves, self._bounds = table, moves, bounds
        self._questions, self._notes = questions, notes
        self._flags = {k: x for k, x in table.flags.items() if k != names.FIRST}
        count = table.action_rows
        self._ended = np.zeros(count, bool)
        for key in self._flags:
            self._ended |= table.flag(key)
        stops = np.array([b for a, b in bounds if b - a > 1 and b < count - 1], np.int64)
        self._stops = stops[self._ended[stops - 1]] if moves.smooth else stops[:0]

    def _jump_at(self, offset: int) -> bool:
        """Whether most flagged episodes have a jump into the row `offset` past their last."""
        leaps = ~self._moves.is_ordinary(self._stops + offset - 2)
        return bool(len(leaps) and leaps.mean() > 0.5)

    def late(self) -> set[int]:
        """The ends whose next row holds the final observation, and an action that was ignored."""
        if self._jump_at(1) or not self._jump_at(2):
            return set()
        reward = self._table.steps.get("reward")
        if reward and arrays.column(self._table.where, reward.array)[self._stops].any():
            return set()
        self._notes.append(
            "The row after each ending holds its final observation, as Gymnasium's vector envs "
            "give it. That row's action only reset the env, and was left out."
        )
        return {b for _, b in self._bounds[:-1] if self._ended[b - 1]}

    def stale(self, chained: np.ndarray) -> set[int]:
        """The ends whose `next_` observation is really the start of the following episode."""
        if not (self._jump_at(1) and chained[self._stops - 1].mean() > 0.5):
            return set()
        name = next(iter(self._table.next_observations.values())).theirs
        self._notes.append(
            f"Where an episode ends, '{name}' holds the next one's first observation, as envs that "
            "reset themselves give it. It was not used there."
        )
        return {b for _, b in self._bounds if self._ended[b - 1] and chained[b - 1 : b].all()}

    def check_flags(self) -> bool:
        """Whether the flags are on the last rows, and not on the first."""
        if self._jump_at(1) or not self._jump_at(0) or len(self._stops) < 2:
            return True
        name = next(iter(self._flags.values())).theirs
        if self._flags[next(iter(self._flags))].chosen:
            self._notes.append(f"{self._moves.names} jumps on the rows that '{name}' marks.")
        else:
            role = next(iter(self._flags))
            self._questions.append(
                f"{self._moves.names} jumps on the rows that '{name}' marks, so those seem to "
                f"start episodes. If they do, pass --key is_first={name}. If they end them, pass "
                f"--key {role}={name}."
            )
        return False

    def check_jumps(self, marked: bool, length: int | None) -> None:
        """Looks for resets that nothing marks. `marked` says whether the file marks any."""
        moves, bounds = self._moves, self._bounds
        every = moves.jumps().tolist()
        jumps, starts = inside(bounds, every), np.array([start for start, _ in bounds])
        offsets = np.array(jumps, np.int64) - starts[starts.searchsorted(jumps, "right") - 1]
        period = _period(offsets)
        if not marked and (steady := moves.period()) and (not length or inside(bounds, [steady])):
            period, jumps = steady, inside(bounds, range(steady, bounds[-1][1], steady))
        if not jumps:
            if moves.erratic and bounds[-1][1] >= 100:
                self._notes.append(
                    f"Successive rows of {moves.names} are no more alike than any two. If the rows "
                    "are shuffled, or envs are interleaved, nothing can be learned from them."
                )
            return
        if length and len(bounds) > 1 and not marked:
            # The user's length is doubted only if another one fits the jumps.
            period = _period(np.array(jumps))
            doubtful = period >= 5
        else:
            doubtful = not length and (period >= 10 or (not marked and moves.is_plain(jumps)))
        if not doubtful:
            if not length or len(bounds) > 1:
                self._notes.append(
                    f"{moves.names} jumps within episodes. If those are resets, import into a new "
                    "--out with --episode-length N, or with --key done=NAME for their column."
                )
            return
        period = jumps[0] if jumps == [bounds[-1][1] / 2] else period
        guess = f", such as --episode-length {period}" if period >= 5 else ""
        self._questions.append(
            f"{moves.names} jumps at rows {jumps[:5]} as if the env were reset, but nothing ends "
            f"an episode there. If episodes have N rows, pass --episode-length N{guess}. If a "
            f"column marks them, pass {self._marker(jumps)}. If these are no resets, pass a "
            f"length that no episode has, such as --episode-length {_LONG}."
        )

    def _marker(self, jumps: list[int]) -> str:
        """The flag for a column that singles out the jumps, or else the forms that it may take."""
        table = self._table
        for field in (*table.observations.values(), *table.records.values()):
            if arrays.width(field.array) == 1:
                values = arrays.column(table.where, field.array)
                for ours, marks in (
                    (names.DONE, rows_of(values != 0, 1)),
                    (names.FIRST, rows_of(values != 0, 0)),
                    ("episode", rows_of(values[1:] != values[:-1], 1)),
                ):
                    if marks >= set(jumps) and len(marks) <= min(
                        3 * len(jumps) + 2, len(values) / 3
                    ):
                        return f"--key {ours}={field.theirs}"
        return "--key done=NAME or --key episode=NAME"
