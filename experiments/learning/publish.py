"""Rewrites the score tables of docs/results.md, and its plots, from the result files.

python -m experiments.learning.publish
"""

import collections
import csv
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from planetrun.evaluate import intervals, results
from planetrun.evaluate.results import Result

HERE = Path(__file__).parent
DOCS = HERE.parents[1] / "docs"
PUBLISHED = tomllib.loads((HERE / "results" / "published.toml").read_text("utf-8"))
INPUTS = "pixels", "state"
AGENTS = {"planetrun": "#0072b2", "SAC": "#d55e00"}

Runs = dict[str, list[Result]]


def by_task(folder: str, obs: str) -> Runs:
    """One input's results, in the order of published.toml and then of their seeds."""
    found: Runs = {task: [] for scores in PUBLISHED[obs].values() for task in scores}
    for run in results.read(HERE / "results" / folder):
        if run.settings["env.obs"] == obs:
            found[run.settings["env.name"].removeprefix("dm_control/")[:-3]].append(run)
    return {task: runs for task, runs in found.items() if runs}


def task_mean(tasks: Runs, env_steps: float = np.inf) -> intervals.Estimate:
    """Each task counts the same, however many seeds it has."""
    strata = [[run.score_at(env_steps) for run in runs] for runs in tasks.values()]
    weights = np.concatenate([np.full(len(stratum), 1 / len(stratum)) for stratum in strata])
    return intervals.estimate(strata, lambda x, axis: np.average(x, axis, weights))


def peer_means(obs: str, tasks: Runs) -> dict[str, float]:
    """Of the agents that have a published score for all of these tasks."""
    return {
        peer: float(np.mean([scores[task] for task in tasks]))
        for peer, scores in PUBLISHED[obs].items()
        if tasks.keys() <= scores.keys()
    }


def table(folder: str, obs: str) -> str:
    tasks = by_task(folder, obs)
    peers, mean = peer_means(obs, tasks), task_mean(tasks)
    header = ["Task", "Action repeat", "Return", "By seed", "Core-minutes", "GB", *peers]
    rows = [
        [
            task,
            runs[0].settings["env.action_repeat"],
            f"{task_mean({task: runs}).value:.0f}",
            ", ".join(f"{run.settings['seed']}: {run.final:.0f}" for run in runs),
            f"{max(run.cpu_minutes for run in runs):.1f}",
            f"{max(run.peak_mb for run in runs) / 1024:.1f}",
            *(PUBLISHED[obs][peer][task] for peer in peers),
        ]
        for task, runs in tasks.items()
    ]
    interval = "" if mean.low is None else f"95% interval: {mean.low:.0f} to {mean.high:.0f}"
    last = ["Mean", "", f"**{mean.value:.0f}**", interval, "", ""]
    last += [f"{score:.0f}" for score in peers.values()]
    return markdown([header, ["---"] * len(header), *rows, last])


def by_variant(folder: str) -> str:
    """A sweep of one env. Where that reports success, the seeds' figures are of success."""
    variants = collections.defaultdict(list)
    for run in results.read(HERE / "results" / folder):
        variants[run.name.split("_")[0]].append(run)
    rows = []
    for variant, runs in sorted(variants.items()):
        scores, form = (
            [run.final for run in runs],
            "{:.0f}" if abs(runs[0].final) > 99 else "{:.1f}",
        )
        mean = form.format(np.mean(scores))
        if runs[0].success_rate is not None:
            scores, form = [run.success_rate for run in runs], "{:.0%}"
            mean += f", with {np.mean(scores):.0%} success"
        seeds = [
            f"{r.settings['seed']}: {form.format(x)}" for r, x in zip(runs, scores, strict=True)
        ]
        minutes = f"{max(run.cpu_minutes for run in runs):.1f}"
        rows.append(
            [variant, f"{runs[0].settings['train.env_steps']:,}", mean, ", ".join(seeds), minutes]
        )
    header = ["Variant", "Steps", "Return", "By seed", "Core-minutes"]
    return markdown([header, ["---"] * len(header), *rows])


def locomotion_curves() -> dict[str, dict[str, np.ndarray]]:
    """By task and agent, stable_baselines.py's rows of steps, core-minutes and return."""
    curves = {}
    for path in sorted((HERE / "results" / "locomotion").glob("*.csv")):
        rows = list(csv.reader(path.read_text("utf-8").splitlines()))
        curves[path.stem] = {
            agent: np.array([row[1:] for row in rows if row[0] == agent], float) for agent in AGENTS
        }
    return curves


def locomotion() -> str:
    header = ["Task", "Agent", "Return", "Core-minutes"]
    rows = [
        [task, agent, f"{curve[-1, 2]:,.0f}", f"{curve[-1, 1]:.1f}"]
        for task, curves in locomotion_curves().items()
        for agent, curve in curves.items()
    ]
    return markdown([header, ["---"] * len(header), *rows])


def markdown(rows: Iterable[Sequence[object]]) -> str:
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)


def with_tables(page: str) -> str:
    """Replaces the table under each `<!-- table: FOLDER [INPUT] -->` line."""

    def filled(found: re.Match[str]) -> str:
        if found[2] == "locomotion":
            return found[1] + locomotion()
        return found[1] + (table(found[2], found[3]) if found[3] else by_variant(found[2]))

    return re.sub(r"(<!-- table: (\S+) (?:(\w+) )?-->\n)(?:\|.*\n)*", filled, page)


def draw(axes: Axes, obs: str) -> None:
    tasks = by_task("scoreboard", obs)
    steps = [step for step, _ in next(iter(tasks.values()))[0].curve]
    mean, low, high = np.array([task_mean(tasks, step) for step in steps], float).T
    axes.plot(steps, mean, "o-", color="#0072b2", markersize=4)
    axes.fill_between(steps, low, high, color="#0072b2", alpha=0.18, linewidth=0)
    axes.set_title(f"planetrun {mean[-1]:.0f}", color="#0072b2", loc="right")
    for peer, score in peer_means(obs, tasks).items():
        axes.axhline(score, color="#999999", linestyle="--", linewidth=0.8)
        axes.text(1000, score + 10, f"{peer} {score:.0f}", color="#555555", size=9)
    axes.set(xlim=(0, 1.03 * steps[-1]), ylim=(0, 1000), xlabel="simulator steps")
    axes.set_title(f"From {obs}", loc="left")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)


def plot_scoreboard(path: Path) -> None:
    figure = Figure(figsize=(9, 3.6), dpi=110, layout="constrained")
    for axes, obs in zip(figure.subplots(1, 2, sharey=True), INPUTS, strict=True):
        draw(axes, obs)
    figure.axes[0].set_ylabel("mean return of six tasks")
    figure.savefig(path)


def plot_locomotion(path: Path) -> None:
    tasks = locomotion_curves()
    figure = Figure(figsize=(9, 2.8 * len(tasks)), dpi=110, layout="constrained")
    grid = figure.subplots(len(tasks), 2, sharey="row", squeeze=False)
    for row, (task, curves) in zip(grid, tasks.items(), strict=True):
        for column, name in enumerate(["simulator steps", "core-minutes"]):
            for agent, curve in curves.items():
                row[column].plot(curve[:, column], curve[:, 2], color=AGENTS[agent], label=agent)
            row[column].set(xlabel=name, xlim=(0, None))
            row[column].spines[["top", "right"]].set_visible(False)
        row[0].set_ylabel(f"return on {task}")
        row[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    grid[0, 0].legend(frameon=False)
    figure.savefig(path)


if __name__ == "__main__":
    page = DOCS / "results.md"
    page.write_text(with_tables(page.read_text("utf-8")), "utf-8")
    plot_scoreboard(DOCS / "scoreboard.png")
    plot_locomotion(DOCS / "locomotion.png")
