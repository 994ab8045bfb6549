"""Keeps the score of imagined episodes, step by step."""

import numpy as np

from planetrun.agent.imagined_env import Outcome

# A success counts 1 / (1 + u ** this), for the highest uncertainty u on the way to it. That is half
# at the edge of the data, where a sharp cut could not tell a noisy policy from a random one.
_STEEPNESS = 4
_HOPELESS = 3.0  # The uncertainty at which a success would count about 1%.


class Tally:
    """Of `[N]` episodes. Without rewards, each ends when it succeeds or leaves the data.

    Attributes:
        guarded: The predicted return, with the lowest reward for each step after leaving the data.
        arrived: The chance of a success before leaving the data.
        success: The chance of one at any time, weighted by how well the data covers the way to it.
    """

    def __init__(self, count: int, has_reward: bool, least_reward: float) -> None:
        self._has_reward = has_reward
        # Where every reward is positive, the worst that can happen is that the episode ends.
        self._worst = min(0, least_reward)
        self.rewards: list[np.ndarray] = []
        self.guarded, self.arrived, self.success, self._peak = np.zeros((4, count))
        self.left, self.outside = np.zeros((2, count), bool)
        self._going, self._hopeful = np.ones((2, count), bool)
        self.lengths = np.zeros(count, int)

    @property
    def settled(self) -> bool:
        """Whether more steps would change nothing."""
        return not (self._going | self._hopeful).any()

    def add(self, outcome: Outcome, arrived: np.ndarray | float, steps_left: int) -> None:
        """Counts a step, whose state is a success with the chance `arrived`."""
        going, paying = self._going, self._has_reward
        leaving = going & ~self.left & (outcome.uncertainty > 1)
        self.left |= leaving & (paying | (self.arrived == 0))  # Logs end where they succeed.
        self.outside |= going & outcome.outside
        self.arrived = np.maximum(self.arrived, (going & ~self.left & ~leaving) * arrived)
        self.rewards.append(outcome.reward)
        self.guarded += going * ~self.left * outcome.reward + leaving * self._worst * steps_left
        self.lengths += going
        self._going = going & ~outcome.terminal & (paying | ~(leaving | (self.arrived == 1)))

        self._peak = np.fmax(self._peak, outcome.uncertainty)
        self._hopeful &= ~outcome.outside & (self._peak < _HOPELESS)
        weight = self._hopeful / (1 + self._peak**_STEEPNESS)
        self.success = np.maximum(self.success, weight * arrived)
        self._hopeful &= ~outcome.terminal & (self.success < weight)
