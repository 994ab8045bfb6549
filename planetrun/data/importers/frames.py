"""Cameras: rows that are image files, telling images from matrices, and shrinking frames."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from planetrun import images
from planetrun.data.episode import BadEpisode, Header
from planetrun.data.importers import arrays
from planetrun.data.importers.reader import Array

_MAGIC = (b"\xff\xd8\xff", b"\x89PNG\r\n", b"II*\0", b"MM\0*")
Size = tuple[int, int]
FILES = np.dtype(object, metadata={"holds": "bytes"})  # For rows that `decoded` may read.


class Frames:
    """Images that are decoded when read. `read(start, stop, size)` gives `[rows, *size, C]`."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, read: Callable[[int, int, Size], np.ndarray]
    ) -> None:
        self.shape, self.dtype, self.read = shape, np.dtype(dtype), read

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        return self.read(start, stop, (self.shape[1], self.shape[2]))


def decoded(where: object, key: str, array: Array, bgr: bool = False) -> Array:
    """Reads rows that are JPEG, PNG or TIFF files as images, and leaves any other array alone."""
    padded = array.dtype == np.uint8 and len(array.shape) == 2
    ragged = len(array.shape) == 1 and array.dtype.kind in "SVO" and not is_pickled(array)
    if not (padded or ragged) or not array.shape[0]:
        return array
    first: Any = arrays.take(where, array, 0, 1)[0]
    binary = isinstance(first, bytes | np.ndarray | np.void)
    if not binary or not bytes(first).startswith(_MAGIC):
        return array

    def decode(row: int, data: bytes, size: Size | None) -> np.ndarray:
        try:
            full = (like.shape[0], like.shape[1]) if size else None
            return unpack(bytes(data), full, size)[..., :: -1 if bgr else 1]
        except (ValueError, TypeError) as error:
            raise BadEpisode(where, f"row {row} of '{key}' is a bad image ({error}).") from None

    def read(start: int, stop: int, size: Size) -> np.ndarray:
        result = np.empty((stop - start, *size, like.shape[2]), like.dtype)
        for block in range(start, stop, 16):
            for row, data in enumerate(arrays.take(where, array, block, min(block + 16, stop))):
                result[block - start + row] = decode(block + row, data, size)
        return result

    like = decode(0, first, None)
    return Frames((array.shape[0], *like.shape), like.dtype, read)


def unpack(data: bytes, full: Size | None = None, size: Size | None = None) -> np.ndarray:
    """An image file as `[H, W, C]`, shrunk from `full` to `size`. A bad one raises a ValueError."""
    try:
        with Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "TIFF")) as image:
            deep = image.mode.startswith(("I", "F"))
            mode = "F" if deep else "L" if image.mode in ("L", "1") else "RGB"
            if full and image.size[::-1] != full:
                raise ValueError("its size differs from the first one's")
            if size:  # A JPEG file unpacks faster at a fraction of its size.
                image.draft(None, (4 * size[1], 4 * size[0]))
            frame = image if image.mode == mode else image.convert(mode)
            if size and size != full:
                frame = frame.resize(size[::-1], Image.Resampling.BOX)
            return np.atleast_3d(np.asarray(frame))
    except Image.UnidentifiedImageError:
        raise ValueError("it is no JPEG, PNG or TIFF file") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(str(error)) from None


def as_depth(values: np.ndarray) -> np.ndarray:
    """As float32, with zero where a sensor gave NaN or infinity for want of a reading."""
    return np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)


def is_pickled(array: Array) -> bool:
    """h5py marks the object type of its ragged rows, and nothing else is safe to read."""
    return array.dtype.hasobject and not array.dtype.metadata


def looks_like_pictures(rows: np.ndarray) -> bool:
    """Whether `[N, H, W]` has a picture's range, and neighbours that are alike along both axes."""
    values = rows.astype(np.float64)
    if not (values.min() >= 0 and values.max() <= 255):
        return False
    spread = np.abs(values - values.mean(axis=(1, 2), keepdims=True)).mean()
    return all(np.abs(np.diff(values, axis=axis)).mean() <= spread * 0.75 for axis in (1, 2))


class Sizes:
    """Chooses the size at which each camera is stored."""

    def __init__(self, wanted: int | None, stored: Mapping[str, Header]) -> None:
        self._wanted, self._stored = wanted, stored

    def of(self, key: str, size: Size) -> Size:
        kept = not self._wanted and key in self._stored and self._stored[key].shape[:2] == size
        return size if kept else images.stored_size(*size, self._wanted)


def shape_of(array: Array) -> tuple[int, ...]:
    """One image's `[H, W, C]`."""
    return images.channels_last_shape(array.shape[1:], images.layout(array.shape[1:]) or "last")


def read(where: object, key: str, array: Array, rows: range, size: Size) -> np.ndarray:
    """Rows of images as `[rows, *size, C]`. Only one block is ever held at full size."""
    if isinstance(array, Frames):
        return array.read(rows.start, rows.stop, size)
    shape, layout = shape_of(array), images.layout(array.shape[1:]) or "last"
    raw = array.dtype == np.uint8
    result = np.empty((len(rows), *size, shape[2]), np.uint8 if raw else _exact(array, size))
    done, low, high, unit, whole = 0, 0.0, 0.0, True, True
    for block in arrays.blocks(where, array, rows.start, rows.stop):
        block = images.channels_last(block, layout)
        if not raw:
            low, high = np.minimum(low, block.min()), np.maximum(high, block.max())
            if shape[2] != 3 and 0 <= low <= high <= 255:
                unit, whole = (
                    unit and _is_whole(block * np.float32(255)),
                    whole and _is_whole(block),
                )
        if size != shape[:2]:
            block = _shrink(block.astype(result.dtype, copy=False), size)
        result[done : done + len(block)] = block
        done += len(block)
    if raw or "depth" in key.lower() or not 0 <= low <= high <= 255:
        return result
    # Images in 0..1 or 0..255 become bytes if they are RGB, or if that loses nothing.
    if array.dtype.kind in "fb" and high <= 1:
        return np.rint(result * np.float32(255)).astype(np.uint8) if unit else result
    return np.rint(result).astype(np.uint8) if whole else result


def _shrink(block: np.ndarray, size: Size) -> np.ndarray:
    factor, rest = divmod(block.shape[1], size[0])
    if block.dtype == np.uint8 and not rest and 1 < factor <= 256:
        # The same box filter down the rows, at a fraction of Pillow's cost.
        sums = block.reshape(len(block), size[0], factor, *block.shape[2:]).sum(2, np.uint16)
        block = ((sums + factor // 2) // factor).astype(np.uint8)
    return np.stack([images.resize(frame, *size) for frame in block])


def _exact(array: Array, size: Size) -> np.dtype:
    return array.dtype if size == shape_of(array)[:2] else np.dtype(np.float32)


def _is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(np.abs(values - np.rint(values)).max() < 0.01)
