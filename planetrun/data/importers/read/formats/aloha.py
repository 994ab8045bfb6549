"""ALOHA and ACT: an episode a file, whose cameras are plain frames or rows of padded JPEG files."""

from collections.abc import Iterator

from planetrun.data.importers import frames
from planetrun.data.importers.options import Options
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.reader import Log


def recognises(file: Opened, options: Options) -> bool:
    keys = file.arrays.keys()
    cameras = any(key.startswith("observations/images/") for key in keys)
    return keys >= {"action", "observations/qpos"} and (cameras or "sim" in file.attributes)


def read(file: Opened, options: Options) -> Iterator[Log]:
    where, found, given = str(file.path), dict(file.arrays), options.named(file.arrays)
    for key in found:
        if key.startswith("observations/images/") and given.get(key) != "":
            # Its RGB frames went to OpenCV's encoder, which took them for BGR.
            found[key] = frames.decoded(where, key, found[key], bgr=True)
    keys = {"compress_len": ""}
    if "base_action" in found and "action" not in {*given, *given.values()}:
        keys |= {"action": "action", "base_action": "action"}  # Mobile ALOHA's wheels.
    yield Log(where, found, "after", keys=keys, ends=_rows(file))


def _rows(file: Opened) -> tuple[int, ...] | None:
    return file.arrays["action"].shape[:1] if "action" in file.arrays else None
