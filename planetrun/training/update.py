"""The traced update: losses in, gradients applied."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from planetrun.config import schedules
from planetrun.config.settings import Settings
from planetrun.data.replay import Replay
from planetrun.data.windows import Batch
from planetrun.errors import PlanetrunError
from planetrun.model import descent, objectives
from planetrun.model.inheritance import inherit
from planetrun.model.networks import Networks
from planetrun.model.variables import trainable
from planetrun.specs import Spec
from planetrun.training.budget import Counters
from planetrun.training.distribute import Team
from planetrun.training.loading import load_trained
from planetrun.training.optim.optimizer import Optimizer

# The update after which the landmarks are judged. They lock on in about 200.
_REVIEW = 300


class Update(NamedTuple):
    """What one update reports."""

    metrics: dict[str, float]
    skipped: bool
    waited: float  # Seconds, for the batch.
    source: np.ndarray  # As in the batch, for this worker's windows.
    by_window: np.ndarray


class Learner:
    """Owns the weights and the optimizers, on every replica of a team's strategy.

    Args:
        stop: Ends a range of updates early.
    """

    def __init__(
        self, settings: Settings, spec: Spec, team: Team, stop: threading.Event | None = None
    ) -> None:
        train, strategy = settings.train, team.strategy
        self._settings, self._spec, self._strategy, self._stop = settings, spec, strategy, stop
        self._xla, self._updates_per_call = team.xla(train), team.updates_per_call(train)
        self._distributed, self._host, self._sum = team.distributed, team.host, team.sum
        self._skipped_in_a_row = 0
        cpu = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
        blocked = cpu and train.precision == "float32"
        with strategy.scope():
            networks = self.networks = Networks(settings, spec, train.precision, blocked)
            world = trainable(networks.world)
            self.optimizers = {"model": Optimizer(world, train, train.learning_rate, whiten=True)}
            if networks.has_critic:
                rate, polyak = settings.critic.learning_rate, settings.critic.polyak
                targets = networks.target_q.variables
                self.optimizers["q"] = Optimizer(
                    trainable(networks.q), train, rate, targets, polyak
                )
                self.optimizers["actor"] = Optimizer(trainable(networks.actor), train, rate)
            if networks.ensemble:
                members, rate = trainable(networks.ensemble), settings.critic.learning_rate
                self.optimizers["ensemble"] = Optimizer(members, train, rate)
        self._names: list[str] = []
        self._once = tf.function(self._update_once, autograph=False)
        self._several = tf.function(self._update_several, autograph=False, reduce_retracing=True)

    def fit(self, sample: Mapping[str, np.ndarray]) -> None:
        """Sets the normalisation, and takes what fits of `train.init`, once, before training."""
        self.networks.world.fit(sample)
        if self._settings.train.init:
            inherit(
                load_trained(self._settings.train.init), self.networks, self._spec, self._settings
            )

    def sound(self) -> bool:
        """Whether the weights are fit to be saved."""
        finite = all(np.isfinite(v.numpy()).all() for v in self.networks.variables)
        return finite and not self._skipped_in_a_row

    def train(
        self, replay: Replay, counters: Counters, until: int, reward_scale: float
    ) -> Iterator[Update]:
        """Makes updates, and counts them, until the step is `until`."""
        self.networks.world.reward_scale.assign(reward_scale)
        if behaviour := self.networks.world.behaviour:
            behaviour.caution.assign(replay.caution)
        if vectors := self.networks.world.vectors:
            vectors.widen(replay.ranges, self._mean)
        if counters.step < _REVIEW <= until:
            yield from self._train(replay, counters, _REVIEW)
            if counters.step == _REVIEW:
                batches = replay.sample(_REVIEW)
                self.networks.world.review(batches, lambda x: [n > 0 for n in self._sum(*x)])
        if counters.step < until:
            yield from self._train(replay, counters, until)

    def _mean(self, values: Sequence[float]) -> list[float]:
        workers, *totals = self._sum(1, *values)
        return [total / workers for total in totals]

    def _train(self, replay: Replay, counters: Counters, until: int) -> Iterator[Update]:
        with replay.batches(range(counters.step, until)) as take:
            while counters.step < until and not (self._stop and self._stop.is_set()):
                count = min(self._updates_per_call, until - counters.step)
                count = self.optimizers["model"].prepare(counters.step, count)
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
        weights = objectives.row_weights(batch, self._settings)
        gradients, loss = self._device(descent.joint, self._spec)(batch, weights, not self._xla)
        shared: dict[str, tf.Tensor] = {}
        made: list[tf.Tensor] = []

        def apply(gradients: descent.Gradients) -> None:
            for name, values in gradients.items():
                norm, ok = self.optimizers[name].apply(values, factor, finite)
                shared.setdefault(f"gradients/norm/{name}", norm)
                made.append(ok)

        finite = tf.math.is_finite(tf.distribute.get_replica_context().all_reduce("sum", loss.loss))
        if self.networks.has_critic:
            shared["critic/temperature"] = tf.exp(self.networks.actor.log_temperature)
        # The model's comes last, so that the critic's updates can run beside its backward pass.
        of_model = {"model": gradients.pop("model")}
        apply(gradients)
        if self.networks.has_critic:
            for gradients in self._further_for_the_critic(batch, weights, loss):
                apply(gradients)
        apply(of_model)
        shared["skipped"] = 1 - tf.cast(tf.reduce_all(made), tf.float32)
        metrics = loss.metrics | {name: value / replicas for name, value in shared.items()}
        self._names = sorted(metrics)
        return tf.stack([metrics[name] for name in self._names]), batch["source"], loss.by_window

    def _further_for_the_critic(
        self, batch: Batch, weights: objectives.Weights, loss: objectives.ModelLoss
    ) -> Iterator[descent.Gradients]:
        """Each must be applied before the next is asked for."""
        counts = self._settings.critic
        latent, action = batch["noise"]["latent"], batch["noise"]["action"]
        for i in range(1, counts.updates):
            arguments = batch, weights, loss.features, action[:, i], loss.habit
            yield self._device(descent.replay_critic)(*arguments)
        starts, weight = descent.rollout_starts(
            self.networks, self._settings, loss.features, weights.rows * (1 - batch["terminal"])
        )
        for i in range(counts.imagined_updates):
            first = counts.updates + 2 * i
            draws = latent[:, 1 + i], action[:, first], action[:, first + 1]
            gradients, starts, weight = self._device(descent.imagined_critic)(
                starts, weight, batch["bonus"][0], loss.habit, *draws
            )
            yield gradients

    def _device(self, function: Callable[..., Any], *fixed: Any) -> Callable[..., Any]:
        def bound(*arguments: Any) -> Any:
            return function(self.networks, self._settings, *fixed, *arguments)

        return _compile(bound) if self._xla and self._distributed else bound


_compile = functools.partial(tf.function, jit_compile=True, autograph=False)
