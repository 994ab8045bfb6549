"""Compares what `planetrun judge` predicts of nine policies with 100 real episodes of each.

    python -m experiments.learning.judging pusht-state --data pusht_cchi_v7_replay.zarr
    python -m experiments.learning.judging metaworld-pick-place-demos

The judge is the bench's run of seed 0. Repeating the command resumes it.
"""

import argparse
import dataclasses
import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import matplotlib.figure
import numpy as np
from scipy import stats

import planetrun
from experiments.learning import bench
from experiments.learning.job import Figures, Job, command
from experiments.learning.play import play
from experiments.learning.tasks import TASKS

SAVED = bench.HERE / "results" / "judging"
_IMAGINED = 50
_RUN = "JUDGING_RUN"  # The variable that tells `judge`'s process which run to add noise to.


class Variants(NamedTuple):
    trainings: list[dict[str, int]]  # Options of the bench.
    noises: tuple[float, float]  # Standard deviations, in the env's units.


VARIANTS = {
    "pusht-state": Variants(
        [{"steps": 100}, *({"demos": n, "steps": 1500} for n in (100, 50, 20))], (8, 25)
    ),
    "metaworld-pick-place-demos": Variants(
        [{"steps": 100}, *({"demos": n, "steps": 500} for n in (20, 10, 4))], (0.3, 0.8)
    ),
}


class Noisy:
    def __init__(self, run: Path, std: float) -> None:
        self._agent, self._std, self._rng = planetrun.load(run), std, np.random.default_rng(0)
        self._bounds = planetrun.ModelEnv(run).action_space
        self.reset = self._agent.reset

    def act(self, observation: Any) -> np.ndarray:
        action = self._rng.normal(self._agent.act(observation), self._std)
        return action.clip(self._bounds.low, self._bounds.high).astype(np.float32)

    __call__ = act


class Frozen:
    """Push-T's actions are the pusher's place, and Meta-World's are speeds."""

    def reset(self) -> None:
        pass

    def act(self, observation: Any) -> np.ndarray:
        return np.float32(np.zeros(4) if isinstance(observation, dict) else observation[:2])

    __call__ = act


class Random(Frozen):
    def __init__(self, actions: gym.Space) -> None:
        self._actions = actions
        actions.seed(0)

    def act(self, observation: Any) -> np.ndarray:
        return self._actions.sample()


def __getattr__(name: str) -> Noisy:
    """Lets `judge` find a noisy policy, as `experiments.learning.judging:noise0_3`."""
    if not name.startswith("noise"):
        raise AttributeError(name)
    return Noisy(Path(os.environ[_RUN]), float(name[5:].replace("_", ".")))


def real_rates(job: Job) -> dict[str, tuple[str, float]]:
    """By a label for each policy, its name for `judge` and its real success rate."""
    task, variants, found = TASKS[job.task], VARIANTS[job.task], {}
    for options in [{}, *variants.trainings]:
        other = dataclasses.replace(job, **options)
        label = f"{other.demos} demos" if other.demos else f"{other.steps} updates"
        found[label if options else "default"] = str(other.run), bench.result(other)["success_rate"]
    with task.make_env() as env:
        made = {
            f"noise {x}": (f"{__spec__.name}:noise{str(x).replace('.', '_')}", x)
            for x in variants.noises
        }
        made |= {"frozen": (f"{__spec__.name}:Frozen", Frozen())}
        made |= {"random": ("random", Random(env.action_space))}
        for label, (name, policy) in made.items():
            if not (path := job.folder / f"real-{label}.json").exists():
                policy = policy if isinstance(policy, Frozen) else Noisy(job.run, policy)
                seeds = range(task.first_seed, task.first_seed + task.episodes)
                bench.write(path, play(policy, env, seeds, task.measure))
            found[label] = name, json.loads(path.read_text("utf-8"))["success_rate"]
    return found


def measure(job: Job) -> Figures:
    real, os.environ[_RUN] = real_rates(job), str(job.run)
    flags = f"--episodes={_IMAGINED}", "--json"
    began = time.monotonic()
    command("judge", job.run, f"--policy={job.run}", *flags)
    seconds = time.monotonic() - began
    names = (f"--policy={name}" for name, _ in real.values())
    verdicts = json.loads(command("judge", job.run, *names, *flags))["policies"]
    kept = "predicted_success", "trusted", "reason", "left_the_data"
    policies = {
        label: {"real_success": rate, **{key: verdict[key] for key in kept}}
        for (label, (_, rate)), verdict in zip(real.items(), verdicts, strict=True)
    }
    pairs = [(x["real_success"], x["predicted_success"]) for x in policies.values()]
    spearman = stats.spearmanr(pairs).statistic
    return {"commit": bench.commit(), "spearman": spearman, "seconds_for_one": seconds, **policies}


def plot(path: Path) -> None:
    """Of every task that has a saved result."""
    results = {x.stem: json.loads(x.read_text("utf-8")) for x in sorted(SAVED.glob("*.json"))[::-1]}
    figure = matplotlib.figure.Figure((4.5 * len(results), 4.2), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for panel, (task, result) in zip(panels, results.items(), strict=True):
        panel.plot([0, 100], [0, 100], color="0.85", zorder=0)
        policies = {label: x for label, x in result.items() if isinstance(x, dict)}
        for number, (label, policy) in enumerate(policies.items()):
            place = 100 * policy["real_success"], 100 * policy["predicted_success"]
            style = {"color": f"C{number}", "fillstyle": "full" if policy["trusted"] else "none"}
            panel.plot(*place, "osD^v<>ph"[number], label=label, markersize=8, **style)
        panel.set_title(f"{task}: Spearman {result['spearman']:.2f}", fontsize=10)
        panel.set(xlabel="real success (%)", ylabel="predicted success (%); filled if trusted")
        panel.legend(fontsize=8, loc="lower right")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=VARIANTS)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/bench"))
    args = parser.parse_args()
    code, episodes = bench.source_digest(bench.PACKAGE), TASKS[args.task].episodes
    job = Job(args.task, "planetrun", 0, args.out.resolve(), code, None, episodes, data=args.data)
    print(bench.write(SAVED / f"{args.task}.json", measure(job)).read_text("utf-8"))
    plot(bench.HERE.parents[1] / "docs" / "judging.png")


if __name__ == "__main__":
    main()
