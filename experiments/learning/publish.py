"""Rewrites the tables of docs/results.md from the result files.

python -m experiments.learning.publish
"""

import collections
import json
import re
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

RESULTS = Path(__file__).parent / "results"
PAGE = Path(__file__).parents[2] / "docs" / "results.md"
PUBLISHED = tomllib.loads((RESULTS / "published.toml").read_text("utf-8"))
_SLOWER_CPU = "family 25"  # Zen 3, whose times get a star.
_NO_PLANNING, _NO_FEATURES = "planner.method=policy", "model.deter_size=1"
_NO_IMAGINING = "critic.imagined_updates=0", "critic.updates=10"
_MORE_UPDATES = "train.update_ratio=0.13", "train.decay_steps=14000"
_USES = {
    "Nothing": (_NO_PLANNING, _NO_FEATURES, *_NO_IMAGINING),
    "Features": (_NO_PLANNING, *_NO_IMAGINING),
    "Features and imagined data": (_NO_PLANNING,),
    "Those, with more updates": (_NO_PLANNING, *_MORE_UPDATES),
    "Planning": (_NO_FEATURES, *_NO_IMAGINING),
    "Features and planning": _NO_IMAGINING,
    "All three": (),
}

Runs = list[dict[str, Any]]
Rows = list[Sequence[object]]


def bench_runs(
    task: str, settings: Sequence[str] = (), folder: str = "bench"
) -> dict[tuple[str, int], Runs]:
    """By agent and `--steps`, which is 0 for the default. planetrun comes first."""
    found = collections.defaultdict(list)
    for path in sorted((RESULTS / folder).glob(f"{task}_*.json")):
        run = json.loads(path.read_text("utf-8"))
        if run["task"] == task and set(run["settings"]) == set(settings):
            found[run["agent"], run["steps"] or 0].append(run)
    return dict(sorted(found.items(), key=lambda item: (item[0][0] != "planetrun", item[0])))


def mean(runs: Runs, key: str = "score") -> float:
    return float(np.mean([run[key] for run in runs]))


def by_seed(scores: Sequence[float], form: str) -> str:
    """The mean, and then each seed's figure if there are several."""
    each = f" ({', '.join(map(form.format, scores))})" if len(scores) > 1 else ""
    return form.format(np.mean(scores)) + each


def star(run: dict[str, Any]) -> str:
    return "\\*" * (_SLOWER_CPU in run["cpu"])


def minutes(runs: Runs) -> str:
    slowest = max(runs, key=lambda run: run["core_minutes"])
    return f"{slowest['core_minutes']:.1f}" + star(slowest)


def successes(*tasks: str) -> Rows:
    """Of the bench's tasks with demonstrations."""
    rows: Rows = [["Task", "Agent", "Success", "Highest reward", "Action change", "Core-minutes"]]
    for task in tasks:
        for (agent, steps), runs in bench_runs(task).items():
            scores = by_seed([run["score"] for run in runs], "{:.2f}")
            changes = (mean(runs, key) for key in ("action_change", "logged_action_change"))
            rows.append([
                f"`{task}`",
                f"`{agent}`" + f", `--steps {steps}`" * bool(steps),
                by_seed([run["success_rate"] for run in runs], "{:.0%}"),
                "" if runs[0]["measure"] == "success" else scores,
                "{:.2g} (logs {:.2g})".format(*changes) if agent == "planetrun" else "",
                minutes(runs),
            ])  # fmt: skip
    return rows


def returns(suffix: str, *names: str) -> Rows:
    """Of the bench's tasks with rewards, beside the agents that have a score for all of them."""
    tasks = {name: bench_runs(f"{name}-{suffix}") for name in names}
    others = dict(PUBLISHED.get(suffix, {}))
    others["SAC"] = {name: mean(x["sac", 0]) for name, x in tasks.items() if ("sac", 0) in x}
    others = {agent: scores for agent, scores in others.items() if tasks.keys() <= scores.keys()}
    rows: Rows = [["Task", "Action repeat", "planetrun", "Core-minutes", *others]]
    for name, agents in tasks.items():
        runs = agents["planetrun", 0]
        ours = by_seed([run["score"] for run in runs], "{:.0f}")
        if runs[0]["success_rate"] is not None:
            ours = by_seed([run["success_rate"] for run in runs], "{:.0%}") + " success"
        theirs = (f"{scores[name]:.0f}" for scores in others.values())
        rows.append([f"`{name}-{suffix}`", runs[0]["action_repeat"], ours, minutes(runs), *theirs])
    if others and len(names) > 2:
        ours = np.mean([mean(agents["planetrun", 0]) for agents in tasks.values()])
        theirs = (f"{np.mean([scores[x] for x in names]):.0f}" for scores in others.values())
        rows.append(["Mean", "", f"**{ours:.0f}**", "", *theirs])
    return rows


def ablation(*names: str) -> Rows:
    """Of the bench's state tasks with seed 0, as the world model is put to more uses."""
    rows: Rows = [["The world model serves as", *names, "Mean", "Core-minutes"]]
    for use, settings in _USES.items():
        runs = [bench_runs(f"{x}-state", settings, "ablation")["planetrun", 0][0] for x in names]
        scores = (f"{run['score']:.0f}" for run in runs)
        cost = f"{mean(runs, 'core_minutes'):.1f}" + star(runs[0])
        rows.append([use, *scores, f"{mean(runs):.0f}", cost])
    return rows


def imagining(*names: str) -> Rows:
    """What imagined data adds to the default, as the mean of each task's seeds."""
    default, without = (
        np.array([mean(bench_runs(f"{x}-state", (), folder)["planetrun", 0]) for x in names])
        for folder in ("bench", "unimagined")
    )
    rows = {"Without imagined data": (without, ".0f"), "Gain with it": (default - without, "+.0f")}
    return [
        ["The default", *names, "Mean"],
        *(
            [name, *(format(x, form) for x in (*xs, xs.mean()))]
            for name, (xs, form) in rows.items()
        ),
    ]


def markdown(rows: Iterable[Sequence[object]]) -> str:
    header, *rest = rows
    rule = ["---"] * len(header)
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (header, rule, *rest))


def with_tables(page: str) -> str:
    """Replaces the table under each `<!-- table: FUNCTION ARGUMENT... -->` line."""
    tables = {table.__name__: table for table in (successes, returns, ablation, imagining)}

    def filled(found: re.Match[str]) -> str:
        name, *arguments = found[2].split()
        return found[1] + markdown(tables[name](*arguments))

    return re.sub(r"(<!-- table: (.+) -->\n)(?:\|.*\n)*", filled, page)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text("utf-8")), "utf-8")
