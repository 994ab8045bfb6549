import numpy as np
import pytest

from planetrun.agent.imagined_env import Outcome
from planetrun.evaluate.tally import Tally


def tally_of(uncertainties, has_reward=False, terminal=(), outside=()):
    """Of one episode that pays 1 a step, and succeeds at its last."""
    tally = Tally(1, has_reward, -2.0)
    for step, uncertainty in enumerate(uncertainties):
        parts = 1.0, step in terminal, uncertainty, step in outside
        left = len(uncertainties) - step
        tally.add(Outcome({}, None, *(np.array([x]) for x in parts)), float(left == 1), left)
    return tally


@pytest.mark.parametrize(
    ("uncertainties", "success", "left", "length"),
    [
        ([0, 0, 0], 1, False, 3),
        ([np.nan] * 3, 1, False, 3),
        ([0, 1, 0], 1 / 2, False, 3),
        ([0, 2, 0], 1 / 17, True, 2),
        ([3, 0, 0], 0, True, 1),
    ],
)
def test_a_success_counts_less_after_an_uncertain_step(uncertainties, success, left, length):
    tally = tally_of(uncertainties)
    assert (tally.success[0], tally.left[0], tally.lengths[0]) == (success, left, length)
    assert tally.settled


@pytest.mark.parametrize("ending", ["terminal", "outside"])
def test_no_success_counts_after(ending):
    assert tally_of([0, 0, 0], **{ending: [1]}).success[0] == 0


def test_steps_after_leaving_the_data_pay_the_lowest_reward():
    tally = tally_of([0, 0, 2, 0, 0], has_reward=True)
    assert (tally.guarded[0], tally.lengths[0]) == (2 - 3 * 2, 5)
