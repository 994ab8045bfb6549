"""Scores any policy in an env."""

from collections.abc import Iterable
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import tqdm

from experiments.learning.job import Figures

_MEASURES = {
    "return": lambda rewards, succeeded: sum(rewards),
    "highest reward": lambda rewards, succeeded: max(rewards),
    "success": lambda rewards, succeeded: succeeded,
}


class Policy(Protocol):
    """A planetrun agent is one."""

    def reset(self) -> None: ...

    def act(self, observation: Any) -> np.ndarray: ...


def mean_change(changes: Iterable[np.ndarray]) -> float | None:
    """The mean size of some episodes' `[T, A]` changes between actions, in the env's units."""
    joined = np.concatenate(list(changes))
    return float(np.abs(joined).mean()) if joined.size else None


def play(
    policy: Policy, env: gym.Env, seeds: Iterable[int], measure: str, action_repeat: int = 1
) -> Figures:
    """Plays an episode from each seed. A success at any step counts.

    Only a return depends on what follows a success, so with other measures that ends the episode.
    """
    scores, successes, lengths, marked = [], [], [], False
    changes: list[np.ndarray] = []
    for seed in tqdm.tqdm(seeds, "score", unit="episode", disable=None):
        observation, _ = env.reset(seed=seed)
        policy.reset()
        rewards, actions, succeeded, over = [], [], False, False
        while not over:
            if len(rewards) % action_repeat == 0:
                actions.append(policy.act(observation))
            observation, reward, terminated, truncated, info = env.step(actions[-1])
            rewards.append(float(reward))
            marked |= "is_success" in info
            succeeded |= bool(info.get("is_success"))
            over = terminated or truncated or (succeeded and measure != "return")
        scores.append(float(_MEASURES[measure](rewards, succeeded)))
        successes.append(succeeded)
        lengths.append(len(rewards))
        changes.append(np.diff(actions, axis=0))
    return {
        "measure": measure,
        "score": float(np.mean(scores)),
        "success_rate": float(np.mean(successes)) if marked else None,
        "action_change": mean_change(changes),
        "episodes": len(scores),
        "scores": scores,
        "lengths": lengths,
    }
