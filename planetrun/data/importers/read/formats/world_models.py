"""The episode files of other world-model tools, whose rows are aligned like planetrun's."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from planetrun import images
from planetrun.data.episode import BadEpisode
from planetrun.data.importers import arrays
from planetrun.data.importers.options import Options
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.reader import Array, Log
from planetrun.data.store import Store
from planetrun.specs import is_observation

TOOLS = (
    "planetrun",
    "world_models",
    "planet",
    "dreamer",
    "dreamerv2",
    "dreamerv3-torch",
    "drqv2",
    "exorl",
    "vd4rl",
)
_ONE_HOT = ("dreamer", "dreamerv2", "dreamerv3-torch")


def recognises(file: Opened, options: Options) -> bool:
    return options.alignment is None and _tool(file) is not None


def _tool(file: Opened) -> str | None:
    """The tool that wrote a file, by its name and keys."""
    path, keys = file.path, file.arrays.keys()
    if keys >= {"observation", "action", "step_type"}:
        return "vd4rl"
    if "meta_env_steps" in keys or (path.parent / "store.json").exists():
        return "planetrun"
    if re.fullmatch(r".+_\d+_\d+", path.stem) and keys >= {"observation", "action", "discount"}:
        vector = len(file.arrays["observation"].shape) < 4
        return "exorl" if "physics" in keys or vector else "drqv2"
    if not re.fullmatch(r"\d{8}T\d{6}-\w+(-\d+)?", path.stem) or "action" not in keys:
        return None
    if "is_first" in keys:
        return "dreamerv3-torch" if "logprob" in keys else "dreamerv2"
    if "discount" in keys:
        return "dreamer"
    return "world_models" if "value" in keys else "planet"


def read(file: Opened, options: Options) -> Iterator[Log]:
    path, tool = file.path, options.format or str(_tool(file))
    log = _convert(Log(str(path), file.arrays, verbatim=True), tool, options)
    if tool == "planetrun":
        spec = Store(path.parent).record().spec
        own = {key: key for key in log.arrays if is_observation(key)}
        log = log._replace(action=spec.action if spec else None, keys=own)
    if "step_type" not in log.arrays or "step_type" in options.keys:
        yield log
        return
    first = arrays.flags(path, "step_type", log.arrays["step_type"])
    rowed = {k: x for k, x in log.arrays.items() if x.shape and options.keys.get(k) != ""}
    for key, array in rowed.items():
        if array.shape[0] != len(first):
            raise BadEpisode(
                path, f"'{key}' has {array.shape[0]} rows, but 'step_type' has {len(first)}."
            )
    for start, end in itertools.pairwise([*np.flatnonzero(first).tolist(), len(first)]):
        if end - start > 1:
            yield log._replace(
                where=f"{path} (from row {start})",
                arrays={
                    **log.arrays,
                    **{k: arrays.window(x, start, end) for k, x in rowed.items()},
                },
                keys={**log.keys, "step_type": ""},
                share=(end - start) / len(first),
            )


def _convert(log: Log, tool: str, options: Options) -> Log:
    found: dict[str, Array] = dict(log.arrays)
    ours = {options.keys.get(key, key): key for key in found}
    keys, notes = {}, []
    if tool in ("drqv2", "exorl", "vd4rl") and ours.get("observation") == "observation":
        layout = images.layout(found["observation"].shape[1:])
        keys["observation"] = "image" if layout else "state"
        if layout == "first":  # The newest frame of a stack.
            found["observation"] = arrays.mapped(found["observation"], lambda x: x[:, -3:])
    if tool == "exorl":
        notes.append(
            "These are ExORL's stored rewards. Its own loader recomputes them from 'physics' for "
            "the task that you choose, so they may belong to another task."
        )
    if "is_terminal" not in ours and ours.get("discount") == "discount":
        ended = ~arrays.flags(log.where, "discount", found["discount"])
        if tool == "dreamer" and ended[1:].any() and options.done_means is None:
            notes.append(
                "Dreamer v1 writes discount 0 for time limits and terminal states alike. These "
                "were taken as time limits; for terminals, import into a new --out with "
                "--done-means terminal."
            )
        found["discount"] = ended & (tool != "dreamer" or options.done_means == "terminal")
        keys["discount"] = "is_terminal"
    return log._replace(arrays=found, keys=keys, notes=notes, one_hot=tool in _ONE_HOT)
