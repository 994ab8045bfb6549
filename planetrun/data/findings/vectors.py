"""Finds columns that never change or repeat another, and actions at or past their bounds."""

import collections
import math
from collections.abc import Iterator

import numpy as np

from planetrun.actions import ActionSpec
from planetrun.data.findings.finding import (
    FEWEST_COLLECTED_ROWS,
    FEWEST_ROWS,
    Finding,
    columns,
    listed,
)
from planetrun.envs.simulator import GOAL_KEYS
from planetrun.specs import Episode, Spec

# A sensor that is mostly silent, such as touch, may be so for this many rows in a sound env.
_SILENT_ROWS, _SILENT_SHARE = 5000, 0.9


class _Tally:
    """The range of each column, how often it is at either end, and a checksum of it."""

    def __init__(self, width: int) -> None:
        self.rows = self.zeros = 0
        self.ends = np.array([[np.inf], [-np.inf]]).repeat(width, axis=1)
        self.at_ends = np.zeros((2, width), np.int64)
        self.checksums = np.zeros(width, np.uint64)
        self._rng = np.random.default_rng(0)  # The same weights for the same rows of every key.

    def add(self, values: np.ndarray) -> None:
        values = np.ascontiguousarray(values.reshape(len(values), -1), np.float32)
        self.rows, self.zeros = self.rows + len(values), self.zeros + int((values == 0).sum())
        low, high = self.ends
        ends = np.array([np.minimum(low, values.min(0)), np.maximum(high, values.max(0))])
        self.at_ends = self.at_ends * (ends == self.ends) + (values == ends[:, None]).sum(axis=1)
        self.ends = ends
        weights = self._rng.integers(2**64, size=len(values), dtype=np.uint64)
        self.checksums += weights @ values.view(np.uint32)

    @property
    def constant(self) -> np.ndarray:
        return self.ends[0] == self.ends[1]


class Columns:
    """Checks the vector observations."""

    def __init__(self, spec: Spec, collected: bool) -> None:
        self._spec = spec
        self._fewest = FEWEST_COLLECTED_ROWS if collected else FEWEST_ROWS
        self._tallies = {key: _Tally(spec.observations[key].size) for key in spec.keys("vector")}

    def add(self, name: str, episode: Episode) -> None:
        for key, tally in self._tallies.items():
            tally.add(episode[key])

    def findings(self) -> Iterator[Finding]:
        tallies = {key: t for key, t in self._tallies.items() if t.rows >= FEWEST_ROWS}
        blind = self._spec.obs == "state" and all(t.constant.all() for t in tallies.values())
        for key, tally in tallies.items():
            silent = tally.zeros > _SILENT_SHARE * tally.rows * len(tally.constant)
            one_hot = self._spec.observations[key].start is not None
            expected = one_hot or tally.rows < (_SILENT_ROWS if silent else self._fewest)
            if tally.constant.any() and (blind or not expected):
                which = columns(np.flatnonzero(tally.constant).tolist())
                yield Finding(
                    "constant_columns",
                    key,
                    f"'{key}' is constant in {which}, so the model learns nothing from "
                    f"{'any observation' if blind else 'that'}. Check the sensor, or collect "
                    "episodes in which it changes.",
                    grave=blind,
                )
        # A goal env repeats part of its state by design.
        yield from _copies({key: t for key, t in tallies.items() if key not in GOAL_KEYS})


class Actions:
    """Checks the actions. `bounded` is false if the bounds in `spec` were only inferred."""

    def __init__(self, spec: ActionSpec, bounded: bool, collected: bool) -> None:
        self._spec, self._bounded = spec, bounded
        self._tally = _Tally(math.prod(spec.stored_shape))
        self._fewest = FEWEST_COLLECTED_ROWS if collected else FEWEST_ROWS
        self._most_at_bounds = 0.8 if collected else 0.5  # Exploration noise often hits them.

    def add(self, name: str, episode: Episode) -> None:
        self._tally.add(episode["action"][1:])

    def findings(self) -> Iterator[Finding]:
        spec, tally = self._spec, self._tally
        low, high = tally.ends
        if self._bounded and (beyond := spec.exceeded(low, high)).any():
            first = beyond.argmax()
            yield Finding(
                "actions_out_of_bounds",
                "action",
                f"Actions lie outside their bounds in {columns(np.flatnonzero(beyond).tolist())}: "
                f"{low[first]:.4g} to {high[first]:.4g}, where {spec.low[first]:g} to "
                f"{spec.high[first]:g} is allowed. Log the actions as they were applied, in the "
                "env's units.",
                grave=True,
            )
        if tally.rows < self._fewest:
            return
        if tally.constant.any():
            yield Finding(
                "constant_columns",
                "action",
                f"'action' is constant in {columns(np.flatnonzero(tally.constant).tolist())}, so "
                "the model cannot learn what other values do. Collect with some noise.",
                grave=bool(tally.constant.all()),
            )
        yield from _copies({"action": tally})
        if spec.discrete:
            return
        share = tally.at_ends.sum(axis=0) / tally.rows
        choices = np.array(spec.rounded or False)
        if (stuck := (share > self._most_at_bounds) & ~tally.constant & ~choices).any():
            yield Finding(
                "saturated_actions",
                "action",
                f"Actions saturate in {columns(np.flatnonzero(stuck).tolist())}: "
                f"{share[stuck].mean():.0%} of them sit at their lowest or highest value, so the "
                "model sees little of what lies between. Unless it is a switch, such as a "
                "gripper, check the controller's gain and the units.",
            )


def _copies(tallies: dict[str, _Tally]) -> Iterator[Finding]:
    alike = collections.defaultdict(list)
    for key, tally in tallies.items():
        for index in np.flatnonzero(~tally.constant):
            alike[tally.checksums[index]].append((key, f"'{key}'[{index}]"))
    copies = collections.defaultdict(list)
    for (_, original), *others in alike.values():
        for key, copy in others:
            copies[key].append(f"{copy} = {original}")
    for key, pairs in copies.items():
        yield Finding(
            "duplicated_columns",
            key,
            f"Some columns duplicate others in every row: {listed(pairs)}. Check that the logger "
            "reads the right signals.",
        )
