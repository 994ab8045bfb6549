"""Frames as rows of 4x4 patches, less their background."""

import math

import numpy as np
import tensorflow as tf

from planetrun import images
from planetrun.model.constants import MEDIAN_FRAMES, PATCH
from planetrun.observations import ObservationSpec


def spaced(sample: np.ndarray) -> np.ndarray:
    """As many frames as a background needs, from all over a sample."""
    return sample[:: math.ceil(len(sample) / MEDIAN_FRAMES)]


def resize(x: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """`images.resize` for `[N, H, W, C]`, as two products that any device can compile."""
    if x.shape[1:3] == (height, width):
        return x
    x = tf.einsum("nhwc,hy->nywc", tf.cast(x, tf.float32), images.resize_matrix(x.shape[1], height))
    return tf.einsum("nywc,wx->nyxc", x, images.resize_matrix(x.shape[2], width))


def shifted(frames: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
    """Moves each of B windows of `[B * L, H, W, C]` by its `[B, 2]` rows and columns."""
    size, (height, width, colours) = offsets.shape[0], frames.shape[1:]
    rows = tf.clip_by_value(tf.range(height) - offsets[:, :1], 0, height - 1)
    columns = tf.clip_by_value(tf.range(width) - offsets[:, 1:], 0, width - 1)
    x = tf.gather(
        tf.reshape(frames, [size, -1, height, width * colours]), rows, axis=2, batch_dims=1
    )
    # Gathering single pixels is slower, and XLA would compile a slice again for each offset.
    x = tf.transpose(tf.reshape(x, [size, -1, width * colours]), [0, 2, 1])
    x = tf.gather(tf.reshape(x, [size, width, -1]), columns, batch_dims=1)
    x = tf.transpose(tf.reshape(x, [size, width * colours, -1]), [0, 2, 1])
    return tf.reshape(x, frames.shape)


def channel_span(sample: np.ndarray) -> np.ndarray:
    """The range `[C]` of each channel."""
    if sample.dtype == np.uint8:
        return np.full(sample.shape[-1], 256, np.float32)
    span = np.ptp(sample, axis=(0, 1, 2))
    return np.where(span > 0, span, 1).astype(np.float32)


class Patches(tf.Module):
    """Patches are ordered so that every four in a row form a cell of 8x8 pixels.

    Attributes:
        count: Of patches in a frame.
        width: The numbers in each.
        grid: `[count, 2]`, each one's row and column in -1..1.
    """

    def __init__(self, spec: ObservationSpec, name: str) -> None:
        super().__init__()
        self._spec, self.colours = spec, spec.shape[2]
        self._size = [max(8, round(side / 8) * 8) for side in images.fit(*spec.shape[:2])]
        rows, columns = (side // PATCH for side in self._size)
        self.count, self.width = rows * columns, PATCH * PATCH * spec.shape[2]
        runs = np.arange(rows * PATCH * columns).reshape(rows // 2, 2, PATCH, columns // 2, 2)
        self._order = runs.transpose(0, 3, 1, 4, 2).ravel().astype(np.int32)
        row, column = np.divmod(self._order[::PATCH], PATCH * columns)
        self.grid = np.stack([row / (rows - 1), column / (columns - 1)], 1).astype("f") * 2 - 1
        layout = (self.count * self.width,)
        self.background = tf.Variable(
            np.zeros(layout, "f"), trainable=False, name=f"{name}/background"
        )
        self.gain = tf.Variable(np.ones(layout, "f"), trainable=False, name=f"{name}/gain")

    def fit(self, sample: np.ndarray) -> None:
        """Takes the median image as the background, which is then free to encode and decode."""
        background = np.median(spaced(sample), axis=0, keepdims=True).astype(np.float32)
        gain = np.broadcast_to(2 / channel_span(sample), background.shape)
        self.background.assign(self._to_patches(tf.constant(background))[0])
        self.gain.assign(self._to_patches(tf.constant(gain))[0])

    def levels(self) -> tuple[float, float]:
        """The lowest and about the highest value of the frames that it was fitted to."""
        background = self.background.numpy()
        return background.min(), max(background.max(), (2 / self.gain.numpy()).max())

    def prepare(self, frames: tf.Tensor) -> tf.Tensor:
        return (self._to_patches(frames) - self.background) * self.gain

    def _to_patches(self, frames: tf.Tensor) -> tf.Tensor:
        runs = tf.reshape(resize(frames, *self._size), [-1, len(self._order), self.width // PATCH])
        patches = tf.gather(runs, self._order, axis=1)
        return tf.cast(tf.reshape(patches, [-1, self.count * self.width]), tf.float32)

    def prepare_shifted(self, frames: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:
        """Also moves the foreground of each of B windows, by `[B, 2]` pixels."""
        size = offsets.shape[0]
        background = tf.repeat(self._to_frames(self.background), size, 0)
        moved, background = (
            tf.reshape(self._to_patches(shifted(x, offsets)), [size, -1, *self.gain.shape])
            for x in (resize(frames, *self._size), background)
        )
        return tf.reshape(moved - background, [-1, *self.gain.shape]) * self.gain

    def _to_frames(self, x: tf.Tensor) -> tf.Tensor:
        runs = tf.reshape(x, [-1, len(self._order), self.width // PATCH])
        frames = tf.gather(runs, np.argsort(self._order), axis=1)
        return tf.reshape(frames, [-1, *self._size, self.colours])

    def restore(self, x: tf.Tensor) -> tf.Tensor:
        return resize(self._to_frames(x / self.gain + self.background), *self._spec.shape[:2])

    def moments(self, weights: tf.Tensor) -> list[tf.Tensor]:
        """Weighted sums of 1, y, x, yy, xx and yx over `[N, count, C]`, as six `[N, C]`."""
        row, column = self.grid.T
        powers = np.stack([np.ones_like(row), row, column, row**2, column**2, row * column])
        return tf.unstack(tf.matmul(powers, weights), axis=1)
