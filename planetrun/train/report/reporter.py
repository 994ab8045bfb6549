"""Decides what a run reports, and when."""

import contextlib
from collections.abc import Callable, Sequence

import numpy as np

from planetrun.config import schedules
from planetrun.config.settings import Settings
from planetrun.data import episode as episode_file
from planetrun.data.replay import Replay
from planetrun.progress import Progress
from planetrun.runtime import Usage, own_usage
from planetrun.specs import Episode
from planetrun.train.budget import Budget, Counters
from planetrun.train.report.clock import Clock
from planetrun.train.report.probes import Probes
from planetrun.train.report.writer import Writer
from planetrun.train.update import Update


class Reporter:
    """Reports a row for each evaluation, every `train.log_every` updates, and at the end.

    Args:
        more_usage: Gives what to add to this process's: for env workers, and earlier commands.
    """

    def __init__(
        self,
        settings: Settings,
        counters: Counters,
        replay: Replay,
        probes: Probes,
        writer: Writer,
        clock: Clock,
        more_usage: Callable[[], Sequence[Usage]],
    ) -> None:
        self._settings, self._counters, self._replay = settings, counters, replay
        self._probes, self._writer, self._clock = probes, writer, clock
        self._more_usage = more_usage
        self._first_step, self._budget = counters.step, Budget(settings)
        self._evaluation: Episode | None = None
        self._score, self._written = "", 0.0

    @property
    def behind(self) -> bool:
        """Whether this step has no row yet."""
        return self._counters.step > self._writer.last_step

    def progress_bar(self) -> Progress:
        done, total, unit = self._budget.progress(self._counters)
        self._bar = Progress("train", total, unit, done)
        return self._bar

    def timing_updates(self) -> contextlib.AbstractContextManager[None]:
        return self._clock.timing("training")

    def add_update(self, update: Update) -> None:
        self._clock.count_update(update.waited)
        if not update.skipped:
            self._writer.add_metrics(update.metrics)
        note = f"step {self._counters.step}, {self._score}" if self._score else None
        done = self._budget.progress(self._counters)[0]
        self._bar.move_to(done, note or f"loss {update.metrics['loss/total']:.3g}")

    def add_episodes(self, episodes: Sequence[Episode]) -> None:
        if episodes:
            self._writer.add_episodes("episodes", episodes)
            self._score = f"score {_mean_score(episodes):.1f}"

    def add_evaluation(self, episodes: Sequence[Episode]) -> float:
        """Returns their mean score."""
        self._writer.add_episodes("eval", episodes)
        self._evaluation, score = episodes[0], _mean_score(episodes)
        self._score = f"evaluation score {score:.1f}"
        return score

    def write_if_due(self, last: bool) -> None:
        step, env_steps = self._counters.step, self._counters.credited
        train, writer = self._settings.train, self._writer
        periodic = last or (step > self._first_step and step % train.log_every == 0)
        evaluation, self._evaluation = self._evaluation, None
        if not (self.behind and (periodic or evaluation)):
            return
        usage = self._usage()
        values = {"usage/cpu_minutes": usage.cpu_seconds / 60, "usage/peak_mb": usage.peak_mb}
        with self._clock.timing("summaries"), self._probes.current():
            if evaluation:
                writer.show_episode(env_steps, evaluation)
            if periodic and step:
                writer.show_batch(step, lambda: self._replay.batch(step - 1))
                values |= self._periodic_values(step, env_steps)
        written, self._written = self._written, writer.cpu_seconds
        self._clock.add("writing", self._written - written)
        values |= self._clock.pop(step, env_steps) if periodic else {}
        writer.write_row(step, env_steps, values, periodic)

    def _periodic_values(self, step: int, env_steps: int) -> dict[str, float]:
        train, explore = self._settings.train, self._settings.explore
        factor = schedules.learning_rate_factor(train, step - 1)
        values = {"schedule/learning_rate": factor * train.learning_rate}
        values["updates/skipped"] = self._counters.skipped
        if train.online:
            rate = schedules.exploration_rate(explore, self._replay.discrete, env_steps)
            values["schedule/exploration_rate"] = rate
            values["schedule/exploration_bonus"] = self._replay.bonus
        if train.weight_decay:
            values["regularization/weight_decay"] = train.weight_decay * self._probes.l2_loss()
        if self._replay.validation:
            losses = self._probes.losses(self._replay.validation)
            values |= {f"validation/{name}": loss for name, loss in losses.items()}
        return values

    def write_train_rewards(self) -> None:
        if self._counters.step:
            with self._probes.current():
                self._writer.write_train_rewards(self._replay.batch(self._counters.step - 1))

    def flush(self) -> None:
        """Waits for all writes, and notes in the counters what a resumed run goes on from."""
        self._counters.event_files = self._writer.flush()
        self._counters.cpu_seconds = self._usage().cpu_seconds

    def _usage(self) -> Usage:
        parts = [own_usage(), *self._more_usage()]
        return Usage(*map(sum, zip(*parts, strict=True)))


def _mean_score(episodes: Sequence[Episode]) -> float:
    return float(np.mean([episode_file.score(episode) for episode in episodes]))
