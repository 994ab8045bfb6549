"""Gradient descent under a strategy: reduce, check, clip, then apply."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.config.settings import TrainSettings
from planetrun.train.optim import whitening

_BETA1 = 0.9
# With averaging, the share of their lead that the weights have.
_AHEAD = 0.1
_OF_ADAM = ("lr", "epsilon", "beta1", "beta2", "beta1_power", "beta2_power")


class Optimizer(tf.Module):
    """Adam, Adam on whitened gradients, RMSProp (Adam without momentum) or SGD with momentum.

    Weight decay is decoupled. `train.averaging` puts a running average of the weights in the place
    of momentum, after Defazio et al.'s schedule-free optimizers. The weights are then as quiet
    at any moment as they would be after the learning rate had fallen.

    Args:
        variables: By the names under which their state is saved.
        followers: Variables that track the trained ones by `polyak` after each update.
        whiten: False turns whitening and averaging off, for networks whose targets move.
    """

    def __init__(
        self,
        variables: Mapping[str, tf.Variable],
        settings: TrainSettings,
        learning_rate: float,
        followers: Sequence[tf.Variable] = (),
        polyak: float = 0.0,
        whiten: bool = False,
    ) -> None:
        super().__init__()
        self._settings, self._learning_rate, self._polyak = settings, learning_rate, polyak
        # Behind a function, because a checkpoint would otherwise track them here as well.
        self._targets = lambda: dict(variables)
        self._followers = lambda: list(followers)
        self.count = tf.Variable(0.0, trainable=False)
        self.first, self.second = (
            {k: tf.Variable(np.zeros(v.shape, "f"), trainable=False) for k, v in variables.items()}
            for _ in range(2)
        )
        self._averaging = settings.averaging if whiten else 0.0
        # How far the plain steps have gone beyond their running average.
        self.lead = {
            name: tf.Variable(np.zeros(variable.shape, "f"), trainable=False)
            for name, variable in variables.items()
            if self._averaging
        }
        self.whiteners = {
            name: whitening.Whitener(variable.shape[0])
            for name, variable in variables.items()
            if whiten and settings.optimizer == "whitened" and whitening.suits(variable)
        }

    def by_position(self) -> tf.train.Checkpoint:
        """The same state, laid out as checkpoints of version 1 have it."""
        names = list(self._targets())
        return tf.train.Checkpoint(
            count=self.count,
            first=[self.first[name] for name in names],
            second=[self.second[name] for name in names],
            whiteners={str(names.index(name)): x for name, x in self.whiteners.items()},
        )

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
        clipped = {
            name: tf.math.multiply_no_nan(gradient, scale)
            for name, gradient in zip(self._targets(), gradients, strict=True)
        }
        white = {name: tf.matmul(x.matrix, clipped[name]) for name, x in self.whiteners.items()}
        context.merge_call(self._update, (clipped, clipped | white, self._coefficients(ok, factor)))
        return norm, ok

    def _coefficients(self, ok: tf.Tensor, factor: tf.Tensor) -> dict[str, tf.Tensor]:
        """What all variables share. A Python number would be traced again for each of them."""
        made = tf.cast(ok, tf.float32)
        rate = made * factor * self._learning_rate
        beta1 = 0.0 if self._settings.optimizer == "rmsprop" or self.lead else _BETA1
        # Each refresh rescales the gradients, so their squares must be forgotten sooner.
        beta2 = 0.99 if self.whiteners else 0.999
        return {
            "made": made,
            "decay": rate * self._settings.weight_decay,
            "averaging": made * self._averaging,
            "ahead": tf.constant(_AHEAD),
            "polyak": made * self._polyak,
            "lr": rate,
            "epsilon": tf.constant(self._settings.epsilon, tf.float32),
            "beta1": tf.where(ok, beta1, 1.0),
            "beta2": tf.where(ok, beta2, 1.0),
            "beta1_power": beta1 ** (self.count + 1),
            "beta2_power": beta2 ** (self.count + 1),
        }

    def _update(
        self, strategy: tf.distribute.Strategy, gradients: Any, directions: Any, c: Any
    ) -> None:
        update = strategy.extended.update
        for name, whitener in self.whiteners.items():
            update(whitener.covariance, whitening.accumulate, (gradients[name], c["made"]))
        for name, variable in self._targets().items():
            if self._settings.weight_decay and variable.shape.rank > 1:
                update(variable, self._decay, (c["decay"],))
            state = self.first[name], self.second[name], directions[name], c
            if self.lead:
                update(variable, self._averaged_step, (self.lead[name], *state))
            else:
                update(variable, self._step, state)
        for follower, variable in zip(self._followers(), self._targets().values(), strict=False):
            update(follower, self._follow, (variable, c["polyak"]))
        update(self.count, lambda count, made: count.assign_add(made), (c["made"],))

    def _decay(self, variable: Any, share: tf.Tensor) -> Any:
        return variable.assign_sub(share * variable, read_value=False)

    def _step(
        self, variable: Any, first: Any, second: Any, gradient: tf.Tensor, c: dict[str, tf.Tensor]
    ) -> Any:
        if self._settings.optimizer == "sgd":
            return variable.assign_sub(c["lr"] * first.assign(c["beta1"] * first + gradient))
        return tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=first.handle,
            v=second.handle,
            grad=gradient,
            **{name: c[name] for name in _OF_ADAM},
        )

    def _averaged_step(self, variable: Any, lead: Any, *state: Any) -> Any:
        """Steps move the lead, and the average follows it. The variable is a mix of the two."""
        c = state[-1]
        before = c["ahead"] * lead
        self._step(lead, *state)
        caught_up = c["averaging"] * lead
        after = c["ahead"] * lead.assign_sub(caught_up)
        return variable.assign_add(caught_up + (after - before), read_value=False)

    def _follow(self, follower: Any, variable: Any, share: tf.Tensor) -> Any:
        return follower.assign_add(share * (variable - follower), read_value=False)
