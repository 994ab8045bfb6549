"""Measures the memory of importing 480x640 video, and its CPU time against only decoding it.

    python experiments/speed/import_speed.py [GB]

GB is the size of the frames as RGB bytes, 10 by default. The uncompressed log needs that much disk.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av
import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

HEIGHT, WIDTH, ROWS, FPS = 480, 640, 300, 30
CAMERA = "observations/images/top"
# A child's peak includes its parent's until it reads its own from the kernel.
IMPORT = """
from planetrun import cli
cli.main(standalone_mode=False)
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def film() -> Iterator[np.ndarray]:
    """An episode of a camera that pans over a texture with coarse and fine detail."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(216, size=(24, 48, 3), dtype=np.uint8))
    scene = np.asarray(coarse.resize((WIDTH + ROWS, HEIGHT)))
    scene = scene + rng.integers(16, size=(*scene.shape[:2], 1), dtype=np.uint8)
    for row in range(ROWS):
        yield np.ascontiguousarray(scene[:, row : row + WIDTH])


def vectors(rows: int) -> tuple[np.ndarray, np.ndarray]:
    action = np.random.default_rng(0).normal(size=(rows, 6)).astype(np.float32)
    return action.cumsum(axis=0) - action, action


def write_mp4(root: Path, episodes: int) -> None:
    """LeRobot v2.1, with its own encoder settings."""
    for folder in ("meta", "data", "videos"):
        (root / folder).mkdir()
    with av.open(root / "videos/0.mp4", "w") as file:
        stream = file.add_stream("libsvtav1", FPS, options={"g": "2", "crf": "30", "preset": "12"})
        stream.height, stream.width, stream.pix_fmt = HEIGHT, WIDTH, "yuv420p"
        for frame in film():
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        file.mux(stream.encode())
    state, action = vectors(ROWS)
    rows = {"observation.state": state.tolist(), "action": action.tolist()}
    rows |= {"frame_index": np.arange(ROWS), "timestamp": np.arange(ROWS) / FPS}
    for number in range(episodes):
        table = pyarrow.table(rows | {"episode_index": [number] * ROWS})
        pyarrow.parquet.write_table(table, root / f"data/{number}.parquet")
        if number:
            shutil.copy(root / "videos/0.mp4", root / f"videos/{number}.mp4")
    lines = (json.dumps({"episode_index": n, "length": ROWS}) for n in range(episodes))
    (root / "meta/episodes.jsonl").write_text("\n".join(lines))
    info = {"codebase_version": "v2.1", "fps": FPS, "chunks_size": 1000}
    info["video_path"] = "videos/{episode_index}.mp4"
    info["features"] = {"observation.images.top": {"dtype": "video"}}
    (root / "meta/info.json").write_text(json.dumps(info))


def decode_mp4(root: Path) -> Iterator[np.ndarray]:
    converter = av.video.reformatter.VideoReformatter()
    for path in root.glob("videos/*.mp4"):
        with av.open(path) as file:
            for frame in file.decode(video=0):
                yield converter.reformat(frame, format="rgb24").to_ndarray()


def write_jpeg(root: Path, episodes: int) -> None:
    """ALOHA, with its own quality."""
    files = []
    for frame in film():
        Image.fromarray(frame).save(buffer := io.BytesIO(), "JPEG", quality=50)
        files.append(buffer.getvalue())
    padded = np.array(files).view(np.uint8).reshape(ROWS, -1)
    for number in range(episodes):
        with h5py.File(root / f"episode_{number}.hdf5", "w") as file:
            file["observations/qpos"], file["action"] = vectors(ROWS)
            file[CAMERA] = padded


def decode_jpeg(root: Path) -> Iterator[np.ndarray]:
    for path in root.iterdir():
        with h5py.File(path) as file:
            for row in file[CAMERA]:
                yield np.asarray(Image.open(io.BytesIO(row)))


def write_raw(root: Path, episodes: int) -> None:
    """One array of all episodes' frames."""
    frames, rows = np.stack(list(film())), episodes * ROWS
    with h5py.File(root / "log.hdf5", "w") as file:
        file["state"], file["action"] = vectors(rows)
        file["timeouts"] = np.arange(rows) % ROWS == ROWS - 1
        video = file.create_dataset("image", (rows, HEIGHT, WIDTH, 3), np.uint8)
        for start in range(0, rows, ROWS):
            video[start : start + ROWS] = frames


def decode_raw(root: Path) -> Iterator[np.ndarray]:
    with h5py.File(root / "log.hdf5") as file:
        yield from file["image"]


def measure(root: Path, out: Path) -> tuple[float, float]:
    """The CPU seconds and peak MB of the whole command, its start included."""
    command = [sys.executable, "-c", IMPORT, "import", root, "--out", out, "--alignment", "after"]
    before = sum(os.times()[2:4])
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return sum(os.times()[2:4]) - before, int(done.stdout.split()[-1]) / 1024


def main(gigabytes: float = 10) -> None:
    os.environ["SVT_LOG"] = "1"
    episodes = max(1, round(gigabytes * 1e9 / (ROWS * HEIGHT * WIDTH * 3)))
    print("| Log | Frames | On disk | Peak memory | Frames a CPU second | CPU time / decoding |")
    print("|---|---|---|---|---|---|")
    for name, write, decode in (
        ("LeRobot, AV1", write_mp4, decode_mp4),
        ("ALOHA, JPEG", write_jpeg, decode_jpeg),
        ("One uncompressed HDF5 array", write_raw, decode_raw),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            root, out = Path(scratch, "log"), Path(scratch, "out")
            root.mkdir()
            write(root, episodes)
            size = sum(path.stat().st_size for path in root.rglob("*") if path.is_file())
            start = time.process_time()
            frames = sum(1 for _ in decode(root))
            decoding = time.process_time() - start
            seconds, peak = measure(root, out)
            assert sum(len(np.load(path)["action"]) for path in out.glob("*.npz")) == frames
        figures = f"{peak:.0f} MB | {frames / seconds:.0f} | {seconds / decoding:.1f}"
        print(f"| {name} | {frames:,} | {size / 1e9:.2f} GB | {figures} |", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
