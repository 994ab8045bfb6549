import json

import numpy as np
import pytest
import tensorflow as tf
from support import counting_episode, save

from planetrun.config import resolve
from planetrun.data.catalog import Catalog
from planetrun.data.replay import Replay
from planetrun.data.store import Store


def fill(directory, numbers):
    """Episode i counts from 1000 * i."""
    for i in numbers:
        save(directory, f"{i:03d}", counting_episode(8, 1000 * i) | {"reward": np.ones(9, "f")})
    return directory


def replay(*directories, state=None, **settings):
    values = {"train.sequence_length": 4, "train.burn_in": 0, "data.validation_share": 0.25}
    values |= {name.replace("__", "."): value for name, value in settings.items()}
    catalog = Catalog([Store(directory) for directory in directories], 100)
    catalog.refresh()
    resolved, strategy = resolve.resolve(resolve.nest(values)), tf.distribute.get_strategy()
    made = Replay(catalog, catalog.infer_spec(), resolved, {}, None, strategy)
    made.restore(json.loads(json.dumps(state))) if state else made.refresh()
    return made


def numbers(batches):
    return {int(x) // 1000 for b in batches for x in b["observation"]["state"][b["mask"] > 0, 0]}


def sides(made):
    return numbers(map(made.batch, range(20))), numbers(made.validation)


def test_the_split_follows_an_episodes_contents(tmp_path):
    a, b = fill(tmp_path / "a", range(4)), fill(tmp_path / "b", range(4, 8))
    first = replay(a, b)
    trained, held = sides(first)
    assert len(held) == 2 and trained == set(range(8)) - held
    for path in a.iterdir():
        path.rename(a / f"{999 - int(path.stem)}.npz")
    assert sides(replay(b, a, state=first.state())) == (trained, held)
    fill(b, range(8, 16))
    fill(tmp_path / "copies", held)
    now_trained, now_held = sides(replay(tmp_path / "copies", b, a, state=first.state()))
    assert trained < now_trained and held < now_held and len(now_held) == 4
    assert not now_trained & now_held


def test_priorities_stay_with_their_episodes_when_one_is_deleted(tmp_path):
    settings = {"data__validation_share": 0, "data__priority_exponent": 1, "train__log_every": 1}
    made = replay(fill(tmp_path, range(4)), **settings)
    batches = [made.batch(step) for step in range(10)]
    (tmp_path / "000.npz").unlink()
    made.batch(10)
    for batch in batches:  # Drawn before, and reported after. Only episode 2 has any loss.
        made.record(1, batch["source"], 1.0 * (batch["observation"]["state"][:, 0, 0] // 1000 == 2))
    made.refresh()
    assert sides(made)[0] == {2}
    assert sides(replay(tmp_path, state=made.state(), **settings))[0] == {2}


@pytest.mark.parametrize(
    ("large", "ratio", "scale", "largest"),
    [(1, 20, 1, 1.999), (1, 0, 1000, 1000), (4, 20, 1000, 1000)],
    ids=["a freak", "turned off", "a common bonus"],
)
def test_a_rare_huge_reward_does_not_set_the_scale(tmp_path, caplog, large, ratio, scale, largest):
    fill(tmp_path, range(10))
    for i in range(large):
        rewards = np.float32([1, 1, 1, 1000, 1, 1, 1, 1, 1])
        save(tmp_path, f"{i:03d}", counting_episode(8, 1000 * i) | {"reward": rewards})
    made = replay(tmp_path, data__validation_share=0, data__reward_outlier_ratio=ratio)
    drawn = np.unique([made.batch(step)["reward"] for step in range(20)])
    assert made.reward_scale == scale and drawn[-2:] == pytest.approx([1, largest])
    assert ("000.npz holds a reward of size 1000" in caplog.text) == (scale == 1)


@pytest.mark.parametrize(
    ("first", "others", "terminal", "settings", "expected"),
    [
        ([0] * 8, 0, False, {}, 0.1),
        ([0] * 7 + [3], 0, False, {}, 0.075),
        ([-1] * 6 + [0] * 2, -1, False, {}, 0.05),
        ([0] * 8, 0, True, {}, 0.1),
        ([1] * 8, 1, True, {}, 0),
        (range(8), 0, False, {}, 0),
        (range(8), 0, False, {"explore__reward_free": True}, 0.1),
        ([0] * 8, 0, False, {"train__online": False}, 0),
    ],
    ids=["none", "rare", "costs", "a fall", "survival", "dense", "ignored", "offline"],
)
def test_the_bonus_fades_as_rewards_appear(tmp_path, first, others, terminal, settings, expected):
    for i in range(10):
        rewards = np.float32([0, *([others] * 8 if i else first)])
        ending = {"reward": rewards, "is_terminal": (np.arange(9) == 8) & (terminal and not i)}
        save(tmp_path, f"{i}", counting_episode(8, 1000 * i) | ending)
    made = replay(tmp_path, **{"train__online": True} | settings)
    assert made.batch(0)["bonus"] == pytest.approx([expected] * 16)
    steady = terminal and all(first)
    assert made.idle_reward == (None if settings or steady else min(*first, others))


@pytest.mark.parametrize("ended", [0, 1, 4])
def test_pessimism_is_the_share_of_episodes_that_terminate(tmp_path, ended):
    for i in range(4):
        ending = {"is_terminal": (np.arange(9) == 8) & (i < ended)}
        save(tmp_path, f"{i}", counting_episode(8, 1000 * i) | ending)
    assert replay(tmp_path).pessimism == ended / 4


@pytest.mark.parametrize(("paid", "bonus"), [(15, 0.05), (30, 0), (500, 0)])
def test_bursts_outlast_the_bonus_in_long_episodes(tmp_path, paid, bonus):
    rewards = np.float32(np.arange(1001) > 1000 - paid)
    save(tmp_path, "a", counting_episode(1000) | {"reward": rewards})
    made = replay(tmp_path, train__online=True)
    assert (made.bonus, made.idle_reward) == (pytest.approx(bonus), 0)


def test_demos_keep_their_share_in_a_cache_that_cannot_hold_the_rest(tmp_path):
    own, demos = fill(tmp_path / "own", range(40)), fill(tmp_path / "demos", [70, 71])
    small = {"train__online": True, "model__imitation": True, "data__cache_mb": 90 * 17 / 2**20}
    made = replay(own, demos, data__demos=[str(demos)], **small)
    batches = [made.batch(step) for step in range(100)]
    for batch in batches:
        shown = batch["observation"]["state"][:, 0, 0] >= 70_000
        assert shown[:4].all() and (batch["copied"][:, 0] == shown).all()
        assert (batch["examples"]["observation"]["state"] >= 70_000).all()
    assert numbers(batches) == {*range(40), 70, 71} and len(numbers(batches[:1])) <= 10
    assert made.caution == pytest.approx(2 / (2 + 40 / 4))
    offline = replay(own, demos, model__imitation=True)
    assert offline.caution == 1 and offline.batch(0)["copied"][:, 0].all()


@pytest.mark.parametrize(
    ("later", "counted"),
    [
        ([1] * 8, 4),
        ([3] * 8, 16),
        ([-1] * 8, 0),
        ([3] * 4 + [-1] * 4, 4),
        ([-1] * 4 + [3] * 4, 6.657),
    ],
)
def test_own_episodes_loosen_the_hold_to_demos_only_while_they_do_no_worse(
    tmp_path, later, counted
):
    demos = fill(tmp_path / "demos", [70, 71])
    for number, reward in enumerate([1] * 8 + later):
        paid = {"reward": np.full(9, reward, "f")}
        save(tmp_path / "own", f"{number:03d}", counting_episode(8, 1000 * number) | paid)
    online = {"train__online": True, "model__imitation": True, "data__demos": [str(demos)]}
    caution = replay(tmp_path / "own", demos, **online).caution
    assert caution == pytest.approx(2 / (2 + counted), 1e-3)
