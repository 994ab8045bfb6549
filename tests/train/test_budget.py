import pytest

from planetrun.config import resolve
from planetrun.train.budget import Budget, Counters


@pytest.mark.parametrize(
    ("overlap", "episodes", "step", "started"),
    [(True, 8, 0, 0), (True, 10, 0, 2), (False, 10, 0, 0), (False, 10, 50, 2), (True, 8, 50, 2)],
)
def test_a_round_starts_beside_due_updates_only_after_five(overlap, episodes, step, started):
    train = {"online": True, "env_steps": 1000, "overlap": overlap}
    counters = Counters(step=step, budget=50.0, credited=10 * episodes, episodes=episodes)
    assert Budget(resolve.resolve({"train": train})).next_episodes(counters) == started


@pytest.mark.parametrize(("step", "started"), [(39, 0), (40, 2)])
def test_no_round_starts_beside_the_updates_that_were_due_at_the_start(step, started):
    settings = resolve.resolve({"train": {"online": True, "env_steps": 1000}})
    counters = Counters(step=step, budget=50.0, credited=100, episodes=10, backlog=40)
    assert Budget(settings).next_episodes(counters) == started


def test_steps_pay_once_whether_their_episode_is_finished_or_abandoned():
    train = {"online": True, "env_steps": 1000, "update_ratio": 0.5, "early_ratio": 0}
    budget, counters, earned = Budget(resolve.resolve({"train": train})), Counters(), []
    # An episode of 100 steps ends, and the next is abandoned after 60 and played again.
    for stored, unfinished in (0, 40), (100, 0), (100, 60), (100, 0), (100, 80), (200, 0):
        budget.credit(counters, stored, stored // 100, unfinished)
        earned.append(counters.budget)
    assert earned == [20, 50, 80, 80, 90, 100]
