"""Episodes as the first Dreamer saves dm_control's walker: its keys, types and file names."""

import numpy as np
import pytest
from PIL import Image
from support import BARE, cli, episodes, json_of, train

pytestmark = pytest.mark.usefixtures("unoptimised")

ROWS = 61


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    """All but `image` is float16, `height` has no second axis, and `discount` never falls."""
    path, rng = tmp_path_factory.mktemp("walker"), np.random.default_rng(0)
    for number in range(3):
        action = rng.uniform(-1, 1, (ROWS, 6)) * (np.arange(ROWS) > 0)[:, None]
        angles = np.cumsum(action[:, [0, 1, 2, 3, 4, 5, 0]], axis=0) / 8 + rng.random(7)
        image = np.full((ROWS, 64, 64, 3), (45, 67, 90), np.uint8)
        for row, frame in enumerate(image):
            frame[20 + number : 44, row : row + 4] = (200, 150, 100)
        floats = {
            "orientations": np.hstack([np.cos(angles), np.sin(angles)]),
            "height": np.linspace(1.3, 0.1, ROWS),
            # Its squares add up to more than float16 holds.
            "velocity": 60 * action[:, np.arange(9) % 6],
            "action": action,
            # Summed over an action repeat of 2, so it may pass 1.
            "reward": rng.uniform(0, 2, ROWS) * (np.arange(ROWS) > 0),
            "discount": np.ones(ROWS),
        }
        arrays = {key: x.astype(np.float16) for key, x in floats.items()}
        name = f"20240102T03040{number}-{rng.bytes(16).hex()}-{ROWS}.npz"
        np.savez_compressed(path / name, image=image, **arrays)
    return path


def returns_of(directory):
    exact = [x["reward"].sum(dtype=np.float64) for x in episodes(directory)]
    assert abs(np.float64(np.float16(exact[0])) - exact[0]) > 2e-3  # A sum in float16 would show.
    return exact


def test_they_import_with_their_returns_and_pixels(tmp_path, walker):
    cli("import", walker, "--out", tmp_path)
    assert json_of("inspect", tmp_path)["returns"] == pytest.approx(returns_of(walker), abs=1e-3)
    for ours, theirs in zip(episodes(tmp_path), episodes(walker), strict=True):
        for key in theirs.keys() - {"discount"}:
            np.testing.assert_array_equal(ours[key].squeeze(), theirs[key])
            assert ours[key].dtype == (np.uint8 if key == "image" else np.float32)
        assert not ours["is_terminal"].any()


def test_they_train_as_they_are(tmp_path, walker):
    train(tmp_path, "--data", walker, "--steps", 5, set=BARE)
    shown = json_of("visualize", tmp_path, "--data", walker, "--episodes", 1)
    assert shown["returns"] == pytest.approx(returns_of(walker)[:1], abs=1e-3)
    assert np.isfinite(shown["open_loop"]["frame_error"]).all()
    assert Image.open(tmp_path / "eval/episode-000.gif").n_frames == ROWS
