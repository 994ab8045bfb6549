"""Plants users' files, under planetrun's own names, in the target of every command."""

import errno
import os
import shutil
from pathlib import Path

import pytest
import tensorflow as tf
from support import DOT, TESTS, cli, counting_episode, refused, save, snapshot

from planetrun import folders
from planetrun.errors import PlanetrunError

pytestmark = pytest.mark.usefixtures("unoptimised")

RELEASE = TESTS / "fixtures/485cbcc"
MINE = b"notes = 'the user wrote this'\n"


def written(folder):
    return sorted(path.relative_to(folder) for path in snapshot(folder))


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(MINE)
    return snapshot(folder)


def assert_refused_untouched(folder, name, *command):
    before = plant(folder, name)
    message = refused(*command, folder)
    assert Path(name).name in message or "unknown env" in message, name
    added = {path.name for path in snapshot(folder).keys() - before.keys()}
    assert before.items() <= snapshot(folder).items() and added <= {".lock", ".planetrun.lock"}


def test_train_refuses_a_folder_with_any_of_a_runs_names(tmp_path, offline_run, store):
    names = [*written(offline_run), "checkpoints/best/ckpt-1.index", "tensorboard", "checkpoints"]
    assert len(names) > 10
    for number, name in enumerate(names):
        before = plant(tmp_path / str(number), name)
        refused("train", "--preset", "debug", "--data", store, "--logdir", tmp_path / str(number))
        assert snapshot(tmp_path / str(number)) == before, name


def test_train_keeps_other_files_beside_and_inside_its_run(tmp_path, offline_run):
    run = shutil.copytree(offline_run, tmp_path / "run")
    names = ["notes.txt", "checkpoints/ckpt-7.index", "checkpoints/ckpt-200.txt"]
    plant(run, *names, "tensorboard/train/events.out.tfevents.9999999999.mine")
    before = {path: data for path, data in snapshot(run).items() if data == MINE}
    settings = ["train.checkpoint_every=1", "train.summaries=loss"]
    cli("train", "--logdir", run, "--steps", 204, set=settings)
    assert not (run / "checkpoints/ckpt-200.index").exists()
    assert before.items() <= snapshot(run).items()


@pytest.mark.parametrize("name", ["store.json", ".next", ".lock", "episode-00000000.npz"])
def test_collect_and_import_keep_a_file_under_a_stores_names(tmp_path, name):
    assert_refused_untouched(tmp_path / "a", name, "collect", *DOT, "--episodes", 1, "--out")
    source = save(tmp_path, "source", counting_episode(5)), "--alignment", "before"
    if name.endswith(".npz"):
        before = plant(tmp_path / "b", name)
        cli("import", *source, "--out", tmp_path / "b")
        assert before.items() <= snapshot(tmp_path / "b").items()
    else:
        assert_refused_untouched(tmp_path / "b", name, "import", *source, "--out")


@pytest.mark.parametrize(
    ("command", "early", "late", "similar"),
    [
        (
            ("visualize", RELEASE / "pixels", "--data", RELEASE / "store", "--episodes", 1),
            ["summary.json", "report.html", "episode-000.gif", ".planetrun.json"],
            "rewards/episode-000.npz",
            ["episode-001.gif", "reward-007.png", "tensorboard/events.out.tfevents.1.mine"],
        ),
        (
            ("compare", RELEASE / "sweep"),
            ["summary.csv", "report.html"],
            "table.md",
            ["curves-9-mine.png", "tensorboard/events.out.tfevents.1.mine"],
        ),
    ],
    ids=["visualize", "compare"],
)
def test_a_report_replaces_only_its_own_files(tmp_path, command, early, late, similar):
    for name in early:
        assert_refused_untouched(tmp_path / name, name, *command, "--out")
    before = plant(tmp_path / "out", *similar)
    cli(*command, "--out", tmp_path / "out")
    assert before.items() <= snapshot(tmp_path / "out").items()
    assert (tmp_path / "out" / late).exists()
    assert_refused_untouched(tmp_path / "out", late, *command, "--out")  # The user edited it.


@pytest.mark.parametrize("name", ["saved_model.pb", "planetrun.json", "variables/variables.index"])
def test_export_refuses_another_programs_model(tmp_path, name):
    before = plant(tmp_path, name)
    assert "other files" in refused("export", RELEASE / "pixels", "--out", tmp_path)
    assert snapshot(tmp_path) == before


def test_a_sweep_refuses_a_folder_with_its_names(tmp_path):
    run = "default_toy_envs-Ledge_seed1"
    names = f"settings/{run}.toml", f"logs/{run}.log", f"results/{run}.json", f"{run}/config.toml"
    for number, name in enumerate([*names, "logs"]):
        command = "sweep", RELEASE / "sweep.toml", "--out"
        assert_refused_untouched(tmp_path / str(number), name, *command)


def test_an_export_that_fills_the_disk_keeps_the_old_one(tmp_path, monkeypatch):
    def full(module, place, signatures):
        (Path(place) / "saved_model.pb").write_bytes(b"half")
        raise tf.errors.ResourceExhaustedError(None, None, f"{place}; No space left on device")

    out = shutil.copytree(RELEASE / "export", tmp_path / "out")
    before = snapshot(out)
    monkeypatch.setattr(tf.saved_model, "save", full)
    assert "No space left" in refused("export", RELEASE / "pixels", "--out", out)
    assert snapshot(out) == before | {out / ".planetrun.lock": b""}


def replace(folder, contents):
    with folders.Output(folder, "test", lambda _: []).replacing([]) as stage:
        for name, text in contents.items():
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)


def contents(folder):
    return {str(name): (folder / name).read_text() for name in written(folder) if name.suffix == ""}


@pytest.mark.parametrize("moves", range(4))
def test_a_kill_at_any_move_blocks_nothing_and_leaves_nothing(tmp_path, monkeypatch, moves):
    replace(tmp_path, {"a": "1", "old": "1"})
    real, left = os.replace, iter(range(moves))

    def dying(*paths):
        if next(left, None) is None:
            raise OSError(errno.EIO, "killed")
        real(*paths)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="killed"):
        patch.setattr(os, "replace", dying)
        replace(tmp_path, {"a": "2", "sub/b": "2"})
    plant(tmp_path, ".planetrun-scratch-left/saved_model")
    replace(tmp_path, {"a": "3"})
    assert contents(tmp_path) == {"a": "3"}


def test_a_file_that_the_user_edited_is_theirs_and_links_are_not_followed(tmp_path):
    out = tmp_path / "out"
    replace(out, {"a": "1", "b": "1", "sub/c": "1"})
    (out / "b").write_text("edited")
    (out / "sub").rename(tmp_path / "kept")
    (out / "sub").symlink_to(tmp_path / "kept")
    replace(out, {"a": "2"})
    assert (out / "b").read_text() == "edited" and (tmp_path / "kept/c").exists()
    with pytest.raises(PlanetrunError, match="b is in the way"):
        replace(out, {"a": "3", "b": "3"})
    assert (out / "a").read_text() == "2"
