"""The records of a ROS 1 bag, version 2.0: a header of `name=value` fields, and then data."""

import contextlib
import re
import struct

from planetrun.data.importers.read.containers.bags.stored import Channel
from planetrun.data.importers.read.containers.records import MALFORMED, Data, Record

MAGIC = b"#ROSBAG V2.0\n"
MARK = re.compile(rb"(?s)..\0\0.\0\0\0[a-z_]{2,11}=")
_MESSAGE, _CHUNK, _CONNECTION = b"\2", b"\5", b"\7"


def record(data: Data, at: int) -> Record:
    (size,) = struct.unpack("<I", data[at : at + 4])
    if size >= 2**16:
        raise ValueError("No header is that long.")
    head, start = data[at + 4 : at + size + 8], at + size + 8
    fields, stop = _fields(head[:size]), start + struct.unpack("<I", head[size:])[0]
    kind, said = "other", dict[str, int | str]()
    if fields["op"] == _MESSAGE:
        seconds, nanoseconds = struct.unpack("<II", fields["time"])
        kind, said = "message", {"channel": _number(fields["conn"])}
        said["time"] = seconds * 10**9 + nanoseconds
    elif fields["op"] == _CONNECTION:
        kind, said = "channel", {"id": _number(fields["conn"]), "topic": fields["topic"].decode()}
    elif fields["op"] == _CHUNK and fields["compression"] == b"none":
        stop = start  # Its records are read as if they stood in the file.
    elif fields["op"] == _CHUNK:
        stop = stop if stop > start else len(data) + 1  # The recorder was still writing it.
        kind, said = "chunk", {"compression": fields["compression"].decode()}
        said["size"] = _number(fields["size"])
    return Record(kind, start, stop, stop, said)


def is_closed(data: Data) -> bool:
    """Whether the bag's header points at an index that is there."""
    with contextlib.suppress(*MALFORMED):
        header = record(data, len(MAGIC))
        fields = _fields(data[len(MAGIC) + 4 : header.start - 4])
        return 0 < _number(fields["index_pos"]) <= len(data)
    return False


class Channels:
    def read(self, record: Record, body: bytes) -> dict[int, Channel]:
        said = {name: value.decode(errors="replace") for name, value in _fields(body).items()}
        topic, kind = str(record.fields["topic"]), said["type"]
        return {int(record.fields["id"]): Channel(topic, kind, "ros1", said["message_definition"])}


def _fields(header: bytes) -> dict[str, bytes]:
    fields, at = {}, 0
    while at < len(header):
        stop = at + 4 + struct.unpack_from("<I", header, at)[0]
        name, value = header[at + 4 : stop].split(b"=", 1)
        fields[name.decode()], at = value, stop
    if at != len(header):
        raise ValueError("A field is longer than its header.")
    return fields


def _number(value: bytes) -> int:
    return int.from_bytes(value, "little")
