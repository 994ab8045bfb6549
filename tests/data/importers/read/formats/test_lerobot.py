"""LeRobot data sets: which frame a row gets, depth, tasks, and what stops an import."""

import io
import json
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from logged import follow, load, out_of, stopped
from PIL import Image
from robot_logs import write_parquet

from planetrun.data.episode import BadEpisode
from planetrun.data.importers.read.containers.video import Video
from planetrun.data.importers.read.formats.lerobot import frame_numbers
from planetrun.data.importers.read.formats.lerobot.frame_numbers import Claim
from planetrun.data.importers.read.formats.lerobot.meta import Info
from planetrun.data.store import Store

FPS, ROWS = 25, 12
SIDE, HAND = "observation.images.side", "observation.images.hand"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
V2_PATH = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
X265 = {"x265-params": "log-level=none:pools=none"}


def encode(path, pictures, codec="libx264", layout="yuv420p", options=None, muxer=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=muxer) as file:
        stream = file.add_stream(codec, FPS, options or {"g": "2", "crf": "10"})
        stream.height, stream.width = pictures.shape[1:3]
        stream.pix_fmt = layout
        for picture in pictures:
            kind = "rgb24" if picture.ndim == 3 else layout
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, kind)))
        file.mux(stream.encode())
    return path


def barcodes(numbers):
    """Frames that show their numbers as eight stripes."""
    bits = np.unpackbits(np.uint8(numbers)[:, None], axis=1).repeat(8, axis=1)
    return np.ascontiguousarray(
        np.broadcast_to(255 * bits[:, None, :, None], (len(bits), 32, 64, 3))
    )


def shown(frames):
    return np.packbits(frames[:, 16, 4::8, 0] > 127, axis=1)[:, 0].tolist()


def films(found, key="images.side"):
    return [shown(episode[key]) for episode in found]


def counting(*firsts, rows=ROWS):
    return [list(range(first, first + rows)) for first in firsts]


def table(number, rows=ROWS, **columns):
    """An episode's rows. A column given as None is left out."""
    action = np.random.default_rng(number).normal(size=(rows, 3)).astype(np.float32)
    usual = {"observation.state": action.cumsum(axis=0) - action, "action": action}
    usual |= {"timestamp": np.arange(rows) / FPS, "frame_index": np.arange(rows)}
    usual |= {"episode_index": [number] * rows}
    return pa.table({k: list(x) for k, x in (usual | columns).items() if x is not None})


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def describe(root, version, cameras):
    (root / "meta").mkdir(parents=True)
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 1000}
    info["video_path"] = V2_PATH if version < "v3" else V3_PATH
    info["features"] = {key: {"dtype": "video"} for key in cameras}
    (root / "meta/info.json").write_text(json.dumps(info))


def amend(root, **changes):
    path = root / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def video_of(root, number, key=SIDE):
    return root / V2_PATH.format(episode_chunk=0, video_key=key, episode_index=number)


def v2(root, tables, videos=None):
    """`videos` has the numbers that each camera's frames show, for each episode."""
    describe(root, "v2.1", videos or {})
    for n, rows in enumerate(tables):
        write_parquet(root / f"data/chunk-000/episode_{n:06d}.parquet", rows)
        for key, clips in (videos or {}).items():
            encode(video_of(root, n, key), barcodes(clips[n]))
    listed = [{"episode_index": n, "length": len(rows)} for n, rows in enumerate(tables)]
    write_lines(root / "meta/episodes.jsonl", listed)
    return root


def v3(root, tables, frames=None, places=(), lengths=None, **encoding):
    """One camera's file counts to `frames`. `places` has each episode's first and next frame."""
    describe(root, "v3.0", [SIDE] if frames else [])
    write_parquet(root / "data/chunk-000/file-000.parquet", pa.concat_tables(tables))
    listed = {"episode_index": [rows["episode_index"][0].as_py() for rows in tables]}
    listed["length"] = lengths or list(map(len, tables))
    if frames:
        path = root / V3_PATH.format(video_key=SIDE, chunk_index=0, file_index=0)
        encode(path, barcodes(np.arange(frames)), **encoding)
        starts, stops = np.transpose(places) / FPS
        place = {"from_timestamp": starts, "to_timestamp": stops}
        place |= dict.fromkeys(["chunk_index", "file_index"], [0] * len(tables))
        listed |= {f"videos/{SIDE}/{key}": x for key, x in place.items()}
    write_parquet(root / "meta/episodes/chunk-000/file-000.parquet", pa.table(listed))
    return root


STEPS = np.arange(ROWS)
THREE, PLACES = [table(n) for n in range(3)], [(0, 12), (12, 24), (24, 36)]
CLOCKS = {
    "slow": STEPS / 21,
    "fast": STEPS / 29,
    "stalled": (STEPS + np.r_[0, 0, 0, np.linspace(3, 0, 9)]) / FPS,
    "late": (STEPS + 1) / FPS,
    "since 1970": 1.7e9 + STEPS / FPS,
    "milliseconds": STEPS * 40,
    "absent": None,
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_with_a_frame_a_row_the_clock_does_not_matter(tmp_path, clock):
    tables = [table(n, timestamp=CLOCKS[clock], frame_index=None) for n in range(2)]
    videos = {SIDE: counting(0, 50), HAND: counting(100, 150)}
    found, _ = load(v2(tmp_path / "a", tables, videos))
    assert films(found) == videos[SIDE] and films(found, "images.hand") == videos[HAND]
    found, _ = load(v3(tmp_path / "b", tables, 40, [(2, 14), (20, 32)]))
    assert films(found) == counting(2, 20)


@pytest.mark.parametrize(
    ("frames", "steps", "stamps", "expected"),
    [
        (20, STEPS, STEPS, STEPS),  # The last rows were cut.
        (20, STEPS, STEPS + 5, STEPS + 5),  # And the first.
        (20, STEPS + 8, STEPS, STEPS + 8),  # The clock was reset, and the numbers were not.
        (20, STEPS + 8, (STEPS + 8) * 1.1, STEPS + 8),
        (20, STEPS + 5, STEPS, None),
        (40, STEPS, 3 * STEPS, 3 * STEPS),  # The camera is faster than the rows.
        (40, STEPS, 2 * STEPS + 0.3, 2 * STEPS),
        (6, STEPS, STEPS * 0.48, STEPS // 2),  # Or slower.
        (11, STEPS, STEPS, None),  # A frame was dropped, anywhere.
        (11, STEPS, STEPS * 0.9, None),
        (13, STEPS, CLOCKS["stalled"] * FPS, None),
        (20, STEPS, STEPS + 15, None),
        (20, STEPS, STEPS * np.nan, None),
        (0, STEPS, STEPS, None),
    ],
)
def test_other_counts_of_frames_go_by_time_where_that_is_clear(frames, steps, stamps, expected):
    found = frame_numbers.of_rows(7 + np.arange(frames) / FPS, steps, stamps / FPS, FPS)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("frames", "places", "expected"),
    [
        (36, [(0, 11), (11, 22), (22, 33)], PLACES),  # Each duration is a frame short.
        (36, [(0, 13), (13, 26), (26, 39)], PLACES),  # They are a slow wall clock's.
        (36, [(0, 13), (12, 25), (24, 37)], PLACES),
        (36, [(90, 102), (102, 114), (114, 126)], PLACES),  # They go on from an earlier file.
        (50, [(0, 11), (20, 31), (32, 43)], [(0, 12), (20, 32), (32, 44)]),
        (50, [(0, 12), (11, 24), (24.4, 36.4)], PLACES),
        (35, [(0, 12), (12, 23), (23, 35)], [(0, 12), (12, 23), (23, 35)]),  # One is short.
        (36, [(0, 5), (5, 24), (24, 36)], [(0, 5), (5, 24), (24, 36)]),
    ],
)
def test_episodes_places_in_a_shared_video(frames, places, expected):
    claims = [Claim(a / FPS, n, b / FPS, ROWS) for n, (a, b) in enumerate(places)]
    assert not frame_numbers.clashes(claims, FPS)
    found = frame_numbers.stretches(claims[::-1], np.arange(frames) / FPS, FPS)
    assert [found[n] for n in range(3)] == [range(*place) for place in expected]


def test_the_files_count_for_more_than_v3s_metadata(tmp_path):
    path = v3(tmp_path / "a", THREE, 36, [(0, 11), (11, 22), (22, 33)], lengths=[13, 12, 11])
    found, output = load(path)
    assert films(found) == counting(0, 12, 24) and "other lengths" in output


def test_trimmed_rows_in_v3(tmp_path):
    tables = [table(n, 8, timestamp=(STEPS[:8] + 1 + n) / FPS) for n in range(3)]
    found, _ = load(v3(tmp_path / "a", tables, 36, PLACES))
    assert films(found) == counting(1, 14, 27, rows=8)


@pytest.mark.parametrize("places", [[(0, 12), (12, 24), (0, 12)], [(0, 12), (18, 30), (6, 18)]])
def test_episodes_that_claim_the_same_frames_stop_the_import(tmp_path, places):
    path = v3(tmp_path / "a", THREE, 36, places)
    assert "episodes 0 and 2 claim the same stretch of" in stopped(path)
    found, _ = follow(path, [f"--key ={SIDE}"])
    assert len(found) == 3


def test_a_shared_video_that_is_too_short(tmp_path):
    found, output = load(v3(tmp_path / "a", THREE, 35, PLACES))
    assert films(found) == counting(0, 12)
    assert "11 frames of episode 2" in output and "meta/episodes describes 36" in output
    assert "no episode's place" in stopped(v3(tmp_path / "b", THREE, 24, PLACES))


def test_a_video_that_was_cut_off_keeps_its_whole_episodes(tmp_path):
    path = v3(tmp_path / "a", THREE, 36, PLACES, muxer={"movflags": "faststart"})
    (video,) = path.rglob("*.mp4")
    with av.open(video) as file:
        end = list(file.demux())[20].pos
    video.write_bytes(video.read_bytes()[:end])
    assert films(load(path)[0]) == counting(0)


def test_every_frame_of_an_hevc_file_with_short_groups_can_be_sought(tmp_path):
    path = encode(tmp_path / "a.mp4", barcodes(range(90)), "libx265", options=X265 | {"g": "2"})
    order, video = np.r_[89:-1:-1, 75, 75, 76], Video(path)
    assert shown(video.colours(order)[:]) == order.tolist()
    video.close()


def test_episodes_in_one_hevc_file(tmp_path):
    places, encoding = [(101, 113), (75, 87), (3, 15)], {"options": X265 | {"g": "2"}}
    found, _ = load(v3(tmp_path / "a", THREE, 120, places, codec="libx265", **encoding))
    assert films(found) == counting(101, 75, 3)


def test_videos_are_found_where_the_template_is_wrong(tmp_path):
    path = v2(tmp_path / "a", THREE[:2], {SIDE: counting(0, 50), HAND: counting(100, 150)})
    amend(path, video_path=V2_PATH.replace("episode_chunk", "episode_index"))
    (path / "videos").rename(path / "video")
    found, _ = load(path)
    assert films(found) == counting(0, 50) and films(found, "images.hand") == counting(100, 150)


def test_renamed_files_whose_column_keeps_the_old_numbers(tmp_path):
    found, _ = load(v2(tmp_path / "a", [table(0), table(7)], {SIDE: counting(0, 50)}))
    assert films(found) == counting(0, 50)


def test_rows_that_are_copied_or_have_gaps_are_named(tmp_path):
    path = v2(tmp_path / "a", [table(0), table(1, frame_index=STEPS + 3 * (STEPS > 4))])
    first = path / "data/chunk-000/episode_000000.parquet"
    shutil.copy(first, first.with_stem("episode_000000 (1)"))
    found, output = load(path)
    assert len(found) == 1 and "episode_000000 (1)" in output and "from 4 to 8" in output


def test_a_camera_under_another_name_is_an_observation(tmp_path):
    found, _ = load(v2(tmp_path / "a", THREE[:1], {"video.top": counting(9)}))
    assert films(found, "video.top") == counting(9)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        ({}, [10, 1377, 10000]),
        ({"depth_unit": "m"}, [0.01, 1.377203, 10]),
        (
            {"video.depth_min": 1, "video.depth_max": 5.095, "video.use_log": False},
            [1e3, 2e3, 5095],
        ),
        ({"video.depth_min": 0.5, "video.depth_max": 2, "video.shift": 0}, [500, 701, 2000]),
        ({"is_depth_map": False}, [0, 1000, 4095]),
    ],
)
def test_depth_videos_give_the_robots_units(tmp_path, said, expected):
    path = v2(tmp_path / "a", [table(0, 3)])
    amend(path, features={SIDE: {"dtype": "video", "info": {"is_depth_map": True} | said}})
    levels = np.uint16([0, 1000, 4095])[:, None, None] * np.ones((40, 72), np.uint16)
    lossless = {"x265-params": X265["x265-params"] + ":lossless=1:bframes=0"}
    encode(video_of(path, 0), levels, "libx265", "gray12le", lossless)
    (found,), _ = load(path, "--image-size", 36)
    depth = found["images.side"]
    assert depth.dtype == np.float32 and depth.shape == (3, 20, 36, 1)
    np.testing.assert_allclose(depth.T, np.broadcast_to(expected, depth.T.shape), rtol=1e-5)


@pytest.mark.parametrize("depths", [np.uint16([0, 700, 60000]), np.float32([0, 0.7, 0.7001])])
def test_depth_embedded_as_tiff(tmp_path, depths):
    files = []
    for depth in depths:
        Image.fromarray(np.full((16, 24), depth)).save(file := io.BytesIO(), "TIFF")
        files.append({"bytes": file.getvalue(), "path": "frame.tiff"})
    (found,), _ = load(v3(tmp_path / "a", [table(0, 3, **{SIDE: files})]))
    assert found["images.side"].shape == (3, 16, 24, 1)
    np.testing.assert_array_equal(found["images.side"][:, 5, 5, 0], depths)


def test_images_that_are_only_paths_name_the_flag(tmp_path):
    path = v2(tmp_path / "a", [table(0, **{SIDE: ["frame.png"] * ROWS})])
    amend(path, features={SIDE: {"dtype": "image"}, HAND: {"dtype": "image"}})
    assert len(follow(path, [f"--key ={SIDE} --key ={HAND}"])[0]) == 1


@pytest.mark.parametrize("pointers", [False, True])
def test_a_data_set_without_its_videos_names_the_flags(tmp_path, pointers):
    path = v2(tmp_path / "a", THREE[:2], {SIDE: counting(0, 0), HAND: counting(0, 0)})
    for video in path.rglob("*.mp4"):
        video.write_text(POINTER) if pointers else video.unlink()
    assert ("git lfs pull" in stopped(path)) == pointers
    assert len(follow(path, [f"--key ={SIDE} --key ={HAND}"])[0]) == 2


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("meta/info.json", POINTER, "info.json: it is only a Git LFS pointer. Run git lfs pull"),
        ("meta/info.json", '{"codebase_version": "v3.0", "fp', "info.json: it is not valid JSON"),
        ("meta/info.json", "", "info.json: it is not valid JSON"),
        ("meta/info.json", "[]", "no table of 'features'"),
        ("meta/info.json", '{"codebase_version": "v1.6"}', "Convert it"),
        ("meta/info.json", '{"codebase_version": "v4.0"}', "Upgrade planetrun"),
        ("data/chunk-000/file-000.parquet", POINTER, "000.parquet: it is only a Git LFS pointer"),
        ("meta/episodes/chunk-000/file-000.parquet", POINTER, "Git LFS pointer"),
        ("meta/episodes/chunk-000/file-000.parquet", "PAR1", f"--key ={SIDE}"),
    ],
)
def test_damaged_files_are_named(tmp_path, name, text, cause):
    path = v3(tmp_path / "a", THREE, 36, PLACES)
    (path / name).write_text(text)
    assert cause in stopped(path)


def rate_of(source):
    return json.loads((out_of(source) / "store.json").read_text())["fps"]


@pytest.mark.parametrize(
    "changes",
    [
        {"codebase_version": 2.1, "fps": "25", "chunks_size": None},
        {"codebase_version": None, "fps": None, "video_path": None},
        {"fps": 0, "video_path": V2_PATH.replace("episode_chunk", "chunk_index")},
        {"fps": 60, "features": {SIDE: {"dtype": "uint8", "shape": [32, 64, 3]}, "action": None}},
    ],
)
def test_an_unusual_info_json_is_read(tmp_path, changes):
    path = v2(tmp_path / "a", THREE[:2], {SIDE: counting(0, 50)})
    amend(path, **changes)
    info = path / "meta/info.json"
    info.write_text(info.read_text(), "utf-8-sig")
    (path / "meta/episodes.jsonl").unlink()
    assert films(load(path)[0]) == counting(0, 50) and rate_of(path) == FPS


def test_a_loop_that_lags_a_little_keeps_the_stated_rate(tmp_path):
    load(path := v2(tmp_path / "a", [table(0, timestamp=STEPS / 23)]))
    assert rate_of(path) == FPS


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (["a", "b"], ("a", "b")),
        ([["a", "b"]], ("a", "b")),
        ({"motors": ["a", "b"]}, ("a", "b")),
        ({"b": 1, "a": 0}, ("a", "b")),
        ({"left": ["x"], "right": ["x"]}, ("left.x", "right.x")),
        *((junk, None) for junk in (None, "ab", ["a"], ["a", "a"], [0, 1], {}, {"a": 1, "b": 1})),
    ],
)
def test_columns_names(tmp_path, said, expected):
    describe(tmp_path, "v2.1", [])
    amend(tmp_path, features={"action": {"names": said}})
    assert Info(tmp_path).names("action", 2) == expected


def test_a_template_that_cannot_be_filled_is_named(tmp_path):
    path = v2(tmp_path / "a", THREE[:1], {SIDE: counting(0)})
    amend(path, video_path="videos/{camera}.mp4")
    assert "'video_path' is 'videos/{camera}.mp4'" in stopped(path)


def test_a_file_that_is_no_video_is_named(tmp_path):
    (path := tmp_path / "a.mp4").write_text("<html>Not found</html>")
    with pytest.raises(BadEpisode, match="no MP4 video"):
        Video(path)


def tasks_of(source):
    return [str(episode["meta_task"]) for episode in load(source)[0]]


def test_tasks_of_v2(tmp_path):
    indices = [[4] * ROWS, [2] * ROWS, [4] * 5 + [2] * 7, [9] * ROWS]
    path = v2(tmp_path / "a", [table(n, task_index=x) for n, x in enumerate(indices)])
    texts = [{"task_index": 2, "task": "pour"}, {"task_index": 4, "task": "öffne"}]
    write_lines(path / "meta/tasks.jsonl", texts)
    assert tasks_of(path) == ["öffne", "pour", "öffne; pour", "task 9"]


@pytest.mark.parametrize("column", ["task", "__index_level_0__"])
def test_tasks_of_v3(tmp_path, column):
    path = v3(tmp_path / "a", [table(n, task_index=[1 - n] * ROWS) for n in range(2)])
    pq.write_table(
        pa.table({"task_index": [0, 1], column: ["a", "b"]}), path / "meta/tasks.parquet"
    )
    assert tasks_of(path) == ["b", "a"]


def test_tasks_of_gr00t(tmp_path):
    notes = {"annotation.human.action.task_description": [1] * ROWS, "task_index": [0] * ROWS}
    path = v2(tmp_path / "a", [table(0, **notes)])
    write_lines(path / "meta/tasks.jsonl", [{"task": "valid"}, {"task": "stack"}])
    assert tasks_of(path) == ["stack"]


def test_tasks_and_success_that_only_the_list_of_episodes_has(tmp_path):
    path = v2(tmp_path / "a", THREE[:2])
    listed = [{"episode_index": n, "tasks": ["wipe", "valid"], "success": n > 0} for n in range(2)]
    write_lines(path / "meta/episodes.jsonl", listed)
    found, _ = load(path)
    outcomes = [(str(x["meta_task"]), x["log_success"][-1]) for x in found]
    assert outcomes == [("wipe", 0), ("wipe", 1)]


@pytest.mark.parametrize(
    ("success", "intervention", "state"),
    [
        ("next.success", "intervention", "observation.state"),
        ("is_success", "complementary_info.is_intervention", "observation.state"),
        ("success", "intervention", "state"),
    ],
)
def test_success_and_interventions_go_with_their_actions(tmp_path, success, intervention, state):
    marks = {success: STEPS >= 8, intervention: np.isin(STEPS, (3, 4))[:, None]}
    rows = table(0, **marks)
    (found,), _ = load(v3(tmp_path / "a", [rows.rename_columns({"observation.state": state})]))
    assert {key for key in found if key[:3] not in ("log", "met", "is_")} == {"state", "action"}
    assert np.flatnonzero(found["log_success"]).tolist() == [9, 10, 11]
    taken = found["action"][found["log_intervention"] == 1]
    np.testing.assert_array_equal(taken, rows["action"].to_pylist()[3:5])


@pytest.mark.parametrize("gripper", [True, False])
def test_hil_serls_recordings_ask_for_their_alignment(tmp_path, gripper):
    action = np.array(THREE[0]["action"].to_pylist(), np.float32)
    columns = {"next.reward": np.float32(STEPS == 11), "next.done": STEPS == 11}
    columns["observation.state"] = action.cumsum(axis=0)  # After each action.
    columns["complementary_info.discrete_penalty"] = np.zeros(ROWS) if gripper else None
    path = v3(tmp_path / "a", [table(0, **columns)])
    if not gripper:
        amend(path, features={"action": {"names": {"delta_x": 0, "delta_y": 1, "delta_z": 2}}})
    (found,), _ = follow(path, ["--alignment before"])
    np.testing.assert_allclose(np.diff(found["state"], axis=0), found["action"][1:], atol=1e-5)
    assert found["reward"][-1] == 1


def test_episodes_that_only_the_rows_or_only_the_list_have_are_named(tmp_path):
    root = v2(tmp_path / "a", THREE)
    write_lines(root / "meta/episodes.jsonl", [{"episode_index": n} for n in (0, 1, 7)])
    found, output = load(root)
    assert len(found) == 2 and "no rows in data/, such as 7" in output
    assert "episode_000002.parquet has it, but meta/ does not" in output


def test_rows_without_an_episode_index_cost_only_their_file(tmp_path):
    found, output = load(v2(tmp_path / "a", [THREE[0], table(1, episode_index=None)]))
    assert len(found) == 1 and "episode_000001.parquet: it has no 'episode_index'" in output


def test_arms_with_the_same_joint_names_are_told_apart(tmp_path):
    root = v2(tmp_path / "a", [table(0, left=np.ones((ROWS, 2)), right=np.ones((ROWS, 2)))])
    amend(root, features={arm: {"names": ["pan", "lift"]} for arm in ("left", "right")})
    load(root, "--key", "arms=left,right")
    expected = ("left.pan", "left.lift", "right.pan", "right.lift")
    assert Store(out_of(root)).record().names["arms"] == expected
