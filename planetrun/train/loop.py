"""The one loop of offline and online training: update, report, save, and collect."""

import contextlib
import threading
import time

import numpy as np
import tensorflow as tf

from planetrun.config import schedules
from planetrun.control.controller import Controller
from planetrun.data import episode as episode_file
from planetrun.envs.workers import Workers
from planetrun.model.networks import Networks, copy_weights
from planetrun.progress import Progress
from planetrun.rundir import RunDir
from planetrun.runtime import Usage, own_usage
from planetrun.specs import Episode
from planetrun.train import clock
from planetrun.train.actor import Actor
from planetrun.train.inputs import Inputs
from planetrun.train.pace import Pace
from planetrun.train.probes import Probes
from planetrun.train.reporter import Reporter
from planetrun.train.strategy import Team
from planetrun.train.updater import Updater

_SECONDS_BETWEEN_POLLS = 0.5
_PROFILED_UPDATES = 10


class Loop:
    """The chief's loop. `workers` are the envs of an online run."""

    def __init__(
        self,
        run: RunDir,
        inputs: Inputs,
        team: Team,
        updater: Updater,
        workers: Workers | None,
        stop: threading.Event,
        profile: bool,
    ) -> None:
        settings, spec, catalog = inputs
        self._run, self._settings, self._spec, self._train = run, settings, spec, settings.train
        self._updater, self._experience, self._stop = updater, updater.experience, stop
        self._counters = counters = updater.counters
        self._envs, self._profile = workers, profile
        self._earlier_cpu = counters.cpu_seconds
        self._first_step = self._saved_step = counters.step
        self._pace = Pace(settings, counters, updater.experience)
        self._score, self._written = "", 0.0
        self._clock = clock.Clock(counters.step, self._experience.env_steps)
        # Acting and probing use float32 weights outside any strategy, so need no other replica.
        self._device = team.acting_device
        plain = not team.distributed and settings.train.precision == "float32"
        with tf.device(self._device):
            self._probed = updater.learner.networks if plain else Networks(settings, spec)
            self._acting = Networks(settings, spec) if settings.train.overlap else self._probed
        self._probes = Probes(self._probed, settings, spec)
        self._reporter = Reporter(
            run, settings, spec, self._probes, counters.step, counters.event_files
        )
        self._actor = None
        if workers:
            controller = Controller(self._acting, settings, spec, xla=team.kind == "gpu")
            self._actor = Actor(controller, workers, catalog.stores[0], settings, self._clock, stop)

    def close(self) -> None:
        if self._actor:
            self._actor.close()
        self._reporter.close()

    def begin(self) -> bool:
        """Gives a new run its random episodes and its first checkpoint. False if it is stopped."""
        pace, experience = self._pace, self._experience
        pace.take_in()
        if self._updater.checkpoints.exist():
            return True
        wanted = max(1, self._settings.explore.random_episodes)
        while self._actor and experience.episodes < wanted and not self._stop.is_set():
            if experience.episodes and not pace.needs_data:
                break
            self._actor.start(min(wanted - experience.episodes, pace.round_size()), 0, random=True)
            self._finish_round()
        if self._stop.is_set():
            return False
        self._updater.learner.networks.world.fit(experience.sample_observations())
        self._save()
        return True

    def run(self) -> None:
        counters, train, pace = self._counters, self._train, self._pace
        if pace.finished and self._reporter.last_step == counters.step:
            return
        done, total, unit = pace.progress()
        with Progress("train", total, unit, done) as progress:
            while not self._stop.is_set():
                trained = not pace.caught_up
                if trained:
                    self._update(progress)
                caught_up = pace.caught_up
                if caught_up or not self._collecting:
                    self._finish_round()
                finished, fresh = pace.finished, counters.step > self._reporter.last_step
                evaluation = self._evaluate(finished) if caught_up and fresh else []
                periodic = finished or (trained and counters.step % train.log_every == 0)
                if fresh and (evaluation or periodic):
                    self._report(periodic, evaluation)
                if finished:
                    break
                every = train.checkpoint_every
                if counters.step // every > self._saved_step // every:
                    self._save()
                self._get_more_data()
        self._finish_round()
        self._save_train_rewards()
        self._save()

    def _update(self, progress: Progress) -> None:
        counters, until, scale = self._counters, self._pace.target(), 1.0
        if self._settings.model.style == "normed" and self._experience.largest_reward > 1e-6:
            scale = self._experience.largest_reward
        if self._profile:  # The first ten updates warm up, and the next ten are traced.
            until = min(until, counters.step + _PROFILED_UPDATES)
        if self._updater.agree(until, self._stop, scale) is None:
            return
        with contextlib.ExitStack() as stack:
            if self._profile and counters.step > self._first_step:
                self._profile, place = False, self._run.tensorboard / "profile"
                stack.enter_context(tf.profiler.experimental.Profile(str(place)))
            stack.enter_context(self._clock.timing("training"))
            for update in self._updater.updates(until, self._stop):
                self._clock.add("waiting_for_data", update.waited)
                self._clock.add("training", -update.waited)
                if not update.skipped:
                    self._reporter.updates.add(update.metrics)
                note = f"step {counters.step}, {self._score}" if self._score else None
                progress.move_to(
                    self._pace.progress()[0], note or f"loss {update.metrics['loss/total']:.3g}"
                )

    @property
    def _collecting(self) -> bool:
        return self._actor is not None and self._actor.busy

    def _get_more_data(self) -> None:
        """Collects or waits if the budget is spent. An overlapping round starts without that."""
        pace = self._pace
        if self._actor and not self._collecting and pace.needs_data and not self._stop.is_set():
            if pace.caught_up or self._train.overlap:
                copy_weights(self._updater.learner.networks, self._acting)
                self._actor.start(pace.round_size(), self._experience.env_steps)
            if not self._train.overlap:
                self._finish_round()
        elif not self._actor and pace.caught_up:
            with self._clock.timing("waiting_for_data"):
                time.sleep(_SECONDS_BETWEEN_POLLS)

    def _finish_round(self) -> None:
        """Waits for the round in flight, if any, and takes in all new episodes."""
        if episodes := self._actor.finish() if self._actor else []:
            self._reporter.add_episodes("episodes", episodes)
            self._score = f"score {np.mean([episode_file.score(e) for e in episodes]):.1f}"
        self._pace.take_in()

    def _evaluate(self, finished: bool) -> list[Episode]:
        counters, every, count = (
            self._counters,
            self._train.eval_every,
            len(self._experience.counted),
        )
        due = every and (finished or count // every > counters.evaluated_episodes // every)
        if not (self._actor and due) or self._stop.is_set():
            return []
        copy_weights(self._updater.learner.networks, self._acting)
        episodes = self._actor.evaluate()
        if episodes:
            counters.evaluated_episodes = count
            self._reporter.add_episodes("eval", episodes)
            score = float(np.mean([episode_file.score(episode) for episode in episodes]))
            self._score = f"evaluation score {score:.1f}"
            if counters.best_score is None or score >= counters.best_score:
                counters.best_score = score
                self._updater.checkpoints.save_best(self._acting, counters.step)
        return episodes

    def _report(self, periodic: bool, evaluation: list[Episode]) -> None:
        step, env_steps, train = self._counters.step, self._experience.env_steps, self._train
        usage = self._usage()
        values = {"usage/cpu_minutes": usage.cpu_seconds / 60, "usage/peak_mb": usage.peak_mb}
        with self._clock.timing("summaries"), tf.device(self._device):
            if train.summaries or self._experience.validation:
                copy_weights(self._updater.learner.networks, self._probed)
            if evaluation:
                self._reporter.show_episode(env_steps, evaluation[0])
            if periodic and step:
                self._reporter.show_batch(step, lambda: self._experience.sampler.batch(step - 1))
                factor = schedules.learning_rate_factor(train, step - 1)
                values["schedule/learning_rate"] = factor * train.learning_rate
                values["updates/skipped"] = self._counters.skipped
                if self._actor:
                    values["schedule/exploration_rate"] = self._actor.exploration_rate(env_steps)
                if train.weight_decay:
                    optimizers = self._updater.learner.optimizers.values()
                    values["regularization/weight_decay"] = sum(o.penalty() for o in optimizers)
                if self._experience.validation:
                    losses = self._probes.losses(self._experience.validation)
                    values |= {f"validation/{name}": loss for name, loss in losses.items()}
        written, self._written = self._written, self._reporter.cpu_seconds
        self._clock.add("writing", self._written - written)
        values |= self._clock.pop(step, env_steps) if periodic else {}
        self._reporter.report(step, env_steps, values, periodic)

    def _usage(self) -> Usage:
        """Of the trainer and its envs together. CPU time includes the run's earlier commands."""
        parts = [
            own_usage(),
            Usage(self._earlier_cpu, 0.0),
            *(self._envs.usage if self._envs else ()),
        ]
        return Usage(*map(sum, zip(*parts, strict=True)))

    def _save_train_rewards(self) -> None:
        if not (self._spec.reward and self._counters.step) or self._updater.skipped_in_a_row:
            return
        copy_weights(self._updater.learner.networks, self._probed)
        batch = self._experience.sampler.batch(self._counters.step - 1)
        arrays = {
            "true": batch["reward"],
            "pred": self._probes.rewards(batch),
            "mask": batch["acted"],
        }
        self._run.train_rewards.mkdir(exist_ok=True)
        episode_file.write(self._run.train_rewards / "rewards.npz", arrays)

    def _save(self) -> None:
        """Saves a checkpoint, unless the weights are in doubt."""
        weights = self._updater.learner.networks.variables
        if self._updater.skipped_in_a_row or not all(np.isfinite(v.numpy()).all() for v in weights):
            return
        self._counters.event_files = self._reporter.flush()
        self._counters.cpu_seconds = self._usage().cpu_seconds
        self._updater.checkpoints.save(self._counters)
        self._saved_step = self._counters.step
