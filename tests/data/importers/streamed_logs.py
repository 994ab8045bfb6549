"""Writes ROS bags with the `rosbags` package, and RLDS shards with TensorFlow."""

import functools
import json

import numpy as np
import tensorflow as tf
from rosbags import rosbag1, rosbag2, typesys
from rosbags.interfaces import Nodetype

EPOCH = 1_700_000_000 * 10**9
STORAGES = ("ros1", "sqlite3", "mcap")


@functools.cache
def types(ros1):
    store = typesys.get_typestore(typesys.Stores["ROS1_NOETIC" if ros1 else "ROS2_HUMBLE"])
    definition = "uint8 OPEN=1\nfloat32 width\nfloat32[2] forces"
    store.register(typesys.get_types_from_msg(definition, "hand_msgs/msg/Grip"))
    return store


def message(store, kind, given):
    """A message whose fields are blank unless `given` has them."""

    def value(description, said):
        node, detail = description
        if node == Nodetype.NAME:
            return message(store, detail, said or {})
        if node == Nodetype.BASE:
            return said or ("" if detail[0] == "string" else 0)
        (inner, name), length = detail
        if inner == Nodetype.BASE and name[0] != "string":
            return np.array(np.zeros(length) if said is None else said, name[0])
        return [value((inner, name), item) for item in said or ()]

    return store.types[kind](*(value(x, given.get(name)) for name, x in store.fielddefs[kind][1]))


def write_bag(path, sent, storage="mcap", compression=None, ordered=True):
    """`sent` lists each message's second, topic, type and fields. Gives the file of messages."""
    store = types(storage == "ros1")
    if storage == "ros1":
        writer, serialize = rosbag1.Writer(path), store.serialize_ros1
        writer.chunk_threshold = 4096
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        plugin, serialize = rosbag2.StoragePlugin[storage.upper()], store.serialize_cdr
        writer = rosbag2.Writer(path, version=9, storage_plugin=plugin)
        if compression:
            mode = rosbag2.CompressionMode[compression]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    with writer:
        links = {}
        for second, topic, kind, fields in sorted(sent, key=lambda x: x[0] * ordered):
            kind = kind.replace("/", "/msg/")
            if topic not in links:
                links[topic] = writer.add_connection(topic, kind, typestore=store)
            data = serialize(message(store, kind, fields), kind)
            writer.write(links[topic], EPOCH + round(second * 1e9), bytes(data))
    return path if storage == "ros1" else next(x for x in path.iterdir() if x.suffix != ".yaml")


def array(second, topic, values):
    return second, topic, "std_msgs/Float64MultiArray", {"data": values}


def arm_bag(path, run, storage):
    """An arm that is commanded just after each of its joint states."""
    states = ({"name": list("abc"), "position": x} for x in run.state)
    sent = [(n / 30, "/joint_states", "sensor_msgs/JointState", x) for n, x in enumerate(states)]
    sent += [array(n / 30 + 0.001, "/commands", x) for n, x in enumerate(run.action)]
    write_bag(path, sent, storage)


def feature(value):
    """What features.json says of a step's value. Bytes are an image file."""
    if isinstance(value, dict):
        return {"featuresDict": {"features": {k: feature(x) for k, x in value.items()}}}
    if isinstance(value[0], bytes | str):
        image = {"image": {"shape": {"dimensions": ["-1", "-1", "3"]}, "dtype": "uint8"}}
        return {"text": {}} if isinstance(value[0], str) else image
    value = np.asarray(value)
    shape = {"dimensions": list(map(str, value.shape[1:]))} if value.ndim > 1 else {}
    return {"tensor": {"shape": shape, "dtype": value.dtype.name, "encoding": "none"}}


def leaves(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}/")
        else:
            yield f"{prefix}{key}", np.asarray(value, object if type(value[0]) is bytes else None)


def write_rlds(root, episodes, shards=1, **described):
    """An episode has `steps`, and may have other entries. `described` overrides step features."""
    root.mkdir(parents=True)
    features = feature(episodes[0])
    steps = features["featuresDict"]["features"]
    steps["steps"]["featuresDict"]["features"] |= described
    steps["steps"] = {"sequence": {"feature": steps["steps"], "length": "-1"}}
    (root / "features.json").write_text(json.dumps(features))
    parts = np.array_split(episodes, shards)
    splits = [{"name": "train", "shardLengths": [str(len(part)) for part in parts]}]
    (root / "dataset_info.json").write_text(json.dumps({"splits": splits}))
    for number, part in enumerate(parts):
        with tf.io.TFRecordWriter(f"{root}/arm-train.tfrecord-{number:05}-of-{shards:05}") as file:
            for episode in part:
                example = tf.train.Example()
                for key, values in leaves(episode):
                    slot, flat = example.features.feature[key], values.ravel().tolist()
                    if values.dtype.kind in "OU":
                        slot.bytes_list.value.extend(map(tf.compat.as_bytes, flat))
                    elif values.dtype.kind == "f":
                        slot.float_list.value.extend(flat)
                    else:
                        slot.int64_list.value.extend(map(int, flat))
                file.write(example.SerializeToString())
    return root


def rlds_episode(run, terminal=False, **steps):
    """The last step's action and reward are rubbish, as RLDS allows."""
    rows = np.arange(len(run.state))
    usual = {
        "observation": {"state": run.state},
        "action": np.vstack([run.action, np.full((1, 3), 99, np.float32)]),
        "reward": np.append(run.reward, np.float32(99)),
        "discount": np.ones(len(rows), np.float32),
        "is_first": rows == 0,
        "is_last": rows == rows[-1],
        "is_terminal": (rows == rows[-1]) & terminal,
    }
    return {"steps": usual | steps}
