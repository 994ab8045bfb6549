"""Puts topics on one clock. All times are the nanoseconds at which the recorder got a message."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from planetrun.data import agreement

SECOND = 10**9
_MISSED = 5  # So many usual intervals without a message are a silence,
_BRIEF = SECOND / 4  # unless they take no longer than a hiccup of the network does.
_RARE = SECOND / 2  # A topic that is slower than this, and irregular, is sent only on a change.


class Pulse:
    """When some columns of a topic were sent. One that `rests` is never silent."""

    def __init__(self, name: str, times: np.ndarray, may_rest: bool, command: bool) -> None:
        self.name, self.times = name, times
        gaps = np.diff(times)
        gaps = gaps[gaps > 0] if gaps.any() else np.zeros(1)
        low, median, high = np.percentile(gaps, [25, 50, 75])
        regular = len(gaps) > 2 and high < 1.2 * low
        self.rests = may_rest and not regular and not 0 < median < _RARE
        paused = gaps > max(_MISSED * median, _BRIEF)
        mean = gaps[~paused].mean()
        # Dropped messages lengthen the mean, and messages that come in bursts shorten the median.
        self.interval = float(gaps[gaps <= 1.5 * median].mean() if mean < 1.3 * median else mean)
        # A keyboard repeats its command while a key is down, and the pauses between keys are usual.
        bursts = np.diff(np.cumsum(gaps * ~paused)[paused], prepend=0)
        self.keyed = command and len(bursts) > 3 and np.median(bursts) < _RARE
        self.interval = float(np.median(gaps[paused])) if self.keyed else self.interval

    @property
    def rate(self) -> float:
        return SECOND / self.interval if self.interval else 0

    def silent(self, fps: float) -> np.ndarray:
        """Whether a silence follows each message. One always follows the last."""
        return np.append(np.diff(self.times) > self.patience(fps), True)

    def patience(self, fps: float) -> float:
        return np.inf if self.rests else max(_MISSED * self.interval, _BRIEF, SECOND / fps)

    def live(self, times: np.ndarray, fps: float, lasts: float) -> np.ndarray:
        """Whether it is being sent at each time. Before a silence, a message `lasts` intervals."""
        last = self.times.searchsorted(times, "right") - 1
        following = self.times[np.minimum(last + 1, len(self.times) - 1)]
        goes_on = (following > times) & (following - self.times[last] <= self.patience(fps))
        fresh = times - self.times[last] < lasts * self.interval
        return (last >= 0) & (goes_on | fresh | self.rests)


class Rows(NamedTuple):
    times: np.ndarray
    # When each row's newest observation came. A later command answers it, and did not lead to it.
    observed: np.ndarray


def usual_fps(seen: Sequence[Pulse], acted: Sequence[Pulse]) -> float:
    """The rate of the slowest topic that is sent all the time."""
    commands = [x for x in acted if 0 < x.interval < _RARE and not x.keyed]
    rate = min(x.rate for x in (*seen, *commands) if x.rate and not x.rests)
    return float(round(rate) if abs(rate - round(rate)) < rate / 200 else f"{rate:.3g}")


def stretches(seen: Sequence[Pulse], acted: Sequence[Pulse], fps: float) -> Iterator[Rows]:
    """The rows of each stretch of time in which no topic is silent."""
    steady = [x for x in seen if x.rate and not x.rests]
    slowest = max(steady, key=lambda x: x.interval)
    stops = np.flatnonzero(slowest.silent(fps))
    for first, last in zip(np.r_[0, stops[:-1] + 1], stops, strict=True):
        start, length = slowest.times[first], slowest.times[last] - slowest.times[first]
        steps = np.arange(0, length + slowest.interval, SECOND / fps)
        times = start + np.rint(steps).astype(np.int64)
        times += _delay(times, [x for x in steady if x.interval > slowest.interval / 1.5], fps)
        newest = [x.times[x.times.searchsorted(times, "right") - 1] for x in seen]
        observed = np.max(newest, axis=0)
        live = np.all([x.live(times, fps, 0.9) for x in seen], axis=0)
        led = np.all([x.live(observed - 1, fps, 1.5) for x in acted], axis=0)
        # A step needs the observations at both of its ends, and the command that led to the second.
        edges = np.flatnonzero(np.diff(live[:-1] & live[1:] & led[1:], prepend=0, append=0))
        for a, b in edges.reshape(-1, 2):
            yield Rows(times[a : b + 1], observed[a : b + 1])


def _delay(times: np.ndarray, pulses: Sequence[Pulse], fps: float) -> int:
    """How much later the rows must be for no message to miss its row by mere jitter.

    Without it, a camera at the rows' own rate would have frames repeated and others skipped.
    """
    delay = 0
    for pulse in (x for x in pulses if agreement.same_rate(x.rate / fps, round(x.rate / fps) or 1)):
        following = np.minimum(pulse.times.searchsorted(times), len(pulse.times) - 1)
        late = pulse.times[following] - times
        delay = max(delay, late[late < pulse.interval / 3].max(initial=0))
    return int(delay)


def remarks(pulses: Sequence[Pulse], fps: float, start: int) -> Iterator[str]:
    """Names the topics that cost rows, and those that are held. `start` is the bag's."""
    first, last = min(x.times[0] for x in pulses), max(x.times[-1] for x in pulses)
    for pulse in pulses:
        times, patience = pulse.times, pulse.patience(fps)
        quiet = times[:-1][pulse.silent(fps)[:-1]].tolist()
        quiet += [times[-1]] * bool(last - times[-1] > patience)
        if quiet:
            moments = ", ".join(f"{(time - start) / SECOND:.1f} s" for time in quiet[:4])
            more = f" and {len(quiet) - 4} more times" if len(quiet) > 4 else ""
            yield f"{pulse.name} falls silent at {moments}{more}, which ends an episode."
        if times[0] - first > min(patience, SECOND):
            late = (times[0] - start) / SECOND
            yield f"{pulse.name} begins at {late:.1f} s, and what came before was left out."
        if pulse.rests or pulse.keyed:
            yield f"{pulse.name} is sent only now and then, so each message holds until the next."
