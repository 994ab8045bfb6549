"""Gradient descent under a strategy: reduce, check, clip, then apply."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import TrainSettings
from planetrun.train import whitening

_BETA1 = 0.9


class Optimizer(tf.Module):
    """Adam, Adam on whitened gradients, RMSProp (Adam without momentum) or SGD with momentum.

    Weight decay is decoupled.

    Args:
        followers: Variables that track the trained ones by `polyak` after each update.
        whiten: False turns `whitened` into plain Adam, for networks that gain nothing from it.
    """

    def __init__(
        self,
        variables: Sequence[tf.Variable],
        settings: TrainSettings,
        learning_rate: float,
        followers: Sequence[tf.Variable] = (),
        polyak: float = 0.0,
        whiten: bool = False,
    ) -> None:
        super().__init__()
        self._settings, self._learning_rate, self._polyak = settings, learning_rate, polyak
        # Behind a function, because a checkpoint would otherwise track them here as well.
        self.targets = lambda: list(variables)
        self._followers = lambda: list(followers)
        self.count = tf.Variable(0.0, trainable=False)
        self.first, self.second = (
            [tf.Variable(np.zeros(v.shape, np.float32), trainable=False) for v in variables]
            for _ in range(2)
        )
        self.whiteners = {
            str(index): whitening.Whitener(variable.shape[0])
            for index, variable in enumerate(variables)
            if whiten and settings.optimizer == "whitened" and whitening.suits(variable)
        }

    def prepare(self, step: int, count: int) -> int:
        """Call it before `count` updates from `step`. Returns how many of them may be made."""
        since = step % whitening.PERIOD
        if not since:
            for whitener in self.whiteners.values():
                whitener.refresh()
        return min(count, whitening.PERIOD - since) if self.whiteners else count

    def apply(
        self, gradients: Sequence[tf.Tensor], factor: tf.Tensor, allowed: tf.Tensor | bool = True
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Makes one update from each replica's gradients. Call it in a replica context.

        Args:
            factor: Multiplies the learning rate.
            allowed: False skips the update, as a gradient that is not finite does.

        Returns:
            The norm of the summed gradients before clipping, and whether the update was made.
        """
        context = tf.distribute.get_replica_context()
        gradients = context.all_reduce("sum", [tf.convert_to_tensor(g) for g in gradients])
        norm = tf.linalg.global_norm(gradients)
        ok = tf.math.is_finite(norm) & allowed
        # tf.cond cannot hold an update under a strategy, so a skip is one that changes nothing.
        scale = tf.where(ok, tf.minimum(1.0, self._settings.clip_norm / norm), 0.0)
        gradients = [tf.math.multiply_no_nan(gradient, scale) for gradient in gradients]
        directions = list(gradients)
        for index, whitener in self.whiteners.items():
            directions[int(index)] = tf.matmul(whitener.matrix, gradients[int(index)])
        context.merge_call(self._update, (gradients, directions, self._coefficients(ok, factor)))
        return norm, ok

    def _coefficients(self, ok: tf.Tensor, factor: tf.Tensor) -> dict[str, tf.Tensor]:
        made = tf.cast(ok, tf.float32)
        beta1 = 0.0 if self._settings.optimizer == "rmsprop" else _BETA1
        # Each refresh rescales the gradients, so their squares must be forgotten sooner.
        beta2 = 0.99 if self.whiteners else 0.999
        return {
            "made": made,
            "lr": made * factor * self._learning_rate,
            "beta1": tf.where(ok, beta1, 1.0),
            "beta2": tf.where(ok, beta2, 1.0),
            "beta1_power": beta1 ** (self.count + 1),
            "beta2_power": beta2 ** (self.count + 1),
        }

    def _update(
        self, strategy: tf.distribute.Strategy, gradients: Any, directions: Any, c: Any
    ) -> None:
        update = strategy.extended.update
        for index, whitener in self.whiteners.items():
            update(whitener.covariance, whitening.accumulate, (gradients[int(index)], c["made"]))
        for variable, *rest in zip(
            self.targets(), self.first, self.second, directions, strict=True
        ):
            update(variable, self._step, (*rest, c))
        for follower, variable in zip(self._followers(), self.targets(), strict=False):
            update(follower, self._follow, (variable, c["made"]))
        update(self.count, lambda count, made: count.assign_add(made), (c["made"],))

    def _step(
        self, variable: Any, first: Any, second: Any, gradient: tf.Tensor, c: dict[str, tf.Tensor]
    ) -> Any:
        settings = self._settings
        if settings.weight_decay and variable.shape.rank > 1:
            variable.assign_sub(c["lr"] * settings.weight_decay * variable)
        if settings.optimizer == "sgd":
            return variable.assign_sub(c["lr"] * first.assign(c["beta1"] * first + gradient))
        return tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=first.handle,
            v=second.handle,
            epsilon=settings.epsilon,
            grad=gradient,
            **{name: value for name, value in c.items() if name != "made"},
        )

    def _follow(self, follower: Any, variable: Any, made: tf.Tensor) -> Any:
        return follower.assign_add(made * self._polyak * (variable - follower), read_value=False)

    def penalty(self) -> float:
        """The L2 penalty that the weight decay descends."""
        squares = sum(float(tf.nn.l2_loss(v)) for v in self.targets() if v.shape.rank > 1)
        return self._settings.weight_decay * squares
