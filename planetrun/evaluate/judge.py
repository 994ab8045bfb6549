"""`planetrun judge`: plays policies in a run's model, and says how far to believe it."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from planetrun import usercode
from planetrun.agent.imagined_env import ImaginedEnv
from planetrun.agent.interface import Trained
from planetrun.agent.predictor import Predictor
from planetrun.agent.runner import Runner
from planetrun.data import rollout
from planetrun.data.catalog import Catalog
from planetrun.envs import forms
from planetrun.envs.policies import UserPolicy
from planetrun.errors import PlanetrunError
from planetrun.evaluate import intervals, report, stillness, stored, validation
from planetrun.evaluate.stillness import Stillness, Trajectory
from planetrun.loading import load_trained
from planetrun.progress import Progress
from planetrun.specs import Episode, Spec

# Of a trusted policy's episodes, no more leave the data, and no more stall.
_MOST_ASTRAY = 0.25
# The held-out episodes that the model is tested on.
_MOST_TESTED = 32

# None acts at random.
Judged = rollout.Policy | UserPolicy | None


class Played(NamedTuple):
    """What became of an imagined episode."""

    believed: float  # The sum of the predicted rewards.
    guarded: float  # The same, with the lowest reward for each step after it left the data.
    left: bool
    outside: bool  # Whether it took an action beyond the model's bounds.
    stalled: bool


class Judge:
    """Tests a run's model once, and then gives every policy the same starts in it.

    A policy that knows several tasks is told that of each start.

    Attributes:
        held_out: The names of the episodes that the model never learned from.
        stillness: What standing still means in the episodes.
    """

    def __init__(self, trained: Trained, source: Catalog, task: str | None = None) -> None:
        spec = self._spec = trained.spec
        self._predictor = Predictor(trained.agent, spec)
        starts, logs, motions = [], [], []
        for episode in stored.sample(source, stored.of_task(source, spec, task)):
            starts.append(stored.glimpsed(spec, episode))
            logs.append(self.trajectory(episode))
            cameras = [episode[key] for key in spec.keys("image")]
            motions.append(stillness.motion(logs[-1].vectors, cameras))
        self._env = ImaginedEnv(trained.agent, spec, starts)
        self.has_uncertainty = self._env.has_uncertainty
        self.stillness = Stillness(spec.action.discrete, logs, motions)
        try:
            self.held_out = stored.held_out(trained, source)
        except stored.UnknownSplit as error:
            self.held_out, self._tested = [], validation.Validation(str(error))
        else:
            others = spec.action.encode(np.concatenate([x["action"][1:] for x in starts]))
            episodes = stored.read(source, self.held_out, _MOST_TESTED)
            self._tested = validation.validate(trained, episodes, others)

    def trajectory(self, episode: Episode) -> Trajectory:
        """A stored episode, as `stillness` takes it."""
        return Trajectory(
            stillness.columns(self._spec.action, episode["action"][1:]),
            self._predictor.standardise(episode),
            episode["reward"][1:] if "reward" in episode else None,
        )

    def verdict(self, policy: Judged, count: int) -> dict[str, Any]:
        """Where a policy often leaves the data, each step after that pays the lowest reward."""
        # The model follows its means, so using a start again would only narrow the interval.
        starts = list(range(min(count, self._env.starts)))
        groups = [[start] for start in starts] if isinstance(policy, UserPolicy) else [starts]
        played = [episode for group in groups for episode in self._play(policy, group)]
        left = float(np.mean([x.left for x in played])) if self.has_uncertainty else None
        stays = left is not None and left <= _MOST_ASTRAY
        returns = [x.believed if stays else x.guarded for x in played]
        score = intervals.estimate([returns]) if self._spec.reward else None
        reason = " ".join(filter(None, [self._tested.failure, self._failure(played)]))
        return {
            "predicted_return": score and score.value,
            "interval": [score.low, score.high] if score and score.low is not None else None,
            "trusted": not reason,
            "reason": reason or None,
            "left_the_data": left,
            "replay_fit": self._tested.replay_fit,
            "episodes": len(starts),
        }

    def _failure(self, played: Sequence[Played]) -> str | None:
        """What speaks against trusting a policy's episodes, even in a good model."""
        if not self.has_uncertainty:
            return (
                "This run's model cannot tell where its data ends. Train one with model.ensemble "
                "or model.imitation."
            )
        _, _, left, outside, stalled = np.mean(played, axis=0)
        episodes = f"of {len(played)} imagined episodes"
        if left > _MOST_ASTRAY:
            how = " with actions beyond the model's bounds" * bool(outside > _MOST_ASTRAY)
            paid = ", and got the lowest reward from there on" * self._spec.reward
            return (
                f"In {left:.0%} {episodes} the policy left the data{how}{paid}. Train the model on "
                "logs of this policy too."
            )
        if stalled > _MOST_ASTRAY:
            return (
                f"In {stalled:.0%} {episodes} the policy stood still, or kept to one action, short "
                "of where the logs get to. Check in its env whether it freezes."
            )
        return None

    def _play(self, policy: Judged, starts: list[int]) -> list[Played]:
        env, spec = self._env, self._spec
        belief, observation = env.reset(starts)
        if isinstance(policy, Runner) and policy.needs_task:
            policy.assign(*(env.tasks[start] for start in starts))
        act = _Player(policy, spec, starts)
        actions, rewards, vectors = [], [], [self._predictor.standardise(observation)]
        guarded, lengths = np.zeros(len(starts)), np.zeros(len(starts), int)
        left, outside = np.zeros((2, len(starts)), bool)
        going = np.ones(len(starts), bool)
        for step in range(env.length):
            action = act(observation)
            belief, outcome = env.step(belief, action)
            observation = outcome.observation
            actions.append(stillness.columns(spec.action, action))
            rewards.append(outcome.reward)
            vectors.append(self._predictor.standardise(observation))
            leaving = going & ~left & (outcome.uncertainty > 1)
            left |= leaving
            outside |= going & outcome.outside
            # Where every reward is positive, the worst that can happen is that the episode ends.
            worst = min(0, env.least_reward) * (env.length - step)
            guarded += going * ~left * outcome.reward + leaving * worst
            lengths += going
            going &= ~outcome.terminal
            if not going.any():
                break
        taken, paid, seen = (np.stack(x, axis=1) for x in (actions, rewards, vectors))
        played = []
        for i, (start, steps) in enumerate(zip(starts, lengths, strict=True)):
            known = paid[i, :steps] if spec.reward else None
            way = Trajectory(taken[i, :steps], seen[i, : steps + 1], known)
            total, stalled = float(paid[i, :steps].sum()), self.stillness.stalls(way, start)
            played.append(Played(total, min(guarded[i], total), left[i], outside[i], stalled))
        return played


class _Player:
    """Gives a policy's actions through some episodes, in the stored form and never clipped."""

    def __init__(self, policy: Judged, spec: Spec, starts: Sequence[int]) -> None:
        self._policy, self._spec = policy, spec
        self._noises = [rollout.Exploration(spec.action, x, rollout.NO_NOISE) for x in starts]
        self._previous = np.zeros((len(starts), spec.action.size), np.float32)
        self._memory: Sequence[Any] | None = None

    def __call__(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        policy = self._policy
        if policy is None:
            return self._spec.action.decode(np.stack([noise(None) for noise in self._noises]))
        if isinstance(policy, UserPolicy):  # It plays one episode at a time.
            row = forms.observation(self._spec, {key: x[0] for key, x in observation.items()})
            first, self._memory = self._memory is None, ()
            return policy(row, first)[None]
        chosen, self._memory = policy(observation, self._previous, self._memory)
        action = policy.action_spec.decode(chosen)
        self._previous = policy.action_spec.encode(action)
        return action


def judge(
    trained: Trained, names: Sequence[str], data: Path | None, count: int, task: str | None
) -> dict[str, Any]:
    """Returns what `--json` prints."""
    policies = [_policy(name, trained.spec) for name in names]
    judging, verdicts = Judge(trained, stored.catalog(trained, data), task), []
    with Progress("judge", len(names), "policies") as progress:
        for name, policy in zip(names, policies, strict=True):
            verdicts.append({"name": name, **judging.verdict(policy, count)})
            progress.advance()
    return {"policies": verdicts}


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
    return f"{score}. {'Trusted' if found['trusted'] else 'Not trusted'}. {grounds(found)}"


def grounds(found: Mapping[str, Any]) -> str:
    """Why a verdict trusts, or does not."""
    return found["reason"] or (
        f"The model passed its tests on held-out episodes, and {found['left_the_data']:.0%} of "
        f"{found['episodes']} imagined episodes left the data."
    )


def _policy(name: str, spec: Spec) -> Judged:
    if name == "random":
        return None
    if re.fullmatch(usercode.REFERENCE, name) and not Path(name).exists():
        return UserPolicy(name, spec.action)
    _, _, theirs, agent, _ = load_trained(name)
    if found := theirs.difference(spec):
        raise PlanetrunError(f"{name} needs {found[0]}, but the judging run has {found[1]}.")
    return Runner(agent.policy(), theirs)
