"""The encoder and decoder for vector observations, which are joined into one."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from planetrun.model.layers import MLP, Dense, Maker
from planetrun.observations import ObservationSpec


def column_scales(values: np.ndarray) -> np.ndarray:
    """A scale for each column of `[N, D]`. That of a moving column depends on no other's units."""
    std, size = values.std(axis=0), np.abs(values.mean(axis=0))
    # Rounding to float32, as of a timestamp, or a simulator's jitter about a resting body.
    still = std <= np.maximum(2e-7 * size, np.clip(1e-5 * size, 1e-9, 1e-5))
    resting = still | (np.subtract(*np.percentile(values, [75, 25], axis=0)) < 0.1 * std)
    # What has hardly moved yet may move as far as the others do, once the policy improves.
    borrowed = 0.1 * (1.0 if resting.all() else min(1.0, np.median(std[~resting])))
    return np.where(still, 0.01 * size, 1.1 * std) + resting * borrowed


class VectorCodec(tf.Module):
    """Standardises vectors, then squashes them, since later data can go far beyond the first."""

    def __init__(
        self, maker: Maker, specs: Mapping[str, ObservationSpec], hidden: int, features: int
    ) -> None:
        super().__init__()
        self._specs = tuple(specs.items())
        size = sum(spec.size for spec in specs.values())
        self.mean = tf.Variable(np.zeros(size, "f"), trainable=False, name="vectors/mean")
        self.scale = tf.Variable(np.ones(size, "f"), trainable=False, name="vectors/scale")
        self.first = Dense(maker, size, hidden, "vectors/first", tf.nn.elu)
        self.code = maker.hidden(hidden, hidden, "vectors/code")
        self.code_size = hidden
        self.decode = MLP(maker, features, hidden, size, "vectors/decoder")

    def fit(self, sample: Mapping[str, np.ndarray]) -> None:
        means, scales = [], []
        for key, spec in self._specs:
            values = sample[key].reshape(-1, spec.size).astype(np.float64)
            means.append(values.mean(axis=0))
            scales.append(column_scales(values))
        self.mean.assign(np.concatenate(means).astype(np.float32))
        self.scale.assign(np.concatenate(scales).astype(np.float32))

    def prepare(self, observation: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = [tf.reshape(observation[key], [-1, spec.size]) for key, spec in self._specs]
        return 2 * tf.asinh((tf.concat(parts, -1) - self.mean) / (2 * self.scale))

    def restore(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        values = 2 * self.scale * tf.sinh(x / 2) + self.mean
        parts = tf.split(values, [spec.size for _, spec in self._specs], -1)
        return {
            key: tf.reshape(part, [-1, *spec.shape])
            for (key, spec), part in zip(self._specs, parts, strict=True)
        }

    def encode(self, x: tf.Tensor) -> tf.Tensor:
        return self.code(self.first(x))
