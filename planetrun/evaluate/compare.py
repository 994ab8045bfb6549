"""`planetrun compare`: tables, curves and a report for several runs."""

import csv
import functools
import io
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planetrun import files, folders, unrecorded
from planetrun.errors import PlanetrunError
from planetrun.evaluate import grouping, intervals, offline, report, results
from planetrun.evaluate.grouping import Group, Point
from planetrun.rundir import RunDir
from planetrun.summaries import events, plots

Row = dict[str, Any]

# In these settings, a colon marks `module:name`. An env may import what its arguments name, too.
_MAY_NAME_CODE = ("env.", "model.", "loss.", "planner.")


def compare(paths: Sequence[Path], out: Path, allowed: Collection[str] = ()) -> list[Row]:
    """Writes everything under `out`, and returns a row for each group.

    Args:
        allowed: The `module:name`s that may be imported to score an offline run.
    """
    unique = dict.fromkeys(path.resolve() for path in paths)
    scorer = functools.partial(_score_offline, allowed)
    runs = [result for path in unique for result in results.read(path, scorer)]
    groups = grouping.group(runs)
    rows = [_row(group.env, [group]) for group in groups]
    for label in dict.fromkeys(group.label for group in groups):
        if len(same := [g for g in groups if g.label == label and not g.predicted]) > 1:
            rows.append(_row(f"all {len(same)} envs", same))
    names = ["summary.csv", "curves.csv", "table.md", "report.html"]
    with folders.Output(out, "compare", unrecorded.of_compare).replacing(names) as stage:
        _write(stage, runs, groups, rows)
    return rows


def _score_offline(
    allowed: Collection[str], run: RunDir, unscored: results.Result
) -> results.Result:
    """A run may come from anyone, so its files alone never decide what is imported."""
    values = (str(x) for name, x in unscored.settings.items() if name.startswith(_MAY_NAME_CODE))
    if named := [x for x in dict.fromkeys(values) if ":" in x and x not in allowed]:
        flags = " ".join(f"--allow {shlex.quote(name)}" for name in named)
        raise PlanetrunError(
            f"{run.path} is an offline run, and scoring it would run Python code that its "
            f"config.toml names. If you know that code and trust it, pass {flags}"
        )
    return offline.result(run, unscored)


def _write(
    out: Path, runs: Sequence[results.Result], groups: Sequence[Group], rows: Sequence[Row]
) -> None:
    curves = [(group, group.curve()) for group in groups]
    charts = {}
    for number, env in enumerate(dict.fromkeys(group.env for group in groups)):
        lines = {_legend(group): _line(curve) for group, curve in curves if group.env == env}
        charts[env] = plots.chart(lines, "simulator steps", "return", env)
        (out / f"curves-{number}-{_plain(env)}.png").write_bytes(charts[env])
    points = [
        {
            "env": g.env,
            "label": g.label,
            "env_steps": p.env_steps,
            "runs": p.runs,
            "mean": p.score.value,
            "low": p.score.low,
            "high": p.score.high,
            "episodes": p.episodes,
        }
        for g, curve in curves
        for p in curve
    ]
    _write_csv(out / "summary.csv", rows)
    _write_csv(out / "curves.csv", points)
    _write_events(out / "tensorboard", curves)
    files.write_text(out / "table.md", table(rows) + "\n")
    report.write_page(out / "report.html", "comparison.html", groups=rows, charts=charts, runs=runs)


def _row(env: str, groups: Sequence[Group]) -> Row:
    """Summarises one group, or several envs' groups, each of which then counts the same."""
    strata = [group.finals() for group in groups]
    runs = [result for group in groups for result in group.results]
    weights = np.concatenate([np.full(len(s), 1 / len(s)) for s in strata])
    mean = intervals.estimate(strata, lambda x, axis: np.average(x, axis, weights))
    iqm = intervals.estimate(strata, intervals.interquartile_mean)
    minutes = [run.cpu_minutes for run in runs if run.cpu_minutes is not None]
    notes = {
        "predicted by each run's own model, and never played": groups[0].predicted,
        "not trusted": any(run.trusted is False for run in runs),
        "single seed: no interval": min(map(len, strata)) == 1,
        "unequal lengths: scored at the shortest": any(group.unequal for group in groups),
    }
    return {
        "env": env,
        "label": groups[0].label,
        "runs": len(runs),
        "env_steps": min(group.env_steps for group in groups),
        **dict(zip(("mean", "mean_low", "mean_high"), mean, strict=True)),
        **dict(zip(("iqm", "iqm_low", "iqm_high"), iqm, strict=True)),
        "cpu_minutes": float(np.mean(minutes)) if minutes else None,
        "note": "; ".join(note for note, applies in notes.items() if applies),
        "episodes": grouping.total(group.episodes for group in groups),
    }


def table(rows: Sequence[Row]) -> str:
    """The rows as an aligned Markdown table."""

    def estimate(row: Row, name: str) -> str:
        value, low, high = (report.number(row[name + end]) for end in ("", "_low", "_high"))
        return value if row[f"{name}_low"] is None else f"{value} ({low} to {high})"

    cells = [
        ["Env", "Settings", "Runs", "Episodes", "Steps", "Mean", "IQM", "Core-minutes", "Note"]
    ]
    for row in rows:
        names = [re.sub(r"([|<`*\[])", r"\\\1", " ".join(row[k].split())) for k in ("env", "label")]
        numbers = [
            str(row["runs"]),
            report.number(row["episodes"]),
            f"{row['env_steps']:,}",
            estimate(row, "mean"),
            estimate(row, "iqm"),
        ]
        cells.append([*names, *numbers, report.number(row["cpu_minutes"]), row["note"]])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def _legend(group: Group) -> str:
    count = len(group.results)
    runs = "1 run" if count == 1 else f"{count} runs" + ", unequal lengths" * group.unequal
    counts = sorted({point.episodes for point in group.curve() if point.episodes})
    span = " to ".join(dict.fromkeys(map(str, counts[:1] + counts[-1:])))
    return f"{group.label} ({runs}{f', {span} episodes a point' * bool(counts)})"


def _margins(point: Point) -> events.Band:
    value, low, high = point.score
    return events.Band(value, value if low is None else low, value if high is None else high)


def _line(curve: Sequence[Point]) -> plots.Line:
    return plots.Line([point.env_steps for point in curve], *np.array(list(map(_margins, curve))).T)


def _plain(text: str) -> str:
    return re.sub(r"[^\w.=-]+", "_", text)[:100]


def _write_events(directory: Path, curves: Sequence[tuple[Group, list[Point]]]) -> None:
    by_step: dict[int, dict[str, events.Band]] = {}
    for number, (group, curve) in enumerate(curves):
        for point in curve:
            tag = f"{_plain(group.env)}/{number}_{_plain(group.label)}"
            by_step.setdefault(point.env_steps, {})[tag] = _margins(point)
    writer = events.EventWriter(directory)
    for step in sorted(by_step):
        writer.scalars(step, by_step[step])
    writer.close()


def _write_csv(path: Path, rows: Sequence[Row]) -> None:
    def text(value: Any) -> Any:
        # A spreadsheet would run a name that starts like a formula.
        formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        return f"'{value}" if formula else value

    buffer = io.StringIO()
    csv.writer(buffer).writerows([rows[0], *(map(text, row.values()) for row in rows)])
    files.write_text(path, buffer.getvalue())
