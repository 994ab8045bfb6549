"""PlaNet's published encoder and decoder, as an image codec like the one in `frames`."""

import numpy as np
import tensorflow as tf

from planetrun.config.settings import ModelSettings
from planetrun.model import blocks
from planetrun.model.layers import Dense, Maker, product
from planetrun.model.patches import channel_span, resize
from planetrun.observations import ObservationSpec


class Conv(tf.Module):
    """A convolution with stride 2, no padding and ReLU."""

    def __init__(self, maker: Maker, inputs: int, outputs: int, size: int, name: str) -> None:
        super().__init__()
        shape = (size, size, inputs, outputs)
        self.kernel = maker.weights(shape, size * size * inputs, 2**0.5, f"{name}/kernel")
        self.bias = tf.Variable(np.zeros(outputs, np.float32), name=f"{name}/bias")
        self._dtype = maker.dtype

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        x = product(lambda x, w: tf.nn.conv2d(x, w, 2, "VALID"), x, self.kernel, self._dtype)
        return tf.nn.relu(tf.nn.bias_add(x, self.bias))

    def on_blocks(self, x: tf.Tensor, block: int = 1) -> tf.Tensor:
        x = blocks.conv(x, self.kernel, block)
        return tf.nn.relu(tf.nn.bias_add(x, tf.tile(self.bias, [block**2])))


class TransposedConv(tf.Module):
    """A transposed convolution with stride 2 and no padding, on square inputs."""

    def __init__(
        self, maker: Maker, inputs: int, outputs: int, size: int, name: str, gain: float = 1.0
    ) -> None:
        super().__init__()
        shape = (size, size, outputs, inputs)
        self.kernel = maker.weights(shape, size * size * inputs / 4, gain, f"{name}/kernel")
        self.bias = tf.Variable(np.zeros(outputs, np.float32), name=f"{name}/bias")
        self._dtype = maker.dtype

    def __call__(self, x: tf.Tensor) -> tf.Tensor:
        return tf.nn.bias_add(product(self._spread, x, self.kernel, self._dtype), self.bias)

    def on_blocks(self, x: tf.Tensor, block: int = 1) -> tf.Tensor:
        x = blocks.conv_transpose(x, self.kernel, block)
        return tf.nn.bias_add(x, tf.tile(self.bias, [4 * block**2]))

    @staticmethod
    def _spread(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        size, _, outputs, inputs = kernel.shape
        side = 2 * (x.shape[1] - 1) + size
        if x.shape[1] == 1:
            flat = tf.matmul(x[:, 0, 0], tf.reshape(kernel, [-1, inputs]), transpose_b=True)
            return tf.reshape(flat, [-1, size, size, outputs])
        return tf.nn.conv2d_transpose(x, kernel, [tf.shape(x)[0], side, side, outputs], 2, "VALID")


class ConvCodec(tf.Module):
    """PlaNet's convolutions on 64x64 images of 5 bits, to which other sizes are resized."""

    def __init__(
        self, maker: Maker, spec: ObservationSpec, model: ModelSettings, features: int, name: str
    ) -> None:
        super().__init__()
        self._spec, self._blocked = spec, maker.blocked
        colours, c = spec.shape[2], model.channels
        self.low = tf.Variable(np.zeros(colours, "f"), trainable=False, name=f"{name}/low")
        self.span = tf.Variable(np.ones(colours, "f"), trainable=False, name=f"{name}/span")
        widths = [colours, c, 2 * c, 4 * c, 8 * c]
        layers = range(0 if ":" in model.encoder else 4)
        self.down = [Conv(maker, widths[i], widths[i + 1], 4, f"{name}/down{i}") for i in layers]
        self.raw_size = 32 * c
        self.expand = Dense(maker, features, 32 * c, f"{name}/expand")
        self.up = [
            TransposedConv(maker, 32 * c, 4 * c, 5, f"{name}/up0", gain=3.0),
            TransposedConv(maker, 4 * c, 2 * c, 5, f"{name}/up1"),
            TransposedConv(maker, 2 * c, c, 6, f"{name}/up2"),
            TransposedConv(maker, c, colours, 6, f"{name}/up3", gain=0.3),
        ]

    def fit(self, sample: np.ndarray) -> None:
        self.span.assign(channel_span(sample))
        if sample.dtype != np.uint8:
            self.low.assign(sample.min(axis=(0, 1, 2)))

    def levels(self) -> tuple[float, float]:
        """The lowest and about the highest value of the frames that it was fitted to."""
        return self.low.numpy().min(), max(self.low.numpy().max(), self.span.numpy().max())

    def prepare(self, frames: tf.Tensor, dither: tf.Tensor | float = 0.5) -> tf.Tensor:
        """`dither` in 0..1 spreads each of the 32 levels over its bin."""
        x = tf.cast(resize(frames, 64, 64), tf.float32)
        if self._spec.dtype == "uint8":
            x = (tf.floor(x / 8) + dither) / 32 - 0.5
        else:
            x = (x - self.low) / self.span - 0.5
        return tf.reshape(x, [-1, 64 * 64 * self._spec.shape[2]])

    def restore(self, x: tf.Tensor) -> tf.Tensor:
        frames = (tf.reshape(x, [-1, 64, 64, self._spec.shape[2]]) + 0.5) * self.span + self.low
        return resize(frames, *self._spec.shape[:2])

    def raw_code(self, x: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(x, [-1, 64, 64, self._spec.shape[2]])
        if self._blocked:
            # The first layer gives 30 of its 31 rows and columns. The second never reads the last.
            x = self.down[1].on_blocks(self.down[0].on_blocks(blocks.split(x, 4), 2))
            for layer in self.down[2:]:
                x = layer.on_blocks(blocks.group(x))
            x = blocks.join(x, 1)
        else:
            # oneDNN takes a kernel that is hundreds of times slower for a batch of one.
            x = tf.concat([x, x[:1]], 0)
            for layer in self.down:
                x = layer(x)
            x = x[:-1]
        return tf.reshape(x, [-1, self.raw_size])

    def decode(self, features: tf.Tensor) -> tf.Tensor:
        x = tf.reshape(self.expand(features), [-1, 1, 1, self.raw_size])
        x = tf.nn.relu(self.up[0](x))
        if self._blocked:
            x = blocks.ungroup(tf.nn.relu(self.up[1].on_blocks(blocks.split(x, 1))))
            # The last row and column are padding. tf.slice has a quicker gradient than indexing.
            x = tf.slice(x, [0, 0, 0, 0], [13, 13, -1, -1])
            x = blocks.join(self.up[3].on_blocks(tf.nn.relu(self.up[2].on_blocks(x)), 2), 4)
        else:
            for layer in self.up[1:-1]:
                x = tf.nn.relu(layer(x))
            x = self.up[-1](x)
        return tf.reshape(x, [-1, 64 * 64 * self._spec.shape[2]])
