"""Importing into a store that holds some of the same rows, and beside another import."""

import pathlib
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from logged import assert_runs, cut, film, flat, load, numbers, out_of, simulate, write_hdf5
from support import cli, episodes, refused, save, snapshot

from planetrun.cli import main
from planetrun.data.importers.write.staging import Staging
from planetrun.data.store import Store

AFTER, BEFORE = ("--alignment", "after"), ("--alignment", "before")
RUNS = simulate()
LOG = flat(RUNS) | {"episode": numbers(RUNS), "time": np.arange(42) / 20}


def head(log, rows):
    return {key: value[:rows] for key, value in log.items()}


def forget_origins(store):
    """Leaves a store as a release that did not record origins wrote it."""
    (store / ".origins.json").unlink()


@pytest.mark.parametrize(
    "first",
    [
        "--alignment before",
        "--alignment after --done-means terminal",
        "--alignment after --episode-length 6",
        "--alignment after --key =rewards",
        "--alignment after --scale action=1000",
        "--alignment after --fps 10 --resample sum",
    ],
)
def test_another_reading_replaces_the_old(tmp_path, first):
    old, _ = load(path := save(tmp_path, "a", LOG), *first.split())
    before = snapshot(out_of(path))
    assert f"in place of {len(old)}" in load(path, *AFTER, "--dry-run")[1]
    assert snapshot(out_of(path)) == before
    assert_runs(load(path, *AFTER)[0], cut(RUNS))
    assert Store(out_of(path)).record().fps == 20


def test_a_source_that_was_imported_again_as_it_grew_can_be_read_anew(tmp_path):
    for rows, flags in ((20, BEFORE), (42, BEFORE), (42, AFTER)):
        path = save(tmp_path, "a", head(LOG, rows)) if flags == BEFORE else tmp_path / "a.npz"
        found, _ = load(path, *flags)
    assert_runs(found, cut(RUNS))


def test_only_the_episodes_of_that_source_are_replaced(tmp_path):
    other, out = simulate(9, seed=1), ("--out", tmp_path / "out")
    cli("import", save(tmp_path, "b", flat(other)), *out, *AFTER)
    cli("import", path := save(tmp_path, "a", LOG), *out, *BEFORE)
    assert "'reward' is missing" in refused("import", path, *out, *AFTER, "--key", "=rewards")
    cli("import", path, *out, *AFTER)
    assert_runs(episodes(tmp_path / "out"), cut(other + RUNS))


@pytest.mark.parametrize("flags", [AFTER, (*BEFORE, "--episode-length", 8)])
@pytest.mark.parametrize("change", ["moved", "grown", "released"])
def test_another_reading_stops_where_the_old_may_not_be_made_again(tmp_path, change, flags):
    path, out = save(tmp_path, "a", head(LOG, 36)), tmp_path / "out"
    cli("import", path, "--out", out, *BEFORE)
    if change == "released":
        forget_origins(out)
    else:
        path = path.rename(tmp_path / "b.npz") if change == "moved" else save(tmp_path, "a", LOG)
    before = snapshot(out)
    assert "Import into a new --out" in refused("import", path, "--out", out, *flags)
    assert snapshot(out) == before


@pytest.mark.parametrize("how", ["in place", "copied", "released"])
@pytest.mark.parametrize("flags", [AFTER, BEFORE, (*AFTER, "--done-means", "terminal")])
def test_a_log_that_grew_is_counted_once(tmp_path, how, flags):
    out = tmp_path / "out"
    cli("import", save(tmp_path, "a", head(LOG, 20)), "--out", out, *flags)
    if how == "released":
        forget_origins(out)
    path = save(tmp_path, "b" if how == "copied" else "a", LOG)
    assert "in place of 1" in cli("import", path, "--out", out, *flags).stderr
    np.testing.assert_equal(episodes(out), load(path, *flags)[0])


def test_a_log_of_frames_whose_last_row_was_cut_short(tmp_path):
    log = {"obs": film(12), "action": np.arange(12) / 7}
    load(save(tmp_path, "a", head(log, 6) | {"action": np.r_[log["action"][:5], 0.7]}), *BEFORE)
    (found,), _ = load(save(tmp_path, "a", log), *BEFORE)
    np.testing.assert_array_equal(found["image"], film(12))


def test_an_earlier_copy_of_a_log_adds_nothing(tmp_path):
    for name, rows in (("a", 42), ("b", 20)):
        cli("import", save(tmp_path, name, head(LOG, rows)), "--out", tmp_path / "out", *AFTER)
    assert_runs(episodes(tmp_path / "out"), cut(RUNS))


@pytest.mark.parametrize("flags", [AFTER, BEFORE])
def test_a_file_that_was_overwritten_keeps_its_old_episodes(tmp_path, flags):
    load(save(tmp_path, "a", LOG), *AFTER)
    other = simulate(seed=1)
    found, _ = load(save(tmp_path, "a", LOG | flat(other)), *flags)
    assert_runs(found[:3], cut(RUNS))
    assert len(found) == 6


def test_episodes_that_only_start_alike_are_all_kept(tmp_path):
    for name, moves in zip("aab", ([1, 1, 0], [1, 1, 2, 1], [1, 1, 2, 0, 1]), strict=True):
        log = {"obs": np.cumsum([0, *moves])[:, None], "action": np.array(moves)}
        cli("import", save(tmp_path, name, log), "--out", tmp_path / "out")
    assert [len(x["action"]) for x in episodes(tmp_path / "out")] == [4, 5, 6]


def test_a_released_store_gains_labels_and_no_copies(tmp_path):
    load(path := save(tmp_path, "a", LOG), *AFTER)
    forget_origins(out_of(path))
    (out_of(path) / "store.json").write_text('{"format_version": 1}')
    assert "Added 0" in load(path, *AFTER)[1] and Store(out_of(path)).record().fps == 20
    found, _ = load(save(tmp_path, "a", LOG | {"task": np.full(42, "lift")}), *AFTER)
    assert_runs(found, cut(RUNS))
    assert [x["meta_task"] for x in found] == ["lift"] * 3


@pytest.mark.parametrize("rows", [42, 20], ids=["another reading", "a grown log"])
def test_an_import_that_is_cut_off_anywhere_is_finished_by_repeating_it(
    tmp_path, monkeypatch, rows
):
    path, out = save(tmp_path, "a", head(LOG, rows)), tmp_path / "out"
    old = ("--fps", 10, "--resample", "sum", *BEFORE) if rows == 42 else AFTER
    cli("import", path, "--out", tmp_path / "old", *old)
    if rows < 42:
        save(tmp_path, "a", LOG)
    left = [0]

    def counted(change):
        def run(file, *arguments, **options):
            if file.suffix == ".npz" or file.parent == out:
                left[0] -= 1
                if left[0] == 0:
                    raise KeyboardInterrupt
            return change(file, *arguments, **options)

        return run

    for name in ("replace", "unlink"):
        monkeypatch.setattr(pathlib.Path, name, counted(getattr(pathlib.Path, name)))
    command = ["import", str(path), "--out", str(out), *AFTER]
    for cut_at in range(1, 30):
        shutil.copytree(tmp_path / "old", out)
        left[0] = cut_at
        if not CliRunner().invoke(main, command).exit_code:
            break
        rates = {round(1 / np.diff(x["log_time"])[0]) for x in episodes(out)}
        assert len((rates | {Store(out).record().fps}) - {None}) <= 1
        assert rows == 42 or sum(len(x["action"]) for x in episodes(out)) >= rows
        cli(*command)
        assert_runs(episodes(out), cut(RUNS))
        assert Store(out).record().fps == 20
        shutil.rmtree(out)
    assert 3 < cut_at < 29


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"actions": np.arange(42) % 3}, "--actions continuous or discrete"),
        ({"time": np.arange(42) / 5}, "5 fps"),
        ({"obs": LOG["obs"] * 1000}, "-fold"),
    ],
)
def test_the_second_of_two_imports_at_once_is_checked(tmp_path, monkeypatch, change, cause):
    out, turn, other = tmp_path / "out", Staging.turn, simulate(seed=1)

    def overtaken(stage):
        monkeypatch.setattr(Staging, "turn", turn)
        cli("import", save(tmp_path, "b", LOG | flat(other)), "--out", out, *AFTER)
        return turn(stage)

    monkeypatch.setattr(Staging, "turn", overtaken)
    assert cause in refused("import", save(tmp_path, "a", LOG | change), "--out", out, *AFTER)
    assert_runs(episodes(out), cut(other))


def test_flags_that_give_nothing_for_a_stored_episode_stop_the_import(tmp_path):
    logs = {f"trial_{n}/{k}": x for n, run in enumerate(RUNS) for k, x in flat([run]).items()}
    logs["trial_1/actions"][0] = np.nan  # Only a placeholder, if actions come before.
    load(path := write_hdf5(tmp_path / "a.h5", logs), *BEFORE)
    before = snapshot(out_of(path))
    assert "give nothing in its place" in refused("import", path, "--out", out_of(path), *AFTER)
    assert snapshot(out_of(path)) == before
