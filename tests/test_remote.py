"""Stores, runs and outputs in buckets, without TensorFlow's help."""

import contextlib
import functools
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import DOT, cli, counting_episode, episodes, json_of, refused, save

import planetrun
from planetrun import folders, remote
from planetrun.data.store import Record, Store
from planetrun.errors import PlanetrunError
from planetrun.remote import bucket, turns
from planetrun.rundir import RunDir

on_s3 = pytest.mark.parametrize("cloud", ["s3"], indirect=True)


def visible(cloud):
    return {name: data for name, data in cloud.files().items() if "/." not in f"/{name}"}


def record(place, count=1):
    with planetrun.Recorder(place) as recorder:
        for _ in range(count):
            recorder.reset(np.zeros(2))
            recorder.step(np.ones(1), np.ones(2), 1.0)


def test_machines_collect_into_one_store_as_into_one_folder(cloud, new_machine, tmp_path):
    url = f"{cloud.url}/a b/store"
    for out in (url, url, tmp_path / "here"):
        new_machine()
        count = 2 if out == url else 4
        said = cli("collect", *DOT, "--episodes", count, "--workers", 1, "--out", out).stderr
        assert f"Added {count} episodes to {out}." in said
        assert len(episodes(remote.local(out))) == count  # A collector downloads none.
    assert json_of("inspect", url) == json_of("inspect", tmp_path / "here")
    np.testing.assert_equal(episodes(remote.local(url)), episodes(tmp_path / "here"))
    with pytest.raises(PlanetrunError, match="holds episodes collected in"):
        record(url)


def test_racing_writers_get_different_numbers(cloud):
    cloud.put("store/episode-00000004.npz", b"copied from a disk, without its counter")
    claims = []

    def claim(count):
        store = Store(f"{cloud.url}/store")
        claims.extend(number for _ in range(3) for number in store.claim(count))

    threads = [threading.Thread(target=claim, args=(count,)) for count in (1, 2, 3)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert sorted(claims) == list(range(5, 23))


def test_a_listing_of_several_pages_is_whole(cloud):
    names = [f"episode-{number:08d}.npz" for number in range(1010)]
    for name in names:
        cloud.put(f"store/{name}", name.encode())
    cloud.put("store-2/episode-00009999.npz", b"")
    store = Store(f"{cloud.url}/store")
    assert store.names() == names and store.claim(1)[0] == 1010
    remote.fetch_folder(store.path.parent, "episode-0000100?.npz", deep=True)
    assert [path.read_text() for path in sorted(store.path.iterdir())] == names[1000:]


def test_a_copy_follows_its_bucket_and_outlives_its_process(cloud, monkeypatch):
    for name in ("same", "changed", "deleted", "deep/edited"):
        cloud.put(f"logs/{name}", b"old")
    folder = remote.fetched(f"{cloud.url}/logs")
    cloud.put("logs/changed", b"new")
    bucket.remove(f"{cloud.url}/logs/deleted")
    (folder / "deep/edited").write_text("never published")
    (folder / "stray").write_text("never published")
    remote.copies._taken.pop().lock.release()
    downloads, download = [], bucket.download
    monkeypatch.setattr(bucket, "download", lambda *x: downloads.append(x[0]) or download(*x))
    assert remote.fetched(f"{cloud.url}/logs/") == folder
    found = {path.name: path.read_text() for path in folder.rglob("*") if path.is_file()}
    assert found == {"same": "old", "changed": "new", "edited": "old"} and len(downloads) == 2
    assert not remote.copies.Copies().root.is_relative_to(remote.copies.copies().root)


@on_s3
def test_names_that_a_disk_cannot_hold_are_passed_over(cloud):
    for name in ("logs/", "logs/../outside", "logs//twice", "logs/a"):
        cloud.put(name, b"")
    folder = remote.fetched(f"{cloud.url}/logs")
    assert [path.name for path in folder.parent.rglob("*")] == ["logs", "a"]
    assert "must have the form s3://BUCKET/FOLDER" in refused("inspect", f"{cloud.url}/../a")


@pytest.mark.parametrize("fault", [503, "lose the answer"])
def test_failed_requests_are_repeated_and_nothing_is_doubled(cloud, fault):
    failing = [".npz"] if fault == 503 else [".claims/0"]

    def before(verb, name):
        if verb == "write" and failing and name.endswith(failing[0]):
            return failing.pop() and fault

    cloud.before = before
    record(f"{cloud.url}/store", 2)
    names = ["episode-00000000.npz", "episode-00000001.npz", "store.json"]
    assert not failing and sorted(visible(cloud)) == [f"store/{name}" for name in names]


@on_s3
def test_a_conditional_write_that_meets_another_is_sent_again(cloud, monkeypatch):
    monkeypatch.setattr(bucket, "_FIRST_PAUSE_SECONDS", 0.0)
    writes = []

    def twice_each(verb, name):
        writes.extend([name] * (verb == "write"))
        return 409 if verb == "write" and writes.count(name) < 3 else None

    cloud.before = twice_each
    record(f"{cloud.url}/store")
    assert sorted(visible(cloud)) == ["store/episode-00000000.npz", "store/store.json"]
    assert {writes.count(name) for name in writes} == {3}
    cloud.before = lambda verb, name: (
        cloud.put("won", b"theirs") or 409 if verb == "write" else None
    )
    assert not bucket.create(f"{cloud.url}/won", b"ours") and cloud.files()["won"] == b"theirs"
    with pytest.raises(PlanetrunError, match=r"Cannot write .*/never: .*conflict"):
        bucket.create(f"{cloud.url}/never", b"ours")


@pytest.mark.parametrize("cloud", ["gs"], indirect=True)
def test_a_stalled_connection_is_given_up_and_the_request_repeated(cloud, monkeypatch):
    monkeypatch.setattr(bucket, "_SECONDS_OF_SILENCE", 1.0)
    monkeypatch.setattr(bucket, "_connector", functools.cache(bucket._connector.__wrapped__))
    faults = ["stall"]
    cloud.before = lambda verb, name: faults.pop() if faults else None
    bucket.write(f"{cloud.url}/checkpoint", b"weights")
    assert not faults and cloud.files() == {"checkpoint": b"weights"}


def test_a_refused_request_is_named_and_a_recording_can_be_sent_again(cloud):
    recorder = planetrun.Recorder(url := f"{cloud.url}/store")
    recorder.reset(np.zeros(2))
    recorder.step(np.ones(1), np.ones(2))
    cloud.before = lambda verb, name: 403 if verb == "write" and name.endswith("npz") else None
    with pytest.raises(PlanetrunError, match=f"Cannot write {url}/episode-.* credentials"):
        recorder.end()
    cloud.before = lambda verb, name: 403
    assert f"Cannot list {url}" in refused("inspect", url)  # Not that it is empty.
    cloud.before = lambda verb, name: None
    recorder.end()
    assert json_of("inspect", url)["lengths"] == [1]
    assert f"{url}s holds no episodes" in refused("inspect", f"{url}s")
    with pytest.raises(PlanetrunError, match="no such bucket"):
        record(f"{cloud.url}x/store")


def test_a_missing_extra_is_named(cloud, monkeypatch):
    monkeypatch.setattr(bucket, "_connector", bucket._connector.__wrapped__)
    for module in ("s3fs", "gcsfs.core"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "pip install '.[cloud]'" in refused("inspect", cloud.url)


@on_s3
def test_import_reads_one_bucket_and_fills_another_once(cloud, new_machine, tmp_path):
    for number in range(3):
        file = save(tmp_path / "logs", f"{number}", counting_episode(4 + number))
        cloud.put(f"logs/day/{file.name}", file.read_bytes())
    flags = ("--format", "planetrun", "--out")
    cli("import", tmp_path / "logs", *flags, tmp_path / "here")
    for words in ("Added 3 episodes", "Added 0 episodes"):
        new_machine()
        said = cli("import", f"{cloud.url}/logs", *flags, f"{cloud.url}/store").stderr
        assert f"{words} to {cloud.url}/store" in said
    here = {f"store/{x.name}": x.read_bytes() for x in (tmp_path / "here").glob("[!.]*")}
    assert {name: x for name, x in visible(cloud).items() if name.startswith("store")} == here


def test_an_output_replaces_only_its_own_files(cloud, new_machine):
    def write(**contents):
        new_machine()
        output = folders.Output(remote.local(f"{cloud.url}/out"), "test", lambda folder: [])
        with output.replacing([]) as stage:
            for name, text in contents.items():
                (stage / name).write_text(text)

    cloud.put("out/theirs", b"user")
    write(kept="1", dropped="1", edited="1")
    cloud.put("out/edited", b"user")
    before = cloud.files()
    for name in ("theirs", "edited"):
        with pytest.raises(PlanetrunError, match=f"{name} is in the way"):
            write(kept="2", **{name: "2"})
    assert cloud.files() == before
    write(kept="2")
    assert visible(cloud) == {"out/theirs": b"user", "out/edited": b"user", "out/kept": b"2"}


def test_what_another_wrote_meanwhile_is_neither_replaced_nor_deleted(cloud):
    for name in ("replaced", "deleted"):
        cloud.put(f"out/{name}", b"old")
    folder = remote.fetched(f"{cloud.url}/out")
    for name in ("replaced", "deleted", "new"):
        cloud.put(f"out/{name}", b"user")
        (folder / name).write_text("ours")
    (folder / "deleted").unlink()
    remote.publish(folder / "deleted")
    for name in ("replaced", "new"):
        with pytest.raises(PlanetrunError, match="in the way"):
            remote.publish(folder / name)
    assert list(cloud.files().values()) == [b"user"] * 3


@pytest.mark.parametrize("name", ["metrics.jsonl", "checkpoints/ckpt-5.index", "config.toml"])
@on_s3
def test_a_folder_with_a_runs_names_is_not_trained_in(cloud, name):
    cloud.put(f"run/{name}", b"a = 1")
    message = refused("train", *DOT, "--logdir", f"{cloud.url}/run")
    assert f"{cloud.url}/run" in message and "--logdir" in message
    assert cloud.files() == {f"run/{name}": b"a = 1"}


def pretend_to_save(run, step, mark=""):
    """Writes what a trainer has at a checkpoint, and keeps only that one."""
    for old in run.checkpoints.glob("ckpt-*"):
        old.unlink()
    written = dict.fromkeys(["config.toml", "metrics.jsonl", "tensorboard/a/events.out.1"], step)
    written |= {f"checkpoints/ckpt-{step}.{end}": f"{step}{mark}" for end in ("index", "data-0")}
    for name, text in (written | {"checkpoints/checkpoint": step}).items():
        (run.path / name).parent.mkdir(parents=True, exist_ok=True)
        (run.path / name).write_text(str(text))
    run.publish()


def test_a_run_is_whole_after_every_request(cloud):
    run, states = RunDir(f"{cloud.url}/run"), []
    with run.lock():
        pretend_to_save(run, 9)
        cloud.before = lambda verb, name: states.append(visible(cloud))
        for step, mark in ((10, ""), (10, " again"), (200, "")):
            pretend_to_save(run, step, mark)
    newest = []
    for files in [*states, visible(cloud)]:
        indexes = [name for name in files if name.endswith(".index")]
        assert all(files[name] == files[name.replace("index", "data-0")] for name in indexes)
        newest.append(max(int(files[name]) for name in indexes))
        assert f"run/checkpoints/ckpt-{int(files['run/checkpoints/checkpoint'])}.index" in files
        assert int(files["run/metrics.jsonl"]) >= newest[-1]
        assert int(files["run/tensorboard/a/events.out.1"]) >= newest[-1]
    assert newest == sorted(newest) and set(newest) == {9, 10, 200}
    assert len(cloud.files()) == 6  # Neither an old checkpoint nor the lease.


@contextlib.contextmanager
def other_machine(url):
    """The lease of a trainer elsewhere, which this process knows nothing of."""
    lease, done = turns._Lease(f"{url}/.lock-lease"), threading.Event()
    assert lease.take()
    thread = threading.Thread(target=lease.renew, args=(done,))
    thread.start()
    yield
    done.set()
    thread.join()


def test_a_second_trainer_is_refused_and_a_dead_one_is_succeeded(cloud, monkeypatch):
    run = RunDir(url := f"{cloud.url}/run")
    with other_machine(url), pytest.raises(PlanetrunError, match="Another trainer"), run.lock():
        pass
    monkeypatch.setattr(turns, "_SECONDS_TO_EXPIRE", 0.3)
    with run.lock():
        assert list(cloud.files()) == ["run/.lock-lease/1"]
    assert not cloud.files()


def test_a_trainer_that_was_cut_off_leaves_the_run_to_its_successor(cloud, monkeypatch):
    monkeypatch.setattr(turns._Lease, "renew", lambda *_: None)
    monkeypatch.setattr(turns, "_SECONDS_TO_EXPIRE", 0.1)
    run = RunDir(url := f"{cloud.url}/run")
    with pytest.raises(PlanetrunError, match="has taken over"), run.lock():
        pretend_to_save(run, 1)
        with other_machine(url):
            before = cloud.files()
            pretend_to_save(run, 2)
    assert cloud.files() == before and not (run.checkpoints / "ckpt-2.index").exists()


@on_s3
def test_a_forked_process_records_too(cloud):
    code = f"""
import multiprocessing, planetrun
recorder = planetrun.Recorder({f"{cloud.url}/store"!r})
def play():
    recorder.reset([0.0]); recorder.step([0.5], [1.0]); recorder.end()
child = multiprocessing.get_context("fork").Process(target=play)
child.start(); play(); child.join()
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=200)
    store = Store(f"{cloud.url}/store")
    assert len(store.fetch()) == 2 and store.record() == Record()
