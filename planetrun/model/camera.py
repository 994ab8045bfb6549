"""One camera in the default world model: from frames to codes, and from states back to frames."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun import images
from planetrun.config.settings import ModelSettings
from planetrun.model import constants, custom
from planetrun.model.convolutions import ConvCodec
from planetrun.model.frames import PatchCodec
from planetrun.model.landmarks import Finder
from planetrun.model.layers import Dense, Maker, rms_norm
from planetrun.model.patches import Patches, resize, spaced
from planetrun.observations import ObservationSpec


class Seen(NamedTuple):
    """`[N]` frames."""

    stored: tf.Tensor
    foreground: tf.Tensor  # As `Patches` lays it out.


def waves(grid: np.ndarray) -> np.ndarray:
    """The lowest cosines at `[patches, 2]` places, as orthonormal columns."""
    axes = []
    for axis in grid.T:
        lines, places = np.unique(axis, return_inverse=True)
        # A small frame has few, or they would take in its objects too.
        count = min(constants.LIGHT_WAVES, max(1, len(lines) // 2))
        axes.append(np.cos(np.pi * np.outer((places + 0.5) / len(lines), np.arange(count))))
    both = (axes[0][:, :, None] * axes[1][:, None]).reshape(len(grid), -1)
    return (both / np.linalg.norm(both, axis=0)).astype(np.float32)


def _scaled(frames: tf.Tensor, size: tuple[int, ...]) -> tf.Tensor:
    """`[N, H, W, C]` at another size, in the same type."""
    if frames.shape[1:3] == size:
        return frames
    frames = tf.convert_to_tensor(frames)
    if frames.shape[1] > 2 * size[0]:  # Bilinear filtering is far quicker, but would skip pixels.
        scaled = resize(frames, *size)
    else:
        scaled = tf.image.resize(tf.cast(frames, tf.float32), size)  # LiteRT takes only floats.
    # Just over a half, so that devices whose last digits differ round the common ties alike.
    return tf.cast(scaled + 0.502 * frames.dtype.is_integer, frames.dtype)


class Camera(tf.Module):
    """A foreground's smooth part is its light, and the rest is its detail.

    Light and backdrops cover the most pixels, and would take up the whole code. So the patches'
    encoder reads only the detail, and the light has a fixed share of the decoder's loss.
    """

    def __init__(
        self, maker: Maker, spec: ObservationSpec, model: ModelSettings, features: int, name: str
    ) -> None:
        super().__init__()
        codec = ConvCodec if model.decoder == "conv" else PatchCodec
        self._stored = spec.shape[:2]
        self._size = images.stored_size(spec.shape[0], spec.shape[1], constants.LONGEST_SIDE)
        small = spec.model_copy(update={"shape": (*self._size, spec.shape[2])})
        self.codec = codec(maker, small, model, features, name)
        self.layout = self.codec if isinstance(self.codec, Patches) else Patches(small, name)
        self.encoder = (
            custom.encoder(model.encoder, spec, maker.rng) if ":" in model.encoder else None
        )
        self.finder = None
        if model.landmarks:
            self.finder = Finder(maker, self.layout, model.landmarks, f"{name}/landmarks")
        wide = 2 * model.hidden_size
        size = (self.encoder.size if self.encoder else self.codec.raw_size) + 5 * model.landmarks
        self.mix = maker.hidden(size, wide, f"{name}/mix")
        self.code = Dense(maker, wide, model.code_size, f"{name}/code")

        self._waves, colours = waves(self.layout.grid), spec.shape[2]
        self._tiles = np.tile(np.eye(colours, dtype=np.float32), constants.PATCH**2)
        # The mean squares of the data's detail and light.
        self.contrast = tf.Variable([1.0, 1.0], trainable=False, name=f"{name}/contrast")
        # What the background loses by shrinking.
        self.fine = tf.Variable(np.zeros(spec.shape, "f"), trainable=False, name=f"{name}/fine")

    def fit(self, sample: np.ndarray) -> None:
        background = tf.constant(np.median(spaced(sample), axis=0, keepdims=True), tf.float32)
        self.fine.assign((background - _scaled(_scaled(background, self._size), self._stored))[0])
        sample = _scaled(tf.constant(sample), self._size).numpy()
        for part in {self.layout, self.codec}:
            part.fit(sample)
        squares = self._squares(self.layout.prepare(tf.constant(spaced(sample))))
        self.contrast.assign(tf.reduce_mean(squares, 0) + 1e-5)

    def levels(self) -> tuple[float, float]:
        return self.layout.levels()

    def prepare(self, frames: tf.Tensor, offsets: tf.Tensor | None = None) -> Seen:
        """With `[B, 2]` offsets, it moves each of B windows, so that they cannot be memorised."""
        layout, small = self.layout, _scaled(frames, self._size)
        if offsets is None or self.encoder or layout is not self.codec:
            return Seen(frames, layout.prepare(small))
        return Seen(frames, layout.prepare_shifted(small, offsets))

    def encode(self, seen: Seen) -> tuple[tf.Tensor, tf.Tensor]:
        """The codes, and the landmarks' loss `[N]`.

        A code is `code_size` learned numbers, and then the landmarks' rows and columns. Those pass
        through no layer, which would learn the places that it has seen and not the rest.
        """
        if self.encoder:
            parts = [self.encoder(custom.encoder_input(seen.stored))]
        elif self.layout is self.codec:
            parts = [self.codec.raw_code(self._detail(seen.foreground))]
        else:
            parts = [self.codec.raw_code(self.codec.prepare(_scaled(seen.stored, self._size)))]
        places, blur = [], tf.zeros_like(parts[0][:, 0])
        if self.finder:
            marks = self.finder(seen.foreground)  # It discounts light itself, and more exactly.
            places = tf.unstack(constants.LANDMARK_GAIN * marks.points, axis=1)
            parts, blur = [*parts, marks.code], marks.blur
        return tf.concat([rms_norm(self.code(self.mix(tf.concat(parts, -1)))), *places], -1), blur

    def error(self, state: tf.Tensor, seen: Seen) -> tf.Tensor:
        """The loss `[N]` of drawing frames from `[N, F]` states."""
        drawn = self.codec.decode(state)
        if self.layout is not self.codec:
            drawn = self.layout.prepare(self.codec.restore(drawn))
        shares = np.array([1 - constants.LIGHT_SHARE, constants.LIGHT_SHARE], np.float32)
        weights = constants.BLANK_FRAME_LOSS * shares / self.contrast
        return tf.reduce_sum(weights * self._squares(drawn - seen.foreground), -1)

    def draw(self, state: tf.Tensor) -> tf.Tensor:
        """Frames in the stored units."""
        return _scaled(self.codec.restore(self.codec.decode(state)), self._stored) + self.fine

    def _light(self, x: tf.Tensor) -> tf.Tensor:
        """The weights `[N * colours, waves]` of the smooth waves in some foregrounds."""
        layout = self.layout
        means = tf.matmul(tf.reshape(x, [-1, layout.width]), self._tiles.T / constants.PATCH**2)
        means = tf.transpose(tf.reshape(means, [-1, layout.count, layout.colours]), [0, 2, 1])
        return tf.matmul(tf.reshape(means, [-1, layout.count]), self._waves)

    def _detail(self, x: tf.Tensor) -> tf.Tensor:
        layout = self.layout
        means = tf.matmul(self._light(x), self._waves.T)
        means = tf.transpose(tf.reshape(means, [-1, layout.colours, layout.count]), [0, 2, 1])
        pixels = tf.matmul(tf.reshape(means, [-1, layout.colours]), self._tiles)
        return x - tf.reshape(pixels, [-1, layout.count * layout.width])

    def _squares(self, x: tf.Tensor) -> tf.Tensor:
        """The mean squares `[N, 2]` of the detail and of the light, which sum to that of `x`."""
        weights = tf.reshape(self._light(x), [-1, self.layout.colours * self._waves.shape[1]])
        light = tf.reduce_sum(tf.square(weights), -1) / (self.layout.colours * self.layout.count)
        return tf.stack([tf.reduce_mean(tf.square(x), -1) - light, light], 1)
