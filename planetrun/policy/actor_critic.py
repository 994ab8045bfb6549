"""The policy and the twin Q functions, on the world model's features."""

import math
from typing import NamedTuple

import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config.settings import CriticSettings
from planetrun.model.layers import MLP, Maker, one_hot_argmax

_LOG_STD_RANGE = (-5.0, 2.0)
_FIRST_LOG_TEMPERATURE = -3.0


class Choice(NamedTuple):
    """What a policy does in `[N]` states."""

    action: tf.Tensor  # A sample, `[N, A]`.
    mode: tf.Tensor
    # What to give Q for its expected value: the sample, or all probabilities if discrete.
    expected: tf.Tensor
    entropy: tf.Tensor  # `[N]`, exact if discrete and otherwise estimated from the sample.


def tanh_gaussian(mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor) -> Choice:
    x = mean + tf.exp(log_std) * noise
    # log(1 - tanh(x)^2), in a form that stays finite for large x.
    log_slope = 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))
    nll = 0.5 * (tf.square(noise) + math.log(2 * math.pi)) + log_std + log_slope
    action = tf.tanh(x)
    return Choice(action, tf.tanh(mean), action, tf.reduce_sum(nll, -1))


def categorical(logits: tf.Tensor, classes: list[int], noise: tf.Tensor) -> Choice:
    log_p = tf.concat([tf.nn.log_softmax(p) for p in tf.split(logits, classes, -1)], -1)
    uniform = tf.clip_by_value(0.5 * tf.math.erfc(-noise / math.sqrt(2)), 1e-6, 1 - 1e-6)
    action = one_hot_argmax(log_p - tf.math.log(-tf.math.log(uniform)), classes)
    p = tf.exp(log_p)
    return Choice(action, one_hot_argmax(log_p, classes), p, -tf.reduce_sum(p * log_p, -1))


class Policy(tf.Module):
    def __init__(
        self, maker: Maker, spec: ActionSpec, features: int, critic: CriticSettings
    ) -> None:
        super().__init__()
        self._spec, self.discrete = spec, spec.discrete
        outputs = spec.size if spec.discrete else 2 * spec.size
        self.net = MLP(maker, features, critic.hidden_size, outputs, "actor", gain=0.1)
        self.log_temperature = tf.Variable(_FIRST_LOG_TEMPERATURE, name="actor/log_temperature")
        if spec.discrete:
            self.target_entropy = critic.target_entropy_share * sum(map(math.log, spec.classes))
        else:
            self.target_entropy = critic.target_entropy * spec.size

    def __call__(self, features: tf.Tensor, noise: tf.Tensor) -> Choice:
        """`noise` is standard normal, and broadcasts to `[N, A]`."""
        if self._spec.discrete:
            return categorical(self.net(features), self._spec.classes, noise)
        mean, x = tf.split(self.net(features), 2, -1)
        low, high = _LOG_STD_RANGE
        return tanh_gaussian(mean, low + (high - low) * tf.sigmoid(2 * x + 1), noise)


class TwinQ(tf.Module):
    """Two estimates of an action's value.

    A discrete action's value is linear in its one-hot vector, so probabilities in its place give
    the exact expectation.
    """

    def __init__(
        self, maker: Maker, spec: ActionSpec, features: int, hidden: int, name: str
    ) -> None:
        super().__init__()
        self._discrete = spec.discrete
        inputs, outputs = (features, 1 + spec.size) if spec.discrete else (features + spec.size, 1)
        self.nets = [MLP(maker, inputs, hidden, outputs, f"{name}{i}", gain=0.0) for i in (0, 1)]

    def __call__(self, features: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """Returns `[2, N]`."""
        if self._discrete:
            action = tf.pad(action, [[0, 0], [1, 0]], constant_values=1.0)
            return tf.stack([tf.reduce_sum(net(features) * action, -1) for net in self.nets])
        x = tf.concat([features, action], -1)
        return tf.reshape(tf.stack([net(x) for net in self.nets]), [2, -1])
