"""Shows what the planner considered at a few moments of an episode."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from planetrun.agent.interface import Policy
from planetrun.agent.predictor import Origin, Predictor
from planetrun.specs import Episode, Spec
from planetrun.summaries import gifs, views

_SHARES_OF_THE_EPISODE = (0.05, 0.2, 0.5)
_FUTURES = 3
_MOST_COLUMNS = 6


class Future(NamedTuple):
    score: float  # The predicted return, in the env's units.
    strip: bytes  # A PNG of the imagined frames, from left to right.


class Moment(NamedTuple):
    decision: int
    seen: bytes
    futures: list[Future]


def moments(
    spec: Spec, policy: Policy, predictor: Predictor, episode: Episode, states: np.ndarray
) -> list[Moment]:
    """Plans again from some of an episode's `[T+1, F]` states, and decodes the best candidates."""
    found = []
    for row in sorted({int(share * (len(states) - 1)) for share in _SHARES_OF_THE_EPISODE}):
        plans = policy.candidates(
            tf.constant(states[row : row + 1]), policy.noise(tf.constant(row))
        )
        if plans is None:
            break
        elites, returns = (x.numpy()[0] for x in plans)
        _, distinct = np.unique(elites, axis=0, return_index=True)
        best = np.sort(distinct)[:_FUTURES]
        imagined = predictor.imagine(np.tile(states[row], (len(best), 1)), elites[best])
        stride = -(-imagined.shape[1] // _MOST_COLUMNS)
        ages = np.arange(stride, imagined.shape[1] + 1, stride)
        drawn = (
            predictor.decode(x[ages - 1], Origin(episode, states, row, ages)) for x in imagined
        )
        futures = [
            Future(float(score), _strip(views.view(spec, future, episode)))
            for score, future in zip(returns[best], drawn, strict=True)
        ]
        now = {key: episode[key][row : row + 1] for key in spec.observations}
        found.append(Moment(row, _strip(views.view(spec, now, episode)), futures))
    return found


def _strip(video: np.ndarray) -> bytes:
    return gifs.encode_png(gifs.side_by_side([frame[None] for frame in video])[0])
