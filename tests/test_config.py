import re

import pytest
from support import ROOT, TESTS, cli, json_of

from planetrun.config import resolve, schedules
from planetrun.config.settings import TrainSettings
from planetrun.errors import PlanetrunError


def settings(*assignments):
    return resolve.resolve(resolve.parse_assignments(assignments))


def test_later_layers_win_over_the_preset():
    file = {"preset": "planet", "train": {"batch_size": 7, "learning_rate": 0.5}}
    train = resolve.resolve(file, resolve.parse_assignments(["train.batch_size=9"])).train
    assert (train.batch_size, train.learning_rate, train.sequence_length) == (9, 0.5, 50)


def test_planet_has_the_published_settings():
    s = settings("preset=planet")
    assert (s.model.deter_size, s.model.stoch_size, s.model.hidden_size) == (200, 30, 200)
    planner = s.planner
    assert (planner.horizon, planner.iterations, planner.candidates, planner.elites) == (
        12,
        10,
        1000,
        100,
    )
    assert (s.loss.reward, s.loss.free_nats, s.train.epsilon, s.train.clip_norm) == (
        10,
        3,
        1e-4,
        1000,
    )
    assert not s.critic.enabled


def test_a_file_saved_on_windows_reads_like_a_clean_one(tmp_path):
    text = "# réglages\n[train]\nbatch_size = 3\n"
    (tmp_path / "w.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert resolve.read_file(tmp_path / "w.toml") == {"train": {"batch_size": 3}}
    (tmp_path / "w.toml").write_text(text, encoding="utf-16")
    with pytest.raises(PlanetrunError, match="Save it as UTF-8"):
        resolve.read_file(tmp_path / "w.toml")


def test_assignments_take_toml_values_and_bare_strings():
    env = settings(
        "env.kwargs.a=False", "env.kwargs.b=a=b", "env.kwargs.c=[1, 2]", "env.image_size=32"
    ).env
    assert env.kwargs == {"a": False, "b": "a=b", "c": [1, 2]} and env.image_size == (32, 32)


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("batch_size=3", "Did you mean train.batch_size"),
        ("trian.batch_size=3", "Unknown setting trian.batch_size"),
        ("train.lr=1e-3", "Did you mean train.learning_rate"),
        ("train.batch_size=true", "train.batch_size"),
        ("train.learning_rate=true", "train.learning_rate"),
        ("env.image_size=[true, 8]", "env.image_size"),
        ("train.learning_rate=nan", "train.learning_rate"),
        ("planner.elites=5000", "must not exceed"),
        ("train.batch_size", "section.key=value"),
        ("preset=huge", "'fast', 'large', 'planet' or 'debug'"),
    ],
)
def test_bad_settings_are_named(assignment, expected):
    with pytest.raises(PlanetrunError, match=expected):
        settings(assignment)


@pytest.mark.parametrize(
    ("schedule", "halfway"), [("linear", 0.52), ("cosine", 0.52), ("exponential", 0.2)]
)
def test_schedules_fall_to_their_final_share_and_stay(schedule, halfway):
    values = [schedules.decay(schedule, progress, 0.04) for progress in (0, 0.5, 1, 3)]
    assert values == pytest.approx([1, halfway, 0.04, 0.04])


def test_warmup_and_early_updates():
    train = TrainSettings(
        schedule="constant", warmup_steps=3, update_ratio=0.1, early_ratio=1, early_env_steps=50
    )
    assert [schedules.learning_rate_factor(train, step) for step in (0, 2, 9)] == [0.25, 0.75, 1]
    assert [schedules.updates_earned(train, steps) for steps in (20, 100)] == [22, 60]


def test_the_manual_and_the_command_give_every_setting_the_same_meaning():
    page = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", (ROOT / "docs/settings.md").read_text())
    rows = re.findall(r"^\| `([a-z_.]+)` \|.*?\|.*?\| (.*) \|$", page, re.M)
    assert sorted(name for name, _ in rows) == resolve.setting_names()
    listed = json_of("settings", "--all")
    assert {name: x["meaning"] for name, x in listed.items()} == {
        name: meaning.replace("`", "") for name, meaning in rows
    }


def test_settings_lists_the_everyday_ones_with_a_runs_values():
    assert len(json_of("settings")) == 13
    run = TESTS / "fixtures/485cbcc/planet"
    assert json_of("settings", run)["preset"]["value"] == "planet"
    assert re.search(r"^preset +planet +The set of ", cli("settings", run).stdout, re.M)


@pytest.mark.parametrize(
    ("repeat", "given", "expected"),
    [(None, None, 0.99), (1, None, 0.99), (2, None, 0.98), (8, None, 0.98), (1, 0.0, 0.0)],
)
def test_the_discount_follows_the_action_repeat_unless_it_is_set(repeat, given, expected):
    settings = resolve.resolve({"env": {"action_repeat": repeat}, "critic": {"discount": given}})
    assert settings.discount == expected
