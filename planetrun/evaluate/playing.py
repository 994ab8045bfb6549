"""Plays a policy in a run's model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from planetrun.agent.imagined_env import ImaginedEnv
from planetrun.agent.predictor import Predictor
from planetrun.agent.runner import Runner
from planetrun.data import rollout
from planetrun.envs import forms
from planetrun.envs.policies import UserPolicy
from planetrun.evaluate import stillness
from planetrun.evaluate.detector import Detector
from planetrun.evaluate.stillness import Stillness, Trajectory
from planetrun.evaluate.tally import Tally
from planetrun.specs import Episode, Spec

FILMED = 4  # The first so many starts.
_LONGEST_FILM = 500
# Without rewards nothing depends on an episode's length, and a policy may be slower than the logs.
_PATIENCE = 1.25

# None acts at random.
Judged = rollout.Policy | UserPolicy | None


class Played(NamedTuple):
    """What became of an imagined episode."""

    believed: float  # The sum of the predicted rewards.
    guarded: float  # The same, with the lowest reward for each step after it left the data.
    success: float  # The chance that it succeeded, less for an uncertain way there.
    left: bool
    outside: bool  # Whether it took an action beyond the model's bounds.
    stalled: bool
    film: Episode | None  # Its observations.


class Stage(NamedTuple):
    spec: Spec
    env: ImaginedEnv
    predictor: Predictor
    stillness: Stillness
    detector: Detector | None

    def play(self, policy: Judged, starts: list[int]) -> list[Played]:
        """A policy that knows several tasks is told that of each start."""
        if isinstance(policy, UserPolicy):  # It plays one episode at a time.
            return [self._together(policy, [start])[0] for start in starts]
        if isinstance(policy, Runner) and policy.needs_task:
            policy.assign(*(self.env.tasks[start] for start in starts))
        return self._together(policy, starts)

    def _together(self, policy: Judged, starts: list[int]) -> list[Played]:
        env, spec = self.env, self.spec
        belief, observation = env.reset(starts)
        act, filmed = _Player(policy, spec, starts), np.less(starts, FILMED)
        actions, seen = [], [self._kept(observation, filmed)]
        tally = Tally(len(starts), spec.reward, env.least_reward)
        steps = env.length if spec.reward else round(_PATIENCE * env.length)
        for step in range(steps):
            action = act(observation)
            belief, outcome = env.step(belief, action)
            observation = outcome.observation
            actions.append(stillness.columns(spec.action, action))
            seen.append(self._kept(observation, filmed & (step < _LONGEST_FILM)))
            tasks = env.task_numbers[starts]
            arrived = self.detector(outcome.description, tasks) if self.detector else 0.0
            tally.add(outcome, arrived, steps - step)
            if tally.settled:
                break
        taken, paid = np.stack(actions, axis=1), np.stack(tally.rewards, axis=1)
        vectors, played = np.stack([x for x, _ in seen], axis=1), []
        for i, (start, length) in enumerate(zip(starts, tally.lengths, strict=True)):
            known = paid[i, :length] if spec.reward else None
            way = Trajectory(taken[i, :length], vectors[i, : length + 1], known)
            stalled = not tally.arrived[i] and self.stillness.stalls(way, start)
            total, film = float(paid[i, :length].sum()), None
            if filmed[i]:
                shown = [rows for _, rows in seen[: min(length, _LONGEST_FILM) + 1]]
                film = {key: np.stack([rows[key][i] for rows in shown]) for key in observation}
            ending = tally.success[i], tally.left[i], tally.outside[i], stalled
            played.append(Played(total, min(tally.guarded[i], total), *ending, film))
        return played

    def _kept(self, observation: Episode, filmed: np.ndarray) -> tuple[np.ndarray, Episode]:
        """All the standardised vectors, and the observations that are filmed, which come first."""
        return self.predictor.standardise(observation), {
            k: x[filmed] for k, x in observation.items()
        }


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
