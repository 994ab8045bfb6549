"""The part of training that every worker runs."""

import threading
from collections.abc import Iterator

import tensorflow as tf
from absl import logging

from planetrun.config import schedules
from planetrun.data.loader import Loader
from planetrun.data.windows import GoalReward
from planetrun.errors import PlanetrunError
from planetrun.rundir import RunDir
from planetrun.train.checkpoints import Checkpoints, Counters
from planetrun.train.experience import Experience
from planetrun.train.inputs import Inputs
from planetrun.train.learner import Learner, Update
from planetrun.train.strategy import Team


class Updater:
    """Joins the data, the learner and the checkpoints, to make the updates the chief calls for."""

    def __init__(
        self, run: RunDir, inputs: Inputs, team: Team, goal_reward: GoalReward | None
    ) -> None:
        settings, spec, _ = inputs
        self._train, self._team = settings.train, team
        self._prioritized = settings.data.priority_exponent > 0
        self.experience = Experience(inputs, goal_reward)
        self.learner = Learner(settings, spec, team.strategy, team.xla(settings.train))
        self._loader = Loader(self.experience.sampler, team.strategy, team.worker, team.workers)
        self.checkpoints = Checkpoints(run, self.learner, self.experience.sampler.priorities)
        self.counters = Counters()
        self.skipped_in_a_row = 0
        self._dismissed = False

    def resume(self) -> None:
        """Restores the newest checkpoint, if there is one, and takes in the episodes."""
        if self.checkpoints.exist():
            self.counters = self.checkpoints.restore()
        self.experience.refresh(self.counters.held_out)

    def updates(self, until: int, stop: threading.Event) -> Iterator[Update]:
        """Makes updates until the step is `until`. Only a lone worker may stop sooner."""
        counters, sampler = self.counters, self.experience.sampler
        batches, done = self._loader.batches(counters.step, until), []
        while counters.step < until and not (stop.is_set() and self._team.workers == 1):
            count = min(self._team.updates_per_call(self._train), until - counters.step)
            count = self.learner.optimizers["model"].prepare(counters.step, count)
            steps = range(counters.step, counters.step + count)
            factors = [schedules.learning_rate_factor(self._train, step) for step in steps]
            try:
                updates = self.learner.update(batches, factors)
            except tf.errors.OpError as error:
                raise self._loader.error or error from None
            for update in updates:
                counters.step += 1
                self._count_skips(update.skipped)
                done.append(update)
                yield update
        del batches  # Ends the prefetching, which must not see the sampler change.
        if self._prioritized:
            for update in done:
                sampler.record(update.source, update.by_window)
            if counters.step % self._train.log_every == 0:
                sampler.commit()

    def _count_skips(self, skipped: bool) -> None:
        self.counters.skipped += skipped
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if skipped else 0
        if self.skipped_in_a_row == 1:
            logging.warning(
                "Skipped update %d: its gradients hold NaN or infinity.", self.counters.step
            )
        if self.skipped_in_a_row >= self._train.max_skipped:
            raise PlanetrunError(
                f"The gradients of {self.skipped_in_a_row} updates in a row were NaN or infinite. "
                "The last good checkpoint is intact: resume with a lower train.learning_rate."
            )

    def follow(self, stop: threading.Event) -> None:
        """Runs a worker that is not the chief, until the chief says that the run is over."""
        while (until := self.agree(0, stop)) is not None:
            self.experience.refresh(self.counters.held_out)
            for _ in self.updates(until, stop):
                pass

    def agree(self, until: int, stop: threading.Event, reward_scale: float = 0.0) -> int | None:
        """Shares the chief's next target and reward scale. None if any worker has to stop."""
        target, scale, stopping = self._team.sum(until, reward_scale, stop.is_set())
        if stopping:
            stop.set()
        if stopping or target < 0:
            self._dismissed = True
            return None
        self.learner.networks.world.reward_scale.assign(scale)
        return int(target)

    def dismiss(self, stop: threading.Event) -> None:
        """Tells the other workers that the run is over, unless they know."""
        if not self._dismissed:
            self.agree(-1, stop)
