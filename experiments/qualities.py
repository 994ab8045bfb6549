"""Makes logs of four qualities from a dm_control task, as pixels.

    python experiments/qualities.py dm_control/walker-walk-v0 runs/walker-logs

An agent learns from state, and is stopped once its last episodes average 400. `mixed` is all that
it had played by then, and `medium` is what it plays then. `expert` is what it plays at 800, or
after 100k steps. Their actions are then played again from the same starts, with a camera.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from planetrun.config.settings import EnvSettings
from planetrun.data import episode, rollout
from planetrun.data.store import Record, Store
from planetrun.envs.workers import Workers
from planetrun.specs import ActionSpec

EPISODES, LEVELS, STRIDE, MOST_STEPS = 30, {"medium": 400, "expert": 800}, 4000, 100_000


def planetrun(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "planetrun", *map(str, arguments)], check=True)


def stored(folder: Path) -> list[dict[str, np.ndarray]]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


class Again:
    """A policy, as `planetrun.data.rollout` defines it, that repeats one episode's actions."""

    def __init__(self, spec: ActionSpec, actions: np.ndarray) -> None:
        self.action_spec, self._actions = spec, iter(spec.encode(actions[1:]))

    def __call__(self, observation: Any, previous: Any, memory: Any) -> tuple[np.ndarray, list]:
        return next(self._actions)[None], []


def film(env: str, source: Path, out: Path) -> None:
    with Workers(EnvSettings(name=env, obs="pixels"), 1) as workers:
        found, store, returns = workers.describe(), Store(out), []
        store.create(Record(env=found.settings, spec=found.spec))
        for number, old in enumerate(stored(source)):
            again = Again(found.spec.action, old["action"])
            _, new = next(rollout.play(workers, again, [int(old["meta_seed"])]))
            store.add(number, new)
            returns.append(episode.score(new))
    print(f"{out}: {len(returns)} episodes, with a mean return of {np.mean(returns):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    run, played = args.out / "teacher", args.out / "state"
    env, count = (f"--env={args.env}", "--obs=state"), f"--episodes={EPISODES}"
    planetrun("collect", *env, count, "--seed=1", "--out", played / "random")
    totals = itertools.count(2 * STRIDE, STRIDE)
    for name, level in LEVELS.items():
        for total in totals:
            planetrun("train", *env, "--logdir", run, f"--env-steps={total}")
            recent = np.mean([episode.score(x) for x in stored(run / "episodes")[-2:]])
            if recent >= level or total >= MOST_STEPS:
                break
        planetrun("collect", "--policy", run, count, "--seed=1", "--out", played / name)
        if name == "medium":
            shutil.copytree(run / "episodes", played / "mixed")
    for source in played.iterdir():
        film(args.env, source, args.out / source.name)


if __name__ == "__main__":
    main()
