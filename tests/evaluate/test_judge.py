"""What it takes for a verdict to be trusted."""

import shutil

import numpy as np
import pytest
from support import QUIET, STEADY, TESTS, TOY, cli, episodes, json_of, save, train
from toy_envs import Dot, centre, rest

from planetrun.agent.forecast import Forecast
from planetrun.agent.predictor import Predictor
from planetrun.envs.policies import UserPolicy
from planetrun.evaluate import judge, stored, validation
from planetrun.loading import load_trained

pytestmark = pytest.mark.usefixtures("unoptimised")

EXPERT = 17.9  # Dot's `centre` gets about this, and standing still gets 5.
HASTY = [*QUIET, "critic.enabled=false"]


def halfway(observation):
    return centre(observation) if abs(observation[0]) > 0.45 else rest(observation)


def forceful(observation):
    """The expert, but for actions that reach far beyond the bounds instead of stopping there."""
    return 2 - 4 * observation


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """Thirty episodes, from flawless to random."""
    path, env, rng = tmp_path_factory.mktemp("logs"), Dot(), np.random.default_rng(0)
    for seed in range(30):
        rows = [(env.reset(seed=seed)[0], np.float32([0]), 0)]
        for _ in range(20):
            astray = rng.random() < seed % 3 / 2
            action = np.float32(rng.uniform(0, 4, 1)) if astray else centre(rows[-1][0])
            state, reward, *_ = env.step(action)
            rows.append((state, action, reward))
        columns = map(np.float32, zip(*rows, strict=True))
        save(path, f"{seed:02d}", dict(zip(("state", "action", "reward"), columns, strict=True)))
    return path


@pytest.fixture(scope="module")
def run(tmp_path_factory, logs):
    path = tmp_path_factory.mktemp("judging") / "run"
    train(path, "--data", logs, "--steps", 800, set=[*HASTY, STEADY])
    return path


@pytest.fixture(scope="module")
def trained(run):
    return load_trained(run)


def verdict(trained, data=None, policy=f"{TOY}:centre"):
    judging = judge.Judge(trained, stored.catalog(trained, data))
    return judging.verdict(policy and UserPolicy(policy, trained.spec.action), 4).figures


def unseen(trained, data=None):
    source = stored.catalog(trained, data)
    return [source.episodes[name].path for name in stored.held_out(trained, source)]


def test_a_good_model_trusts_and_ranks_what_moves_and_stays_in_the_data(run):
    names = f"{TOY}:centre", "random", f"{TOY}:rest", f"{__name__}:halfway", f"{__name__}:forceful"
    flags = [f"--policy={name}" for name in names]
    good, poor, *others = json_of("judge", run, *flags, "--episodes", 8)["policies"]
    assert good["trusted"] and poor["trusted"] and good["reason"] is None
    assert good["predicted_return"] == pytest.approx(EXPERT, abs=1.5)
    assert poor["predicted_return"] < 10  # It really gets about 6.
    assert "Trusted. The model passed" in judge.sentence(good)
    for found, why in zip(
        others, ("stood still", "stood still", "beyond the model's"), strict=True
    ):
        assert not found["trusted"] and why in found["reason"]
    assert others[-1]["predicted_return"] < 5


def test_no_verdict_depends_on_units(tmp_path, run, trained, logs):
    """The same model, told of other units, judges the same logs in those."""
    for number, x in enumerate(episodes(logs)):
        changes = {"state": 900 * x["state"] + 50, "action": x["action"] / 128 - 3}
        save(tmp_path, f"{number:02d}", x | changes | {"reward": x["reward"] / 1000})
    other = load_trained(run)
    world = other.agent.networks.world
    world.vectors.mean.assign(900 * world.vectors.mean + 50)
    world.vectors.scale.assign(900 * world.vectors.scale)
    world.reward_scale.assign(world.reward_scale / 1000)
    action = other.spec.action.model_copy(update={"low": (-3.0,), "high": (4 / 128 - 3,)})
    other = other._replace(spec=other.spec.model_copy(update={"action": action}))
    kept = {path.name for path in unseen(trained)}
    for path in tmp_path.glob("*.npz"):
        if path.name not in kept:
            path.unlink()
    (same := tmp_path / "same").mkdir()
    for name in kept:
        shutil.copy(logs / name, same)

    ours, theirs = verdict(trained, same, None), verdict(other, tmp_path, None)
    assert theirs.pop("predicted_return") == pytest.approx(
        ours.pop("predicted_return") / 1000, 1e-3
    )
    assert theirs.pop("replay_fit") == pytest.approx(ours.pop("replay_fit"), abs=1e-3)
    assert theirs | {"interval": 0} == ours | {"interval": 0}
    errors = [
        Forecast(Predictor(x.agent, x.spec), x.spec, episodes(path)[0]).errors()
        for x, path in ((trained, same), (other, tmp_path))
    ]
    np.testing.assert_allclose(*(x["frame_error"] for x in errors), rtol=0.01, atol=1e-5)


def test_rewards_are_tested_on_held_out_episodes_alone(tmp_path, trained, logs):
    shutil.copytree(logs, tmp_path / "flipped")
    (tmp_path / "unpaid").mkdir()
    for path in unseen(trained):
        episode = dict(np.load(path))
        save(tmp_path / "flipped", path.stem, episode | {"reward": 1 - episode["reward"]})
        save(tmp_path / "unpaid", path.stem, {key: episode[key] for key in ("state", "action")})
    found = verdict(trained, tmp_path / "flipped")
    assert found["left_the_data"] == 0 and found["replay_fit"] < -1 and not found["trusted"]
    assert "0% of how their rewards vary" in found["reason"]
    assert "rewards are untested" in verdict(trained, tmp_path / "unpaid")["reason"]


def test_episodes_that_were_learned_from_are_no_test_under_any_name(tmp_path, trained, logs):
    for number, episode in enumerate(episodes(logs)):
        save(tmp_path, f"copy{number}", episode | {"log_success": np.zeros(21, np.float32)})
    shutil.copy(unseen(trained, tmp_path)[0], tmp_path / "twice.npz")
    starts = [[np.load(x)["state"][0, 0] for x in unseen(trained, d)] for d in (tmp_path, None)]
    assert sorted(starts[0]) == sorted(starts[1]) and len(starts[1]) == 3


def test_nor_are_they_once_its_own_store_has_been_imported_again(tmp_path, trained, logs):
    aside = {path.name for path in unseen(trained)}
    for path in logs.glob("*.npz"):
        marks = {} if path.name in aside else {"log_success": np.zeros(21, np.float32)}
        save(tmp_path, path.stem, dict(np.load(path)) | marks)
    data = trained.settings.data.model_copy(update={"directories": (str(tmp_path),)})
    moved = trained._replace(settings=trained.settings.model_copy(update={"data": data}))
    assert {path.name for path in unseen(moved)} == aside


def test_what_init_learned_from_is_not_held_out(tmp_path, run, trained, logs):
    def started_from(init):
        train = trained.settings.train.model_copy(update={"init": str(init)})
        return trained._replace(settings=trained.settings.model_copy(update={"train": train}))

    train(tmp_path, "--data", logs, "--steps", 0, set=[*HASTY, "data.validation_share=0"])
    assert unseen(started_from(tmp_path)) == [] and len(unseen(started_from(run))) == 3
    with pytest.raises(stored.UnknownSplit, match="no longer there"):
        unseen(started_from(tmp_path / "gone"))


def test_nothing_is_trusted_after_one_update(tmp_path, logs):
    for number, episode in enumerate(episodes(logs)):
        save(tmp_path / "logs", f"{number}", {key: episode[key] for key in ("state", "action")})
    train(tmp_path / "run", "--data", tmp_path / "logs", "--steps", 1, set=HASTY)
    (found,) = json_of("judge", tmp_path / "run", "--policy=random", "--episodes", 4)["policies"]
    assert not found["trusted"] and "Train for longer" in found["reason"]


@pytest.mark.parametrize("checkpoint", ["latest", "best"])
def test_an_online_run_holds_nothing_out(online_run, store, checkpoint):
    trained = load_trained(online_run, checkpoint)
    assert unseen(trained) == [] and len(unseen(trained, store)) > 0


def test_an_old_checkpoint_that_cannot_doubt_is_not_trusted(tmp_path):
    said = cli(
        "judge",
        TESTS / "fixtures/485cbcc/pixels",
        "--policy=random",
        "--episodes",
        2,
        "--out",
        tmp_path,
    ).stdout
    assert "Not trusted" in said and "does not say which episodes" in said
    assert "cannot tell where its data ends" in said


@pytest.mark.parametrize(
    ("lengths", "why"),
    [([], "learned from all"), ([500], "are 1 and 500"), ([9, 9], "are 2 and 18"), ([15, 15], "")],
)
def test_a_test_needs_enough_episodes(lengths, why):
    assert why in validation.shortage(lengths) if why else validation.shortage(lengths) is None


@pytest.mark.parametrize(
    ("errors", "why"),
    [
        ({"frames": [1, 2, 3]}, None),
        ({"frames": [1, 2, 3], "vectors": [1, 1, 0]}, None),
        ({"frames": [1, 1.2, 3], "vectors": [1, 9, 9]}, "wrong ones"),
        ({"frames": [1, 2, 3], "vectors": [4, 9, 3]}, "vectors no better than repeating"),
        ({"vectors": [np.nan, np.nan, 3]}, "no better than repeating"),
        ({"vectors": [1, 2, 0]}, "nothing held out ever changes"),
    ],
)
def test_a_model_must_beat_repeating_and_wrong_actions(errors, why):
    found = validation.prediction_failure({key: np.array(x) for key, x in errors.items()})
    assert why in found if why else found is None


def test_camera_noise_hardly_counts_against_a_model(offline_run, store):
    trained, episode, rng = load_trained(offline_run), episodes(store)[0], np.random.default_rng(0)
    predictor, spec = Predictor(trained.agent, trained.spec), trained.spec
    grain = rng.normal(128, 25, episode["image"].shape).astype(np.uint8)
    forecast = Forecast(predictor, spec, episode | {"image": grain})
    repeating = forecast.contest(np.zeros((9, 1), np.float32), rng)["frames"][2]
    # It sums at most 16 by 15 comparisons, in each of which a pixel's error is twice the variance.
    assert 0 < repeating < 0.1 * 16 * 15 * 2 * (25 / 255) ** 2


def test_the_fit_is_variance_explained_and_forgives_slight_errors():
    paid = np.array([0.0, 2, 10, 12, 16])
    fits = [validation.explained(x, paid) for x in (paid, np.full(5, 8.0))]
    assert fits == pytest.approx([1, 0], abs=0.005)
    assert validation.explained(np.full(6, 1.01), np.ones(6)) == pytest.approx(0.96)
