"""ROS bags: which message a row gets, what each type becomes, silences, and damaged files."""

import io
import shutil
import sqlite3
import struct
import tracemalloc

import numpy as np
import pytest
from data.importers.streamed_logs import STORAGES, array, write_bag
from logged import load, out_of, simulate, stopped
from PIL import Image
from support import cli, save, snapshot

from planetrun.data.importers.read.formats import rosbag
from planetrun.data.store import Store

KEYS = ("--key", "action=/cmd", "--key", "state=/state")
CAMERA = ("--key", "image=/camera")
COLOURS = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)


def clocked(topic, times):
    """Messages that hold their own times."""
    return [array(time, topic, [time, -time]) for time in np.round(times, 6)]


def loop(steps, fps=10):
    """A controller that answers each observation at once."""
    times = np.arange(steps + 1) / fps
    return clocked("/state", times) + clocked("/cmd", times[:-1] + 0.002)


def raw(pixels, encoding, padding=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), ((0, 0), (0, padding)))
    fields = {"height": len(rows), "width": pixels.shape[1], "step": rows.shape[1]}
    fields |= {"encoding": encoding, "is_bigendian": pixels.dtype.byteorder == ">"}
    return "sensor_msgs/Image", fields | {"data": rows.ravel()}


def packed(pixels, form, header=b""):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return "sensor_msgs/CompressedImage", {"format": form, "data": list(header + file.getvalue())}


def filmed(steps, side=16):
    """A loop with a camera, whose frames show their numbers."""
    frames = (np.full((side, side, 3), n % 256, np.uint8) for n in range(steps + 1))
    return loop(steps) + [(n / 10, "/camera", *raw(x, "rgb8")) for n, x in enumerate(frames)]


def bag(tmp_path, sent, storage="mcap", **options):
    write_bag(path := tmp_path / "run.bag", sent, storage, **options)
    return path


def ticks(found):
    """The observations' numbers in each episode of a loop, whose rows must all be true."""
    for episode in found:
        numbers = np.rint(episode["state"][:, 0] * 10).astype(int)
        np.testing.assert_allclose(episode["state"], numbers[:, None] * [0.1, -0.1], atol=1e-4)
        if "image" in episode:
            assert (numbers % 256 == episode["image"].T).all()
        # A hiccup may repeat a row, but a command is never newer than the observation before it.
        assert (episode["action"][1:, 0] < episode["state"][1:, 0] - 0.09).all()
        yield numbers.tolist()


@pytest.mark.parametrize(
    ("storage", "compression"),
    [
        *((storage, None) for storage in STORAGES),
        *(("ros1", "BZ2"), ("ros1", "LZ4"), ("mcap", "STORAGE")),
        *(("sqlite3", "FILE"), ("sqlite3", "MESSAGE")),
    ],
)
def test_a_command_goes_with_the_observation_that_it_led_to(tmp_path, storage, compression):
    path = bag(tmp_path, filmed(12), storage, compression=compression)
    before = snapshot(path) if path.is_dir() else None
    found, output = load(path, *KEYS, *CAMERA)
    assert list(ticks(found)) == [list(range(13))] and "Warning" not in output
    np.testing.assert_allclose(found[0]["action"][1:, 0], np.arange(12) / 10 + 0.002)
    assert Store(out_of(path)).record().fps == 10
    assert before is None or snapshot(path) == before


def test_import_lists_the_topics_and_asks_for_their_roles(tmp_path):
    path = bag(tmp_path, clocked("/state", np.arange(51) / 50) + clocked("/cmd", [0, 0.2, 0.4]))
    line = "/state  std_msgs/msg/Float64MultiArray  51 messages, 50.00 Hz"
    for keys in ((), KEYS):
        assert line in cli("import", path, "--out", out_of(path), "--dry-run", *keys).stdout
    for keys in ((), KEYS[:2], KEYS[2:]):
        message = stopped(path, *keys)
        assert "--key action=" in message and "/state (Float64MultiArray)" in message
    assert "/cmd (Float64MultiArray)" in stopped(path, *KEYS, "--key", "image=/camra")
    assert "Its fields: data" in stopped(path, *KEYS, "--key", "force=/state/z")
    assert "Pass --fps 5 or less" in stopped(path, *KEYS, "--fps", "100")


def test_a_row_holds_the_latest_messages_and_none_from_its_future(tmp_path):
    rng, rates = np.random.default_rng(1), {"/state": 90, "/slow": 13, "/cmd": 37}
    times = {k: (np.arange(3 * x) + rng.uniform(0, 0.5, 3 * x)) / x for k, x in rates.items()}
    sent = [x for topic in times for x in clocked(topic, times[topic])]
    sent[40:44] = sent[43:39:-1]
    path = bag(tmp_path, sent, "sqlite3", ordered=False)
    (episode,), _ = load(path, *KEYS, "--key", "slow=/slow", "--fps", "8")
    now = episode["log_time"] + min(x[0] for x in sent)
    np.testing.assert_allclose(np.diff(now), np.full(23, 1 / 8), atol=1e-6)
    for key in ("state", "slow"):
        latest = [times[f"/{key}"][times[f"/{key}"] < x + 2e-6].max() for x in now]
        np.testing.assert_allclose(episode[key][:, 0], latest, atol=2e-6)
    age = now[1:] - episode["action"][1:, 0]
    assert age.min() > 0 and age.max() < 1.5 / 37 + 1.5 / 90


def test_jitter_neither_repeats_nor_skips_a_message(tmp_path):
    late = np.r_[0, np.random.default_rng(2).uniform(-0.008, 0.008, 30)]
    sent = [(x[0] + late[int(x[0] * 10 + 0.5)], *x[1:]) for x in loop(30)]
    assert list(ticks(load(bag(tmp_path, sent), *KEYS, "--fps", "10")[0])) == [list(range(31))]


@pytest.mark.parametrize(("topic", "rows"), [("/camera", (10, 30)), ("/cmd", (11, 30))])
def test_a_silent_topic_ends_the_episode_and_is_named(tmp_path, topic, rows):
    sent = [x for x in filmed(60) if x[1] != topic or not (0.95 < x[0] < 2.95 or x[0] > 4.95)]
    found, output = load(bag(tmp_path, sent), *KEYS, *CAMERA)
    assert list(ticks(found)) == [list(range(rows[0])), list(range(rows[1], rows[0] + 40))]
    assert f"{topic} falls silent at 0.9 s, 4.9 s" in output


def test_commands_that_are_sent_on_a_change_or_by_a_key_hold(tmp_path):
    presses = [start + n * 0.03 for start in np.arange(0, 4, 0.7) for n in range(4)]
    sent = clocked("/state", np.arange(80) / 10) + clocked("/cmd", presses)
    sent += [array(time, "/grip", [time]) for time in (0, 0.75)]
    (episode,), output = load(bag(tmp_path, sent), "--key", "action=/cmd,/grip", *KEYS[2:])
    assert episode["action"][1:, 2].tolist() == [0] * 7 + [0.75] * 38
    assert episode["action"][7, 0] == np.float32(0.09) and "/cmd falls silent at 3.6 s" in output


def test_joints_are_read_by_name_whoever_sends_them(tmp_path):
    sent = [x for x in loop(30) if x[1] == "/cmd"]
    for n in range(31):
        arm = {"pan": n, "lift": 100 + n} if n % 2 == 0 else {"lift": 100 + n, "pan": n}
        for joints in [arm, {"finger": -n}][: 1 + (n < 20)]:
            fields = {"name": [*joints], "position": [*joints.values()]}
            fields["velocity"] = [x / 2 for x in joints.values()]
            sent.append((n / 10, "/state", "sensor_msgs/JointState", fields))
    path = bag(tmp_path, sent, "ros1")
    (episode,), output = load(path, *KEYS, "--key", "speed=/state/velocity/lift")
    assert episode["state"].tolist() == [[n, 100 + n, -n] for n in range(20)]
    assert episode["speed"].ravel().tolist() == [50 + n / 2 for n in range(20)]
    assert Store(out_of(path)).record().names["state"] == ("pan", "lift", "finger")
    assert "/state (position/finger) falls silent at 1.9 s" in output


@pytest.mark.parametrize("storage", ["ros1", "mcap"])
def test_what_each_type_becomes(tmp_path, storage):
    pose = {"position": {"x": 1, "z": 2}, "orientation": {"w": 1}}
    twist = {"linear": {"x": 3}, "angular": {"z": 4}}
    odometry = {"pose": {"pose": pose, "covariance": np.ones(36)}, "twist": {"twist": twist}}
    kinds = {
        "twist": ("geometry_msgs/TwistStamped", {"twist": twist}, [3, 0, 0, 0, 0, 4]),
        "pose": ("geometry_msgs/Pose", pose, [1, 0, 2, 0, 0, 0, 1]),
        "odom": ("nav_msgs/Odometry", odometry, [1, 0, 2, 0, 0, 0, 1, 3, 0, 0, 0, 0, 4]),
        "counts": ("std_msgs/Int32MultiArray", {"data": [5, -6]}, [5, -6]),
        "grip": ("hand_msgs/Grip", {"width": 7, "forces": [8, 9]}, [7, 8, 9]),
    }
    sent = loop(3) + [(n / 10, f"/{k}", *x[:2]) for k, x in kinds.items() for n in range(4)]
    sent += [(0.05, "/say", "std_msgs/String", {"data": "open the drawer"})]
    sent += [(0.25, "/won", "std_msgs/Bool", {"data": True})]
    sent += [(time, "/paid", "std_msgs/Float32", {"data": 2}) for time in (0.12, 0.18)]
    flags = [f"{key}=/{key}" for key in kinds] + ["turn=twist.twist.angular.z", "task=/say"]
    flags += ["log_success=/won", "reward=/paid"]
    path = bag(tmp_path, sent, storage)
    (episode,), _ = load(path, *KEYS, *(part for flag in flags for part in ("--key", flag)))
    assert {k: episode[k][-1].tolist() for k in kinds} == {k: x[2] for k, x in kinds.items()}
    assert episode["turn"][0] == 4 and episode["meta_task"] == "open the drawer"
    assert episode["reward"].tolist() == [0, 0, 4, 0]
    assert episode["log_success"].tolist() == [0, 0, 0, 1]
    assert Store(out_of(path)).record().names["odom"][6:8] == ("orientation.w", "linear.x")


def test_a_topic_can_end_episodes(tmp_path):
    path = bag(tmp_path, [*loop(20), (0.95, "/over", "std_msgs/Bool", {"data": True})])
    found, _ = load(path, *KEYS, "--key", "is_terminal=/over")
    assert list(ticks(found)) == [list(range(11)), list(range(11, 21))]
    assert [x["is_terminal"][-1] for x in found] == [True, False]


def test_a_trajectory_gives_the_point_that_is_being_approached(tmp_path):
    def plan(second, joints, points):
        due = ({"sec": 0, "nanosec": (n + 1) * 2 * 10**8} for n in range(4))
        points = [{"positions": x, "time_from_start": next(due)} for x in points]
        fields = {"joint_names": joints, "points": points}
        return second, "/cmd", "trajectory_msgs/JointTrajectory", fields

    sent = clocked("/state", np.arange(11) / 10)
    sent += [plan(0.01, ["a", "b"], [[1, -1], [2, -2], [3, -3], [4, -4]])]
    sent += [plan(0.51, ["b", "a"], [[-7, 7], [-8, 8]])]
    (episode,), _ = load(bag(tmp_path, sent), *KEYS)
    assert episode["action"][1:].tolist() == [[x, -x] for x in (1, 1, 2, 2, 3, 7, 7, 8, 8, 8)]


def test_resample_combines_a_steps_commands(tmp_path):
    sent = clocked("/state", np.arange(3) / 10)
    sent += [array(time, "/cmd", [x] * 3) for time, x in ((0, 1), (0.075, 5), (0.15, 3))]
    flags = ("--fps", "10", "--resample", "last,sum,mean")
    (episode,), _ = load(bag(tmp_path, sent), *KEYS, *flags)
    np.testing.assert_allclose(episode["action"][2], [3, 3, 4], atol=1e-5)


def test_images_of_every_encoding(tmp_path):
    depth = COLOURS[..., 0].astype(np.uint16) * 20 + 1000
    metres = np.where(depth > 1500, depth / 1000, np.nan).astype(np.float32)
    inverse = np.nan_to_num(60000 / metres - 500).astype(np.uint16)
    header, flat = struct.pack("<iff", 0, 60000, -500), np.tile([200, 100, 50], (16, 16, 1))
    cameras = {
        "bgr": (raw(COLOURS[..., ::-1].copy(), "bgr8", padding=4), COLOURS),
        "rgba": (raw(np.dstack([COLOURS, COLOURS[..., 0]]), "rgba8"), COLOURS),
        "mono": (raw(COLOURS[..., 0].copy(), "mono8"), COLOURS[..., 0]),
        "bayer": (raw(np.tile(np.uint8([[50, 100], [100, 200]]), (8, 8)), "bayer_bggr8"), flat),
        "yuyv": (raw(np.tile(np.uint8([[124, 86], [124, 182]]), (16, 8, 1)), "yuv422_yuy2"), flat),
        "png": (packed(COLOURS, "rgb8; png compressed bgr8"), COLOURS),
        "mm": (raw(depth.astype(">u2"), "16UC1"), depth),
        "metres": (raw(metres, "32FC1"), np.nan_to_num(metres)),
        "packed_mm": (packed(depth, "16UC1; compressedDepth png", header), depth),
        "inverse": (packed(inverse, "32FC1; compressedDepth", header), np.nan_to_num(metres)),
    }
    sent = loop(1) + [(n / 10, f"/{k}", *x[0]) for k, x in cameras.items() for n in range(2)]
    flags = [part for key in cameras for part in ("--key", f"{key}=/{key}")]
    (episode,), _ = load(bag(tmp_path, sent), *KEYS, *flags)
    for key, (_, expected) in cameras.items():
        close = 2 if key == "yuyv" else 0.001
        np.testing.assert_allclose(episode[key][1], np.atleast_3d(expected), 0, close, err_msg=key)


def test_a_bad_message_costs_only_itself(tmp_path):
    sent = loop(9) + [(n / 10, "/camera", *packed(COLOURS + n, "png")) for n in range(10)]
    sent[-5][3]["data"] = sent[-5][3]["data"][:200]
    sent[2] = array(0.2, "/state", [1, 2, 3])
    (episode,), output = load(bag(tmp_path, sent), *KEYS, *CAMERA)
    assert (episode["image"] - COLOURS)[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4, 4, 6, 7, 8, 9]
    assert np.rint(episode["state"][:4, 0] * 10).tolist() == [0, 1, 1, 3]
    assert "1 of the messages of /camera" in output and "1 of the messages of /state" in output


def test_an_older_database_needs_only_the_definitions_of_its_own_types(tmp_path):
    sent = loop(3) + [(n / 10, "/grip", "hand_msgs/Grip", {"width": n}) for n in range(4)]
    with sqlite3.connect(write_bag(path := tmp_path / "run", sent, "sqlite3")) as database:
        database.execute("DROP TABLE message_definitions")
    flags = (*KEYS, "--key", "grip=/grip/width")
    assert "hand_msgs/msg/Grip.msg" in stopped(path, *flags)
    (tmp_path / "hand_msgs/msg").mkdir(parents=True)
    (tmp_path / "hand_msgs/msg/Grip.msg").write_text("float32 width\r\nfloat32[2] forces\r\n")
    assert load(path, *flags)[0][0]["grip"].ravel().tolist() == [0, 1, 2, 3]


def test_the_files_of_a_split_bag_are_one_recording_even_without_metadata(tmp_path):
    (path := tmp_path / "run").mkdir()
    for n in range(3):
        part = [x for x in loop(29) if n <= x[0] < n + 1]
        write_bag(tmp_path / f"{n}", part).rename(path / f"run_{n + 9}.mcap")
    assert list(ticks(load(path, *KEYS)[0])) == [list(range(30))]
    listed = "".join(f"\n    - run_{n}.mcap" for n in range(9, 13))
    (path / "metadata.yaml").write_text(f"rosbag2_bagfile_information:{listed}")
    assert "missing: run_12.mcap" in load(path, *KEYS)[1]


@pytest.mark.parametrize("harm", ["cut", "hole"])
@pytest.mark.parametrize(
    ("storage", "compression"), [*((storage, None) for storage in STORAGES), ("ros1", "LZ4")]
)
def test_a_damaged_file_gives_what_is_whole(tmp_path, storage, compression, harm):
    file = write_bag(path := tmp_path / "run.bag", filmed(100, 24), storage, compression)
    data = file.read_bytes()
    start, stop = len(data) // 2, len(data) * 5 // 8
    file.write_bytes(data[:start] + (harm == "hole") * (bytes(stop - start) + data[stop:]))
    found, output = load(path, *KEYS, *CAMERA)
    first, *rest = ticks(found)
    assert first[:25] == list(range(25)) and first[-1] < 55 and f"part of {file}: it is" in output
    assert [x[-25:] for x in rest] == [list(range(76, 101))] * (harm == "hole")


@pytest.mark.parametrize(("storage", "compression"), [("mcap", "STORAGE"), ("sqlite3", "FILE")])
def test_a_cut_off_compressed_file_gives_its_start(tmp_path, storage, compression):
    noise = np.random.default_rng(3).integers(256, size=(101, 40, 40, 3), dtype=np.uint8)
    sent = loop(100) + [(n / 10, "/camera", *raw(x, "rgb8")) for n, x in enumerate(noise)]
    file = write_bag(tmp_path / "run", sent, storage, compression)
    file.write_bytes(file.read_bytes()[:-1000])
    (episode,), output = load(file, *KEYS, *CAMERA)
    assert len(episode["image"]) > 60 and "cut off" in output
    np.testing.assert_array_equal(episode["image"], noise[: len(episode["image"])])


def test_a_killed_recorders_log_of_recent_messages_is_read(tmp_path):
    file = write_bag(tmp_path / "open", loop(20), "sqlite3")
    database = sqlite3.connect(file, isolation_level=None)
    rows = database.execute("SELECT * FROM messages WHERE id > 9").fetchall()
    database.executescript("DELETE FROM messages WHERE id > 9; PRAGMA journal_mode = WAL")
    database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", rows)
    before = snapshot(path := shutil.copytree(file.parent, tmp_path / "killed"))
    database.close()
    assert list(ticks(load(path, *KEYS)[0])) == [list(range(21))] and snapshot(path) == before


def test_what_cannot_be_a_recording_is_refused_by_name(tmp_path):
    (tmp_path / "a.bag").write_bytes(b"")
    assert "a.bag: it is empty" in stopped(tmp_path / "a.bag", *KEYS)
    assert "start again" in stopped(bag(tmp_path, loop(40) + loop(40), ordered=False), *KEYS)
    write_bag(tmp_path / "apart", clocked("/state", [0, 0.1, 0.2]) + clocked("/cmd", [5, 5.1]))
    assert "/state falls silent at 0.2 s" in stopped(tmp_path / "apart", *KEYS)


def test_bags_beside_other_logs_are_read_only_if_asked_for(tmp_path):
    run = simulate(5)[0]
    save(path := tmp_path / "logs", "a", {"state": run.state, "action": run.action})
    write_bag(path / "a.bag", loop(3), "ros1")
    found, output = load(path)
    assert len(found) == 1 and "--format rosbag" in output


def test_memory_does_not_grow_with_a_bags_length(tmp_path, monkeypatch):
    monkeypatch.setattr(rosbag, "_MOST_ROWS", 20)
    peaks = []
    for steps in (2, 20, 200):  # The first fills the caches.
        write_bag(path := tmp_path / f"{steps}.bag", filmed(steps, 64), "ros1", "LZ4")
        tracemalloc.start()
        cli("import", path, "--out", out_of(path), *KEYS, *CAMERA)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]
    found = list(ticks(load(path, *KEYS, *CAMERA)[0]))
    assert found == [list(range(start, start + 21)) for start in range(0, 200, 20)]
