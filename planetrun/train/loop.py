"""The one loop of offline and online training: update, report, save, and collect."""

import dataclasses
import threading

from planetrun.data.replay import Replay
from planetrun.train.budget import Budget, Counters
from planetrun.train.checkpoints import Checkpoints
from planetrun.train.collector import Collector, EnvFailed, NoCollector
from planetrun.train.distribute import Team
from planetrun.train.report.reporter import Reporter
from planetrun.train.update import Learner


@dataclasses.dataclass(frozen=True)
class Loop:
    """The chief's loop."""

    counters: Counters
    budget: Budget
    replay: Replay
    learner: Learner
    collector: Collector | NoCollector
    reporter: Reporter
    checkpoints: Checkpoints
    team: Team
    stop: threading.Event

    def begin(self) -> bool:
        """Gives a new run its random episodes and its first checkpoint. False if it is stopped."""
        self._take_in()
        if self.checkpoints.exist():
            return True
        self.counters.backlog = int(self.counters.budget)
        while count := self.budget.random_episodes(self.counters, self.replay.size):
            self.collector.start(count, env_steps=None)
            self._take_in()
            if self.stop.is_set():
                return False
        self.learner.fit(self.replay.sample_observations(), self.replay.sample_demonstrations())
        self._save()
        return True

    def run(self) -> None:
        if self.budget.spent(self.counters) and not self.reporter.behind:
            return
        try:
            with self.reporter.progress_bar():
                self._until_spent()
            self._take_in()
        except EnvFailed:
            self._save()
            raise
        if self.learner.sound():
            self.reporter.write_train_rewards()
        self._save()

    def _until_spent(self) -> None:
        counters, budget, collector, reporter = (
            self.counters,
            self.budget,
            self.collector,
            self.reporter,
        )
        while not self.stop.is_set():
            if steps := budget.next_updates(counters):
                self._update(steps)
            caught_up = not budget.next_updates(counters)
            if caught_up:
                self._play_on()
            if caught_up or not collector.busy:
                self._take_in()
            if collector.overlaps:  # At once, so that the envs wait for no report or checkpoint.
                self._play_on()
            midway = bool(collector.pause.latest)
            if midway and budget.spent(counters):
                continue
            if caught_up and not midway and reporter.behind and budget.wants_evaluation(counters):
                self._evaluate()
            reporter.write_if_due(last=budget.spent(counters))
            if budget.spent(counters):
                return
            if self.checkpoints.due(counters.step):
                self._save()
            if not (collector.busy or midway) and (count := budget.next_episodes(counters)):
                self.learner.remember(self.replay, counters.step)
                collector.start(count, counters.credited, self.replay.idle_reward)
                if not collector.overlaps:
                    self._take_in()

    def _update(self, steps: range) -> None:
        if order := self.team.agree(steps.stop, self.replay.reward_scale, self.stop):
            with self.reporter.timing_updates():
                for update in self.learner.train(self.replay, self.counters, *order):
                    self.reporter.add_update(update)

    def _play_on(self) -> None:
        if self.collector.pause.latest and not self.collector.busy:
            self.collector.play_on()

    def _take_in(self) -> None:
        """Waits for the round in flight to pause or end, and takes in all new experience."""
        self.reporter.add_episodes(stored := self.collector.finish())
        pause, replay = self.collector.pause, self.replay
        if stored or not pause.latest:  # Listing a large store would hold the envs up.
            replay.refresh()
        replay.show_unfinished(pause.latest)
        self.budget.credit(self.counters, replay.env_steps, replay.counted, pause.env_steps)

    def _evaluate(self) -> None:
        self.learner.remember(self.replay, self.counters.step)
        if episodes := self.collector.evaluate():
            self.counters.evaluated_episodes = self.counters.episodes
            self.learner.calibrate(self.replay, self.counters.step)
            self.checkpoints.save_if_best(self.counters, self.reporter.add_evaluation(episodes))

    def _save(self) -> None:
        if self.learner.sound():
            self.reporter.flush()
            self.learner.remember(self.replay, self.counters.step)
            self.learner.calibrate(self.replay, self.counters.step)
            self.checkpoints.save(self.counters)


def follow(
    counters: Counters, replay: Replay, learner: Learner, team: Team, stop: threading.Event
) -> None:
    """The loop of a worker that is not the chief: it makes the updates that the chief calls for."""
    while order := team.agree(0, 0.0, stop):
        replay.refresh()
        for _ in learner.train(replay, counters, *order):
            pass
