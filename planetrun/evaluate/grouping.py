"""Groups results by their settings, and aligns each group by env steps."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from planetrun.evaluate import intervals
from planetrun.evaluate.intervals import Estimate
from planetrun.evaluate.results import Result

# These say how long a run is or how it is watched, not how it learns.
INCIDENTAL = {
    "seed",
    "env.name",
    "env.timeout",
    "train.steps",
    "train.env_steps",
    "train.eval_every",
    "train.eval_episodes",
    "train.log_every",
    "train.checkpoint_every",
    "train.summaries",
    "train.stall_seconds",
    "train.peer_timeout",
}
_MOST_POINTS = 50


class Point(NamedTuple):
    env_steps: int
    runs: int
    score: Estimate
    episodes: int | None


class Group(NamedTuple):
    """Runs that differ only in their seed and their length."""

    env: str
    label: str
    results: list[Result]

    @property
    def env_steps(self) -> int:
        """The furthest step that all of the runs reached."""
        return min(result.env_steps for result in self.results)

    @property
    def unequal(self) -> bool:
        # Runs end with whole episodes, so those with one total end a little apart.
        return max(result.env_steps for result in self.results) > 1.05 * self.env_steps

    def finals(self) -> list[float]:
        return [r.score_at(self.env_steps) if self.unequal else r.final for r in self.results]

    @property
    def episodes(self) -> int | None:
        """How many are behind `finals`."""
        return total(
            r.episodes_at(self.env_steps if self.unequal else r.env_steps) for r in self.results
        )

    @property
    def predicted(self) -> bool:
        return self.results[0].trusted is not None

    def curve(self) -> list[Point]:
        """The mean at each step, over the runs whose curves cover that step."""
        steps = sorted({step for result in self.results for step, _ in result.curve})
        if len(steps) > _MOST_POINTS:
            steps = sorted(set(np.linspace(steps[0], steps[-1], _MOST_POINTS).astype(int).tolist()))
        points = []
        for step in steps:
            covering = [
                r
                for r in self.results
                if r.curve[0][0] <= step <= r.env_steps or (not self.unequal and step > r.env_steps)
            ]
            if covering:
                scores = [result.score_at(step) for result in covering]
                episodes = total(result.episodes_at(step) for result in covering)
                points.append(Point(step, len(scores), intervals.estimate([scores]), episodes))
        return points


def total(counts: Iterable[int | None]) -> int | None:
    """None if any count is unknown."""
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


def group(results: Sequence[Result]) -> list[Group]:
    """Labels each group with the settings in which the runs differ."""
    by_env: dict[str, list[Result]] = {}
    for result in results:
        by_env.setdefault(str(result.settings.get("env.name")), []).append(result)
    names = {name for result in results for name in result.settings} - INCIDENTAL
    # These follow the env, so they tell groups apart only within one.
    for name in ("env.action_repeat", "env.camera", "critic.discount"):
        if not any(_differs(name, same) for same in by_env.values()):
            names.discard(name)
    differing = sorted(name for name in names if _differs(name, results))
    groups = []
    for env, same in by_env.items():
        by_values: dict[str, list[Result]] = {}
        for result in same:
            by_values.setdefault(_label(result.settings, differing), []).append(result)
        groups += [Group(env, label, members) for label, members in by_values.items()]
    return groups


def _differs(name: str, results: Sequence[Result]) -> bool:
    return len({json.dumps(result.settings.get(name)) for result in results}) > 1


def _label(settings: dict[str, Any], names: Sequence[str]) -> str:
    return " ".join(f"{name}={settings[name]}" for name in names if name in settings) or "default"
