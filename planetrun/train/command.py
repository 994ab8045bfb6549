"""`planetrun train`: sets a run up, on the chief or on another worker, and runs its loop."""

import contextlib
import threading

import numpy as np
import tensorflow as tf
from absl import logging

from planetrun import interrupts
from planetrun.config.resolve import Overrides
from planetrun.config.settings import Settings
from planetrun.data.store import Record
from planetrun.data.windows import GoalReward
from planetrun.envs.simulator import GOAL_KEYS
from planetrun.envs.workers import Workers
from planetrun.errors import PlanetrunError
from planetrun.rundir import RunDir
from planetrun.specs import Spec
from planetrun.train import clock, inputs
from planetrun.train.loop import Loop
from planetrun.train.strategy import Team, make_team
from planetrun.train.updater import Updater


def train(
    run: RunDir,
    given: Overrides,
    strategy: str = "auto",
    tpu: str | None = None,
    profile: bool = False,
) -> None:
    """Trains until the totals are reached, or a signal stops it."""
    settings, saved = inputs.requested_settings(run, given)
    if saved is None:
        settings = inputs.with_recorded_env(settings, given)
    team = make_team(strategy, tpu, settings.train)
    try:
        with interrupts.stop_request() as stop, contextlib.ExitStack() as stack:
            if team.is_chief:
                _lead(run, settings, saved, team, profile, stop, stack)
            else:
                _follow(run, team, stop, stack)
    except tf.errors.OpError as error:
        raise _explain(error, run, team) from None


def _lead(
    run: RunDir,
    settings: Settings,
    saved: Spec | None,
    team: Team,
    profile: bool,
    stop: threading.Event,
    stack: contextlib.ExitStack,
) -> None:
    if saved:
        stack.enter_context(run.lock())
    workers = None
    if settings.train.online:
        workers = stack.enter_context(Workers(settings.env, settings.env.workers))
    found = inputs.check(run, settings, saved, workers.describe() if workers else None)
    settings, spec, catalog = found
    goal_reward = _goal_reward(settings, spec, stack)

    def resumed() -> Updater:
        updater = Updater(run, found, team, goal_reward)
        updater.resume()
        return updater

    updater = resumed() if team.workers == 1 else None
    if not saved:
        stack.enter_context(run.lock())
    # All that can be refused has been checked by now, so writing may start.
    run.write_config(settings, spec)
    if not updater:
        # Several workers make their variables together, which the others do from config.toml.
        team.sum(0)
        updater = resumed()
    if workers:
        catalog.stores[0].create(
            Record(env=settings.env, spec=workers.describe().spec), inputs.ADVICE
        )
    counters = updater.counters
    if counters.step:
        logging.info("Resuming %s from update %d.", run.path, counters.step)
    loop = Loop(run, found, team, updater, workers, stop, profile)
    stack.callback(loop.close)
    stack.enter_context(clock.stall_warnings(lambda: counters.step, settings.train.stall_seconds))
    if team.sum(loop.begin())[0]:
        loop.run()
        updater.dismiss(stop)
        logging.info(
            "%s is at %d updates and %d env steps.",
            run.path,
            counters.step,
            updater.experience.env_steps,
        )


def _follow(run: RunDir, team: Team, stop: threading.Event, stack: contextlib.ExitStack) -> None:
    team.sum(0)  # Waits for the chief to write config.toml.
    settings, spec = run.read_config()
    found = inputs.Inputs(settings, spec, inputs.open_catalog(run, settings))
    found.catalog.require(spec, "the run")
    updater = Updater(run, found, team, _goal_reward(settings, spec, stack))
    if team.sum(0)[0]:  # Waits for the chief's first checkpoint.
        updater.resume()
        updater.follow(stop)


def _goal_reward(settings: Settings, spec: Spec, stack: contextlib.ExitStack) -> GoalReward | None:
    """The env's own reward function, if hindsight replay applies. It gets a worker to itself."""
    if not (
        settings.data.hindsight and settings.env.name and spec.observations.keys() >= GOAL_KEYS
    ):
        return None
    worker = stack.enter_context(Workers(settings.env, 1))
    if not worker.describe().has_goals:
        return None

    def goal_reward(achieved: np.ndarray, desired: np.ndarray) -> np.ndarray:
        return worker.call("compute_reward", {0: (achieved, desired)})[0]

    return goal_reward


def _explain(error: tf.errors.OpError, run: RunDir, team: Team) -> Exception:
    if (
        "No space left" in error.message
        or "File too large" in error.message
        or "quota" in error.message
    ):
        return PlanetrunError(
            f"No space left on the disk that holds {run.path}. What was already written is intact: "
            "free some space and repeat the command."
        )
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return PlanetrunError("The device ran out of memory. Lower train.batch_size.")
    lost = tf.errors.UnavailableError, tf.errors.DeadlineExceededError
    if team.workers > 1 and (isinstance(error, lost) or "ollective" in error.message):
        return PlanetrunError(
            f"Lost contact with another worker ({type(error).__name__}). Start all the workers "
            "again with the same command to resume."
        )
    return error
