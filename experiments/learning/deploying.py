"""Plays the LiteRT export of one of the bench's runs: on time and late, and with faulty sensors.

python -m experiments.learning.deploying TASK RUN [--late 0 1 2]
"""

import argparse
import collections
import importlib
import itertools
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from experiments.learning import bench
from experiments.learning.job import Figures, command
from experiments.learning.play import play
from experiments.learning.tasks import TASKS

Observation = dict[str, np.ndarray]

_PAUSE_EVERY, _PAUSE, _WITHIN = 25, 10, 3
_DEGREES = 180 / np.pi
# Each takes a value and the last sound one. The cameras' come first.
FAULTS: list[dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]]] = [
    {
        "black": lambda x, _: 0 * x,
        "frozen": lambda _, last: last,
        "upside down": lambda x, _: x[::-1, ::-1],
        "red for blue": lambda x, _: x[..., ::-1],
    },
    {"times 57": lambda x, _: x * _DEGREES, "over 57": lambda x, _: x / _DEGREES},
]


class Late:
    """Acts on the observation of so many steps ago, and keeps each episode's."""

    def __init__(self, policy: Any, steps: int) -> None:
        self._policy, self._steps = policy, steps
        self.episodes: list[list[Observation]] = []

    def reset(self) -> None:
        self._policy.reset()
        self.episodes.append([])

    def act(self, observation: Observation) -> np.ndarray:
        seen = self.episodes[-1]
        seen.append({key: x.copy() for key, x in observation.items()})
        return self._policy.act(seen[max(0, len(seen) - 1 - self._steps)])


def alarmed(policy: Any, observations: Iterator[Observation]) -> bool:
    policy.reset()
    return any(policy.act(x) is not None and policy.uncertainty > 1 for x in observations)


def paused(episode: list[Observation]) -> Iterator[Observation]:
    for step, observation in enumerate(episode):
        yield from itertools.repeat(observation, _PAUSE if step % _PAUSE_EVERY == 0 else 1)


def watched(policy: Any, episodes: list[list[Observation]], scores: list[float]) -> Figures:
    """In how many episodes `uncertainty` passes 1. A fault starts at a random step of each."""
    counts, rng = collections.Counter[str](), np.random.default_rng(0)
    for episode, score in zip(episodes, scores, strict=True):
        outcome = "successes" if score >= 1 else "failures"
        counts[outcome] += 1
        counts[f"alarms in {outcome}"] += alarmed(policy, paused(episode))
        start = rng.integers(len(episode) - _WITHIN)
        sound, *later = episode[start : start + 1 + _WITHIN]
        for key, value in sound.items():
            for name, fault in FAULTS[value.ndim == 1].items():
                faulty = (x | {key: fault(x[key], value)} for x in later)
                counts[f"alarms with {key} {name}"] += alarmed(policy, iter([sound, *faulty]))
    return dict(sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["pusht-pixels", "metaworld-pick-place-demos"])
    parser.add_argument("run", type=Path)
    parser.add_argument("--late", type=int, nargs="+", default=[0], help="Steps.")
    args = parser.parse_args()
    task, out = TASKS[args.task], args.run / "litert"
    command("export", args.run, f"--out={out}", "--format=litert")
    sys.path.insert(0, str(out))
    policy, result = importlib.import_module("policy").Policy(out), {"commit": bench.commit()}
    seeds = range(task.first_seed, task.first_seed + task.episodes)
    with task.make_env() as env:
        for steps in args.late:
            figures = play(late := Late(policy, steps), env, seeds, task.measure)
            result[f"{steps} late"] = {key: figures[key] for key in ("score", "success_rate")}
            if not steps:
                result |= watched(policy, late.episodes, figures["scores"])
    path = bench.HERE / "results" / "deploying" / f"{args.task}.json"
    print(bench.write(path, result).read_text("utf-8"))


if __name__ == "__main__":
    main()
