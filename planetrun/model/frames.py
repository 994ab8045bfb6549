"""The encoder and decoder for images that preset `fast` uses.

An image codec has `prepare` (stored images to its own normalised layout), `raw_code`, `decode` (to
that layout) and `restore` (back to images). The loss is taken in the layout, to save two shuffles.
"""

import numpy as np
import tensorflow as tf

from planetrun.config.settings import ModelSettings
from planetrun.model import constants
from planetrun.model.layers import Dense, Maker, scale_gradient
from planetrun.model.patches import Patches
from planetrun.observations import ObservationSpec


def keypoint_features(moments: list[tf.Tensor]) -> list[tf.Tensor]:
    """From weighted sums of 1, y, x, yy, xx and yx to a mass, a centre and a spread."""
    mass, *sums = moments
    y, x, yy, xx, yx = (total / (mass + constants.LEAST_MASS) for total in sums)
    places = [constants.PLACE_GAIN * place for place in (y, x)]
    spreads = [constants.SPREAD_GAIN * s for s in (yy - y * y, xx - x * x, yx - y * x)]
    return [constants.MASS_GAIN * tf.math.log1p(mass), *places, *spreads]


class PatchCodec(Patches):
    """Dense layers on 4x4 patches, through keypoints, a feature map, or both.

    Keypoints make the position of a small object linear in the code. The feature map carries
    what they cannot: texture, and bodies whose parts look alike.
    """

    def __init__(
        self, maker: Maker, spec: ObservationSpec, model: ModelSettings, features: int, name: str
    ) -> None:
        super().__init__(spec, name)
        self._model = model

        points, channels, wide = model.keypoints, model.channels, 2 * model.hidden_size
        cells, cell = self.count // 4, max(1, channels // 2)
        self.raw_size = 0
        if ":" not in model.encoder:
            # Without a bias, so that the background has no activation to pull the keypoints to it.
            self.stem = Dense(maker, self.width, channels, f"{name}/stem", tf.nn.relu, bias=False)
            if model.encoder != "patches":
                self.raw_size += 6 * channels
            if model.encoder != "keypoints":
                self.merge = Dense(maker, 4 * channels, cell, f"{name}/merge", tf.nn.relu)
                self.summary = Dense(maker, cells * cell, wide // 4, f"{name}/summary", norm=True)
                self.raw_size += wide // 4

        self.trunk = maker.hidden(features, wide, f"{name}/trunk")
        if model.decoder != "patches":
            self.points = Dense(maker, wide, 2 * points, f"{name}/points", gain=2.0)
            self.paint = Dense(maker, points, channels, f"{name}/paint", gain=1.4)
        if model.decoder != "keypoints":
            self.expand = Dense(maker, wide, cells * cell, f"{name}/expand", tf.nn.relu)
            self.split = Dense(maker, cell, 4 * channels, f"{name}/split", gain=0.1)
        self.pixels = Dense(maker, channels, self.width, f"{name}/pixels", gain=0.1)

    def raw_code(self, x: tf.Tensor) -> tf.Tensor:
        model = self._model
        stem, parts = self.stem(tf.reshape(x, [-1, self.width])), []
        if model.encoder != "patches":
            parts += self._keypoints(tf.reshape(stem, [-1, self.count, model.channels]))
        if model.encoder != "keypoints":
            cells = self.merge(tf.reshape(stem, [-1, 4 * model.channels]))
            parts.append(self.summary(tf.reshape(cells, [-1, self.summary.kernel.shape[0]])))
        return tf.concat(parts, -1)

    def _keypoints(self, stem: tf.Tensor) -> list[tf.Tensor]:
        """The mass, centre and spread of each channel of `[N, patches, C]`, as six `[N, C]`."""
        return keypoint_features(self.moments(stem))

    def decode(self, features: tf.Tensor) -> tf.Tensor:
        model = self._model
        trunk, parts = self.trunk(features), []
        if model.decoder != "patches":
            # Kept inside the image, because a blob that leaves it gets no gradient to come back.
            points = tf.tanh(constants.POINT_GAIN * self.points(trunk))
            points = tf.reshape(points, [-1, 2, model.keypoints])
            parts.append(self.paint(tf.reshape(self._blobs(points), [-1, model.keypoints])))
        if model.decoder != "keypoints":
            if model.decoder == "both":
                trunk = scale_gradient(trunk, model.map_gradient)
            cells = tf.reshape(self.expand(trunk), [-1, self.split.kernel.shape[0]])
            parts.append(self.split(cells))
        # Added as whole frames. Right after a dense layer, oneDNN's fusion of the sum fails and
        # takes every other graph optimization with it.
        hidden = tf.add_n([tf.reshape(p, [-1, self.count * model.channels]) for p in parts])
        pixels = self.pixels(tf.reshape(tf.nn.relu(hidden), [-1, model.channels]))
        return tf.reshape(pixels, [-1, self.count * self.width])

    def _blobs(self, points: tf.Tensor) -> tf.Tensor:
        """A Gaussian `[N, patches, K]` around each of `[N, 2, K]` points."""
        # Broadcasting over all patches is slow, so a product adds each row's term to each
        # column's. Its weights are exact, and nothing cancels, so bfloat16 and TF32 can do it.
        terms, picks = [], []
        for centre, places in zip(tf.split(points, 2, 1), self.grid.T, strict=True):
            lines = np.unique(places)
            terms.append(tf.square((centre - lines[:, None]) / constants.BLOB_WIDTH))
            picks.append(places[:, None] == lines)
        return tf.exp(tf.matmul(-0.5 * np.hstack(picks).astype("f"), tf.concat(terms, 1)))
