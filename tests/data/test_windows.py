import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from support import TOY, cli, counting_episode, save

from planetrun.config import resolve
from planetrun.data.catalog import Catalog
from planetrun.data.loader import Loader
from planetrun.data.store import Store
from planetrun.data.windows import Sampler
from planetrun.errors import PlanetrunError


def sampler(directory, lengths=(), goal_reward=None, **settings):
    """Episode i counts from 1000 * i."""
    for i, length in enumerate(lengths):
        save(directory, f"{i:03d}", counting_episode(length, 1000 * i))
    values = {"train.batch_size": 8, "train.sequence_length": 4, "train.burn_in": 0}
    values |= {name.replace("__", "."): value for name, value in settings.items()}
    catalog = Catalog([Store(directory)], 100)
    names = catalog.refresh()
    made = Sampler(
        catalog,
        catalog.infer_spec(),
        resolve.resolve(resolve.nest(values)),
        {"x": (2,)},
        goal_reward,
    )
    made.use(names)
    return made


def rows_drawn(source, steps):
    batches = map(source.batch, steps)
    return np.concatenate([b["observation"]["state"][b["mask"] > 0, 0] for b in batches]).astype(
        int
    )


def test_alignment_holds_from_the_env_to_the_distributed_batch(tmp_path):
    settings = ["env.kwargs.low=2", "env.kwargs.high=6"]
    cli(
        "collect",
        "--env",
        f"{TOY}:Counter",
        "--obs",
        "state",
        "--episodes",
        2,
        "--out",
        tmp_path,
        set=settings,
    )
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    source = sampler(tmp_path)
    feed = Loader(source, strategy).batches(3, 6)
    batches = [feed.get_next() for _ in range(3)]
    with pytest.raises(tf.errors.OutOfRangeError):
        feed.get_next()
    for step, split in enumerate(batches, 3):
        batch = tf.nest.map_structure(lambda x: np.concatenate(x.values), split)
        np.testing.assert_equal(batch, source.batch(step))
        count, taken = np.moveaxis(batch["observation"]["state"], -1, 0)
        np.testing.assert_array_equal(batch["reward"], count)
        np.testing.assert_allclose(
            batch["action"][..., 0], np.where(count, taken / 2 - 2, 0), atol=1e-6
        )


@pytest.mark.parametrize("seed", range(12))
def test_windows_are_masked_runs_of_one_episode_and_reach_every_row(tmp_path, seed):
    rng = np.random.default_rng(seed)
    lengths, length, burn_in = (
        [1, *rng.integers(1, 15, 3)],
        int(rng.integers(2, 8)),
        int(rng.integers(4)),
    )
    source = sampler(
        tmp_path, lengths, seed=seed, train__sequence_length=length, train__burn_in=burn_in
    )
    for batch in map(source.batch, range(10)):
        for state, reward, mask, acted in zip(
            batch["observation"]["state"][..., 0],
            batch["reward"],
            batch["mask"],
            batch["acted"],
            strict=True,
        ):
            number, start = divmod(int(state[0]), 1000)
            count = min(length + burn_in, lengths[number] + 1 - start)
            assert mask.sum() >= 2
            assert state[:count].tolist() == [state[0] + t for t in range(count)]
            assert not state[count:].any() and not mask[count:].any()
            assert mask[:count].tolist() == [t >= min(burn_in, start) for t in range(count)]
            assert acted.tolist() == [m and start + t > 0 for t, m in enumerate(mask)]
            assert (reward == state)[acted > 0].all()
    every = {1000 * i + t for i, steps in enumerate(lengths) for t in range(steps + 1)}
    assert set(rows_drawn(source, range(60))) == every


def test_the_last_row_is_drawn_as_often_as_a_middle_one(tmp_path):
    source = sampler(tmp_path, [40], train__sequence_length=10, train__burn_in=2)
    counts = np.bincount(rows_drawn(source, range(800)))
    assert counts[-1] == pytest.approx(counts[20], rel=0.2) and counts[0] > 0.7 * counts[20]


@pytest.mark.parametrize("steps", [13, 40])
def test_a_place_in_a_window_says_nothing_of_an_ending(tmp_path, steps):
    save(tmp_path, "0", counting_episode(steps) | {"is_terminal": np.arange(steps + 1) == steps})
    source = sampler(tmp_path, train__sequence_length=10, train__burn_in=2, train__batch_size=100)
    endings = sum(source.batch(step)["terminal"].sum(0) for step in range(100))
    assert not endings[:3].any()
    np.testing.assert_allclose(endings[3:], endings[3:].mean(), rtol=0.2)


def test_workers_get_different_parts_of_one_batch(tmp_path):
    source = sampler(tmp_path, [50, 50])
    parts = [source.batch(7, share) for share in (slice(0, 4), slice(4, 8))]
    np.testing.assert_equal(
        tf.nest.map_structure(lambda *x: np.concatenate(x), *parts), source.batch(7)
    )
    assert not np.array_equal(parts[0]["reward"], parts[1]["reward"])


def test_a_store_ten_times_the_cache_is_all_sampled_within_the_cache(tmp_path):
    megabytes = 4 * 50 * 17 / 2**20
    source, seen = sampler(tmp_path, [49] * 40, data__cache_mb=megabytes), set()
    for step in range(520):
        seen |= set(rows_drawn(source, [step]) // 1000)
        held = sum(x.nbytes for e in source.cache._loaded.values() for x in e.values())
        assert 0 < held <= megabytes * 2**20
    assert seen == set(range(40))
    fresh = sampler(tmp_path, data__cache_mb=megabytes)
    np.testing.assert_equal(fresh.batch(333), source.batch(333))


def test_a_short_run_draws_from_as_many_episodes_as_if_all_were_in_memory(tmp_path):
    source = sampler(tmp_path, [49] * 40, data__cache_mb=4 * 50 * 17 / 2**20)
    steps = range(63)  # As many rows as the store has.
    assert set(rows_drawn(source, steps) // 1000) == set(range(40))
    assert set(rows_drawn(sampler(tmp_path), steps) // 1000) == set(range(40))


def test_a_long_run_reads_one_row_for_eight_that_it_trains_on(tmp_path):
    cache = sampler(tmp_path, [49] * 40, data__cache_mb=4 * 50 * 17 / 2**20).cache
    held = [set(cache.resident(step)) for step in range(1000, 1101)]
    read = sum(len(after - before) for before, after in itertools.pairwise(held))
    assert read * 50 == 100 * 32 / 8


def test_an_episode_larger_than_the_cache_is_refused(tmp_path):
    with pytest.raises(PlanetrunError, match=r"Raise data\.cache_mb"):
        sampler(tmp_path, [999], data__cache_mb=0.001)


def test_a_file_that_vanishes_is_left_out(tmp_path, caplog):
    source = sampler(tmp_path, [9, 9])
    (tmp_path / "000.npz").unlink()
    assert set(rows_drawn(source, range(5)) // 1000) == {1}
    assert ["000.npz" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize(
    ("losses", "expected"),
    [([1, 4, 16], [1, 2, 4]), ([0, 0, 0], [1, 1, 1]), ([1, 9, np.nan], [1, 3, 3])],
)
def test_priorities_set_frequencies_and_weights_undo_them(tmp_path, losses, expected):
    source = sampler(
        tmp_path,
        [3, 3, 3],
        data__priority_exponent=0.5,
        data__importance_exponent=1,
        train__batch_size=100,
    )
    order = [source.numbers[f"0/{i:03d}.npz"] for i in range(3)]
    before = source.batch(0)
    source.record([(index, 0) for index in order], np.float32(losses))
    np.testing.assert_equal(source.batch(0), before)  # Nothing changes until the commit.
    source.commit()
    counts, weights = collections.Counter(), collections.Counter()
    for batch in map(source.batch, range(100)):
        for first, weight in zip(
            batch["observation"]["state"][:, 0, 0], batch["weight"], strict=True
        ):
            counts[first // 1000] += 1e-4
            weights[first // 1000] += 1e-4 * weight
    np.testing.assert_allclose(
        [counts[i] for i in range(3)], np.divide(expected, sum(expected)), atol=0.015
    )
    np.testing.assert_allclose([weights[i] for i in range(3)], 1 / 3, atol=0.025)


def test_equal_priorities_give_a_short_episode_its_usual_share(tmp_path):
    shares = []
    for exponent in (0, 1):
        window = {"train__sequence_length": 14, "train__burn_in": 2, "train__batch_size": 100}
        source = sampler(tmp_path, [5, 60], data__priority_exponent=exponent, **window)
        shares.append(np.mean([source.batch(step)["source"][:, 0] == 0 for step in range(50)]))
    assert shares[1] == pytest.approx(shares[0], abs=0.02)


def test_priorities_pick_the_stretch_of_an_episode(tmp_path):
    source = sampler(tmp_path, [39], data__priority_exponent=1)
    source.record([(0, block) for block in range(10)], np.eye(10)[6])
    source.commit()
    assert set(rows_drawn(source, range(30))) == set(range(22, 30))


def test_hindsight_goals_come_from_later_in_the_same_episode(tmp_path):
    for i, length in enumerate([2, 12, 12]):
        episode = counting_episode(length, 1000 * i)
        goals = {"achieved_goal": episode["state"], "desired_goal": -np.ones_like(episode["state"])}
        save(tmp_path, f"{i}", episode | goals | {"reward": np.full(length + 1, -7.0)})
    source = sampler(
        tmp_path, goal_reward=lambda a, d: np.float32(a == d)[:, 0], data__hindsight=0.75
    )
    relabelled = []
    for batch in map(source.batch, range(100)):
        seen = batch["observation"]
        for achieved, desired, reward, mask in zip(
            seen["achieved_goal"][..., 0],
            seen["desired_goal"][..., 0],
            batch["reward"],
            batch["mask"] > 0,
            strict=True,
        ):
            (goal,) = set(desired[mask])
            relabelled.append(goal != -1)
            if goal == -1:
                assert (reward[mask] == -7).all()
            else:
                assert goal > achieved[0] and goal // 1000 == achieved[0] // 1000
                assert reward[mask].tolist() == (achieved[mask] == goal).tolist()
    assert np.mean(relabelled) == pytest.approx(0.75, abs=0.05)


def in_progress(steps, first):
    return counting_episode(steps, first) | {"is_terminal": np.zeros(steps + 1, bool)}


def test_an_eighth_of_the_windows_show_the_episodes_in_progress(tmp_path):
    source = sampler(tmp_path, [30], train__batch_size=16, data__priority_exponent=1)
    before, unfinished = source.batch(0), in_progress(9, 5000)
    source.use_unfinished([unfinished, in_progress(2, 9000)], reward_limit=1e6)
    batch = source.batch(0)
    for window, reward in zip(batch["observation"]["state"][:2], batch["reward"][:2], strict=True):
        rows = window[:, 0].astype(int) - 5000
        assert rows[0] > 0 and list(np.diff(rows)) == [1, 1, 1]
        np.testing.assert_array_equal(reward, unfinished["reward"][rows])
    np.testing.assert_equal(batch["observation"]["state"][2:], before["observation"]["state"][2:])
    source.record(batch["source"][:2], np.ones(2))
    source.commit()
    assert np.isnan(*source.losses.values()).all()  # No stored row is taken for seen.


def test_a_reward_in_progress_stays_near_the_known_ones(tmp_path):
    source, unfinished = sampler(tmp_path, [30]), in_progress(9, 0)
    source.use_unfinished([unfinished | {"reward": unfinished["reward"] * 0 + 1e9}], 3.0)
    np.testing.assert_allclose(source.batch(0)["reward"][0], 6)
