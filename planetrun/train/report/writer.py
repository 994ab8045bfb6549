"""Writes a run's metrics.jsonl and its TensorBoard summaries."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from planetrun.agent.forecast import Forecast
from planetrun.config.settings import Settings
from planetrun.data import episode as episode_file
from planetrun.data import rollout
from planetrun.data.windows import Batch
from planetrun.rundir import RunDir
from planetrun.specs import Episode, Spec
from planetrun.summaries import events, gifs, views
from planetrun.summaries.background import Background
from planetrun.summaries.statistics import Accumulator
from planetrun.train.report.probes import Arrays, Probes

# The summary name that turns a tag on, by the tag's start. Other tags go with any summary.
_NAMES = {
    "loss/": "loss",
    "reconstruction/": "loss",
    "validation/": "loss",
    "critic/": "loss",
    "goals/": "loss",
    "gradients/": "gradients",
    "schedule/learning_rate": "learning_rate",
    "schedule/exploration_": "exploration_rate",
}
_BY_ENV_STEPS = ("episodes/", "eval/")
_LONGEST_VIDEO = 100


class Writer:
    """Gathers scalars, and reports them as one row a step. Files are written in the background.

    Making one drops what was written after the checkpoint that the run resumes from.
    """

    def __init__(
        self,
        run: RunDir,
        settings: Settings,
        spec: Spec,
        probes: Probes,
        step: int,
        event_files: Mapping[str, int],
    ) -> None:
        self._run, self._spec, self._probes = run, spec, probes
        self._earlier_files = list(event_files)
        self._enabled = set(settings.train.summaries)
        run.rewind_metrics(step)
        events.rewind(run.tensorboard, event_files)
        rows = run.read_metrics()
        self.last_step = rows[-1]["step"] if rows else -1
        charted = {tag.removesuffix("_std") for row in rows for tag in row if tag.endswith("_std")}
        by_env_steps = {tag for tag in charted if tag.startswith(_BY_ENV_STEPS)}
        by_step = filter(self._is_on, charted - by_env_steps)
        self._train = events.EventWriter(run.tensorboard / "train", by_step)
        self._episodes = events.EventWriter(run.tensorboard / "episodes", by_env_steps)
        self._updates, self._scores = Accumulator(), Accumulator()
        self._background = Background()

    @property
    def cpu_seconds(self) -> float:
        """Spent in the background so far."""
        return self._background.cpu_seconds

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        self._updates.add(metrics)

    def add_episodes(self, group: str, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            values: dict[str, Any] = {
                "score": episode_file.score(episode),
                "length": episode["meta_env_steps"],
            }
            values |= rollout.successes(episode)
            self._scores.add({f"{group}/{name}": float(x) for name, x in values.items()})

    def write_row(
        self, step: int, env_steps: int, values: Mapping[str, float], losses: bool
    ) -> None:
        """Writes `values`, the scores since the last report and, if asked, the updates' metrics."""
        spreads = self._scores.pop() | (self._updates.pop() if losses else {})
        row: dict[str, float] = {"step": step, "env_steps": env_steps}
        scalars: dict[str, float | events.Band] = {
            k: x for k, x in values.items() if np.isfinite(x)
        }
        row |= {tag: values[tag] for tag in scalars}
        for tag, (mean, std) in spreads.items():
            row |= {tag: mean, f"{tag}_std": std}
            scalars[tag] = events.Band(mean, mean - std, mean + std)
        self.last_step = step
        self._background.submit(self._run.append_metrics, row)
        shown = {tag: value for tag, value in scalars.items() if self._is_on(tag)}
        scores = {tag: shown.pop(tag) for tag in list(shown) if tag.startswith(_BY_ENV_STEPS)}
        for writer, x, part in ((self._train, step, shown), (self._episodes, env_steps, scores)):
            if part:
                self._background.submit(writer.scalars, x, part)
        self._background.submit(self._flush_events)

    def _is_on(self, tag: str) -> bool:
        name = next((name for start, name in _NAMES.items() if tag.startswith(start)), None)
        return name in self._enabled if name else bool(self._enabled)

    def show_batch(self, step: int, draw: Callable[[], Batch]) -> None:
        """Writes the pictures and histograms that are on, for the batch that `draw` gives."""
        enabled, probes, submit = self._enabled, self._probes, self._background.submit
        if "variables" in enabled:
            submit(self._histograms, step, "variables", probes.variables())
        if not enabled & {"gradients", "activations", "input_images", "result_images"}:
            return
        batch = draw()
        if "gradients" in enabled:
            submit(self._histograms, step, "gradients", probes.gradients(batch))
        if "activations" in enabled:
            submit(self._histograms, step, "activations", probes.activations(batch))
        if "input_images" in enabled:
            submit(self._draw_inputs, step, batch["observation"])
        if "result_images" in enabled:
            submit(self._draw_predictions, step, probes.predictions(batch))

    def show_episode(self, env_steps: int, episode: Episode) -> None:
        if "result_images" in self._enabled:
            keys = [*self._spec.observations, "action", "reward"]
            start = {key: episode[key][:_LONGEST_VIDEO] for key in keys}
            forecast = Forecast(self._probes.predictor, self._spec, start)
            prediction = forecast.observations(len(start["action"])) | {
                "reward": forecast.rewards()
            }
            self._background.submit(self._draw_episode, env_steps, start, prediction)

    def write_train_rewards(self, batch: Batch) -> None:
        if self._spec.reward:
            predicted = self._probes.rewards(batch)
            arrays = {"true": batch["reward"], "pred": predicted, "mask": batch["acted"]}
            self._run.train_rewards.parent.mkdir(exist_ok=True)
            episode_file.write(self._run.train_rewards, arrays)

    def _histograms(self, step: int, group: str, arrays: Arrays) -> None:
        for name, values in arrays.items():
            self._train.histogram(step, f"{group}/{name}", np.asarray(values))

    def _draw_inputs(self, step: int, observation: Arrays) -> None:
        count = min(8, len(next(iter(observation.values()))))
        windows = [{key: x[i] for key, x in observation.items()} for i in range(count)]
        video = gifs.side_by_side([views.view(self._spec, window) for window in windows])
        self._train.image(step, "inputs/frames", gifs.encode_gif(video, fps=6))

    def _draw_predictions(self, step: int, windows: list[tuple[Arrays, Arrays]]) -> None:
        video = gifs.side_by_side([views.prediction_view(self._spec, *pair) for pair in windows])
        self._train.image(step, "predictions/frames", gifs.encode_gif(video, fps=6))
        if self._spec.reward:
            true, predicted = ([pair[i]["reward"][1:] for pair in windows] for i in (0, 1))
            self._train.image(step, "predictions/reward", _reward_plot(true, predicted))

    def _draw_episode(self, env_steps: int, episode: Episode, prediction: Arrays) -> None:
        pictures = {
            "video": gifs.encode_gif(views.view(self._spec, episode)),
            "video_prediction": gifs.encode_gif(
                views.prediction_view(self._spec, episode, prediction)
            ),
            "reward": _reward_plot([episode["reward"][1:]], [prediction["reward"][1:]]),
        }
        for name, picture in pictures.items():
            self._episodes.image(env_steps, f"episodes/{name}", picture)

    def _flush_events(self) -> None:
        self._train.flush()
        self._episodes.flush()

    def flush(self) -> dict[str, int]:
        """Waits for all writes, and returns the point that a resumed run rewinds its events to."""
        self._background.submit(self._flush_events)
        self._background.drain()
        return events.file_sizes(self._run.tensorboard, self._earlier_files)

    def close(self) -> None:
        self._background.submit(self._train.close)
        self._background.submit(self._episodes.close)
        self._background.close()


def _reward_plot(true: Sequence[np.ndarray], predicted: Sequence[np.ndarray]) -> bytes:
    from planetrun.summaries import plots  # Matplotlib would delay the first update.

    return plots.reward_plot(true, predicted)
