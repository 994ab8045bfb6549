"""The imitation policy's own image encoder."""

import math

import numpy as np
import tensorflow as tf

from planetrun import images
from planetrun.model.frames import keypoint_features
from planetrun.model.layers import Maker, product
from planetrun.model.patches import channel_span, resize, shifted
from planetrun.observations import ObservationSpec

_PATCH, _LONGEST_SIDE, _MEDIAN_FRAMES = 4, 128, 300
_PIXELS_A_SHIFT = 48  # Training moves a frame by up to one pixel for so many of its side.
# The first widths of the windows, in an image that spans -1..1. A narrow one tells a small object
# from an arm of the same colour, and a wide one follows a body wherever it goes.
_WIDTHS, _CENTRE_SPREAD = (0.25, 0.25, 1.0), 0.4


class Keypoints(tf.Module):
    """The mass, centre and spread of each channel's response, within a learned Gaussian window.

    A channel responds to 4x4 patches of the foreground, and of how that changed since the last row.

    Attributes:
        shape: Of a prepared frame.
        size: Of a code.
    """

    def __init__(self, maker: Maker, spec: ObservationSpec, channels: int, name: str) -> None:
        super().__init__()
        height, width, colours = spec.shape
        self.shape = (*images.stored_size(height, width, _LONGEST_SIDE), colours)
        self.size, self._dtype = 6 * channels, maker.dtype
        inputs = _PATCH * _PATCH * 2 * colours
        self.kernel = maker.weights((inputs, channels), inputs, 1.0, f"{name}/kernel")
        self.rows, self.columns = (
            maker.weights((channels,), 1, _CENTRE_SPREAD, f"{name}/{axis}")
            for axis in ("rows", "columns")
        )
        widths = np.log(np.resize(_WIDTHS, channels), dtype=np.float32)
        self.log_width = tf.Variable(widths, name=f"{name}/log_width")
        self.background, self.gain = (
            tf.Variable(np.ones(shape, np.float32), trainable=False, name=f"{name}/{part}")
            for part, shape in (("background", self.shape), ("gain", colours))
        )
        cells = (math.ceil(side / _PATCH) for side in self.shape[:2])
        y, x = np.meshgrid(*((2 * np.arange(n) + 1) / n - 1 for n in cells), indexing="ij")
        powers = np.array([np.ones_like(y), y, x, y * y, x * x, y * x], np.float32)
        self._powers = powers.reshape(len(powers), -1)

    def fit(self, sample: np.ndarray) -> None:
        spaced = sample[:: math.ceil(len(sample) / _MEDIAN_FRAMES)]
        median = np.median(spaced, axis=0, keepdims=True).astype(np.float32)
        self.background.assign(resize(tf.constant(median), *self.shape[:2])[0])
        self.gain.assign(4 / channel_span(sample))

    def prepare(self, frames: tf.Tensor) -> tf.Tensor:
        """The foreground of stored `[N, H, W, C]` frames."""
        # As whole rows of pixels, because broadcasting over three colours is slow.
        _, width, colours = self.shape
        frames = tf.cast(resize(frames, *self.shape[:2]), tf.float32) - self.background
        scaled = tf.reshape(frames, [-1, width * colours]) * tf.tile(self.gain, [width])
        return tf.reshape(scaled, frames.shape if frames.shape[0] else [-1, *self.shape])

    def augment(
        self, now: tf.Tensor, before: tf.Tensor, seeds: tf.Tensor, blur: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Shifts B equal groups of prepared frames, by `[B, 4]` random integers.

        Args:
            blur: From 0 to 1, how much further the earlier frame moves, which hides slow motion.
        """
        most = math.ceil(max(self.shape[:2]) / _PIXELS_A_SHIFT)
        further = tf.cast(tf.round(most * blur), tf.int32)
        offsets = seeds[:, :2] % (2 * most + 1) - most
        apart = seeds[:, 2:] % (2 * further + 1) - further
        return shifted(now, offsets), shifted(before, offsets + apart)

    def __call__(self, now: tf.Tensor, before: tf.Tensor) -> tf.Tensor:
        """Maps prepared frames to codes `[N, size]`."""
        channels = self.kernel.shape[1]
        kernel = tf.reshape(self.kernel, [_PATCH, _PATCH, -1, channels])
        response = product(_convolve, tf.concat([now, now - before], -1), kernel, self._dtype)
        response = tf.reshape(tf.nn.relu(response), [-1, self._powers.shape[1], channels])
        _, rows, columns = self._powers[:3, :, None]
        distance = tf.square(rows - self.rows) + tf.square(columns - self.columns)
        window = tf.exp(-0.5 * distance * tf.exp(-2 * self.log_width))
        moments = tf.unstack(tf.matmul(self._powers, response * window), axis=1)
        return tf.concat(keypoint_features(moments), -1)


def _convolve(frames: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    return tf.nn.conv2d(frames, kernel, _PATCH, "SAME")
