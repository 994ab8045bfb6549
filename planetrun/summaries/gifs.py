"""Lays out videos and encodes them as GIFs, without TensorFlow or ffmpeg."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

_BORDER = 2


def to_rgb(video: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Makes `[T, H, W, C]` of any type and channels viewable, as uint8 `[T, H, W', 3]`.

    Channels past the last RGB triple, such as depth, stand beside it in grey. Float values are
    stretched over the range that they have in `like`, which defaults to the video itself.
    """
    like = video if like is None else like
    channels = video.shape[-1]
    coloured = channels // 3 * 3
    groups = [slice(i, i + 3) for i in range(0, coloured, 3)]
    panels = []
    for group in groups + [slice(i, i + 1) for i in range(coloured, channels)]:
        panel = video[..., group]
        if like.dtype != np.uint8:
            low, high = like[..., group].min(), like[..., group].max()
            panel = (panel - low) * (255 / max(high - low, 1e-8))
        if panel.dtype != np.uint8:
            panel = np.clip(np.rint(panel), 0, 255).astype(np.uint8)
        panels.append(np.broadcast_to(panel, (*panel.shape[:-1], 3)))
    return np.concatenate(panels, axis=2)


def bars(vectors: np.ndarray, like: np.ndarray | None = None) -> np.ndarray:
    """Draws `[T, D]` as bars for the first 64 dimensions, each scaled to its range in `like`."""
    like = (vectors if like is None else like)[:, :64]
    low, span = like.min(axis=0), np.maximum(np.ptp(like, axis=0), 1e-6)
    heights = 4 + 56 * (vectors[:, :64] - low) / span
    width = 64 // heights.shape[1]
    filled = np.repeat(np.arange(64, 0, -1)[:, None] <= heights[:, None], width, axis=2)
    if width > 2:
        filled[:, :, ::width] = False
    return np.array([[24, 28, 36], [86, 180, 233]], np.uint8).take(filled, axis=0)


def comparison(truth: np.ndarray, prediction: np.ndarray, across: bool = False) -> np.ndarray:
    """Joins two RGB videos and their difference, in which mid-grey is no error."""
    error = ((prediction.astype(np.int16) - truth + 255) // 2).astype(np.uint8)
    panels = [truth, prediction, error]
    return side_by_side(panels) if across else np.concatenate(panels, axis=1)


def side_by_side(videos: Sequence[np.ndarray]) -> np.ndarray:
    """Joins RGB videos of any lengths and sizes. An ended one holds its last frame, dimmed."""
    length, height = (max(video.shape[axis] for video in videos) for axis in (0, 1))
    width = sum(video.shape[2] + _BORDER for video in videos) - _BORDER
    sheet, left = np.full((length, height, width, 3), 255, np.uint8), 0
    for video in videos:
        place = sheet[:, : video.shape[1], left : left + video.shape[2]]
        place[: len(video)], place[len(video) :] = video, video[-1] // 2
        left += video.shape[2] + _BORDER
    return sheet


def encode_gif(video: np.ndarray, fps: float = 12, zoom: int = 1) -> bytes:
    """Encodes uint8 `[T, H, W, 3]` as a GIF that loops."""
    # One palette for all frames is several times faster than one for each, and does not flicker.
    strip = Image.fromarray(video.reshape(-1, *video.shape[2:]))
    strip = strip.quantize(256, Image.Quantize.FASTOCTREE)
    height, width = video.shape[1:3]
    frames = [strip.crop((0, t * height, width, (t + 1) * height)) for t in range(len(video))]
    if zoom > 1:
        size = (width * zoom, height * zoom)
        frames = [frame.resize(size, Image.Resampling.NEAREST) for frame in frames]
    buffer = io.BytesIO()
    frames[0].save(
        buffer,
        "GIF",
        save_all=True,
        append_images=frames[1:],
        duration=round(1000 / fps),
        loop=0,
        optimize=False,
    )
    return buffer.getvalue()


def encode_png(image: np.ndarray) -> bytes:
    """Encodes uint8 `[H, W, 3]`."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
