"""The traced update: losses in, gradients applied."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from planetrun.agent import factory
from planetrun.agent.interface import Gradients, Review, Statistics, Tracing
from planetrun.config import schedules
from planetrun.config.settings import Settings
from planetrun.data.replay import Replay
from planetrun.data.windows import Batch
from planetrun.demonstration import Demonstration
from planetrun.errors import PlanetrunError
from planetrun.loading import load_trained
from planetrun.rundir import RunDir
from planetrun.specs import Spec
from planetrun.train import succession
from planetrun.train.budget import Counters
from planetrun.train.distribute import Team
from planetrun.train.optim.optimizer import Optimizer
from planetrun.variables import named_variables


class Update(NamedTuple):
    """What one update reports."""

    metrics: dict[str, float]
    skipped: bool
    waited: float  # Seconds, for the batch.
    source: np.ndarray  # As in the batch, for this worker's windows.
    by_window: np.ndarray


class Learner:
    """Owns the agent and the optimizers, on every replica of a team's strategy.

    Args:
        stop: Ends a range of updates early.
    """

    def __init__(
        self, settings: Settings, spec: Spec, team: Team, stop: threading.Event | None = None
    ) -> None:
        train, strategy = settings.train, team.strategy
        self._settings, self._strategy, self._stop = settings, strategy, stop
        self._xla, self._updates_per_call = team.xla(train), team.updates_per_call(train)
        self._distributed, self._host, self._sum = team.distributed, team.host, team.sum
        self._skipped_in_a_row, self._remembered = 0, (0, 0)
        with strategy.scope():
            self.agent = factory.build(settings, spec, training=True)
            self.optimizers = {
                name: Optimizer(settings=train, **group._asdict())
                for name, group in self.agent.parameters().items()
            }
        self._names: list[str] = []
        self._once = tf.function(self._update_once, autograph=False)
        self._several = tf.function(self._update_several, autograph=False, reduce_retracing=True)

    def fit(self, sample: Mapping[str, np.ndarray], shown: Sequence[Demonstration]) -> None:
        """Sets the normalisation, and takes what fits of `train.init`, once, before training."""
        init = self._settings.train.init or ""
        inherits = init and not succession.is_due(RunDir(init))
        self.agent.fit(sample, shown, load_trained(init) if inherits else None)

    def remember(self, replay: Replay, step: int) -> None:
        """Call it before the agent is saved or acts. No update depends on what it changes."""
        if step and (step, replay.size) != self._remembered:
            self.agent.remember(replay.demonstrations())
            self._remembered = step, replay.size

    def calibrate(self, replay: Replay, step: int) -> None:
        """Call it before the agent is saved."""
        if step and self.agent.monitor:
            self.agent.monitor.calibrate(replay.usual())

    def sound(self) -> bool:
        """Whether the weights are fit to be saved."""
        weights = named_variables(self.agent.weights()).values()
        finite = all(np.isfinite(variable.numpy()).all() for variable in weights)
        return finite and not self._skipped_in_a_row

    def train(
        self, replay: Replay, counters: Counters, until: int, reward_scale: float
    ) -> Iterator[Update]:
        """Makes updates, and counts them, until the step is `until`."""
        statistics = Statistics(
            reward_scale, replay.caution, replay.pessimism, replay.ranges, self._mean
        )
        self.agent.adapt(statistics)
        for review in [x for x in range(counters.step + 1, until + 1) if x in self.agent.reviews]:
            yield from self._train(replay, counters, review)
            if counters.step == review:
                seen = Review(review, replay.sample(review), replay.validation)
                self.agent.adapt(statistics._replace(review=seen))
        if counters.step < until:
            yield from self._train(replay, counters, until)

    def _mean(self, values: Sequence[float]) -> list[float]:
        workers, *totals = self._sum(1, *values)
        return [total / workers for total in totals]

    def _train(self, replay: Replay, counters: Counters, until: int) -> Iterator[Update]:
        with replay.batches(range(counters.step, until)) as take:
            while counters.step < until and not (self._stop and self._stop.is_set()):
                count = min(self._updates_per_call, until - counters.step)
                count = min(x.prepare(counters.step, count) for x in self.optimizers.values())
                steps = range(counters.step, counters.step + count)
                factors = [schedules.learning_rate_factor(self._settings.train, s) for s in steps]
                with tf.device(self._host) if self._host else contextlib.nullcontext():
                    updates = self.update(take(count), factors)
                for update in updates:
                    self._count(counters, update.skipped)
                    replay.record(counters.step, update.source, update.by_window)
                    yield update

    def _count(self, counters: Counters, skipped: bool) -> None:
        counters.step += 1
        counters.skipped += skipped
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if skipped else 0
        if self._skipped_in_a_row == 1:
            logging.warning("Skipped update %d: its gradients hold NaN or infinity.", counters.step)
        if self._skipped_in_a_row >= self._settings.train.max_skipped:
            raise PlanetrunError(
                f"The gradients of {self._skipped_in_a_row} updates in a row were NaN or infinite. "
                "The last good checkpoint is intact: resume with a lower train.learning_rate."
            )

    def update(self, batches: Any, factors: Sequence[float]) -> list[Update]:
        """Makes an update for each learning rate factor, all in one call to the device."""
        if len(factors) == 1:
            outputs = self._once(batches, tf.constant(factors[0], tf.float32))
            results = [[x.numpy() for x in outputs]]
        else:
            stacked = self._several(batches, tf.constant(factors, tf.float32))
            results = list(map(list, zip(*(x.numpy() for x in stacked), strict=True)))
        updates = []
        for values, waited, source, by_window in results:
            metrics = dict(zip(self._names, values.tolist(), strict=True))
            skipped = metrics.pop("skipped") > 0
            updates.append(Update(metrics, skipped, float(waited), source, by_window))
        return updates

    def _update_several(self, batches: Any, factors: tf.Tensor) -> list[tf.Tensor]:
        def body(i: tf.Tensor, arrays: list[tf.TensorArray]) -> tuple[tf.Tensor, Any]:
            outputs = self._update_once(batches, factors[i])
            return i + 1, [array.write(i, x) for array, x in zip(arrays, outputs, strict=True)]

        count = tf.size(factors)
        dtypes = tf.float32, tf.float64, tf.int32, tf.float32
        arrays = [tf.TensorArray(dtype, count) for dtype in dtypes]
        _, arrays = tf.while_loop(lambda i, _: i < count, body, (0, arrays), parallel_iterations=1)
        return [array.stack() for array in arrays]

    def _update_once(self, batches: Any, factor: tf.Tensor) -> list[tf.Tensor]:
        strategy, asked = self._strategy, tf.timestamp()
        with tf.control_dependencies([asked]):
            batch = batches.get_next()
        with tf.control_dependencies(tf.nest.flatten(batch, expand_composites=True)):
            waited = tf.timestamp() - asked
        with tf.control_dependencies([waited]):  # Or the clock may be read after the work.
            factor = tf.identity(factor)
        # XLA cannot span a strategy's merge_call, even on one GPU, so there it takes the gradients.
        whole = self._xla and not self._distributed
        step = _compile(self.step) if whole else self.step
        values, *local = strategy.run(step, (batch, factor))
        joined = [tf.concat(strategy.experimental_local_results(x), 0) for x in local]
        return [strategy.reduce("sum", values, None), waited, *joined]

    def step(self, batch: Batch, factor: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One replica's part in one update. Returns its metrics, window sources and losses."""
        replicas = self._strategy.num_replicas_in_sync
        size = self._settings.train.batch_size // replicas
        with tf.control_dependencies([factor]):
            batch = tf.nest.map_structure(lambda x: tf.ensure_shape(x, [size, *x.shape[1:]]), batch)
        tracing = Tracing(unroll=not self._xla, updating=True)
        if self._xla and self._distributed:
            tracing = tracing._replace(compile=_compile)
        losses, shared, made = self.agent.losses(batch, tracing), dict[str, tf.Tensor](), []
        total = tf.distribute.get_replica_context().all_reduce("sum", losses.metrics["loss/total"])

        def apply(gradients: Gradients, allowed: tf.Tensor | bool) -> None:
            for name, values in gradients.items():
                norm, ok = self.optimizers[name].apply(values, factor, allowed)
                shared.setdefault(f"gradients/norm/{name}", norm)
                made.append(ok)

        for gradients in losses.replayed:
            apply(gradients, True)
        apply(losses.gradients, tf.math.is_finite(total))
        shared["skipped"] = 1 - tf.cast(tf.reduce_all(made), tf.float32)
        metrics = losses.metrics | {name: value / replicas for name, value in shared.items()}
        self._names = sorted(metrics)
        return tf.stack([metrics[name] for name in self._names]), batch["source"], losses.by_window


_compile = functools.partial(tf.function, jit_compile=True, autograph=False)
