"""robomimic and MimicGen: `data/demo_N` is one episode, with `obs/` from before each action.

LIBERO has the same layout, but stores what it observes after each action.
"""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from planetrun.data.importers import arrays
from planetrun.data.importers.options import Options, natural
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.read.formats import logs
from planetrun.data.importers.reader import Array, Log

_USED = re.compile(r"(obs|next_obs)(/.*)?|actions|rewards|dones")
_LIBERO = {"env_args", "problem_info", "bddl_file_name"}


def recognises(file: Opened, options: Options) -> bool:
    demo = [key.split("/", 2)[2] for key in file.arrays if re.match(r"data/demo_\d+/", key)]
    return "actions" in demo and ("env_args" in file.attributes or {"states", "dones"} <= {*demo})


def demos(file: Opened, options: Options) -> Iterator[Log]:
    """A log for each demo, which Isaac Lab lays out alike. `mask/` only lists their names."""
    found = {
        match[0]: None for match in map(re.compile(r"data/[^/]+(?=/)").match, file.arrays) if match
    }
    groups = logs.split(file, found)
    fps = _rate(_json(file, "env_args"))
    for name in sorted(groups, key=natural) if options.by_number else groups:
        demo: dict[str, Array] = groups[name]
        action = next((k for k, ours in options.named(demo).items() if ours == "action"), "actions")
        ends = demo[action].shape[:1] if action in demo else None
        keys = {}
        if ends and (success := file.attribute(name, "success")) is not None:
            # Isaac Lab's verdict on the whole demo, which it reaches at the end.
            demo.setdefault("success", (np.arange(ends[0]) == ends[0] - 1) & np.any(success == 1))
            keys["success"] = "log_success"
        where = f"{file.path} ({name})"
        yield Log(where, demo, "after", ends=ends, keys=keys, fps=fps, share=1 / len(groups))


def read(file: Opened, options: Options) -> Iterator[Log]:
    words = _json(file, "problem_info").get("language_instruction")
    task = words.strip('" ') if isinstance(words, str) else None
    for log in demos(file, options):
        observed = any(key.partition("/")[0] == "obs" for key in log.arrays)
        # `states` is the simulator's own, and counts only where nothing else is observed.
        keys = {key: "" for key in log.arrays if not _USED.fullmatch(key)} | dict(log.keys)
        if not observed:
            keys.pop("states", None)
        if "dones" in log.arrays and options.done_means != "terminal":
            # By default it is set wherever the task is solved, and the demo goes on.
            rows = (
                log.arrays["dones"].shape[:1] == log.ends and arrays.width(log.arrays["dones"]) == 1
            )
            keys["dones"] = "log_dones" if rows and options.done_means is None else ""
        if "robot_states" in log.arrays:
            # Scripts that replay LIBERO drop its attributes, and observe at either moment.
            log = log._replace(alignment="before" if file.attributes.keys() & _LIBERO else None)
        yield log._replace(keys=keys, task=task or None)


def _json(file: Opened, attribute: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError):
        return dict(json.loads(file.attributes.get(attribute, "{}")))
    return {}


def _rate(env_args: dict[str, Any]) -> float | None:
    """The control rate, as robosuite or Isaac Lab states it."""
    with contextlib.suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        if simulator := env_args.get("sim_args"):
            rate = 1 / (simulator["dt"] * simulator["decimation"])
        else:
            rate = float(env_args["env_kwargs"]["control_freq"])
        return round(rate, 6) if 0 < rate < np.inf else None
    return None
