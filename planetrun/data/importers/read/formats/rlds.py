"""RLDS, as Open X-Embodiment is published: `features.json`, and TFRecord shards of episodes.

A step's action and reward follow its observation. The step marked `is_last` holds the final
observation, and its action means nothing.
"""

import contextlib
import io
import itertools
import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays, frames, names
from planetrun.data.importers.options import Options, natural
from planetrun.data.importers.read.containers import lfs, tfrecord
from planetrun.data.importers.read.containers.opened import require
from planetrun.data.importers.reader import Array, Log

_SHARD = re.compile(r"[^.].*-(\w+)\.tfrecord(?:-(\d+)(?:-of-\d+)?)?")  # Its split and its number.
# In the order in which they are trusted.
_TASKS = ("language_instruction", "natural_language_instruction", "instruction", "task")
_SUCCESS = re.compile(r"(episode_metadata/)?(is_)?success")
_UNUSED = re.compile(
    r"(.*/)?(\w*language_embedding\w*|terminate_episode)|is_first|is_last|discount"
)


class _Feature(NamedTuple):
    kind: str  # "image", "text", or how a tensor is stored: "none", "bytes" or "zlib".
    shape: tuple[int, ...] = ()  # With -1 where it varies.
    dtype: str = "string"


class Rlds:
    def __init__(self, options: Options) -> None:
        self._options = options

    def claims(self, path: Path) -> bool:
        """A data set's folder or one of its shards, even if features.json is lost or cut off."""
        described = (path if path.is_dir() else path.parent) / "features.json"
        if not _shards(path):
            return False
        with contextlib.suppress(OSError, ValueError):
            return '"steps"' in json.dumps(json.loads(described.read_bytes()))
        return not path.is_dir() and "tfrecord-" in path.name

    def read(self, path: Path) -> Iterator[Log | BadEpisode]:
        require("google_crc32c", path)
        folder, shards = path if path.is_dir() else path.parent, _shards(path)
        features, stated = _described(folder / "features.json"), _shard_lengths(folder)
        notes, total = [], sum(shard.stat().st_size for shard in shards) or 1
        if path.is_dir() and (absent := stated.keys() - set(map(_place, shards))):
            notes.append(f"{path} lacks {len(absent):,} of its {len(stated):,} shards.")
        if len(splits := sorted({split for split, _ in map(_place, shards)})) > 1:
            notes.append(
                f"The splits {' and '.join(splits)} were all read. For one, name its shards, as "
                f"in {path}/*-{splits[0]}.tfrecord*."
            )
        for shard in shards:
            count, whole = 0, True
            try:
                lfs.refuse_pointer(shard)
                for example in tfrecord.examples(shard, self._options.max_episode_mb):
                    if isinstance(example, BadEpisode):
                        whole = False
                        yield example
                        continue
                    share = sum(map(len, example.values())) / total
                    where, count = f"{shard} (episode {count})", count + 1
                    yield from self._logs(
                        Log(where, {}, notes=notes, share=share), example, features
                    )
            except (BadEpisode, PermissionError) as error:
                yield BadEpisode(shard, getattr(error, "reason", "it may not be read."))
            else:
                if whole and count < (listed := stated.get(_place(shard), 1)):
                    reason = f"it is cut off after {count} of its {listed} episodes."
                    yield BadEpisode(f"part of {shard}", reason)

    def _logs(
        self, log: Log, example: tfrecord.Example, features: Mapping[str, _Feature]
    ) -> Iterator[Log | BadEpisode]:
        steps, facts = {}, {}
        dropped = self._options.named([key.removeprefix("steps/") for key in features])
        for key, feature in features.items():
            name = key.removeprefix("steps/")
            try:
                found = None if dropped.get(name) == "" else _array(name, feature, example.get(key))
            except (ValueError, TypeError, IndexError, OSError) as error:
                if name != key:
                    yield BadEpisode(log.where, f"'{name}' is not as features.json says ({error}).")
                    return
                found = None
            if name != key:
                if found is None and dropped.get(name) != "":
                    note = f"Left out '{name}', which the steps lack or which has no one shape."
                    log = log._replace(notes=[*log.notes, note])
                steps[name] = np.zeros(()) if found is None else found
            elif found is not None and found.shape == (1,):
                facts[key] = found
        lengths = [x.shape[0] for x in steps.values() if x.shape] or [0]
        rows = max(lengths, key=lengths.count)
        for start, stop in _bounds(steps, rows):
            own = {
                key: arrays.window(x, start, stop + x.shape[0] - rows) if x.shape else x
                for key, x in steps.items()
            }
            yield self._episode(log, own, facts, stop - start)

    def _episode(
        self, log: Log, steps: dict[str, Array], facts: Mapping[str, Array], rows: int
    ) -> Log | BadEpisode:
        if rows < 2:
            return BadEpisode(log.where, "it has no step but its last.")
        notes, chosen = list(log.notes), self._options.named(steps)
        for key in (key for key in facts if _SUCCESS.fullmatch(key) and "success" not in steps):
            steps["success"] = (np.arange(rows) == rows - 1) & (facts[key] == 1)
        keys = _keys(steps, chosen)
        if sum(ours == "action" for ours in keys.values()) > 1:
            notes.append("The action's parts were joined. --key action=A,B takes only some.")
        for key, array in steps.items():
            ours = names.USUAL.get(chosen.get(key, keys.get(key, key)))
            if ours and array.shape and self._options.alignment in (None, "after"):
                steps[key] = _without_last(ours, array[:], notes)
        told = set(chosen.values()) & set(names.TASKS)
        return log._replace(
            arrays=steps,
            alignment="after",
            ends=[rows - (self._options.alignment in (None, "after"))],
            keys=keys,
            notes=notes,
            task=None if told else _task({**facts, **steps}, chosen),
        )


def _shards(path: Path) -> list[Path]:
    found = sorted(path.iterdir(), key=natural) if path.is_dir() else [path]
    return [x for x in found if _SHARD.fullmatch(x.name) and x.is_file()]


def _place(shard: Path) -> tuple[str, int]:
    split, number = _SHARD.findall(shard.name)[0]
    return split, int(number or 0)


def _shard_lengths(folder: Path) -> dict[tuple[str, int], int]:
    """How many episodes each shard should have, if dataset_info.json says."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        splits = json.loads((folder / "dataset_info.json").read_bytes())["splits"]
        return {(x["name"], n): int(k) for x in splits for n, k in enumerate(x["shardLengths"])}
    return {}


def _described(path: Path) -> dict[str, _Feature]:
    try:
        return dict(_features(json.loads(path.read_bytes())["featuresDict"]["features"]))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        raise BadEpisode(
            path,
            "it is missing, damaged or in an older form, and only it gives the shapes "
            "of what the shards hold. Download it from the data set's folder.",
        ) from None


def _features(nodes: Mapping[str, Any]) -> Iterator[tuple[str, _Feature]]:
    """The leaves of features.json, by their keys in a record."""
    for name, node in nodes.items():
        while "sequence" in node:  # The steps. A sequence within them is stored under other keys.
            node = node["sequence"]["feature"]
        if "featuresDict" in node:
            inner = _features(node["featuresDict"].get("features", {}))
            yield from ((f"{name}/{key}", feature) for key, feature in inner)
        elif said := node.get("image") or node.get("tensor"):
            shape = tuple(map(int, said.get("shape", {}).get("dimensions", ())))
            kind = "image" if "image" in node else said.get("encoding", "none")
            yield (
                name,
                _Feature("text" if said["dtype"] == "string" else kind, shape, said["dtype"]),
            )
        else:
            yield name, _Feature("none", (), "int64") if "classLabel" in node else _Feature("text")


def _array(name: str, feature: _Feature, stored: memoryview | None) -> Array | None:
    """A feature with a row a step, or None if it has no one shape. Images stay encoded."""
    kind, shape, dtype = feature
    if stored is None or (-1 in shape and kind != "image") or 0 in shape:
        return None
    found: Array
    values: Any = tfrecord.values(stored)
    if kind == "none" or not len(values):
        found = np.reshape(values, (-1, *shape)).astype(dtype, copy=False)
    elif kind == "text" and not bytes(values[0][:4]).startswith((b"\xff\xd8\xff", b"\x89PNG")):
        return np.array([str(x, "utf-8", "replace") for x in values]).reshape(-1, *shape)
    elif kind in ("image", "text") and dtype != "float32":
        found = np.empty(len(values), frames.FILES)
        for row, value in enumerate(values):
            found[row] = np.frombuffer(value, np.uint8)
        return found
    else:
        like = _row(values[0], feature)
        found = arrays.View(
            (len(values), *like.shape),
            like.dtype,
            lambda start, stop: np.stack([_row(x, feature) for x in values[start:stop]]),
        )
    if name.rpartition("/")[2] == "instruction" and len(shape) == 1 and found.dtype.kind in "iu":
        # Language Table stores the bytes of its text as numbers.
        return np.array([bytes(x[x > 0].astype("u1")).decode(errors="replace") for x in found[:]])
    deep = "depth" in name and found.dtype.kind == "f" and len(shape) > 1
    return arrays.mapped(found, frames.as_depth) if deep else found


def _row(value: Any, feature: _Feature) -> np.ndarray:
    if feature.kind == "image":  # The four bytes of each float are the channels of a PNG file.
        with Image.open(io.BytesIO(value), formats=("PNG",)) as image:
            return np.asarray(image).view("<f4")
    if feature.kind == "zlib":
        size = math.prod(feature.shape) * np.dtype(feature.dtype).itemsize
        try:
            value = zlib.decompressobj().decompress(value, size + 1)
        except zlib.error as error:
            raise ValueError(str(error)) from None
    return np.frombuffer(value, feature.dtype).reshape(feature.shape)


def _bounds(steps: Mapping[str, Array], rows: int) -> Iterator[tuple[int, int]]:
    """The episodes of a record. Steps after an `is_last` are padding, until an `is_first`."""
    first, last = (
        np.flatnonzero(steps[key][:]) if key in steps and steps[key].shape else np.zeros(0, int)
        for key in ("is_first", "is_last")
    )
    if max(len(first), len(last)) == rows:  # Some converters set a flag on every step.
        first = last = first[:0]
    for start, stop in itertools.pairwise([0, *first[first > 0].tolist(), rows]):
        yield start, int(last[last > start].min(initial=stop - 1)) + 1


def _keys(steps: Mapping[str, Array], chosen: Mapping[str, str]) -> dict[str, str]:
    """Our names for the features that are not observed. An action's parts go by the alphabet."""
    keys, taken = {}, {names.USUAL.get(ours) for ours in chosen.values()}
    for key in sorted(steps.keys() - chosen.keys()):
        group, array = key.partition("/")[0], steps[key]
        ours = names.USUAL.get(group)
        if _UNUSED.fullmatch(key) or array.dtype.kind == "U" or (ours and ours in taken):
            keys[key] = ""
        elif ours == "action" or key in ("reward", names.TERMINAL):
            keys[key] = ours or ""
        elif group not in names.GENERIC:
            small = arrays.is_numeric(array) and len(array.shape) in (1, 2)
            keys[key] = (names.mark(key) or f"log_{names.safe(key)}") if small else ""
    return keys


def _without_last(ours: str, values: np.ndarray, notes: list[str]) -> np.ndarray:
    """Drops the last step's action, and keeps what its reward and its flags say of the ending."""
    kept = values[:-1].copy()
    if ours == "reward" and not kept.any() and np.nan_to_num(values[-1]).any():
        kept[-1] = values[-1]
        notes.append("A reward that stands alone on the last step went to the action before it.")
    elif ours in names.FLAGS and ours != names.FIRST:
        kept[:] = 0
        kept[-1] = values[-2:].max(axis=0)  # Converters mark the state, its action or both.
    return kept


def _task(found: Mapping[str, Array], chosen: Mapping[str, str]) -> str | None:
    """An episode's instruction. One that changes on the way is the sequence of its parts."""
    for name, key in itertools.product(_TASKS, found):
        if key.rpartition("/")[2] == name and found[key].dtype.kind == "U" and key not in chosen:
            parts = dict.fromkeys(text.strip() for text in found[key].ravel().tolist())
            if task := "; ".join(filter(None, parts)):
                return task
    return None
