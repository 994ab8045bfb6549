"""Dry runs, interruptions, and what an import does to its --out."""

import numpy as np
import pytest
from click.testing import CliRunner
from logged import assert_runs, film, flat, join, load, out_of, simulate
from support import cli, episodes, refused, save, snapshot

from planetrun.cli import main
from planetrun.data import episode as episode_file

RUNS = simulate()
LOG = flat(RUNS, next_obs="after", truncated="last")


def test_a_dry_run_prints_the_same_summary_and_writes_nothing(tmp_path):
    path = save(tmp_path, "a", LOG | {"time": np.arange(42) / 10})
    command = ("import", path, "--out", tmp_path / "new/store")
    dry = cli(*command, "--dry-run")
    assert not (tmp_path / "new").exists() and "Would add 3 episodes" in dry.stderr
    assert dry.stdout == cli(*command).stdout
    lines = [" ".join(line.split()) for line in dry.stdout.splitlines()]
    returns = ", ".join(f"{run.reward.sum():g}" for run in RUNS)
    assert {"lengths 14, 11, 17", f"returns {returns}", "rewards reward"} < {*lines}
    assert {"obs observation 'state': vector [3]", "actions action: continuous [3]"} < {*lines}
    assert "time kept as 'log_time', not a model input" in lines


def interrupted(monkeypatch, path, error):
    """Stops an import at its third episode. Gives the files that are written from then on."""
    write, written = episode_file.write, []

    def failing(file, episode):
        written.append(file)
        if len(written) == 3:
            raise error
        write(file, episode)

    monkeypatch.setattr(episode_file, "write", failing)
    result = CliRunner().invoke(main, ["import", str(path), "--out", str(out_of(path))])
    assert result.exit_code and not episodes(out_of(path))
    return lambda: written[3:]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_import_goes_on(tmp_path, monkeypatch, error):
    path = save(tmp_path, "a", LOG)
    written = interrupted(monkeypatch, path, error)
    with next(out_of(path).glob(".import-*/journal.jsonl")).open("a") as journal:
        journal.write('\n{"key": "cut sh')
    found, output = load(path)
    assert_runs(found, RUNS)
    assert len(written()) == 1 and "Went on from 2 episodes" in output
    assert not list(out_of(path).glob(".import-*"))


def test_a_source_that_changed_is_read_again(tmp_path, monkeypatch):
    interrupted(monkeypatch, save(tmp_path, "a", LOG), KeyboardInterrupt())
    runs = simulate(seed=1)
    path = save(tmp_path, "a", flat(runs, next_obs="after", truncated="last") | {"fps": 5})
    assert_runs(load(path)[0], runs)


@pytest.mark.parametrize("name", ["store.json", ".next", ".lock", ".origins.json"])
def test_a_users_file_that_is_in_the_way_stops_the_import(tmp_path, name):
    path, out = save(tmp_path, "a", LOG), tmp_path / "out"
    out.mkdir()
    (out / name).write_text("mine")
    assert name in refused("import", path, "--out", out)
    assert {k: x for k, x in snapshot(out).items() if x} == {out / name: b"mine"}


def test_a_users_other_files_stay(tmp_path):
    path = save(tmp_path, "a", LOG)
    (out_of(path) / ".import-notes").mkdir(parents=True)
    for name in ("episode-00000000.npz", "notes.txt", ".import-notes/lock"):
        (out_of(path) / name).write_text("mine")
    before = snapshot(out_of(path))
    assert "Added 3 episodes" in cli("import", path, "--out", out_of(path)).stderr
    assert snapshot(out_of(path)).items() > before.items()


# The last column is what release 485cbcc named the store's last file, which digests its contents.
RELEASED = [
    (LOG, "", "00000002-0f9a85be7f6b413873aa267e_1"),
    (
        flat(RUNS, dones="last"),
        "--alignment after --done-means terminal",
        "00000002-9e3fe0a0fad430545728adc9_1",
    ),
    (
        flat(RUNS, dones="last"),
        "--alignment before --done-means timeout",
        "00000002-11bd6169351b08f6edcf898f_1",
    ),
    (
        flat(RUNS, is_first="first"),
        "--alignment action-after --key q=obs",
        "00000002-ca01ab73dd07169f69a8c21f_1",
    ),
    (
        flat(RUNS, terminated="last") | join(RUNS, obs="state"),
        "--key =rewards",
        "00000002-9183aaf38a700c2f1327e312_1",
    ),
    (
        {"obs": film(9, 128, 160) / 255, "actions": np.arange(8) % 3},
        "",
        "00000000-8344b25de07c9f505734af52_1",
    ),
]


@pytest.mark.parametrize(("log", "flags", "name"), RELEASED, ids=range(len(RELEASED)))
def test_the_release_gave_the_same_store(tmp_path, log, flags, name):
    load(path := save(tmp_path, "a", log), *flags.split())
    assert max(out_of(path).glob("*.npz")).stem == f"episode-{name}"
