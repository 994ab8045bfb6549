"""`planetrun judge`: plays policies in a run's model, and says how far to believe it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from planetrun import usercode
from planetrun.analysis import intervals, report, stored
from planetrun.control.controller import Controller
from planetrun.control.dream import Dream
from planetrun.data import rollout
from planetrun.envs import forms
from planetrun.envs.policies import UserPolicy
from planetrun.errors import PlanetrunError
from planetrun.model.trained import Trained, load_trained
from planetrun.progress import Progress
from planetrun.specs import Spec

# Of a trusted policy's episodes, no more leave the data.
_MOST_LEAVING = 0.25
# A model that cannot follow its own logs drifts to what they mostly show, and its ensemble agrees.
_LEAST_FIT = 0.7


class _Scripted:
    """The user's policy, as `data.rollout` defines one, for one episode at a time."""

    def __init__(self, reference: str, spec: Spec) -> None:
        self._policy, self._spec = UserPolicy(reference, spec.action), spec
        self.action_spec = spec.action

    def __call__(
        self, observation: Mapping[str, np.ndarray], previous: np.ndarray, memory: Any
    ) -> tuple[np.ndarray, Sequence[Any]]:
        row = forms.observation(self._spec, {key: x[0] for key, x in observation.items()})
        return self.action_spec.encode(self._policy(row, memory is None)[None]), ()


def judge(trained: Trained, names: Sequence[str], data: Path | None, count: int) -> dict[str, Any]:
    """Returns what `--json` prints. Every policy gets the same starts."""
    policies = [_policy(name, trained.spec) for name in names]
    dream, verdicts = stored.dream(trained, data), []
    with Progress("judge", len(names), "policies") as progress:
        for name, policy in zip(names, policies, strict=True):
            verdicts.append({"name": name, **verdict(dream, trained.spec, policy, count)})
            progress.advance()
    return {"policies": verdicts}


def verdict(dream: Dream, spec: Spec, policy: rollout.Policy | None, count: int) -> dict[str, Any]:
    """Where a policy often leaves the data, each step after that pays the lowest reward."""
    # The model follows its means, so a start that is used again would only narrow the interval.
    starts = list(range(min(count, dream.starts)))
    groups = [[start] for start in starts] if isinstance(policy, _Scripted) else [starts]
    played = [_play(dream, spec, policy, group) for group in groups]
    believed, guarded, left = (np.concatenate(part) for part in zip(*played, strict=True))
    stays = bool(dream.can_doubt and left.mean() <= _MOST_LEAVING)
    score = intervals.estimate([list(believed if stays else guarded)]) if spec.reward else None
    return {
        "predicted_return": score and score.value,
        "interval": [score.low, score.high] if score and score.low is not None else None,
        "trusted": stays and (dream.replay_fit is None or dream.replay_fit >= _LEAST_FIT),
        "left_the_data": float(left.mean()) if dream.can_doubt else None,
        "replay_fit": dream.replay_fit,
        "episodes": len(starts),
    }


def describe(result: dict[str, Any]) -> str:
    """What `judge` returned, for people."""
    return "\n".join(f"{each['name']}: {sentence(each)}" for each in result["policies"])


def sentence(found: Mapping[str, Any]) -> str:
    """A verdict in words."""
    score = "no predicted return, since the run had no rewards"
    if found["predicted_return"] is not None:
        score = f"predicted return {report.number(found['predicted_return'])}"
    if found["interval"]:
        score += " (95% interval {} to {})".format(*map(report.number, found["interval"]))
    return f"{score}. {'Trusted' if found['trusted'] else 'Not trusted'}: {reason(found)}."


def reason(found: Mapping[str, Any]) -> str:
    """Why a verdict trusts, or does not."""
    if found["left_the_data"] is None:
        return "this run's model cannot tell where its data ends"
    share = f"{found['left_the_data']:.0%} of {found['episodes']} imagined episodes left the data"
    if found["trusted"]:
        return share
    if found["left_the_data"] > _MOST_LEAVING:
        rewarded = found["predicted_return"] is not None
        return share + ", and got its lowest reward from there on" * rewarded
    return (
        f"given the logs' own actions, the model foresees only {max(0, found['replay_fit']):.0%} "
        "of how their rewards vary, so the real return may be far lower"
    )


def _policy(name: str, spec: Spec) -> rollout.Policy | None:
    if name == "random":
        return None
    if re.fullmatch(usercode.REFERENCE, name) and not Path(name).exists():
        return _Scripted(name, spec)
    _, settings, theirs, networks, _ = load_trained(name)
    if found := theirs.difference(spec):
        raise PlanetrunError(f"{name} needs {found[0]}, but the judging run has {found[1]}.")
    return Controller(networks, settings, theirs)


def _play(
    dream: Dream, spec: Spec, policy: rollout.Policy | None, starts: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each episode's return as believed and as guarded, and whether it left the data."""
    belief, observation = dream.reset(starts)
    units = policy.action_spec if policy else spec.action
    noises = [rollout.Exploration(spec.action, start, rollout.NO_NOISE) for start in starts]
    previous, memory = np.zeros((len(starts), spec.action.size), np.float32), None
    believed, guarded = np.zeros((2, len(starts)))
    left, going = np.zeros(len(starts), bool), np.ones(len(starts), bool)
    for step in range(dream.length):
        if policy:
            chosen, memory = policy(observation, previous, memory)
        else:
            chosen = np.stack([noise(None) for noise in noises])
        action = spec.action.clip(units.decode(chosen))
        previous = units.encode(action)
        belief, (observation, reward, terminal, doubt) = dream.step(
            belief, spec.action.encode(action)
        )
        believed += going * reward
        leaving = going & ~left & (doubt > 1)
        left |= leaving
        # Where every reward is positive, the worst that can happen is that the episode ends.
        guarded += going * ~left * reward + leaving * min(0, dream.least_reward) * (
            dream.length - step
        )
        going &= ~terminal
        if not going.any():
            break
    return believed, np.minimum(guarded, believed), left
