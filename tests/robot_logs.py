"""Writes true episodes in the layouts of robots' recorders."""

import io
import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from logged import film, join, numbers, write_hdf5
from PIL import Image

FPS, CAMERAS = 30, ("observation.images.top", "observation.images.wrist")


def encoded(frame, kind):
    Image.fromarray(frame).save(file := io.BytesIO(), kind, quality=95)
    return file.getvalue()


def write_video(path, frames):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", FPS, options={"crf": "10", "g": "5"})
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())


def write_parquet(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path)


def lerobot(root, runs, version, kind="video", size=(32, 48), rewards=True, **more):
    """In v3 the first camera's episodes share a file, and the second's last has its own."""
    lengths = [len(run.action) for run in runs]
    rows = join(runs, action="action", frame_index="step", **{"observation.state": "before"})
    more |= {"next.reward": "reward"} if rewards else {}
    rows |= join(runs, **more) | {"episode_index": numbers(runs)}
    rows["timestamp"] = np.float32(rows["frame_index"] / FPS)
    features = {key: {"dtype": x.dtype.name} for key, x in rows.items()}
    rows = {key: x.tolist() for key, x in rows.items()}
    episodes = [{"episode_index": n, "length": length} for n, length in enumerate(lengths)]
    video = {
        "v2.1": "videos/{episode_chunk}/{video_key}/{episode_index}.mp4",
        "v3.0": "videos/{video_key}/{chunk_index}/{file_index}.mp4",
    }[version]
    for channel, key in enumerate(CAMERAS):
        features[key], clips = {"dtype": kind}, {}
        for n, episode in enumerate(episodes):
            place = {"chunk_index": 0, "file_index": channel * (n // 2)}
            name = video.format(video_key=key, episode_chunk=n // 2, episode_index=n, **place)
            clip = clips.setdefault(name, [])
            place["from_timestamp"] = len(clip) / FPS
            clip += list(film(episode["length"], *size, channel))
            place["to_timestamp"] = len(clip) / FPS
            episode |= {f"videos/{key}/{k}": x for k, x in place.items() if version == "v3.0"}
        for name, clip in clips.items():
            if kind == "video":
                write_video(root / name, np.stack(clip))
            else:
                files = [{"bytes": encoded(frame, "PNG"), "path": "frame.png"} for frame in clip]
                rows[key] = rows.get(key, []) + files
    (root / "meta").mkdir(parents=True)
    if version == "v3.0":
        write_parquet(root / "data/chunk-000/file-000.parquet", pa.table(rows))
        write_parquet(root / "meta/episodes/chunk-000/0.parquet", pa.Table.from_pylist(episodes))
    else:
        for n in range(len(runs)):
            part = pa.table(rows).filter(numbers(runs) == n)
            write_parquet(root / f"data/chunk-00{n // 2}/episode_{n}.parquet", part)
        (root / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 2, "video_path": video}
    (root / "meta/info.json").write_text(json.dumps(info | {"features": features}))
    return root


def diffusion_policy(path, runs, version=2):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    lengths = [len(run.action) for run in runs]
    arrays = join(runs, state="before", action="action")
    arrays["img"] = np.concatenate([film(n) for n in lengths]).astype(np.float32)
    for key, values in arrays.items():
        root.create_array(f"data/{key}", data=values, chunks=(16, *values.shape[1:]))
    root.create_array("meta/episode_ends", data=np.cumsum(lengths))
    return path


def demos(path, groups):
    arrays = {f"data/demo_{n}/{k}": x for n, group in enumerate(groups) for k, x in group.items()}
    return write_hdf5(path, arrays | {"mask/train": [b"demo_0"]}, env_args="{}")


def robomimic(path, runs):
    fields = {"obs/eef": "before", "next_obs/eef": "after", "states": "before"}
    fields |= {"actions": "action", "rewards": "reward"}
    return demos(path, [join([run], **fields) | {"dones": run.step > 2} for run in runs])


def isaac_lab(path, runs):
    fields = {"obs/joints": "before", "states/robot/q": "after", "obs/actions": "action"}
    fields |= {"actions": "action", "processed_actions": "action"}
    return demos(path, [join([r], **fields) | {"initial_state/q": r.state[:1]} for r in runs])


def aloha(root, runs, size=(32, 48)):
    """The first camera's rows are padded JPEG files, with red and blue swapped as by OpenCV."""
    for n, run in enumerate(runs):
        files = [encoded(frame[..., ::-1], "JPEG") for frame in film(len(run.action), *size)]
        arrays = {
            "action": run.action[:, :2],
            "base_action": run.action[:, 2:],
            "observations/qpos": run.before,
            "observations/images/top": np.array(files).view(np.uint8).reshape(len(files), -1),
            "observations/images/wrist": film(len(files), *size, channel=1),
            "compress_len": [list(map(len, files))],
        }
        write_hdf5(root / f"episode_{n}.hdf5", arrays, sim=False)
    return root
