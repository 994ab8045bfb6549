"""Vector observations, which are joined into one."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from planetrun.model.layers import MLP, Dense, Maker
from planetrun.observations import ObservationSpec

# The most scales that a column's range may span. Ordinary columns stay well within it.
_WIDEST = 32
# Of the episodes, so many at each end of a column's range may hold a glitch.
_RARE_SHARE = 0.02


def column_scales(values: np.ndarray) -> np.ndarray:
    """A scale for each column of `[N, D]`, in its own unit. It is 0 for one that never moves."""
    return np.where(np.ptp(values, axis=0) > 0, 1.1 * values.std(axis=0), 0)


def least_scales(low: np.ndarray, high: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The scales `[D]` that episodes with the ranges `[episodes, D]` need.

    A column that was at rest in the first episodes may move far once the policy improves.
    """
    rare = min(max(1, int(_RARE_SHARE * len(low))), (len(low) - 1) // 2)
    usual = np.sort(high, axis=0)[-1 - rare] - np.sort(low, axis=0)[rare]
    whole = high.max(axis=0) - low.min(axis=0)
    return np.where((scale > 0) | (usual > 0), usual, whole) / _WIDEST


def _asinh(x: tf.Tensor) -> tf.Tensor:
    """LiteRT lacks TensorFlow's. Nothing needs its gradient."""
    size = tf.minimum(tf.abs(x), 1e18)  # Its square must be finite.
    return tf.sign(x) * tf.math.log(size + tf.sqrt(tf.square(size) + 1))


class Standardiser(tf.Module):
    """Standardises vectors, then squashes them, since later data can go far beyond the first."""

    def __init__(self, specs: Mapping[str, ObservationSpec]) -> None:
        super().__init__()
        self._specs = tuple(specs.items())
        size = sum(spec.size for spec in specs.values())
        self.mean = tf.Variable(np.zeros(size, "f"), trainable=False, name="vectors/mean")
        self.scale = tf.Variable(np.ones(size, "f"), trainable=False, name="vectors/scale")

    def fit(self, sample: Mapping[str, np.ndarray]) -> None:
        means, scales = [], []
        for key, spec in self._specs:
            values = sample[key].reshape(-1, spec.size).astype(np.float64)
            means.append(values.mean(axis=0))
            scales.append(column_scales(values))
        self.mean.assign(np.concatenate(means).astype(np.float32))
        self.scale.assign(np.concatenate(scales).astype(np.float32))

    def widen(
        self,
        ranges: Mapping[str, np.ndarray],
        agree: Callable[[list[float]], Sequence[float]],
    ) -> None:
        """Raises the scales that the episodes, with `[episodes, 4, D]` ranges, have outgrown.

        Args:
            agree: Gives every worker the same scales.
        """
        low, high, *_ = np.concatenate([ranges[key] for key, _ in self._specs], -1).swapaxes(0, 1)
        scale = self.scale.numpy()
        least = agree(least_scales(low, high, scale).tolist())
        self.scale.assign(np.maximum(scale, np.array(least, np.float32)))

    def prepare(self, observation: Mapping[str, tf.Tensor]) -> tf.Tensor:
        parts = [tf.reshape(observation[key], [-1, spec.size]) for key, spec in self._specs]
        return self.squash(tf.concat(parts, -1))

    def squash(self, joined: tf.Tensor | np.ndarray) -> tf.Tensor:
        return 2 * _asinh(tf.math.divide_no_nan(joined - self.mean, 2 * self.scale))

    def restore(self, x: tf.Tensor) -> dict[str, tf.Tensor]:
        values = 2 * self.scale * tf.sinh(tf.clip_by_value(x / 2, -20, 20)) + self.mean
        parts = tf.split(values, [spec.size for _, spec in self._specs], -1)
        return {
            key: tf.reshape(part, [-1, *spec.shape])
            for (key, spec), part in zip(self._specs, parts, strict=True)
        }


class VectorCodec(Standardiser):
    """With an encoder and a decoder, for a model that does not hold the vectors themselves."""

    def __init__(
        self, maker: Maker, specs: Mapping[str, ObservationSpec], hidden: int, features: int
    ) -> None:
        super().__init__(specs)
        size = self.mean.shape[0]
        self.first = Dense(maker, size, hidden, "vectors/first", tf.nn.elu)
        self.code = maker.hidden(hidden, hidden, "vectors/code")
        self.decode = MLP(maker, features, hidden, size, "vectors/decoder")

    def encode(self, x: tf.Tensor) -> tf.Tensor:
        return self.code(self.first(x))
