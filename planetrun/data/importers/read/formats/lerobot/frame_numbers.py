"""Which frames of a LeRobot video are an episode's, and which of those is each row's.

Recorders write a frame for each row, whatever their clocks say, so counts are trusted before times.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SLACK = 2  # Frames by which a stated time may be off.


class Claim(NamedTuple):
    """The stretch of a video that the metadata gives to an episode, in seconds."""

    start: float
    episode: int
    stop: float
    rows: int


def clashes(claims: Sequence[Claim], fps: float) -> list[tuple[int, int]]:
    """Pairs of episodes that claim the same frames of one file."""
    found, furthest, holder = [], -np.inf, None
    for claim in sorted(claims):
        if holder and (
            claim.start == holder.start or furthest - claim.start > (_SLACK + 0.5) / fps
        ):
            found.append((holder.episode, claim.episode))
        stop = max(claim.start, min(claim.stop, claim.start + claim.rows / fps))
        if stop >= furthest:
            furthest, holder = stop, claim
    return found


def stretches(claims: Sequence[Claim], times: np.ndarray, fps: float) -> dict[int, range]:
    """Each episode's frames in a file whose frames are shown at `times`.

    A range runs past the last frame where the metadata describes a longer file.
    """
    claims = sorted(claims)
    rows = [claim.rows for claim in claims]
    roughly = all(abs((x.stop - x.start) * fps - x.rows) <= _SLACK + x.rows / 5 for x in claims)
    if sum(rows) == len(times) and (roughly or len(claims) == 1):
        edges = itertools.pairwise([0, *itertools.accumulate(rows)])
        return {claim.episode: range(*edge) for claim, edge in zip(claims, edges, strict=True)}
    period = _period(times, fps)

    def frame(time: float) -> int:
        if np.isinf(time):
            return len(times)
        beyond = max(0, round(min((time - times[-1]) / period, 2**31)) - 1)
        return int(times.searchsorted(time - period / 2)) + beyond

    starts, stops = [frame(x.start) for x in claims], [frame(x.stop) for x in claims]
    # Some writers give the time of an episode's last frame, and not of the one after it.
    inclusive = all(b - a == n - 1 for a, b, n in zip(starts, stops, rows, strict=True))
    for n in range(1, len(claims)):
        if stops[n - 1] > starts[n] and stops[n] - stops[n - 1] == rows[n]:
            starts[n] = stops[n - 1]  # Of two times that disagree, the one that fits the rows.
    fits = len(times) - starts[-1] == rows[-1]
    limits = [*starts[1:], len(times) if fits else max(len(times), stops[-1])]
    return {
        x.episode: range(start, limit if limit - start == x.rows else min(stop + inclusive, limit))
        for x, start, stop, limit in zip(claims, starts, stops, limits, strict=True)
    }


def of_rows(
    times: np.ndarray, steps: np.ndarray, stamps: np.ndarray, fps: float
) -> np.ndarray | None:
    """Each row's frame, or None if that cannot be told.

    Args:
        times: `[frames]`, when each of the episode's frames is shown.
        steps: `[rows]`, their `frame_index`.
        stamps: `[rows]`, their `timestamp`.
    """
    count, rows = len(times), len(steps)
    if count == rows:
        return np.arange(rows)
    if steps[0] > 0 and steps[-1] == count - 1:  # The first rows were cut, and kept their numbers.
        return steps.astype(np.int64)
    if not count or not np.isfinite(stamps).all():
        return None
    times, period = times - times[0], _period(times, fps)
    nearest = ((times[:-1] + times[1:]) / 2).searchsorted(stamps)
    off, strides = np.abs(times[nearest] - stamps).max(), np.diff(nearest)
    if off > 0.51 * period or (strides < 0).any():
        return None
    if steps[0] > 1 and steps[-1] < count and nearest[0] != steps[0]:
        return None  # The numbers and the clock disagree on how many rows were cut.
    if (strides == 1).all() or (off < period / 20 and (strides > 0).all()):
        return nearest
    # A clock that repeats or skips frames is right only if the camera filmed at a rate of its own.
    spanned = nearest[-1] - nearest[0] + 1
    end_together = count - 1 - nearest[-1] <= _SLACK
    own_rate = spanned > 1.5 * rows or (end_together and abs(spanned - rows) > _SLACK)
    return nearest if own_rate else None


def _period(times: np.ndarray, fps: float) -> float:
    return float(np.median(np.diff(times)) if len(times) > 1 else 0) or 1 / fps
