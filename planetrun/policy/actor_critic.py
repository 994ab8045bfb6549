"""The policy and the Q function, which read the world model's state, and so its observation."""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.actions import ActionSpec
from planetrun.config.settings import CriticSettings
from planetrun.model.layers import Maker, Residual, one_hot_argmax

_LOG_STD_RANGE = (-5.0, 2.0)
_FIRST_LOG_TEMPERATURE = -4.0
_ACTOR_BLOCKS, _Q_BLOCKS = 1, 1
# In rewards. Values reach 50 or 100, and the last layer would be slow to grow that far.
_VALUE_UNIT = 10.0


class Choice(NamedTuple):
    """What a policy does in `[N]` states."""

    action: tf.Tensor  # A sample, `[N, A]`.
    mode: tf.Tensor
    # What to give Q for its expected value: the sample, or all probabilities if discrete.
    expected: tf.Tensor
    entropy: tf.Tensor  # `[N]`, exact if discrete and otherwise estimated from the sample.
    spread: tf.Tensor  # `[N, A]`, about the standard deviation of samples.


def tanh_gaussian(mean: tf.Tensor, log_std: tf.Tensor, noise: tf.Tensor) -> Choice:
    x = mean + tf.exp(log_std) * noise
    # log(1 - tanh(x)^2), in a form that stays finite for large x.
    log_slope = 2 * (math.log(2) - x - tf.nn.softplus(-2 * x))
    nll = 0.5 * (tf.square(noise) + math.log(2 * math.pi)) + log_std + log_slope
    action = tf.tanh(x)
    spread = (tf.tanh(mean + tf.exp(log_std)) - tf.tanh(mean - tf.exp(log_std))) / 2
    return Choice(action, tf.tanh(mean), action, tf.reduce_sum(nll, -1), spread)


def uniform(noise: tf.Tensor) -> tf.Tensor:
    """From standard normal noise to uniform noise, strictly between 0 and 1."""
    # LiteRT has no erfc. This is within 1e-7 (Abramowitz and Stegun, 26.2.17).
    t = 1 / (1 + 0.2316419 * tf.abs(noise))
    series = tf.math.polyval([1.330274429, -1.821255978, 1.781477937, -0.356563782, 0.31938153], t)
    tail = t * series * tf.exp(-0.5 * tf.square(noise)) / math.sqrt(2 * math.pi)
    return tf.clip_by_value(tf.where(noise < 0, tail, 1 - tail), 1e-6, 1 - 1e-6)


def categorical(logits: tf.Tensor, classes: list[int], noise: tf.Tensor) -> Choice:
    log_p = tf.concat([tf.nn.log_softmax(p) for p in tf.split(logits, classes, -1)], -1)
    action = one_hot_argmax(log_p - tf.math.log(-tf.math.log(uniform(noise))), classes)
    p = tf.exp(log_p)
    entropy, spread = -tf.reduce_sum(p * log_p, -1), tf.sqrt(p * (1 - p))
    return Choice(action, one_hot_argmax(log_p, classes), p, entropy, spread)


def choice(spec: ActionSpec, outputs: tf.Tensor, noise: tf.Tensor) -> Choice:
    """From a network's outputs. `noise` is standard normal, and broadcasts to `[N, A]`."""
    if spec.discrete:
        return categorical(outputs, spec.classes, noise)
    mean, x = tf.split(outputs, 2, -1)
    low, high = _LOG_STD_RANGE
    return tanh_gaussian(mean, low + (high - low) * tf.sigmoid(2 * x + 1), noise)


class Policy(tf.Module):
    """It multiplies states by `gains`, as Q does."""

    def __init__(
        self, maker: Maker, spec: ActionSpec, gains: np.ndarray, critic: CriticSettings
    ) -> None:
        super().__init__()
        self._spec, self._gains = spec, gains
        outputs = spec.size if spec.discrete else 2 * spec.size
        self.net = Residual(maker, len(gains), critic.hidden_size, _ACTOR_BLOCKS, outputs, "actor")
        self.log_temperature = tf.Variable(_FIRST_LOG_TEMPERATURE, name="actor/log_temperature")
        if spec.discrete:
            self.target_entropy = critic.target_entropy_share * sum(map(math.log, spec.classes))
        else:
            self.target_entropy = critic.target_entropy * spec.size

    def __call__(self, state: tf.Tensor, noise: tf.Tensor) -> Choice:
        return choice(self._spec, self.net(state * self._gains), noise)


class Q(tf.Module):
    """An action's value, and a prediction of what it does, which only serves to train the features.

    There are two networks. A discrete action's value is linear in its one-hot vector, so
    probabilities in its place give each one's exact expectation.

    Attributes:
        pessimism: At 0 the value is the two networks' mean, and at 1 the lower of them.
    """

    def __init__(
        self, maker: Maker, spec: ActionSpec, gains: np.ndarray, width: int, effects: int, name: str
    ) -> None:
        super().__init__()
        self._discrete, self._gains = spec.discrete, gains
        inputs, self._values = (0, 1 + spec.size) if spec.discrete else (spec.size, 1)
        sizes = len(gains) + inputs, width, _Q_BLOCKS, self._values + effects
        self.nets = [Residual(maker, *sizes, f"{name}{number}") for number in range(2)]
        self.pessimism = tf.Variable(0.0, trainable=False, name=f"{name}/pessimism")

    def __call__(self, state: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        one, other = tf.unstack(self.with_effects(state, action)[0])
        return (one + other - self.pessimism * tf.abs(one - other)) / 2

    def with_effects(self, state: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Of each network: `[2, N]` and `[2, N, effects]`."""
        x = state * self._gains
        x = x if self._discrete else tf.concat([x, action], -1)
        values, effects = tf.split(tf.stack([net(x) for net in self.nets]), [self._values, -1], -1)
        if self._discrete:
            values *= tf.pad(action, [[0, 0], [1, 0]], constant_values=1.0)
        return _VALUE_UNIT * tf.reduce_sum(values, -1), effects
