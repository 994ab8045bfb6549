"""Columns that are angles, which jump from one end of their range to the other."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

_TURNS = np.array([[-np.pi, np.pi], [0, 2 * np.pi], [-180, 180], [0, 360]])
_SLACK = 0.02  # Of a turn, by which a column's range may miss each of its ends.
_LEAST_JUMP = 0.75  # Of a turn.


class Angles(tf.Module):
    """Wraps codes `[..., W]` and their differences, so that crossing the seam is a small step.

    Attributes:
        low, period: `[W]`, of each angle in the code's units. Other columns have the period 0.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.low, self.period = (
            tf.Variable(np.zeros(width, "f"), trainable=False, name=f"angles/{name}")
            for name in ("low", "period")
        )

    def fit(
        self,
        ranges: np.ndarray,
        encode: Callable[[np.ndarray], tf.Tensor],
        agree: Callable[[list[float]], Sequence[float]],
    ) -> None:
        """Takes `[episodes, 4, D]` ranges of a code's first D columns, as `Statistics` has them.

        An angle fills a turn and jumps across most of it. A pixel's place from 0 to 360 does not.
        """
        lowest, highest, before, after = ranges.swapaxes(0, 1)
        found = np.stack([lowest.min(axis=0), highest.max(axis=0), abs(after - before).max(axis=0)])
        *ends, jump = np.reshape(agree(found.ravel().tolist()), found.shape)
        fits = (np.abs(ends - _TURNS[..., None]) < _SLACK * np.diff(_TURNS)[..., None]).all(axis=1)
        fits &= jump > _LEAST_JUMP * np.diff(_TURNS)
        low, high = encode(_TURNS[fits.argmax(axis=0)].T.astype("f")).numpy() * fits.any(axis=0)
        for variable, values in (self.low, low), (self.period, high - low):
            variable.assign(np.pad(values, (0, variable.shape[0] - len(values))))

    def shortest(self, difference: tf.Tensor) -> tf.Tensor:
        return difference - self._turns(difference + self.period / 2)

    def within(self, code: tf.Tensor) -> tf.Tensor:
        return code - self._turns(code - self.low)

    def _turns(self, x: tf.Tensor) -> tf.Tensor:
        return tf.stop_gradient(self.period * tf.floor(x * tf.math.divide_no_nan(1.0, self.period)))
