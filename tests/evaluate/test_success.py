"""Success is predicted without rewards."""

import numpy as np
import pytest
from PIL import Image
from support import BARE, STEADY, cli, episodes, json_of, save, train

from planetrun.evaluate import success

pytestmark = pytest.mark.usefixtures("unoptimised")

GOAL = 0.1  # An angle, which the shortest way reaches across the seam from half of the starts.


def turn(observation):
    return np.clip(((GOAL - observation + np.pi) % (2 * np.pi) - np.pi) / 0.2, -1, 1)


def lazy(observation):
    return turn(observation) * (observation < np.pi)


def still(observation):
    return np.zeros(1)


@pytest.fixture(scope="module")
def run(once):
    """Of an unsteady hand that turns a dial, hesitates, and aims a little high.

    With an exact aim, `turn` would tie with the median ending, and rounding would grade it.
    """

    def make(path):
        rng = np.random.default_rng(0)
        for number in range(60):
            rows = [(rng.uniform(1.5, 5, 1), np.zeros(1))]
            while abs(rows[-1][0] - GOAL) > 0.1:
                action = turn(rows[-1][0] - 0.04) * (rng.random() > 0.2) + rng.normal(0, 0.15, 1)
                rows.append(
                    ((rows[-1][0] + 0.2 * action.clip(-1, 1)) % (2 * np.pi), action.clip(-1, 1))
                )
            state, action = map(np.float32, zip(*rows, strict=True))
            save(path / "logs", f"{number:02d}", {"state": state, "action": action})
        train(path / "run", "--data", path / "logs", "--steps", 600, set=[*BARE, STEADY])

    return once("dial", make) / "run"


def test_it_is_learned_from_endings_and_each_policy_is_drawn(run, tmp_path):
    flags = [
        f"--policy={x}" for x in (run, *(f"{__name__}:{x}" for x in ("turn", "lazy", "still")))
    ]
    found = json_of("judge", run, *flags, "--episodes", 12, "--out", tmp_path)["policies"]
    own, good, half, frozen = (x["predicted_success"] for x in found)
    assert min(own, good) > 0.9 and 0.2 < half < 0.8 and frozen == 0
    assert [x["trusted"] for x in found] == [True, True, False, False]
    assert {(x["success_from"], x["predicted_return"]) for x in found} == {("endings", None)}
    assert [x["gif"] for x in found] == [str(tmp_path / f"policy-{i}.gif") for i in range(4)]
    bars = [Image.open(found[i]["gif"]).convert("RGB").getpixel((5, -2)) for i in (1, 3)]
    assert np.argmax(bars[0]) == 1 and bars[1] != bars[0]


def test_marks_that_the_model_cannot_see_are_not_trusted(run, tmp_path):
    """Every start is marked as the success, which standing still then keeps."""
    for number, episode in enumerate(episodes(run.parent / "logs")):
        marks = np.float32(np.abs(episode["state"][:, 0] - 3.25) < 1.75)
        save(tmp_path / "logs", f"{number}", episode | {"log_success": marks})
    (tmp_path / "taken").touch()
    flags = f"--policy={__name__}:turn", "--episodes=2", "--out", tmp_path / "taken"
    said = cli("judge", run, "--data", tmp_path / "logs", *flags).stdout
    assert "learned from the marked successes" in said and "Not trusted" in said
    assert "imagines a success from standing still" in said and "acts in the model" not in said


def test_a_grading_that_held_out_successes_fail_is_not_trusted(run, tmp_path, monkeypatch):
    """As when the logs wait at their goal, and the classifier learns the endings by heart."""
    monkeypatch.setattr(success.Detector, "_possible_bars", lambda *_: np.full(10, np.inf))
    said = cli("judge", run, f"--policy={__name__}:turn", "--episodes=2", "--out", tmp_path).stdout
    assert "Not trusted" in said and "predicts 0% success for held-out episodes that did" in said


@pytest.mark.parametrize(
    ("marked", "right"),
    [
        (None, [0] * 36 + [-1] * 2 + [1] * 2),
        ([0] * 39 + [1], [0] * 36 + [-1] * 2 + [1] * 2),
        ([1] * 40, [0] * 36 + [-1] * 2 + [1] * 2),
        ([0] * 40, [0] * 40),
        ([0] * 20 + [1] * 9 + [0] * 11, [0] * 20 + [1] * 9 + [0] * 11),
    ],
)
def test_a_mark_is_of_a_moment_or_of_the_episode(marked, right):
    marks = {"log_success": np.float32(marked)} if marked else {}
    assert success.labels({"action": np.zeros((40, 1)), **marks}).tolist() == right
