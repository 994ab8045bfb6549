"""Turns observations of any kind into videos."""

from collections.abc import Mapping, Sequence

import numpy as np

from planetrun.specs import Spec
from planetrun.summaries import gifs

Observations = Mapping[str, np.ndarray]

_SUCCEEDED, _LEFT, _OTHER = (0, 158, 115), (213, 94, 0), (150, 150, 150)
_BAR = 4


def view(spec: Spec, sequence: Observations, like: Observations | None = None) -> np.ndarray:
    """Shows `[T, ...]` observations: the cameras side by side, or with none, the vectors as bars.

    Values without a natural range are scaled as those in `like`.
    """
    like = sequence if like is None else like
    if cameras := spec.keys("image"):
        return gifs.side_by_side([gifs.to_rgb(sequence[key], like[key]) for key in cameras])

    def joined(source: Observations) -> np.ndarray:
        return np.hstack([source[key].reshape(len(source[key]), -1) for key in spec.keys("vector")])

    return gifs.bars(joined(sequence), joined(like))


def episode_view(spec: Spec, episode: Observations) -> np.ndarray:
    """Like `view`, but prefers frames that were rendered only to be looked at."""
    return gifs.to_rgb(episode["log_video"]) if "log_video" in episode else view(spec, episode)


def outcomes_view(spec: Spec, films: Sequence[tuple[Observations, bool, bool]]) -> np.ndarray:
    """Imagined episodes side by side, each with whether it succeeded and whether it left the data.

    A bar under each says which: green, orange, or grey for neither.
    """
    like = {key: np.concatenate([film[key] for film, _, _ in films]) for key in spec.observations}
    videos = []
    for film, succeeded, left in films:
        video = np.pad(view(spec, film, like), [(0, 0), (0, _BAR), (0, 0), (0, 0)])
        video[:, -_BAR:] = _SUCCEEDED if succeeded else _LEFT if left else _OTHER
        videos.append(video)
    return gifs.side_by_side(videos)


def prediction_view(
    spec: Spec, truth: Observations, prediction: Observations, across: bool = False
) -> np.ndarray:
    """The truth, the prediction and the error, from the top down or from left to right."""
    return gifs.comparison(view(spec, truth), view(spec, prediction, truth), across)
