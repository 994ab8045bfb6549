"""Decorrelates a weight matrix's gradient along its inputs, before Adam sees it.

The inputs of a layer, such as neighbouring pixels or keypoints, move together. Adam rescales each
weight alone, so it crawls along the directions in which they differ. This is the input side of
Shampoo (Gupta et al. 2018), which evens those directions out.
"""

import numpy as np
import tensorflow as tf

# Updates between two refreshes.
PERIOD = 40
_DECAY = 0.98
# Added to eigenvalues whose mean is one, which bounds the gain of an unused direction.
_DAMPING = 1e-3
# Multiply-adds for one product. Larger layers would cost more time than they save.
_MOST_WORK = 3e7


def suits(variable: tf.Variable) -> bool:
    shape = variable.shape
    return shape.rank == 2 and shape[0] ** 2 * shape[1] <= _MOST_WORK


class Whitener(tf.Module):
    """For one `[inputs, outputs]` matrix. It changes nothing until the first `refresh`."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.covariance = tf.Variable(np.zeros((inputs, inputs), np.float32), trainable=False)
        self.matrix = tf.Variable(np.eye(inputs, dtype=np.float32), trainable=False)

    def refresh(self) -> None:
        """Takes the inverse square root on the host, so that no device needs an eigensolver."""
        covariance = self.covariance.numpy()
        scale = covariance.diagonal().mean()
        if scale > np.finfo(np.float32).tiny:
            # Not NumPy's, which can take seconds on a busy machine.
            with tf.device("CPU:0"):
                values, vectors = tf.linalg.eigh(covariance / scale)
                gains = tf.math.rsqrt(tf.nn.relu(values) + _DAMPING)
                matrix = tf.matmul(vectors * gains, vectors, transpose_b=True)
            self.matrix.assign(matrix)


def accumulate(covariance: tf.Variable, gradient: tf.Tensor, made: tf.Tensor) -> tf.Tensor:
    """Adds a gradient to a running covariance. `made` is 0 for a skipped update."""
    outer = tf.matmul(gradient, gradient, transpose_b=True)
    return covariance.assign(_DECAY**made * covariance + outer, read_value=False)
