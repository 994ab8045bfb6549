"""What the frame editor learns from, and what it is given to edit."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from planetrun.specs import Episode, Spec

HORIZON = 15  # The most steps that a clip imagines.
CONTEXT = 5  # The rows that it sees first, by when the memory is as it would be after many.
# Of clips, those whose reference is any earlier row. An imagined episode edits its first frame.
_FAR_SHARE = 0.3

# Arrays with one leading axis:
#   seen    {key: [B, 1 + CONTEXT, ...]}: the reference row, and the rows up to the start
#   far     [B], false where the reference is the start
#   action  [B, CONTEXT + HORIZON, A] in the model's units, that led to those and to the next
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
        "seen": {
            key: np.zeros((size, 1 + CONTEXT, *x.shape), x.dtype) for key, x in shapes.items()
        },
        "far": np.zeros(size, bool),
        "action": np.zeros((size, CONTEXT + HORIZON, spec.action.size), np.float32),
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
    # Near horizons are drawn more often, since repeating the last frame is hardest to beat there.
    steps = 1 + int(draws[1] ** 1.5 * min(HORIZON, last - start))
    reference = int(draws[2] * (start + 1)) if draws[3] < _FAR_SHARE else start
    rows = np.clip(start + 1 + np.arange(-CONTEXT, HORIZON), 0, last)
    for key, values in clips["seen"].items():
        values[i] = episode[key][[reference, *rows[:CONTEXT]]]
    for key, values in clips["target"].items():
        values[i] = episode[key][start + steps]
    clips["action"][i] = episode["action"][rows]
    clips["far"][i], clips["steps"][i] = reference != start, steps
