"""Pure arithmetic: which updates, episodes and evaluations are due."""

import dataclasses
import math

from planetrun.config import schedules
from planetrun.config.settings import Settings

# Each of the first rounds teaches so much that the next waits for its updates, overlap or not.
_ROUNDS_IN_TURN = 5


@dataclasses.dataclass
class Counters:
    """A run's progress. Randomness needs no place here: it follows from the seed and the step."""

    step: int = 0
    skipped: int = 0
    # The updates that `credited` simulator steps, in `episodes` episodes, have paid for.
    budget: float = 0.0
    credited: int = 0
    episodes: int = 0
    advanced: int = 0  # Further steps that have paid, of episodes in progress or since abandoned.
    evaluated_episodes: int = 0
    best_score: float | None = None
    backlog: int = 0  # The updates that were due at the start. No episode overlaps with them.
    cpu_seconds: float = 0.0
    event_files: dict[str, int] = dataclasses.field(default_factory=dict)


class Budget:
    """Simulator steps earn updates, which the counters carry across commands."""

    def __init__(self, settings: Settings, head_start: int = 0) -> None:
        self._train, self._envs = settings.train, settings.env.workers
        self._random_episodes = max(1, settings.explore.random_episodes)
        self._paced = settings.train.online or settings.train.wait_for_data
        # Demonstrations pay for half of the early updates, so that the first episodes copy them.
        early = settings.train.early_ratio * settings.train.early_env_steps
        self._head_start = max(head_start, early / 2 if settings.data.demos else 0.0)

    def credit(
        self, counters: Counters, env_steps: int, episodes: int, unfinished: int = 0
    ) -> None:
        """Brings the counters up to the stored steps, and to those of episodes in progress."""
        paid = counters.credited + counters.advanced
        counters.advanced = max(unfinished, min(counters.advanced, paid - env_steps))
        # Paid in instalments, so that a ratio changed on resuming applies to new steps only.
        steps = paid, env_steps + counters.advanced
        before, now = (schedules.updates_earned(self._train, count) for count in steps)
        budget = max(counters.budget, counters.step, self._head_start) + max(0.0, now - before)
        counters.budget = budget if self._paced else counters.step
        counters.credited, counters.episodes = env_steps, episodes

    def next_updates(self, counters: Counters) -> range:
        """The steps up to the next report or checkpoint, the total, or the end of the budget."""
        train = self._train
        limits = [(counters.step // n + 1) * n for n in (train.log_every, train.checkpoint_every)]
        if train.steps is not None:
            limits.append(train.steps)
        if self._needs_data(counters) or (self._paced and train.steps is None):
            limits.append(int(counters.budget + 1e-6))
        return range(counters.step, min(limits))

    def next_episodes(self, counters: Counters) -> int:
        """How many to start now. Only an overlapping round starts while updates are due."""
        enough = counters.episodes >= _ROUNDS_IN_TURN * self._envs
        settled = enough and counters.step >= counters.backlog
        overlaps = self._train.overlap and self._train.online and settled
        due = overlaps or not self.next_updates(counters)
        return self._round_size(counters) if due and self._needs_data(counters) else 0

    def random_episodes(self, counters: Counters, stored: int) -> int:
        """How many a new run plays next, if it has `stored` from any source."""
        if not self._train.online or (stored and not self._needs_data(counters)):
            return 0
        return min(max(0, self._random_episodes - stored), self._round_size(counters))

    def wants_evaluation(self, counters: Counters) -> bool:
        every = self._train.eval_every
        if not (every and self._train.online):
            return False
        passed = counters.episodes // every > counters.evaluated_episodes // every
        return passed or self.spent(counters)

    def spent(self, counters: Counters) -> bool:
        return not (self.next_updates(counters) or self._needs_data(counters))

    def progress(self, counters: Counters) -> tuple[int, int, str]:
        """How much is done, of what total, in what unit."""
        train = self._train
        if train.steps is not None:
            return min(counters.step, train.steps), train.steps, "updates"
        # Env steps count as done as their updates are made, which keeps the estimate steady.
        paid = counters.credited + counters.advanced
        ratio = train.update_ratio + train.early_ratio * (paid <= train.early_env_steps)
        owed = int(counters.budget - counters.step) / ratio if ratio else 0
        total = train.env_steps or 0
        return min(max(0, round(paid - owed)), total), total, "env steps"

    def _needs_data(self, counters: Counters) -> bool:
        train = self._train
        if train.env_steps is not None:
            return self._paced and counters.credited < train.env_steps
        return self._paced and counters.step < (train.steps or 0)

    def _round_size(self, counters: Counters) -> int:
        """One episode for each env, or fewer if those may reach the total."""
        total = self._train.env_steps
        if total is None:
            return self._envs
        if not counters.credited:
            return 1
        length = counters.credited / counters.episodes
        return max(1, min(self._envs, math.ceil((total - counters.credited) / length)))
