"""Decodes a camera's frames by their numbers, straight to the size at which they are stored."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from planetrun import images
from planetrun.data.episode import BadEpisode
from planetrun.data.importers.frames import Frames, Size
from planetrun.data.importers.read.containers import lfs

_SEEK_FRAMES = 60  # A frame that is further ahead is sought, not decoded up to.


class Video:
    """An open MP4 file. Episodes that share it are decoded in one pass."""

    def __init__(self, path: Path) -> None:
        import av

        self.path = path
        lfs.refuse_pointer(path)
        if not path.exists():
            raise BadEpisode(path, "it is missing.")
        try:
            self._open()
            packets = [
                (packet.pts, packet.is_keyframe)
                for packet in self._container.demux(self._stream)
                if packet.size and packet.pts is not None and not packet.is_discard
            ]
            self._container.close()
            self._open()
        except (av.FFmpegError, IndexError) as error:
            raise BadEpisode(path, f"it is truncated or no MP4 video ({error}).") from None
        layout = self._stream.format
        if not packets or layout is None:
            self.close()
            raise BadEpisode(path, "it has no frames that can be decoded.")
        self._ticks = np.sort([tick for tick, _ in packets])
        self._keys = np.sort([tick for tick, key in packets if key])
        self.times = (self._ticks - self._ticks[0]) * float(self._stream.time_base)  # Seconds.
        self.truncated: bool = self._stream.frames > len(packets)
        self.bits: int = layout.components[0].bits
        self.grey = len(layout.components) == 1
        self._shrink, self._to_rgb = (av.video.reformatter.VideoReformatter() for _ in range(2))

    def _open(self) -> None:
        import av

        self._container = av.open(str(self.path), format="mp4")
        self._stream: Any = self._container.streams.video[0]
        self._stream.thread_type = "AUTO"
        self._decoded: Iterator[Any] = self._container.decode(self._stream)
        self._number: int | None = -1  # Of `_frame`. None where the decoder's place is unknown.
        self._frame: Any = None

    def close(self) -> None:
        self._container.close()

    def colours(self, numbers: np.ndarray) -> Frames:
        """Those frames as uint8 RGB."""

        def convert(frame: Any, size: Size) -> np.ndarray:
            if size != (frame.height, frame.width):
                # Scaling straight to RGB would leave the colours at half the new width.
                frame = self._shrink.reformat(frame, *size[::-1], "yuv444p", interpolation="AREA")
            return self._to_rgb.reformat(frame, format="rgb24").to_ndarray()

        return self._frames(numbers, 3, np.dtype(np.uint8), convert)

    def levels(self, numbers: np.ndarray, meanings: np.ndarray) -> Frames:
        """Those frames of a video of 9 to 16 bits, as one float channel of `meanings[level]`."""

        def convert(frame: Any, size: Size) -> np.ndarray:
            # The plane is read as it is, since converting it could rescale its range.
            plane, kind = frame.planes[0], ">u2" if frame.format.is_big_endian else "<u2"
            stored = np.frombuffer(plane, kind).reshape(frame.height, -1)[:, : frame.width, None]
            return images.resize(meanings.take(stored, mode="clip").astype(np.float32), *size)

        return self._frames(numbers, 1, np.dtype(np.float32), convert)

    def _frames(
        self,
        numbers: np.ndarray,
        channels: int,
        dtype: np.dtype,
        convert: Callable[[Any, Size], np.ndarray],
    ) -> Frames:
        def read(start: int, stop: int, size: Size) -> np.ndarray:
            result = np.empty((stop - start, *size, channels), dtype)
            for row, number in enumerate(numbers[start:stop].tolist()):
                result[row] = convert(self._find(number), size)
            return result

        shape = (len(numbers), self._stream.height, self._stream.width, channels)
        return Frames(shape, dtype, read)

    def _find(self, number: int) -> Any:
        import av

        if number == self._number:
            return self._frame
        tick = int(self._ticks[number])
        near = self._number is not None and 0 < number - self._number <= _SEEK_FRAMES
        self._number = None
        try:
            frame = self._decode_to(tick) if near else self._seek(tick)
        except av.FFmpegError as error:
            raise BadEpisode(self.path, f"its frame {number} is damaged ({error}).") from None
        if frame is None:
            raise BadEpisode(self.path, f"its frame {number} cannot be decoded.")
        self._number, self._frame = number, frame
        return frame

    def _seek(self, tick: int) -> Any:
        """Starts ever earlier, since a seek can land late.

        Where frames are reordered, as in HEVC, those shown just before a key frame are stored
        after it, and cannot be decoded from it.
        """
        key = int(self._keys.searchsorted(tick, "right")) - 1
        for back in (1, 4, 16):
            if key > back:
                self._container.seek(int(self._keys[key - back]), stream=self._stream)
                self._decoded = self._container.decode(self._stream)
                if (frame := self._decode_to(tick)) is not None:
                    return frame
        self.close()
        self._open()
        self._number = None
        return self._decode_to(tick)

    def _decode_to(self, tick: int) -> Any:
        frame = next((x for x in self._decoded if x.pts is not None and x.pts >= tick), None)
        return frame if frame is not None and frame.pts == tick else None
