"""True episodes, ways to write them down, and checks of what importing them gives."""

import re
import shlex
from typing import NamedTuple

import h5py
import numpy as np
from support import cli, episodes, refused, snapshot


class Run(NamedTuple):
    """Each action moves the state by a twentieth of itself, so a misplaced row shows."""

    state: np.ndarray
    action: np.ndarray
    reward: np.ndarray

    @property
    def before(self):
        return self.state[:-1]

    @property
    def after(self):
        return self.state[1:]

    @property
    def step(self):
        return np.arange(len(self.action))

    @property
    def first(self):
        return self.step == 0

    @property
    def last(self):
        return self.step == self.step[-1]

    def until(self, steps):
        return Run(self.state[: steps + 1], self.action[:steps], self.reward[:steps])


def simulate(*lengths, seed=0):
    """All values are multiples of 1/1280 or coarser, and episodes start far apart."""
    rng, runs = np.random.default_rng(seed), []
    for number, length in enumerate(lengths or (14, 11, 17)):
        action = rng.integers(-64, 65, (length, 3)) / 64
        start = 3.0 + 1.5 * (number % 3) + rng.uniform(0, 0.3, 3)
        state = np.cumsum([start, *action / 20], axis=0)
        runs.append(Run(*map(np.float32, (state, action, rng.integers(1, 9, length) / 8))))
    return runs


def cut(runs):
    """What is left of episodes that were logged without their final observations."""
    return [run.until(len(run.action) - 1) for run in runs]


def join(runs, **fields):
    return {key: np.concatenate([getattr(r, name) for r in runs]) for key, name in fields.items()}


def flat(runs, **fields):
    return join(runs, obs="before", actions="action", rewards="reward", **fields)


def numbers(runs):
    return np.concatenate([np.full(len(run.action), n) for n, run in enumerate(runs)])


def film(rows, height=32, width=48, channel=0):
    """Frame t is dark, with a brightness of 60 + 10 t in one channel of its left half."""
    frames = np.full((rows, height, width, 3), 30, np.uint8)
    frames[:, :, : width // 2, channel] = (60 + 10 * np.arange(rows))[:, None, None]
    return frames


def assert_film(frames, channel=0):
    rows, height, width, _ = frames.shape
    probes = (slice(None), height // 2, [width // 4, 3 * width // 4])
    expected = film(rows, height, width, channel)
    np.testing.assert_allclose(frames[probes], expected[probes].astype(int), atol=4)


def write_hdf5(path, arrays, **attributes):
    """Attributes go on the group `data` if there is one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
        file.get("data", file).attrs.update(attributes)
    return path


def out_of(source):
    return source.with_name(f"{source.name}.out")


def load(source, *flags):
    """Imports a source, and gives its episodes and everything that was printed."""
    result = cli("import", source, "--out", out_of(source), *flags)
    return episodes(out_of(source)), result.output


def stopped(source, *flags):
    message = refused("import", source, "--out", out_of(source), *flags)
    assert not out_of(source).exists()
    return message


def follow(source, advice, *flags):
    """Checks that an import stops and gives each piece of advice, and then takes them."""
    message = stopped(source, *flags)
    for piece in advice:
        assert re.search(re.escape(piece) + r"(?![\w-])", message), message
    return load(source, *flags, *" ".join(advice).replace("'", "").split())


def assert_runs(found, runs, key="state", terminal=(), rewards=True, others=()):
    """`terminal` lists the numbers of the episodes that end in a terminal state."""
    assert [len(x["action"]) - 1 for x in found] == [len(run.action) for run in runs]
    for number, (episode, run) in enumerate(zip(found, runs, strict=True)):
        inputs = {k for k in episode if not k.startswith(("log_", "is_", "meta_"))}
        assert inputs == {key, "action", *others, *["reward"] * rewards}
        np.testing.assert_allclose(episode[key], run.state, atol=1e-5)
        np.testing.assert_array_equal(episode["action"][1:], run.action)
        if rewards:
            np.testing.assert_array_equal(episode["reward"][1:], run.reward)
        assert episode["is_terminal"].tolist() == [False] * len(run.action) + [number in terminal]


def standing_in(runs):
    """Terminal episodes whose last observation is the one before it."""
    return [run._replace(state=np.vstack([run.before, run.before[-1]])) for run in runs]


def random_episode(seed=0, steps=6):
    rng = np.random.default_rng(seed)
    episode = {
        "image": rng.integers(256, size=(steps + 1, 16, 16, 3), dtype=np.uint8),
        # Eighths, which float16 holds exactly.
        "action": rng.integers(-8, 9, (steps + 1, 2)).astype(np.float32) / 8,
        "reward": rng.integers(1, 9, steps + 1).astype(np.float32) / 8,
        "is_terminal": np.arange(steps + 1) == steps,
    }
    episode["action"][0] = episode["reward"][0] = 0
    return episode


def load_twice(tmp_path, *flags):
    """Imports `source` twice, checking that it stays untouched and that nothing is added again."""
    before, command = (
        snapshot(tmp_path / "source"),
        ("import", tmp_path / "source", "--out", tmp_path / "out", *flags),
    )
    result = cli(*command)
    stored = snapshot(tmp_path / "out")
    assert "Added 0 episodes" in cli(*command).stderr
    assert snapshot(tmp_path / "source") == before and snapshot(tmp_path / "out") == stored
    return episodes(tmp_path / "out"), result.stderr


def assert_episodes(found, expected):
    np.testing.assert_equal(found, expected)
    assert all(
        f[key].dtype == e[key].dtype for f, e in zip(found, expected, strict=True) for key in e
    )


def write_csv(path, **columns):
    path.parent.mkdir(exist_ok=True)
    rows = np.column_stack(list(columns.values()))
    np.savetxt(path, rows, "%.17g", ",", header=",".join(columns), comments="")
    return path


def named_columns(run, order, key="action_{}"):
    named = {key.format(name): run.action[:, "xyz".index(name)] for name in order}
    return {f"q{i}": run.before[:, i] for i in range(3)} | named


def advised(message, flag):
    """The flags of one kind that a message gives."""
    found = re.findall(rf"{flag} ('[^']*'|\S+=\S*[^\s.,])", message)
    assert found, message
    return [part for value in found for part in (flag, *shlex.split(value))]
