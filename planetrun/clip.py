"""What the frame editor learns from, and what it is given to edit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from planetrun.specs import Episode, Spec

HORIZON = 15  # The most steps that a clip imagines.
# Of clips, those whose reference is any earlier row. An imagined episode edits its first frame.
_FAR_SHARE = 0.3

# Arrays with one leading axis:
#   seen    {key: [B, 3, ...]}: the reference row, the row before the start, and the start
#   far     [B], false where the reference is the start
#   action  [B, 1 + HORIZON, A] in the model's units: that which led to the start, and the next
#   steps   [B], how many to imagine
#   target  {camera: [B, ...]}, the frames so many steps after the start
#   weight  [B], 0 in the updates that the editor sits out
Clips = dict[str, Any]


class Reference(NamedTuple):
    """For each of `[N]` imagined states, what was last seen."""

    frames: Mapping[str, Any]  # By camera, as stored.
    state: Any  # `[N, F]`, after those frames.
    age: Any  # `[N]`, the steps imagined since. The editor is less sure of later ones.


def blank(spec: Spec, size: int) -> Clips:
    shapes = spec.observations
    return {
        "seen": {key: np.zeros((size, 3, *x.shape), x.dtype) for key, x in shapes.items()},
        "far": np.zeros(size, bool),
        "action": np.zeros((size, 1 + HORIZON, spec.action.size), np.float32),
        "steps": np.ones(size, np.int32),
        "target": {
            k: np.zeros((size, *shapes[k].shape), shapes[k].dtype) for k in spec.keys("image")
        },
        "weight": np.zeros(size, np.float32),
    }


def fill(clips: Clips, i: int, episode: Episode, draws: np.ndarray) -> None:
    """Cuts clip `i` by four uniform numbers, from an episode with actions in the model's units."""
    last = len(episode["action"]) - 1
    start = int(draws[0] * last)
    steps = 1 + int(draws[1] * min(HORIZON, last - start))
    reference = int(draws[2] * (start + 1)) if draws[3] < _FAR_SHARE else start
    for key, values in clips["seen"].items():
        values[i] = episode[key][[reference, max(0, start - 1), start]]
    for key, values in clips["target"].items():
        values[i] = episode[key][start + steps]
    clips["action"][i, : 1 + steps] = episode["action"][start : start + steps + 1]
    clips["far"][i], clips["steps"][i] = reference != start, steps
