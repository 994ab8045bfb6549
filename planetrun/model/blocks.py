"""Stride-2 convolutions with a third of the multiplications, for training on a CPU.

Images are held as `[H / b, W / b, N, b * b * C]`: blocks of b x b pixels, with the batch inside.
Between such blocks a strided convolution has stride 1 and two or three taps. That is a product of
polynomials, which Toom-Cook evaluates at a few points, multiplies there, and interpolates (Lavin
and Gray 2016). Each of these steps is a matrix product.
"""

import math

import numpy as np
import tensorflow as tf

# With infinity, eight points. More would lose too many of float32's digits.
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5)


def split(images: tf.Tensor, block: int) -> tf.Tensor:
    """From `[N, H, W, C]`."""
    _, height, width, channels = images.shape
    rows, columns = height // block, width // block
    x = tf.reshape(images, [-1, rows, block, columns, block * channels])
    return tf.reshape(tf.transpose(x, [1, 3, 0, 2, 4]), [rows, columns, -1, block**2 * channels])


def join(x: tf.Tensor, block: int) -> tf.Tensor:
    """To `[N, H, W, C]`."""
    rows, columns, _, size = x.shape
    x = tf.transpose(tf.reshape(x, [rows, columns, -1, block, size // block]), [2, 0, 3, 1, 4])
    return tf.reshape(x, [-1, rows * block, columns * block, size // block**2])


def group(x: tf.Tensor) -> tf.Tensor:
    """From blocks of 1 to blocks of 2."""
    rows, columns, size = x.shape[0] // 2, x.shape[1] // 2, x.shape[3]
    x = tf.transpose(tf.reshape(x, [rows, 2, columns, 2, -1, size]), [0, 2, 4, 1, 3, 5])
    return tf.reshape(x, [rows, columns, -1, 4 * size])


def ungroup(x: tf.Tensor) -> tf.Tensor:
    """From blocks of 2 to blocks of 1."""
    rows, columns, _, size = x.shape
    x = tf.transpose(tf.reshape(x, [rows, columns, -1, 2, 2, size // 4]), [0, 3, 1, 4, 2, 5])
    return tf.reshape(x, [2 * rows, 2 * columns, -1, size // 4])


def conv(x: tf.Tensor, kernel: tf.Tensor, block: int = 1) -> tf.Tensor:
    """`tf.nn.conv2d` on square images, from blocks of `2 * block` to blocks of `block`."""
    taps = _taps(kernel, block)
    small, weights, large = _toom_cook(x.shape[0] - taps.shape[0] + 1, taps.shape[0])
    return _at_points(x, large.T, _along_both(weights, taps), small.T)


def conv_transpose(x: tf.Tensor, kernel: tf.Tensor, block: int = 1) -> tf.Tensor:
    """`tf.nn.conv2d_transpose` on square images, from blocks of `block` to `2 * block`."""
    taps = _taps(kernel, block)
    small, weights, large = _toom_cook(x.shape[0], taps.shape[0])
    return _at_points(x, small, _along_both(weights, taps), large, transpose=True)


def _at_points(
    x: tf.Tensor, to: np.ndarray, weights: tf.Tensor, back: np.ndarray, transpose: bool = False
) -> tf.Tensor:
    """Takes `[S, S, N, C]` to the points, multiplies by the weights there, and takes it back.

    It goes a row of points at a time, since a row fits the CPU's cache and all of them do not.
    """
    side, points = back.shape
    done = []
    rows = tf.reshape(_along_first(to, x), [points, x.shape[1], -1])
    for row, kernels in zip(tf.unstack(rows), tf.unstack(weights), strict=True):
        values = tf.reshape(tf.matmul(to, row), [points, -1, x.shape[3]])
        product = tf.matmul(values, kernels, transpose_b=transpose)
        done.append(_along_first(back, product))
    return tf.reshape(_along_first(back, tf.stack(done)), [side, side, -1, product.shape[2]])


def _taps(kernel: tf.Tensor, block: int) -> tf.Tensor:
    """A `[K, K, C, D]` kernel as `[taps, taps, (2 * block)^2 * C, block^2 * D]`."""
    size, coarse = kernel.shape[0], kernel.shape[3]
    taps = math.ceil((size + 2 * block - 2) / (2 * block))
    side = 2 * block * taps
    shifted = [
        tf.pad(kernel, [[y, side - size - y], [x, side - size - x], [0, 0], [0, 0]])
        for y in range(0, 2 * block, 2)
        for x in range(0, 2 * block, 2)
    ]
    whole = tf.reshape(tf.concat(shifted, -1), [taps, 2 * block, taps, -1])
    return tf.reshape(tf.transpose(whole, [0, 2, 1, 3]), [taps, taps, -1, block**2 * coarse])


def _toom_cook(length: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and C, such that `np.convolve(x, k)` is `C @ ((A @ x) * (B @ k))`.

    A long x is cut into pieces, whose results overlap and add.
    """
    a, b, c = [], [], []
    for piece in np.array_split(np.arange(length), math.ceil(length / (len(_POINTS) + 2 - taps))):
        count = len(piece) + taps - 1
        a.append(_evaluate(len(piece), count) @ np.eye(length)[piece])
        b.append(_evaluate(taps, count))
        place = np.eye(length + taps - 1)[:, piece[0] : piece[0] + count]
        c.append(place @ np.linalg.inv(_evaluate(count, count)))
    return np.vstack(a, dtype="f"), np.vstack(b, dtype="f"), np.hstack(c, dtype="f")


def _evaluate(terms: int, count: int) -> np.ndarray:
    """Maps a polynomial's coefficients to its values at `count` points, the last at infinity."""
    return np.vstack([np.vander(_POINTS[: count - 1], terms, increasing=True), np.eye(terms)[-1]])


def _along_both(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """Applies a matrix to each of the first two axes of `[S, S, M, N]`."""
    outputs, inputs = matrix.shape
    both = tf.matmul(matrix, tf.reshape(_along_first(matrix, x), [outputs, inputs, -1]))
    return tf.reshape(both, [outputs, outputs, -1, x.shape[3]])


def _along_first(matrix: np.ndarray, x: tf.Tensor) -> tf.Tensor:
    """Applies a matrix to the first axis, and flattens the others."""
    return tf.matmul(matrix, tf.reshape(x, [matrix.shape[1], -1]))
