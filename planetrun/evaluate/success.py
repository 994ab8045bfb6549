"""Learns from stored episodes which of a model's states are a success, and tests that."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from planetrun.agent.forecast import Forecast
from planetrun.agent.interface import Trained
from planetrun.agent.predictor import Predictor
from planetrun.data.cache import shuffled
from planetrun.data.catalog import Catalog
from planetrun.evaluate import stillness, stored
from planetrun.evaluate.detector import Detector, Examples
from planetrun.evaluate.stillness import Stillness
from planetrun.specs import Episode, Spec

# Where only an episode's end is known, this share of its rows counts as the success. A person stops
# recording a while after succeeding, so this further share counts as neither.
_ENDING, _UNSURE = 0.03, 0.07
_MOST_ROWS = 64  # Of each kind, that are kept of an episode.
_MOST_TAUGHT, _MOST_TESTED = 128, 32
# Of held-out episodes: how many successes the model must see, and how many it may see wrongly.
_LEAST_SEEN, _MOST_IMAGINED = 0.6, 0.35
# What those successes must count for on average. Taught endings count for about three quarters.
_LEAST_CREDIT = 0.3
_ADVICE = "Train for longer or on more episodes, and mark the moment of success in them"


class Success(NamedTuple):
    detector: Detector | None = None
    source: Literal["marks", "endings"] | None = None
    failure: str | None = None  # The test that the model failed, and what might help.


def learn(
    trained: Trained,
    predictor: Predictor,
    still: Stillness,
    catalog: Catalog,
    names: Sequence[str],
    held_out: Sequence[str],
) -> Success:
    """From the named episodes. Those that do not say whether they succeed are demonstrations.

    Logs with rewards may be anything, so their endings count only if they pass the test.
    """
    spec, infos = trained.spec, catalog.episodes
    marked = any(infos[name].success is not None for name in names)
    if trained.settings.train.online or (marked and spec.reward):
        names = [name for name in names if infos[name].success is not None]
    # Successes come first, since they may be rare.
    names = sorted(shuffled(names, 0), key=lambda name: infos[name].success is False)
    tested = [name for name in names if name in held_out]
    tested = tested[:: 1 + (2 * len(tested) > len(names))]
    taught = _both_ends([name for name in names if name not in tested], _MOST_TAUGHT)
    found = [_examples(predictor, spec, x) for x in stored.marked(catalog, taught)]
    if not (any(len(x.achieved) for x in found) and any(len(x.others) for x in found)):
        none = "The episodes have no rewards, and too few successes to learn what one is. Add more."
        return Success(failure=None if spec.reward else none)
    detector = Detector(found, max(1, len(spec.tasks)))
    episodes = stored.marked(catalog, _both_ends(tested, _MOST_TESTED))
    failure = _failure(detector, predictor, spec, still, episodes)
    if failure and spec.reward and not marked:
        return Success()
    return Success(detector, "marks" if marked else "endings", failure)


def labels(episode: Episode) -> np.ndarray:
    """`[T+1]`: 1 at a success, 0 elsewhere, and -1 where that is unsure."""
    rows = len(episode["action"])
    if _exact(episode):
        return episode["log_success"].astype(int)
    left = np.arange(rows)[::-1]
    ending = math.ceil(_ENDING * rows)
    return np.select([left < ending, left < ending + int(_UNSURE * rows)], [1, -1], 0)


def _exact(episode: Episode) -> bool:
    """A mark on the last row alone, or on every row, speaks of the episode and not of a moment."""
    marks = episode.get("log_success")
    return marks is not None and bool(not marks.any() or (marks[:-1].any() and not marks[1:].all()))


def _both_ends(names: list[str], count: int) -> list[str]:
    return names if len(names) <= count else names[: count // 2] + names[-count // 2 :]


def _examples(predictor: Predictor, spec: Spec, episode: Episode) -> Examples:
    rng, found = np.random.default_rng(0), labels(episode)
    rows = [rng.permutation(np.flatnonzero(found == x))[:_MOST_ROWS] for x in (1, 0)]
    described = Forecast(predictor, spec, episode).descriptions(np.concatenate(rows), rng)
    achieved, others = (np.concatenate(x) for x in np.split(described, [len(rows[0])], axis=1))
    return Examples(achieved, others, spec.task_number_of(episode), _exact(episode))


def _failure(
    detector: Detector,
    predictor: Predictor,
    spec: Spec,
    still: Stillness,
    held_out: Iterable[Episode],
) -> str | None:
    seen, resting, failed = (list[bool]() for _ in range(3))
    credits = []
    for episode in held_out:
        forecast, task = Forecast(predictor, spec, episode), spec.task_number_of(episode)
        achieved = np.flatnonzero(labels(episode) == 1)
        end = achieved[-1] if len(achieved) else len(forecast.states) - 1
        approach = forecast.approach(end)
        (seen if len(achieved) else failed).append(any(detector.resembles(approach, task)))
        if len(achieved):
            credits.append(detector(approach, task).max())
        rest = still.rest(stillness.columns(spec.action, episode["action"][1:2])[0])[None]
        action = spec.action.encode(rest) if spec.action.discrete else rest
        resting.append(any(detector.resembles(forecast.holding(action[0]), task)))
    if not seen:
        return "Success is untested, because no held-out episode has one. Pass more as --data."
    if np.mean(seen) < _LEAST_SEEN:
        return (
            f"Given their last actions, the model sees only {sum(seen)} of {len(seen)} held-out "
            f"successes. {_ADVICE}."
        )
    if np.mean(credits) < _LEAST_CREDIT:
        return (
            f"Given their last actions, the model predicts {np.mean(credits):.0%} success for "
            f"held-out episodes that did succeed. {_ADVICE}."
        )
    for found, what in (resting, "standing still"), (failed, "the actions of failed episodes"):
        if sum(found) > _MOST_IMAGINED * len(found):
            return (
                f"The model imagines a success from {what}, in {sum(found)} of {len(found)} "
                f"held-out episodes. {_ADVICE}."
            )
    return None
