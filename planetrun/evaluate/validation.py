"""Tests a run's model on held-out episodes, before anything that it imagines is trusted."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from planetrun.agent.forecast import Forecast, subjects
from planetrun.agent.interface import Trained
from planetrun.agent.predictor import Predictor
from planetrun.specs import Episode

# With less than this, a model could pass by luck.
_FEWEST_EPISODES, _FEWEST_STEPS = 2, 30
# The error with wrong actions, over that with the logged ones. A model that ignores them has 1.
_LEAST_CONTRAST = 1.5
# A model that cannot follow its own logs drifts to what they mostly show, and its ensemble agrees.
_LEAST_FIT = 0.7
# Of the reward scale. Errors this small do not count against a model if the rewards hardly vary.
_SLIGHT = 0.05
_MORE_EPISODES = "Record or collect new episodes, and pass them as --data"
_TRAIN = "Train for longer, or on more episodes"


class Validation(NamedTuple):
    failure: str | None  # The first test that the model failed, and what might help.
    replay_fit: float | None = None


def validate(
    predictor: Predictor, trained: Trained, held_out: Iterable[Episode], others: np.ndarray
) -> Validation:
    """Reads the episodes one at a time. `others` `[N, A]` are logged actions to mislead it with."""
    spec, agent = trained.spec, trained.agent
    rng = np.random.default_rng(0)
    errors = {subject: np.zeros(3) for subject in subjects(spec)}
    lengths, rewards = [], []
    for episode in held_out:
        forecast = Forecast(predictor, spec, episode)
        lengths.append(len(episode["action"]) - 1)
        for subject, found in forecast.contest(others, rng).items():
            errors[subject] += found
        if spec.reward and "reward" in episode:
            rewards.append([forecast.replayed_rewards(), episode["reward"][1:]])
    if failure := shortage(lengths):
        return Validation(failure)
    fit = explained(*np.hstack(rewards) / agent.normalisation().reward_scale) if rewards else None
    return Validation(
        prediction_failure(errors) or (_reward_failure(fit) if spec.reward else None), fit
    )


def shortage(lengths: Sequence[int]) -> str | None:
    """Why held-out episodes of so many steps cannot test a model, if they cannot."""
    if not lengths:
        return (
            "The model is untested, because it learned from all of these episodes. "
            f"{_MORE_EPISODES}."
        )
    if len(lengths) < _FEWEST_EPISODES or sum(lengths) < _FEWEST_STEPS:
        return (
            f"The model is untested: that takes {_FEWEST_EPISODES} held-out episodes and "
            f"{_FEWEST_STEPS} steps, and there are {len(lengths)} and {sum(lengths)}. "
            f"{_MORE_EPISODES}, or start a run with a larger data.validation_share."
        )
    return None


def prediction_failure(errors: Mapping[str, np.ndarray]) -> str | None:
    """Takes the sums of `Forecast.contest`. A NaN fails."""
    # What never changes within an episode, such as a goal, cannot be predicted better.
    changing = {subject: x for subject, x in errors.items() if x[2] != 0}
    if not changing:
        return f"The model is untested, because nothing held out ever changes. {_MORE_EPISODES}."
    for subject, (right, _, repeating) in changing.items():
        if not right < repeating:
            return (
                f"The model predicts held-out {subject} no better than repeating the last "
                f"observation does: its error is {right / repeating:.2f} times as large. {_TRAIN}."
            )
    # The first alone: a robot's own joints would follow the actions even if nothing else did.
    subject, (right, wrong, _) = next(iter(changing.items()))
    if not wrong > _LEAST_CONTRAST * right:
        return (
            f"The model does not tell the logged actions from wrong ones: those make its error on "
            f"held-out {subject} {wrong / right:.2f} times as large, and {_LEAST_CONTRAST} is "
            f"needed. {_TRAIN} whose actions vary."
        )
    return None


def explained(predicted: np.ndarray, paid: np.ndarray) -> float:
    """The share of the variance of rewards, in units of their scale, that was predicted."""
    return float(1 - np.mean((paid - predicted) ** 2) / (paid.var() + _SLIGHT**2))


def _reward_failure(fit: float | None) -> str | None:
    if fit is None:
        return (
            "The predicted rewards are untested, because the held-out episodes have none. Pass "
            "--data with rewards."
        )
    if fit >= _LEAST_FIT:
        return None
    return (
        f"Given the actions of held-out episodes, the model predicts only {max(0, fit):.0%} of how "
        f"their rewards vary, so the real return may be far lower. {_TRAIN}."
    )
