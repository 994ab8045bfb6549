"""The traced update."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.config.settings import Settings
from planetrun.data.windows import Batch
from planetrun.model import objectives
from planetrun.model.layers import scale_gradient
from planetrun.model.networks import Networks
from planetrun.model.objectives import Metrics, Weights
from planetrun.model.rssm import State
from planetrun.specs import Spec
from planetrun.train.optimizer import Optimizer


class Update(NamedTuple):
    """What one update reports."""

    metrics: dict[str, float]
    skipped: bool
    waited: float  # Seconds, for the batch.
    source: np.ndarray  # As in the batch, for this worker's windows.
    by_window: np.ndarray


class Learner:
    """Owns the weights and the optimizers, on every replica of a strategy."""

    def __init__(
        self, settings: Settings, spec: Spec, strategy: tf.distribute.Strategy, xla: bool = False
    ) -> None:
        self._settings, self._spec, self._strategy, self._xla = settings, spec, strategy, xla
        train, critic = settings.train, settings.critic
        cpu = all(device.device_type == "CPU" for device in tf.config.list_logical_devices())
        blocked = cpu and train.precision == "float32"
        with strategy.scope():
            networks = self.networks = Networks(settings, spec, train.precision, blocked)
            world = networks.world.trainable_variables
            self.optimizers = {"model": Optimizer(world, train, train.learning_rate, whiten=True)}
            if networks.has_critic:
                q, target, actor = networks.q, networks.target_q, networks.actor
                self.optimizers |= {
                    "q": Optimizer(
                        q.variables, train, critic.learning_rate, target.variables, critic.polyak
                    ),
                    "actor": Optimizer(actor.variables, train, critic.learning_rate),
                }
        self._names: list[str] = []
        self._once = tf.function(self._update_once, autograph=False)
        self._several = tf.function(self._update_several, autograph=False, reduce_retracing=True)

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
        # XLA cannot span the all-reduce of several replicas, so there it takes the gradients only.
        whole = self._xla and strategy.num_replicas_in_sync == 1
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
        gradients, loss = self._device(self._joint_gradients)(batch, weights)
        norm, ok = self.optimizers["model"].apply(gradients.pop("model"), factor)
        shared, all_ok = {"gradients/norm/model": norm}, [ok]

        def apply(gradients: dict[str, list[tf.Tensor]]) -> None:
            for name, values in gradients.items():
                norm, made = self.optimizers[name].apply(values, factor, ok)
                shared.setdefault(f"gradients/norm/{name}", norm)
                all_ok.append(made)

        if self.networks.has_critic:
            shared["critic/temperature"] = tf.exp(self.networks.actor.log_temperature)
            apply(gradients)
            critic, noise = self._settings.critic, batch["noise"]
            for i in range(1, critic.updates):
                arguments = batch, weights, loss.features, noise["action"][:, i]
                apply(self._device(self._replay_gradients)(*arguments))
            features = tf.reshape(loss.features, [-1, loss.features.shape[-1]])
            model = self._settings.model
            state = State(*tf.split(features, [model.deter_size, model.stoch_size], -1))
            weight = tf.reshape(weights.rows * (1 - batch["terminal"]), [-1])
            for i in range(critic.imagined_updates):
                first = critic.updates + 2 * i
                draws = (
                    noise["latent"][:, 1 + i],
                    noise["action"][:, first],
                    noise["action"][:, first + 1],
                )
                flat = [tf.reshape(x, [-1, x.shape[-1]]) for x in draws]
                gradients, state, weight = self._device(self._imagined_gradients)(
                    state, weight, *flat
                )
                apply(gradients)
        shared["skipped"] = 1 - tf.cast(tf.reduce_all(all_ok), tf.float32)
        metrics = loss.metrics | {name: value / replicas for name, value in shared.items()}
        self._names = sorted(metrics)
        return tf.stack([metrics[name] for name in self._names]), batch["source"], loss.by_window

    def _device(self, function: Callable[..., Any]) -> Callable[..., Any]:
        several = self._strategy.num_replicas_in_sync > 1
        return _compile(function) if self._xla and several else function

    def _joint_gradients(self, batch: Batch, weights: Weights) -> Any:
        return joint_gradients(
            self.networks, self._settings, self._spec, batch, weights, not self._xla
        )

    def _replay_gradients(self, *arguments: Any) -> dict[str, list[tf.Tensor]]:
        with tf.GradientTape(persistent=True) as tape:
            loss = objectives.replay_critic_loss(self.networks, self._settings, *arguments)
        return _critic_gradients(tape, self.networks, loss)

    def _imagined_gradients(
        self, state: State, weight: tf.Tensor, latent: tf.Tensor, *action: Any
    ) -> Any:
        with tf.GradientTape(persistent=True) as tape:
            loss, state, weight = objectives.imagined_critic_loss(
                self.networks, self._settings, state, weight, latent, action
            )
        return _critic_gradients(tape, self.networks, loss), state, weight


def joint_gradients(
    networks: Networks, settings: Settings, spec: Spec, batch: Batch, weights: Weights, unroll: bool
) -> tuple[dict[str, list[tf.Tensor]], objectives.ModelLoss]:
    """The gradients for each optimizer, from one pass over a batch."""
    world = list(networks.world.trainable_variables)
    with tf.GradientTape(persistent=True) as tape:
        loss = objectives.model_loss(networks, settings, spec, batch, weights, unroll)
        if networks.has_critic:
            features = scale_gradient(loss.features, settings.loss.value)
            noise = batch["noise"]["action"][:, 0]
            critic = objectives.replay_critic_loss(
                networks, settings, batch, weights, features, noise
            )
            total = loss.loss + critic.q
    if not networks.has_critic:
        return {"model": tape.gradient(loss.loss, world)}, loss
    gradients = tape.gradient(total, {"model": world, "q": list(networks.q.variables)})
    gradients["actor"] = tape.gradient(critic.actor, list(networks.actor.variables))
    metrics: Metrics = loss.metrics | critic.metrics
    return gradients, loss._replace(metrics=metrics)


def _critic_gradients(
    tape: tf.GradientTape, networks: Networks, loss: objectives.CriticLoss
) -> dict[str, list[tf.Tensor]]:
    return {
        "q": tape.gradient(loss.q, list(networks.q.variables)),
        "actor": tape.gradient(loss.actor, list(networks.actor.variables)),
    }


_compile = functools.partial(tf.function, jit_compile=True, autograph=False)
