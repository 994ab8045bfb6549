"""Decodes messages of any type, and lists their numbers by the paths of their fields."""

import dataclasses
import fnmatch
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planetrun.data.importers.read.containers.bags.stored import MOST_BYTES, Channel, zstd

Numbers = dict[str, float]  # By path, such as `linear/x`, `position/elbow` or `data[2]`.

_MOST_VALUES = 2**14  # Of an array.
_ZSTD = b"\x28\xb5\x2f\xfd"  # Begins a message that was compressed by itself.
_UNASKED = re.compile(r"covariance|time_from_start")  # Read only where a --key names them.
_OF_JOINTS = re.compile(r"(positions?|velocity|velocities|accelerations|effort)(\[|/(?![xyzw]$))")
_WRAPPERS = re.compile(r"^((pose|twist|wrench|accel)/)+")
_LATEST_START = 60 * 10**9  # A trajectory that starts later has the stamp of another clock.


class Unreadable(Exception):
    """Says why no message of a topic can be read. One that is damaged raises a ValueError."""


def decoder(channel: Channel, folder: Path) -> Callable[[bytes], Any]:
    """`folder` is the bag's. It, or the one above, may hold the definitions that the bag lacks."""
    from rosbags.serde import SerdeError

    if channel.encoding not in ("ros1", "cdr") or not re.fullmatch(r"\w+(/\w+){1,2}", channel.type):
        raise Unreadable(f"it holds {channel.type} as {channel.encoding}, and not ROS messages")
    package, *middle, short = channel.type.split("/")
    name = f"{package}/{middle[0] if middle else 'msg'}/{short}"
    places = (folder, folder.resolve().parent) if not channel.definition else ()
    files = [file for place in places for file in sorted(place.glob("*/msg/*.msg"))]
    beside = tuple(
        (f"{x.parts[-3]}/msg/{x.stem}", x.read_text("utf-8-sig", errors="replace")) for x in files
    )
    store = _types(name, channel.definition, beside)
    parse = store.deserialize_ros1 if channel.encoding == "ros1" else store.deserialize_cdr

    def decode(data: bytes) -> Any:
        try:
            if channel.encoding == "cdr" and data.startswith(_ZSTD):
                data = zstd().ZstdDecompressor().decompress(data, MOST_BYTES)
            return parse(data, name)
        except (SerdeError, zstd().ZstdError, IndexError) as error:
            raise ValueError(str(error)) from None

    return decode


@functools.lru_cache(64)
def _types(name: str, definition: str, beside: tuple[tuple[str, str], ...]) -> Any:
    from rosbags import typesys

    store = typesys.get_typestore(
        typesys.Stores.EMPTY if definition else typesys.Stores.ROS2_HUMBLE
    )
    try:
        found: dict[str, Any] = {}
        for text in re.split(r"={80}\nIDL: .*\n", definition)[1:]:
            found |= typesys.get_types_from_idl(text)
        for kind, text in beside or [(name, definition)] * bool(definition and not found):
            found |= typesys.get_types_from_msg(text, kind)
        store.register({kind: x for kind, x in found.items() if kind not in store.types})
        store.get_msgdef(name)
    except KeyError as error:
        lacking = error.args[0]
        raise Unreadable(
            f"the bag does not define {lacking}. Copy that type's definition into the bag's "
            f"folder or the one above, as {lacking}.msg"
        ) from None
    except (typesys.TypesysError, SyntaxError, RecursionError):
        raise Unreadable(f"the definition of {name} is damaged") from None
    return store


def timed(message: Any, received: int) -> Iterator[tuple[int, Numbers]]:
    """A message's numbers, or each point of a trajectory, with the time from which they hold.

    A point is the target from when the point before it is due.
    """
    if not (hasattr(message, "points") and hasattr(message, "joint_names")):
        yield received, dict(_numbers(message, "", ()))
        return
    stamp = _nanoseconds(message.header.stamp) if hasattr(message, "header") else 0
    due, start = received, stamp if 0 < stamp - received < _LATEST_START else received
    for point in message.points:
        yield due, dict(_numbers(point, "", message.joint_names))
        due = max(due, start + _nanoseconds(point.time_from_start))


def _nanoseconds(time: Any) -> int:
    return int(time.sec * 10**9 + time.nanosec)


def _numbers(value: Any, path: str, joints: Sequence[str]) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float):
        yield path, value
    elif isinstance(value, np.ndarray):
        if len(value) > _MOST_VALUES:
            raise Unreadable(f"its '{path}' has {len(value):,} values, and {_MOST_VALUES:,} fit")
        labels = _labels(path, len(value), tuple(joints))
        yield from zip(labels, value.tolist(), strict=True)
    elif isinstance(value, list):
        frames = [x.child_frame_id for x in value if hasattr(x, "child_frame_id")]
        labels = _labels(path, len(value), tuple(frames or joints))
        for label, item in zip(labels, value, strict=True):
            yield from _numbers(item, label, ())
    elif not isinstance(value, str):
        named = getattr(value, "joint_names", None) or getattr(value, "name", None)
        for field in _fields(value.__class__):
            inner = named if isinstance(named, list) else joints
            yield from _numbers(getattr(value, field), f"{path}/{field}" if path else field, inner)


@functools.cache
def _fields(kind: type) -> list[str]:
    """Those that say something of the robot. A field with a default is a constant."""
    found = (x.name for x in dataclasses.fields(kind) if x.default is dataclasses.MISSING)
    return [name for name in found if name not in ("header", "layout")]


@functools.lru_cache(256)
def _labels(path: str, count: int, joints: tuple[str, ...]) -> list[str]:
    if len(set(joints)) == len(joints) == count:
        return [f"{path}/{joint}" for joint in joints]
    return [f"{path}[{i}]" for i in range(count)]


@functools.lru_cache(256)
def select(paths: tuple[str, ...], field: str) -> tuple[str, ...]:
    """The paths that a --key's field stands for. With no field, those that are usually meant."""
    if field := field.replace(".", "/"):
        return tuple(
            x
            for x in paths
            if f"{x}/".replace(".", "/").startswith((f"{field}/", f"{field}["))
            or fnmatch.fnmatchcase(x, field)
        )
    usual = tuple(path for path in paths if not _UNASKED.search(path))
    if usual and all(map(_OF_JOINTS.match, usual)):  # Positions, unless only the next are sent.
        return select(usual, re.split(r"[/\[]", usual[0])[0])
    return usual


def column_names(paths: Sequence[str]) -> tuple[str, ...]:
    """Joints by their own names, and fields as `linear.x`. A plain array's columns have none."""
    if all(re.fullmatch(r"data(\[\d+\])?", path) for path in paths):
        return ()
    if all(re.match(r"positions?/(?![xyz]$)", path) for path in paths):
        return tuple(path.partition("/")[2] for path in paths)
    return tuple(_WRAPPERS.sub("", path).replace("/", ".") for path in paths)
