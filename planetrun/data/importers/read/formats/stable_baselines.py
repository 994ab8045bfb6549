"""stable-baselines 2's expert trajectories, and the arrays of stable-baselines3's buffers."""

from collections.abc import Iterator

import numpy as np

from planetrun.data.importers import arrays
from planetrun.data.importers.options import Options
from planetrun.data.importers.read import batches
from planetrun.data.importers.read.containers.opened import Opened
from planetrun.data.importers.reader import Log

_STARTS = "episode_starts"


def recognises(file: Opened, options: Options) -> bool:
    keys = file.arrays.keys()
    if _STARTS in options.keys or not keys >= {"actions", "rewards"}:
        return False
    if keys >= {"obs", _STARTS, "episode_returns"}:
        return True
    return _has_envs(file) and (keys >= {"dones", "timeouts"} or keys >= {_STARTS, "advantages"})


def _has_envs(file: Opened) -> bool:
    """Whether it is `[steps, envs, ...]`, where even a discrete action has an axis."""
    action, reward = (file.arrays.get(key, np.zeros(())).shape for key in ("actions", "rewards"))
    return len(action) == 3 and action[:2] == reward


def read(file: Opened, options: Options) -> Iterator[Log]:
    log = Log(str(file.path), _filled(file), "after", keys={"episode_returns": ""})
    handled = file.arrays.get("handle_timeout_termination", np.array(True))
    if handled.shape == () and not handled:  # Then `timeouts` is never set.
        log = log._replace(keys={"timeouts": ""})
    for part in batches.along(log, 0) if _has_envs(file) else [log]:
        if _STARTS in part.arrays:
            # It is the step before's done flag. Expert files hold only finished episodes.
            starts = arrays.flags(part.where, _STARTS, part.arrays[_STARTS])
            done = np.append(starts[1:], "episode_returns" in part.arrays)
            part = part._replace(
                arrays={**part.arrays, _STARTS: done}, keys={**part.keys, _STARTS: "done"}
            )
        yield part


def _filled(file: Opened) -> dict[str, arrays.Array]:
    """A ring buffer's rows from the oldest to the newest, if it was saved with `pos` and `full`."""
    found = file.arrays
    if not all(key in found and found[key].shape == () for key in ("pos", "full")):
        return found
    size, position = found["actions"].shape[0], int(found["pos"])
    order = np.arange(min(position, size))
    if found["full"]:
        # Without next_observations, the newest one has overwritten the oldest row's.
        overwritten = "dones" in found and "next_observations" not in found
        order = np.roll(np.arange(size), -position)[overwritten:]
    return {k: arrays.picked(x, order) if x.shape[:1] == (size,) else x for k, x in found.items()}
