"""`planetrun visualize`: scores a run, and shows what its model predicts."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planetrun import files, folders, remote, unrecorded
from planetrun.agent.forecast import Forecast, subjects
from planetrun.agent.interface import Trained
from planetrun.agent.predictor import Predictor
from planetrun.clip import CONTEXT, HORIZON
from planetrun.data import episode as episode_file
from planetrun.data import rollout
from planetrun.errors import PlanetrunError
from planetrun.evaluate import intervals, judge, moments, offline_evaluation, report, sources
from planetrun.progress import Progress
from planetrun.specs import Episode, Spec
from planetrun.summaries import events, gifs, plots, videos, views

_EPISODES_IN_REPORT = 3
_LONGEST_GIF = 500
# What the errors of each subject are called, what is repeated to compare, and their charts' axis.
_MEASURES = {
    "frames": ("Frame error", "frame", "mean squared error of frames"),
    "vectors": ("Vector error", "observation", "standardised error of vectors"),
}


class Pictures(NamedTuple):
    video: bytes
    prediction: bytes
    reward: bytes | None


def visualize(
    trained: Trained,
    data: Path | None,
    count: int,
    out: Path,
    seed: int,
    goal: Path | None = None,
    task: str | None = None,
) -> dict[str, Any]:
    """Writes everything under `out`, and returns what `--json` prints."""
    output = folders.Output(out, "visualize", unrecorded.of_visualize)
    with (
        sources.open_source(trained, data, count, seed, goal, task) as source,
        output.replacing(["summary.json", "report.html", "episode-000.gif"]) as stage,
    ):
        return _write(trained, source, stage, out)


def _write(trained: Trained, source: sources.Source, out: Path, shown: Path) -> dict[str, Any]:
    spec, predictor = trained.spec, Predictor(trained.agent, trained.spec)
    returns, successes, errors, pictures, considered = {}, [], [], {}, []
    changes: list[np.ndarray] = []
    with Progress("visualize", source.size, "episodes") as progress:
        for number, episode in source.episodes:
            forecast = Forecast(predictor, spec, episode)
            if not source.measured:
                errors.append(forecast.errors())
            changes.append(np.abs(np.diff(spec.action.encode(episode["action"][1:]), axis=0)))
            if "reward" in episode:
                returns[number] = episode_file.score(episode)
            if found := rollout.successes(episode):
                successes.append(found)
            drawn = _write_episode(out, number, spec, episode, forecast)
            if drawn and number < _EPISODES_IN_REPORT:
                pictures[number] = drawn
            if number == 0 and source.policy:
                considered = moments.moments(
                    spec, source.policy, predictor, episode, forecast.states
                )
            progress.advance()
    errors += [Forecast(predictor, spec, x).errors() for x in source.measured or ()]
    random_returns = source.random_returns()
    if not errors:
        raise PlanetrunError("None of the episodes could be read. planetrun inspect says why.")
    scores = [returns[number] for number in sorted(returns)]
    score = intervals.estimate([scores]) if scores else None
    random = intervals.estimate([random_returns]) if random_returns else None
    if verdict := source.evaluate():
        (out / "policy.gif").write_bytes(verdict.gif)
    result: dict[str, Any] = {
        "played": source.played,
        "policy": verdict and verdict.figures,
        "returns": scores,
        "mean_return": score and score.value,
        "interval": [score.low, score.high] if score and score.low is not None else None,
        "random_mean_return": random and random.value,
        **{
            f"{name}_rate": float(np.mean([x[name] for x in successes])) if successes else None
            for name in ("success", "any_success")
        },
        "action_change": _action_change(trained, changes) if source.played else None,
        "measured": subjects(spec)[0],
        "held_out": source.held_out,
        "open_loop": _by_horizon(errors),
        "step": trained.step,
        "out": remote.shown(shown),
    }
    charts = _error_charts(result["open_loop"], result["measured"])
    for name, chart in charts.items():
        (out / f"error-{name}.png").write_bytes(chart)
    _write_events(out, scores, pictures, charts)
    files.write_text(out / "summary.json", json.dumps(result, indent=2) + "\n")
    report.write_run_report(
        out / "report.html",
        trained.run,
        trained.settings,
        result=result,
        grounds=result["policy"] and judge.grounds(result["policy"]),
        acting=verdict and verdict.gif,
        source=source.description,
        score=score,
        random=random,
        episodes=[(number, returns.get(number), pictures[number]) for number in sorted(pictures)],
        error_charts=charts,
        moments=considered,
        context=CONTEXT,
        horizon=HORIZON,
    )
    return result


def _action_change(trained: Trained, changes: list[np.ndarray]) -> dict[str, float] | None:
    """The mean change between actions, the policy's and the logs', as shares of their range."""
    logs, played = trained.agent.normalisation().action_change, np.concatenate(changes)
    if logs is None or trained.spec.action.discrete or not len(played):
        return None
    return {"policy": float(played.mean()) / 2, "logs": logs / 2}


def describe(result: dict[str, Any]) -> str:
    """What `visualize` returned, for people."""
    lines, errors, number = [], result["open_loop"], report.number
    if result["policy"]:
        lines += offline_evaluation.describe(result["policy"])
    whose = "" if result["played"] else "The stored episodes' own, not the policy's: "
    if result["returns"]:
        line = (
            f"{whose}Mean return {number(result['mean_return'])} over "
            f"{len(result['returns'])} episodes"
        )
        if result["interval"]:
            line += " (95% interval {} to {})".format(*map(number, result["interval"]))
        if result["random_mean_return"] is not None:
            line += f"; a random policy gets {number(result['random_mean_return'])}"
        lines.append(line + ".")
    if result["success_rate"] is not None:
        lines.append(
            f"{whose}Success rate {result['success_rate']:.0%} at the last step, and "
            f"{result['any_success_rate']:.0%} at any step."
        )
    if change := result["action_change"]:
        lines.append(
            "From one step to the next, an action changes by {policy:.1%} of its range, and in the "
            "logs by {logs:.1%}.".format(**change)
        )
    name, repeated, _ = _MEASURES[result["measured"]]
    lines.append(
        f"{name} {errors['horizon'][-1]} decisions ahead: "
        f"{errors['frame_error'][-1]:.2g}, against "
        f"{errors['frame_baseline'][-1]:.2g} for repeating the last {repeated}."
        + ("" if result["held_out"] else " The model may have learned from these episodes.")
    )
    return "\n".join([*lines, f"GIFs, plots and report.html are in {result['out']}"])


def _write_episode(
    out: Path, number: int, spec: Spec, episode: Episode, forecast: Forecast
) -> Pictures | None:
    rewards = None
    if spec.reward and "reward" in episode:
        rewards = {"true": episode["reward"][1:], "pred": forecast.rewards()[1:]}
        (out / "rewards").mkdir(exist_ok=True)
        episode_file.write(out / "rewards" / f"episode-{number:03d}.npz", rewards)
    if number >= sources.EPISODES_DRAWN:
        return None
    start = {key: value[:_LONGEST_GIF] for key, value in episode.items() if np.ndim(value)}
    prediction = views.prediction_view(
        spec, start, forecast.observations(_LONGEST_GIF), across=True
    )
    seen = views.episode_view(spec, start)
    if videos.can_encode_mp4():
        for name, video in (("episode", seen), ("prediction", prediction)):
            (out / f"{name}-{number:03d}.mp4").write_bytes(videos.encode_mp4(video))
    pictures = Pictures(
        gifs.encode_gif(seen, zoom=2),
        gifs.encode_gif(prediction, zoom=2),
        plots.reward_plot([rewards["true"]], [rewards["pred"]]) if rewards else None,
    )
    names = (
        f"episode-{number:03d}.gif",
        f"prediction-{number:03d}.gif",
        f"reward-{number:03d}.png",
    )
    for name, picture in zip(names, pictures, strict=True):
        if picture:
            (out / name).write_bytes(picture)
    return pictures


def _by_horizon(errors: list[dict[str, np.ndarray]]) -> dict[str, list[float]]:
    joined = {name: np.concatenate([e[name] for e in errors]) for name in errors[0]}
    reached = np.isfinite(joined["frame_error"]).any(axis=0)
    means = {name: np.nanmean(x[:, reached], axis=0).tolist() for name, x in joined.items()}
    return {"horizon": list(range(1, reached.sum() + 1)), **means}


def _error_charts(errors: dict[str, list[float]], subject: str) -> dict[str, bytes]:
    labels = {"frame": _MEASURES[subject][2], "reward": "absolute error of the reward"}
    return {
        name: plots.chart(
            {
                "model": plots.Line(errors["horizon"], errors[f"{name}_error"]),
                "repeating the last one": plots.Line(errors["horizon"], errors[f"{name}_baseline"]),
            },
            "decisions ahead",
            label,
        )
        for name, label in labels.items()
        if f"{name}_error" in errors
    }


def _write_events(
    out: Path, scores: list[float], pictures: dict[int, Pictures], charts: dict[str, bytes]
) -> None:
    """Writes TensorBoard summaries, with the episode's number as the step."""
    writer = events.EventWriter(out / "tensorboard")
    for number, score in enumerate(scores):
        # A band, or the training run's chart of this tag would report its margins as missing.
        writer.scalars(number, {"episodes/score": events.Band(score, score, score)})
    for number in sorted(pictures):
        for tag, picture in zip(
            ("video", "video_prediction", "reward"), pictures[number], strict=True
        ):
            if picture:
                writer.image(number, f"episodes/{tag}", picture)
    for name, chart in charts.items():
        writer.image(0, f"open_loop/{name}_error", chart)
    writer.close()
