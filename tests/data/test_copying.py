"""Which logged actions are imitated, and how they reach a batch."""

import numpy as np
import pytest
import tensorflow as tf
from support import counting_episode, json_of, refused, save

from planetrun.data.replay import Replay
from planetrun.data.store import Store
from planetrun.errors import PlanetrunError
from planetrun.model.layers import Maker
from planetrun.policy.imitation.learner import Imitation
from planetrun.rundir import RunDir
from planetrun.train import inputs


def write(directory, number, success=None, taken_over=(), task=None, rewards=False):
    """Row t of episode n observes 100 n + t, and step t leads from row t to the next."""
    episode, rows = counting_episode(20, 100 * number), np.arange(21)
    marks = {
        "log_success": None if success is None else (rows == 20) & success,
        "log_intervention": np.isin(rows - 1, taken_over) if len(taken_over) else None,
        "meta_task": task,
        "reward": episode.pop("reward") if rewards else None,
    }
    episode.pop("reward", None)
    save(directory, f"{number}", episode | {k: x for k, x in marks.items() if x is not None})


def checked(directory, saved=None, **data):
    run = RunDir(directory.parent / "run")
    settings, _ = inputs.requested_settings(
        run, {"data": {"directories": [str(directory)], **data}}
    )
    return inputs.check(run, settings, saved, None)


def replay(directory, **data):
    settings, spec, catalog = checked(directory, **data)
    made = Replay(catalog, spec, settings, {}, None, tf.distribute.get_strategy())
    made.refresh()
    return made, spec


def seen(batches, part=lambda batch: batch["examples"]):
    return {int(x) for batch in batches for x in part(batch)["observation"]["state"].ravel()}


@pytest.fixture
def logs(tmp_path):
    return tmp_path / "logs"


def test_the_model_sees_all_and_the_policy_only_successes_and_corrections(logs):
    write(logs, 0, success=True)
    write(logs, 1, success=False)
    write(logs, 2)
    write(logs, 3, success=True, taken_over=[5, 6, 7, 12])
    write(logs, 4, success=False, taken_over=[2, 3, 18, 19])
    made, _ = replay(logs, validation_share=0)
    batches = [made.batch(step) for step in range(5)]
    copied = {*range(20), *range(200, 220), 305, 306, 307, 312, 402, 403}
    assert seen(batches) == copied
    assert {x // 100 for x in seen(batches, lambda batch: batch)} == {0, 1, 2, 3, 4}
    for batch in batches:
        rows = batch["observation"]["state"][:, :-1, 0]
        stored = batch["mask"][:, ::-1].cumsum(1)[:, :0:-1] > 0  # Padding looks like row 0.
        expected = np.isin(rows, list(copied)) & stored
        np.testing.assert_array_equal(batch["copied"][:, :-1], expected)


def test_a_chunk_follows_its_row_and_never_runs_into_the_policys_own_actions(logs):
    write(logs, 0, taken_over=[0, 1, 5, 6, 7])
    made, spec = replay(logs)
    examples = made.batch(0)["examples"]
    rows = examples["observation"]["state"].ravel()
    actions = 1000 * spec.action.decode(examples["action"].reshape(-1, 1)).reshape(len(rows), -1)
    expected = np.minimum(rows[:, None] + np.arange(1, 17), np.where(rows < 5, 2, 8)[:, None])
    np.testing.assert_allclose(actions, expected, atol=1e-3)
    np.testing.assert_array_equal(examples["before"]["state"].ravel(), np.maximum(rows - 1, 0))


def test_without_a_success_it_stops_unless_rewards_can_teach(logs, tmp_path, caplog):
    for number in range(3):
        write(logs, number, success=False)
        write(tmp_path / "paid", number, success=False, rewards=True)
    message = refused("train", "--data", logs, "--logdir", tmp_path / "run")
    assert "None of the 3 episodes" in message and not (tmp_path / "run").exists()
    checked(tmp_path / "paid")
    assert "follows their rewards" in caplog.text
    with pytest.raises(PlanetrunError, match="nothing to imitate"):
        checked(tmp_path / "paid", demos=[str(tmp_path / "paid")])


def test_a_success_is_held_out_and_never_the_last_of_a_task(logs):
    for number in range(20):
        write(logs, number, success=number < 5, task="rare" if number == 0 else "usual")
    for share in 0.05, 0.9:
        made, spec = replay(logs, validation_share=share)
        assert spec.tasks == ("rare", "usual")
        assert {shown.task for shown in made.demonstrations().reading} == {0, 1}
        assert any(batch["examples"]["weight"].any() for batch in made.validation)


def test_episodes_without_a_task_join_the_only_one_and_are_named_among_several(logs, caplog):
    write(logs, 0, task="lift")
    write(logs, 1)
    made, one = replay(logs)
    assert one.tasks == ("lift",) and len(made.demonstrations().lengths) == 2
    write(logs, 2, task="push")
    write(logs, 3, task="pour", success=False)
    made, several = replay(logs, validation_share=0)
    assert several.tasks == ("lift", "push") and len(made.demonstrations().lengths) == 2
    assert "1.npz" in caplog.text and "No episode succeeds at 'pour'" in caplog.text
    with pytest.raises(PlanetrunError, match="not made for the tasks 'push'"):
        checked(logs, saved=one)


@pytest.mark.parametrize(
    "text",
    [
        "1.npz\n",
        "\ufeff# bad takes\r\n\r\n 1.npz  # dropped it\r\n",
        "1",
        '"C:\\my logs\\1.npz"',
        "a/1.npz",
    ],
)
def test_a_take_is_left_out_by_a_list_as_users_save_it(logs, text):
    for number in range(3):
        write(logs, number)
    (logs / "exclude.txt").write_bytes(text.encode())
    assert Store(logs).fetch() == ["0.npz", "2.npz"] and (logs / "1.npz").exists()


def test_inspect_counts_what_is_left_out_and_a_misspelled_name_stops_it(logs):
    for number in range(3):
        write(logs, number)
    (logs / "exclude.txt").write_text("2.npz\n")
    found = json_of("inspect", logs)
    assert (found["episodes"], found["excluded"]) == (2, ["2.npz"])
    (logs / "exclude.txt").write_text("22.npz\n")
    assert "'22.npz'" in refused("inspect", logs)


EPISODE_MB = 21 * 13 / 2**20  # A row counts as three floats and a flag.


def remembered(made, spec, settings):
    imitation = Imitation(Maker(np.random.default_rng(0)), settings, spec)
    imitation.remember(made.demonstrations())
    return imitation.memory


def test_the_policy_remembers_the_same_whether_or_not_the_logs_fit_in_the_cache(logs):
    for number in range(12):
        write(logs, number, task=f"task {number}")
    small, spec = replay(logs, cache_mb=3.5 * EPISODE_MB)
    assert len(small.sample_demonstrations()) == 3
    settings = checked(logs)[0]
    thin, whole = (remembered(x, spec, settings) for x in (small, replay(logs)[0]))
    assert set(thin.task.numpy()) == {-1, *range(12)}
    np.testing.assert_array_equal(thin.chunks, whole.chunks)
    np.testing.assert_array_equal(thin.keys, whole.keys)


def test_of_logs_too_large_to_read_for_each_checkpoint_a_rare_task_is_remembered_whole(logs):
    for number in range(60):
        write(logs, number, task="rare" if number < 3 else "usual")
    made, _ = replay(logs, cache_mb=2.1 * EPISODE_MB, validation_share=0)
    assert sorted(x.task for x in made.demonstrations().reading) == [0] * 3 + [1] * 5
