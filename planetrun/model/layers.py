"""Layers. Each makes its variables at once, from a seeded NumPy stream."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

Activation = Callable[[tf.Tensor], tf.Tensor]


def silu(x: tf.Tensor) -> tf.Tensor:
    # tf.nn.silu has a custom gradient, which is slow to trace and warns when exported.
    return x * tf.sigmoid(x)


def rms_norm(x: tf.Tensor) -> tf.Tensor:
    return x * tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + 1e-4)


def scale_gradient(x: tf.Tensor, factor: float) -> tf.Tensor:
    """Passes `x` on, and `factor` times its gradient back."""
    fixed = tf.stop_gradient(x)
    return fixed + factor * (x - fixed) if factor else fixed


def one_hot_argmax(x: tf.Tensor, classes: list[int]) -> tf.Tensor:
    """Picks the highest of each group of `classes` along the last axis."""
    parts = tf.split(x, classes, -1)
    return tf.concat([tf.one_hot(tf.argmax(p, -1), p.shape[-1]) for p in parts], -1)


@dataclasses.dataclass(frozen=True)
class Maker:
    """What all layers share.

    Attributes:
        dtype: Of matrix products and convolutions. Variables and results are always float32.
        normed: RMS normalisation and SiLU, where the published model has plain ReLU.
        blocked: Convolutions take the form that trains fastest on a CPU, with the same weights.
    """

    rng: np.random.Generator
    dtype: tf.DType = tf.float32
    normed: bool = True
    blocked: bool = False

    def weights(self, shape: tuple[int, ...], fan_in: float, gain: float, name: str) -> tf.Variable:
        values = self.rng.standard_normal(shape, np.float32) * np.float32(gain / fan_in**0.5)
        return tf.Variable(values, name=name)

    def hidden(self, inputs: int, outputs: int, name: str) -> "Dense":
        """A dense layer with this style's normalisation and activation."""
        activation = silu if self.normed else tf.nn.relu
        return Dense(self, inputs, outputs, name, activation, norm=self.normed)


def product(operation: Any, x: tf.Tensor, weights: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(operation(tf.cast(x, dtype), tf.cast(weights, dtype)), tf.float32)


class Dense(tf.Module):
    """Maps `[N, inputs]` to `[N, outputs]`."""

    def __init__(
        self,
        maker: Maker,
        inputs: int,
        outputs: int,
        name: str,
        activation: Activation | None = None,
        gain: float = 1.0,
        norm: bool = False,
        bias: bool = True,
    ) -> None:
        super().__init__()
        gain *= 2**0.5 if activation is tf.nn.relu else 1.0
        self.kernel = maker.weights((inputs, outputs), inputs, gain, f"{name}/kernel")
        zeros = np.zeros(outputs, np.float32)
        self.bias = tf.Variable(zeros, name=f"{name}/bias") if bias else None
        if activation and not bias:  # oneDNN fuses an activation only with a bias.
            self.bias = tf.constant(zeros)
        self._activation, self._norm, self._dtype = activation, norm, maker.dtype

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = product(tf.matmul, x, self.kernel, self._dtype)
        if self._norm:
            x = rms_norm(x)
        if self.bias is not None:
            x = tf.nn.bias_add(x, self.bias)
        return self._activation(x) if self._activation else x


class MLP(tf.Module):
    """Two hidden layers and a linear output, whose weights start scaled by `gain`."""

    def __init__(
        self, maker: Maker, inputs: int, hidden: int, outputs: int, name: str, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.first = maker.hidden(inputs, hidden, f"{name}/first")
        self.second = Dense(maker, hidden, hidden, f"{name}/second", tf.nn.relu)
        self.out = Dense(maker, hidden, outputs, f"{name}/out", gain=gain)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return self.out(self.second(self.first(x)))


class Residual(tf.Module):
    """Residual blocks with normalised inputs, as in SimBa (Lee et al., 2024).

    A linear path runs from the input to the output, so it stays stable under many updates.
    """

    def __init__(
        self, maker: Maker, inputs: int, width: int, blocks: int, outputs: int, name: str
    ) -> None:
        super().__init__()
        self.first = Dense(maker, inputs, width, f"{name}/first")
        self.blocks = [
            (
                Dense(maker, width, 2 * width, f"{name}/block{i}/inner", tf.nn.relu),
                Dense(maker, 2 * width, width, f"{name}/block{i}/outer", gain=0.5, bias=False),
            )
            for i in range(blocks)
        ]
        self.out = Dense(maker, width, outputs, f"{name}/out", gain=0.05)

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = self.first(x)
        for inner, outer in self.blocks:
            x += outer(inner(rms_norm(x)))
        return self.out(rms_norm(x))
