"""Cuts a log's rows into episodes, and stops where the file does not say how."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, names
from planetrun.data.importers.cut import (
    aligning,
    endings,
    lengths,
    motion,
    ordering,
    padding,
    resets,
    transitions,
)
from planetrun.data.importers.options import Options
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles.table import Table
from planetrun.errors import PlanetrunError


class Span(NamedTuple):
    """An episode's rows."""

    acted: range  # Of the actions, rewards and flags.
    seen: range  # Of the observations.
    final: bool  # Whether the last `next_` observation is its final one.
    terminal: bool


class Plan(NamedTuple):
    spans: list[Span]
    alignment: str
    notes: list[str]


def plan(table: Table, log: Log, options: Options) -> Plan:
    """May sort and trim the rows of `table`."""
    notes: list[str] = []
    questions: list[str] = []
    lengths.check(table, options)
    ends = lengths.declared_ends(table, log)
    found, chained = _prepare(table, ends, notes)
    count, rows = table.action_rows, table.observation_rows
    moves = motion.Motion(
        table, measure=ends is None, use_frames=not found.known and chained is None
    )
    flags = {key: table.flag(key) for key in table.flags}
    complete = table.next_observations.keys() == table.observations.keys()
    alignment = "after" if rows > count or complete else options.alignment or log.alignment
    if not (alignment := alignment or padding.alignment(table)):
        questions.append(
            "It has as many actions as observations, so its alignment is ambiguous. "
            + aligning.ADVICE
        )
    cuts = found.cuts | (padding.cuts(table, flags, alignment) if rows == count else set())
    cuts |= set() if chained is None else resets.rows_of(~chained, 1)
    ending = endings.Endings(table, flags, cuts, chained, moves, ends is not None)
    bounds = ending.bounds(options.done_means or log.done_means, questions, notes)
    marked = found.known or len(bounds) > 1 or ending.any
    if found.pauses and not marked and not options.episode_length:
        bounds, marked = _split(bounds, found.pauses), True
        notes.append(
            "Its clock pauses, so episodes were split there. --episode-length overrides it."
        )
    elif resets.inside(bounds, found.pauses):
        notes.append("Its clock pauses within episodes. Each pause counts as one ordinary step.")
    late = (
        resets.Resets(table, moves, bounds, questions, notes).late()
        if alignment == "after"
        else set()
    )
    if late and rows != count + len(bounds):
        bounds = [(a + (a in late), b) for a, b in bounds if b > a + (a in late)]
    if length := options.episode_length:
        bounds = _split(bounds, (row for a, b in bounds for row in range(a + length, b, length)))
    whole = rows == count + len(bounds)  # Every episode has its last observation.
    if not whole and rows not in (count, count + 1):
        raise lengths.uneven(table, len(bounds))
    checks = resets.Resets(table, moves, bounds, questions, notes)
    if chained is None and (len(bounds) == 1 or not whole) and checks.check_flags():
        checks.check_jumps(marked or whole, length)
    if not (whole or questions or chained is not None):
        _check_short(table, bounds, questions)
    terminal = ending.terminals(bounds, options, log, questions)
    if questions:
        raise PlanetrunError(f"{table.where}: {' '.join(questions)}")
    stale = checks.stale(chained) if complete and chained is not None else set()
    spans = []
    for number, (start, stop) in enumerate(bounds):
        shift, more = number if whole else 0, whole or stop in late
        final = complete and not more and stop not in stale
        seen = range(start + shift, stop + shift + more)
        spans.append(Span(range(start, stop), seen, final, terminal[number]))
    return Plan(spans, str(alignment), notes)


def _prepare(
    table: Table, ends: list[int] | None, notes: list[str]
) -> tuple[ordering.Sequence, np.ndarray | None]:
    """Trims and sorts the rows. Gives what the columns and `next_` observations say of them."""
    for group in (table.steps, table.flags, table.identifiers, table.records):
        for key, field in group.items():
            group[key] = field._replace(array=arrays.in_memory(table.where, field.array))
    if ends is not None:
        return ordering.Sequence(set(ends), set(), True), None
    for key, field in table.observations.items():
        if not table.is_image(key):
            table.observations[key] = field._replace(
                array=arrays.in_memory(table.where, field.array)
            )
    padding.trim_unfilled(table, notes)
    count = table.action_rows
    found = ordering.arrange(table, count, notes)
    if table.observation_rows != count:
        return found, None
    return found, transitions.links(table, count, bool(found.cuts), notes)


def _split(bounds: resets.Bounds, cuts: Iterable[int]) -> resets.Bounds:
    rows = np.array(sorted(cuts), np.int64)
    inner = (rows[rows.searchsorted(a, "right") : rows.searchsorted(b)] for a, b in bounds)
    return [
        pair
        for (a, b), between in zip(bounds, inner, strict=True)
        for pair in itertools.pairwise([a, *between.tolist(), b])
    ]


def _check_short(table: Table, bounds: resets.Bounds, questions: list[str]) -> None:
    short = sum(stop - start == 1 for start, stop in bounds)
    if short > max(3, len(bounds) / 2):
        clocks = [x for x in table.records.values() if names.clock_rank(x.theirs) is not None]
        columns = [x.theirs for x in (*table.identifiers.values(), *table.flags.values(), *clocks)]
        questions.append(
            f"{short} of its {len(bounds)} episodes would be one row long. If one of {columns} "
            "does not mark episodes, drop it with --key =NAME."
        )


def whole_log(table: Table) -> Plan:
    """The plan for a log that is one episode, aligned as planetrun's are."""
    action = table.steps["action"]
    for key in [key for key, field in table.records.items() if field.rows != action.rows]:
        table.left_out[table.records.pop(key).theirs] = "not one row a step"
    for field in (field for group in table.groups for field in group.values()):
        if field.rows != action.rows:
            raise BadEpisode(
                table.where,
                f"'{field.theirs}' has length {field.rows}, but '{action.theirs}' has "
                f"{action.rows}. If this is a log of your own, pass --format logs.",
            )
    if names.FIRST in table.flags and table.flag(names.FIRST)[1:].any():
        raise BadEpisode(table.where, "'is_first' marks several episodes. Pass --format logs.")
    rows = range(action.rows)
    return Plan([Span(rows, rows, False, False)], "before", [])
