"""`ops.Ops` for a graph that takes tensors of any shape, and checks them when it is called."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from planetrun.ops import Ops

# Pillow filters bytes with weights of this many binary places.
_WEIGHT_STEPS = 2**22


class _Graph:
    xp: Any = tf

    def dtype(self, x: tf.Tensor) -> np.dtype:
        return np.dtype(x.dtype.name)

    def shape(self, x: tf.Tensor) -> tf.Tensor:
        return tf.shape(x, tf.int64)

    def size(self, x: tf.Tensor) -> tf.Tensor:
        return tf.size(x, tf.int64)

    def min(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(tf.reshape(x, [-1]))

    def max(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_max(tf.reshape(x, [-1]))

    def all(self, conditions: Any) -> tf.Tensor:
        return tf.reduce_all(conditions)

    def clip(self, x: tf.Tensor, low: float, high: float) -> tf.Tensor:
        return tf.clip_by_value(x, low, high)

    def cast(self, x: tf.Tensor, dtype: str) -> tf.Tensor:
        return tf.cast(x, dtype)

    def sides(self, x: tf.Tensor, count: int) -> list[Any]:
        shape = tf.concat([tf.ones([count], tf.int64), self.shape(x)], 0)
        return [tf.reduce_prod(shape[: 1 - count]), *tf.unstack(shape[1 - count :], count - 1)]

    def finite(self, x: tf.Tensor) -> tf.Tensor:
        return tf.reduce_all(tf.math.is_finite(tf.cast(tf.reshape(x, [-1]), tf.float32)))

    def take(self, x: Any, indices: Any) -> tf.Tensor:
        return tf.gather(tf.convert_to_tensor(x), indices)

    def branch(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> tf.Tensor:
        return tf.cond(tf.convert_to_tensor(condition), yes, no)

    def require(self, condition: Any, x: tf.Tensor, *message: Any) -> tf.Tensor:
        # The value passes through the check, so no pruning or reordering can leave it out.
        check = tf.raw_ops.Assert(condition=condition, data=list(message), summarize=8)
        with tf.control_dependencies([check]):
            return tf.identity(x)

    def resize(self, image: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
        same = tf.reduce_all(tf.shape(image) == shape)
        return tf.reshape(tf.cond(same, lambda: image, lambda: _box_filter(image, shape)), shape)


GRAPH: Ops = _Graph()


def _box_filter(image: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    """Resizes the width and then the height as Pillow does, which rounds after each."""
    as_bytes = image.dtype == tf.uint8
    planes = tf.transpose(image, [2, 0, 1])
    for new in (shape[1], shape[0]):
        boxes = _boxes(tf.shape(planes)[2], new)
        weight = tf.math.divide_no_nan(np.float64(1), tf.reduce_sum(boxes, 0))
        exact = tf.float32 if as_bytes else tf.float64  # Sums of bytes need no more.
        sums = tf.cast(tf.matmul(tf.cast(planes, exact), tf.cast(boxes, exact)), tf.float64)
        if as_bytes:
            weight = tf.floor(weight * _WEIGHT_STEPS + 0.5) / _WEIGHT_STEPS
        means = tf.minimum(tf.floor(sums * weight + 0.5), 255) if as_bytes else sums * weight
        planes = tf.transpose(tf.cast(means, image.dtype), [0, 2, 1])
    return tf.transpose(planes, [1, 2, 0])


def _boxes(old: tf.Tensor, new: int) -> tf.Tensor:
    """`[old, new]`: 1 where an old pixel counts towards a new one, and 0 elsewhere."""
    # A quotient by a constant would become a product, whose last digit moves pixels between boxes.
    scale = tf.cast(old, tf.float64) / tf.cast(tf.minimum(old, 0) + new, tf.float64)
    width, centres = tf.maximum(scale, 1), (np.arange(new) + 0.5) * scale
    pixels = tf.cast(tf.range(old), tf.float64)[:, None]
    offsets = (pixels - centres + 0.5) * (1 / width)
    first, stop = (tf.floor(centres + side * width + 0.5) for side in (-0.5, 0.5))
    inside = (pixels >= first) & (pixels < stop) & (offsets > -0.5) & (offsets <= 0.5)
    return tf.cast(inside, tf.float64)
