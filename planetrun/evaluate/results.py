"""A run's result: all that comparing needs, small enough to keep when the run is deleted."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from planetrun import files, remote
from planetrun.config import migrations
from planetrun.errors import PlanetrunError, check_version
from planetrun.rundir import RunDir
from planetrun.trees import flatten

# Rises with that of config.toml, whose settings a result holds.
FORMAT_VERSION = migrations.FORMAT_VERSION


class Result(pydantic.BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    commit: str | None = None
    cpu_minutes: float | None = None
    peak_mb: float | None = None
    # Of noise-free episodes from the final checkpoint, if a sweep played them.
    returns: list[float] = []
    success_rate: float | None = None
    curve: list[tuple[int, float]] = pydantic.Field(min_length=1)  # Env steps and score.
    settings: dict[str, Any]  # By dotted name.
    # These are never stored. The episodes behind an offline run's score, and if it is only
    # predicted, whether that is to be believed.
    episodes: int | None = pydantic.Field(default=None, exclude=True)
    trusted: bool | None = pydantic.Field(default=None, exclude=True)

    @property
    def env_steps(self) -> int:
        return self.curve[-1][0]

    @property
    def final(self) -> float:
        return float(np.mean(self.returns)) if self.returns else self.curve[-1][1]

    def score_at(self, env_steps: float) -> float:
        """The final score at or past the run's end, and before that the curve's, interpolated."""
        if env_steps >= self.env_steps:
            return self.final
        return float(np.interp(env_steps, *np.array(self.curve).T))

    def episodes_at(self, env_steps: float) -> int | None:
        """How many episodes are behind `score_at`. None for a curve of collected episodes."""
        if self.returns and env_steps >= self.env_steps:
            return len(self.returns)
        evaluated = self.settings.get("train.eval_every")
        return self.episodes or (self.settings.get("train.eval_episodes") if evaluated else None)

    def scored(self, score: float, episodes: int) -> "Result":
        return self.model_copy(update={"curve": [(self.env_steps, score)], "episodes": episodes})

    def write(self, path: Path) -> None:
        lines = [f" {json.dumps(k)}: {json.dumps(x)}" for k, x in self.model_dump().items()]
        files.write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


# Completes the result of an offline run.
Scorer = Callable[[RunDir, Result], Result]


def of_run(run: RunDir, scorer: Scorer | None = None) -> Result:
    """Its curve is of evaluations or, if it has none, of the episodes that it collected."""
    settings, _ = run.read_config()
    rows = run.read_metrics()
    tag = "eval/score" if any("eval/score" in row for row in rows) else "episodes/score"
    curve = {row["env_steps"]: round(row[tag], 3) for row in rows if tag in row}
    if not (curve or (scorer and rows and not settings.train.online)):
        raise PlanetrunError(f"{run.path} has logged no scores. Train it further.")
    result = Result(
        name=run.path.resolve().name,
        cpu_minutes=rows[-1].get("usage/cpu_minutes"),
        peak_mb=max(row.get("usage/peak_mb", 0) for row in rows) or None,
        curve=sorted(curve.items()) or [(rows[-1]["env_steps"], math.nan)],
        settings=flatten(settings.model_dump(mode="json", exclude_none=True)),
    )
    return scorer(run, result) if scorer and not curve else result


def read(path: Path, scorer: Scorer | None = None) -> list[Result]:
    """Reads a run, a result file, or a directory of either, such as a sweep's."""
    remote.fetch(path)
    remote.fetch_folder(path, "config.toml", "*.json", deep=True)
    if path.is_file():
        try:
            values = dict(json.loads(path.read_text(encoding="utf-8-sig")))
            check_version(path, values.get("format_version"), FORMAT_VERSION)
            return [_with_later_settings(Result.model_validate(values))]
        except (ValueError, TypeError):
            raise PlanetrunError(f"{path} is not a result file of planetrun sweep.") from None
    if (path / "config.toml").exists():
        return [_with_sweep_result(path, scorer)]
    found = sorted(path.glob("results/*.json")) or sorted(path.glob("[!.]*.json"))
    found = found or sorted(config.parent for config in path.glob("*/config.toml"))
    if not found:
        raise PlanetrunError(f"{path} is not a run, a sweep or a result file. Check the path.")
    return [result for each in found for result in read(each, scorer)]


def _with_later_settings(result: Result) -> Result:
    """Adds the settings that its release lacked, so that it compares with today's results."""
    earlier = migrations.earlier_values(result.format_version, str(result.settings.get("preset")))
    added = {name: value for name, value in earlier.items() if value is not None}
    return result.model_copy(update={"settings": added | result.settings})


def _with_sweep_result(path: Path, scorer: Scorer | None) -> Result:
    result = of_run(RunDir(path), scorer)
    scored = path.resolve().parent / "results" / f"{result.name}.json"
    remote.fetch(scored)
    if scored.is_file() and (stored := read(scored)[0]).curve == result.curve:
        return stored
    return result
