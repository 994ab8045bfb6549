"""The one way in for observations: what is accepted, and how it is stored."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from planetrun import images
from planetrun.errors import PlanetrunError


class ObservationSpec(BaseModel, frozen=True, extra="forbid"):
    """One observation key: how it is stored, and what the env gives for it."""

    kind: Literal["image", "vector"]
    shape: tuple[int, ...]
    dtype: Literal["uint8", "float32"]
    raw_shape: tuple[int, ...]
    # Takes the env's pixel values to 0..255, where they are stored as uint8.
    gain: float = 1.0
    # The first value of a Discrete observation, which is stored one-hot.
    start: int | None = None

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    def describe(self) -> str:
        return f"{self.dtype} {list(self.shape)}"

    def convert(self, key: str, raw: Any) -> np.ndarray:
        """Copies one observation from the env's form into the stored form."""
        value = np.asarray(raw)
        if value.dtype.kind not in "buif":
            raise PlanetrunError(f"Observation '{key}' holds {value.dtype}, not numbers.")
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise PlanetrunError(f"Observation '{key}' holds NaN or infinity. Make it finite.")
        if self.kind == "image":
            return self._convert_image(key, value)
        if value.shape == self.shape and (self.start is None or self.size > 1):
            return value.astype(np.float32)
        if value.size != np.prod(self.raw_shape):
            raise self._wrong_shape(key, value)
        if self.start is not None:
            return (np.arange(self.size) == value.item() - self.start).astype(np.float32)
        return value.astype(np.float32).reshape(self.shape)

    def _convert_image(self, key: str, value: np.ndarray) -> np.ndarray:
        image = images.as_image(value)
        if image is None or image.shape[2] != self.shape[2]:
            raise self._wrong_shape(key, value)
        if self.dtype == "uint8" and image.dtype != np.uint8:
            image = np.clip(np.rint(image * self.gain), 0, 255)
        return images.resize(image.astype(self.dtype, copy=False), self.shape[0], self.shape[1])

    def _wrong_shape(self, key: str, value: np.ndarray) -> PlanetrunError:
        return PlanetrunError(
            f"Observation '{key}' should be {'an image' if self.kind == 'image' else 'a vector'} "
            f"of shape {list(self.raw_shape)}, but has shape {list(value.shape)}."
        )
