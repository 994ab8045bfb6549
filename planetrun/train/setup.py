"""`planetrun train`: builds the parts from the settings, and hands each what it needs."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from absl import logging

from planetrun.agent.factory import Mirror
from planetrun.agent.runner import Runner
from planetrun.config import footprint, unused
from planetrun.config.resolve import Overrides
from planetrun.config.settings import Settings
from planetrun.data.replay import Replay
from planetrun.data.store import Record, Store
from planetrun.data.windows import GoalReward
from planetrun.envs.simulator import GOAL_KEYS
from planetrun.envs.workers import Workers
from planetrun.errors import PlanetrunError, is_full_disk
from planetrun.rundir import RunDir
from planetrun.runtime import Usage
from planetrun.specs import Spec
from planetrun.train import inputs, loop, succession
from planetrun.train.budget import Budget
from planetrun.train.checkpoints import Checkpoints
from planetrun.train.collector import Collector, NoCollector
from planetrun.train.distribute import Team, halve_threads, make_team, warn_of_unused_gpu
from planetrun.train.report.clock import Clock, stall_warnings
from planetrun.train.report.probes import Probes
from planetrun.train.report.reporter import Reporter
from planetrun.train.report.writer import Writer
from planetrun.train.update import Learner


def train(
    run: RunDir,
    given: Overrides,
    stop: threading.Event,
    strategy: str = "auto",
    tpu: str | None = None,
    profile: bool = False,
    others_cpu: float = 0.0,
    set_threads: bool = False,
) -> None:
    """Trains until the totals are reached, or `stop` is set.

    Args:
        others_cpu: The seconds that this process has spent on other work, which are not the run's.
        set_threads: Whether TensorFlow's threads may be changed, which lasts for the process.
    """
    settings, saved = inputs.requested_settings(run, given)
    if set_threads and settings.preset in ("fast", "debug"):
        halve_threads()
    team = make_team(strategy, tpu, settings.train)
    logging.info("%s", team.describe(settings.train))
    warn_of_unused_gpu(team)
    try:
        with _as_traced(team.kind == "cpu"), contextlib.ExitStack() as stack:
            if team.is_chief:
                _lead(run, settings, given, saved, team, profile, others_cpu, stop, stack)
            else:
                _follow(run, team, stop, stack)
    except tf.errors.OpError as error:
        raise _explain(error, run, team) from None


@contextlib.contextmanager
def _as_traced(wanted: bool) -> Iterator[None]:
    """Turns Grappler off, TensorFlow's graph optimizer.

    On a CPU it takes many seconds and makes no update faster. It would also join sums into the
    AddN that `policy.backward` avoids.
    """
    option = "disable_meta_optimizer"
    before = tf.config.optimizer.get_experimental_options()[option]
    tf.config.optimizer.set_experimental_options({option: before or wanted})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({option: before})


def _lead(
    run: RunDir,
    settings: Settings,
    given: Overrides,
    saved: Spec | None,
    team: Team,
    profile: bool,
    others_cpu: float,
    stop: threading.Event,
    stack: contextlib.ExitStack,
) -> None:
    if saved:
        stack.enter_context(run.lock())
    envs = None
    if settings.train.online:
        envs = stack.enter_context(Workers(settings.env, settings.env.workers))
    found = inputs.check(run, settings, saved, envs.describe() if envs else None)
    settings, spec, _ = found
    for sentence in unused.in_training(settings, spec, given):
        logging.warning("%s", sentence)
    footprint.check_training(settings, spec, on_host=team.kind == "cpu")

    def write_config() -> None:
        if not saved:
            stack.enter_context(run.lock())
        if replaced:
            succession.set_aside(run)
        run.write_config(settings, spec)

    # Workers make their variables together, the others from config.toml.
    replaced = succession.is_due(run)
    if early := replaced or team.workers > 1:
        write_config()
        run.publish()
        team.sum(0)
    replay, learner, checkpoints = _shared_parts(run, found, team, stop, stack)
    counters = checkpoints.restore(set_aside=True)
    # Acting and probing use float32 weights outside any strategy, so need no other replica.
    exact = not team.distributed and settings.train.precision == "float32"
    probed = Mirror(learner.agent, settings, spec, team.acting_device, copy=not exact)
    clock = Clock(counters.step, replay.env_steps, run.tensorboard / "profile" if profile else None)
    stack.callback(clock.close)
    collector: Collector | NoCollector = NoCollector(clock)
    if envs:
        acting = probed
        if settings.train.overlap:
            acting = Mirror(learner.agent, settings, spec, team.acting_device, copy=True)
        runner = Runner(acting.agent.policy(), spec, xla=team.kind == "gpu")
        store = Store(run.episodes)
        collector = Collector(runner, acting.refresh, envs, store, settings, clock, stop)
    if not early:  # All that can be refused has been checked by now.
        write_config()
    run.publish()
    if envs:
        store.create(Record(env=settings.env, spec=envs.describe().spec), inputs.ADVICE)
    if counters.step:
        logging.info("Resuming %s from update %d.", run.path, counters.step)
    probes = Probes(probed, spec)
    writer = Writer(run, settings, spec, probes, counters.step, counters.event_files)
    stack.callback(writer.close)
    stack.callback(collector.close)
    stack.enter_context(stall_warnings(lambda: counters.step, settings.train.stall_seconds))
    earlier_cpu = counters.cpu_seconds - others_cpu

    def more_usage() -> list[Usage]:
        return [Usage(earlier_cpu, 0.0), *(envs.usage if envs else ())]

    reporter = Reporter(settings, counters, replay, probes, writer, clock, more_usage)
    budget = Budget(settings, 0 if saved else succession.updates_owed(settings.train.init))
    chief = loop.Loop(
        counters, budget, replay, learner, collector, reporter, checkpoints, team, stop
    )
    if team.sum(chief.begin())[0]:
        chief.run()
        team.dismiss(stop)
        logging.info(
            "%s is at %d updates and %d env steps.", run.path, counters.step, counters.credited
        )


def _follow(run: RunDir, team: Team, stop: threading.Event, stack: contextlib.ExitStack) -> None:
    team.sum(0)  # Waits for the chief to write config.toml.
    settings, spec = run.read_config()
    catalog = inputs.open_catalog(run, settings)
    catalog.require(spec, "the run")
    found = inputs.Inputs(settings, spec, catalog)
    replay, learner, checkpoints = _shared_parts(run, found, team, stop, stack)
    if team.sum(0)[0]:  # Waits for the chief's first checkpoint.
        loop.follow(checkpoints.restore(set_aside=False), replay, learner, team, stop)


def _shared_parts(
    run: RunDir,
    found: inputs.Inputs,
    team: Team,
    stop: threading.Event,
    stack: contextlib.ExitStack,
) -> tuple[Replay, Learner, Checkpoints]:
    """What every worker has."""
    settings, spec, catalog = found
    goal_reward = _goal_reward(settings, spec, stack)
    place = team.strategy, team.worker, team.workers, team.kind == "tpu"
    # One of several workers cannot stop between two agreements without hanging the others.
    learner = Learner(settings, spec, team, stop if team.workers == 1 else None)
    replay = Replay(catalog, spec, settings, learner.agent.noise_shapes, goal_reward, *place)
    kept = learner.agent.weights, learner.optimizers, learner.agent.buffers()
    checkpoints = Checkpoints(run, settings, *kept, replay)
    return replay, learner, checkpoints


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
    if is_full_disk(error.message):
        return PlanetrunError(
            f"No space left on the disk that holds {run.path}. What was already written is intact: "
            "free some space and repeat the command."
        )
    if isinstance(error, tf.errors.ResourceExhaustedError):
        return PlanetrunError("The device ran out of memory. Lower train.batch_size.")
    lost = tf.errors.UnavailableError, tf.errors.DeadlineExceededError
    if team.host and isinstance(error, (*lost, tf.errors.AbortedError)):
        return PlanetrunError(
            f"Lost contact with a host of the TPU ({type(error).__name__}). Repeat the command to "
            "resume, once all its hosts are running."
        )
    if team.workers > 1 and (isinstance(error, lost) or "ollective" in error.message):
        return PlanetrunError(
            f"Lost contact with another worker ({type(error).__name__}). Start all the workers "
            "again with the same command to resume."
        )
    return error
