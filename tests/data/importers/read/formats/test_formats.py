"""Each format, through the command that the guide gives for it."""

import json
import re
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import h5py
import minari
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import robot_logs
from data.importers import streamed_logs
from logged import (
    Run,
    assert_film,
    assert_runs,
    cut,
    flat,
    follow,
    join,
    load,
    numbers,
    out_of,
    simulate,
    standing_in,
    stopped,
    write_hdf5,
)
from support import ROOT, cli, episodes, save

from planetrun.data.importers.read.formats import NAMES, world_models
from planetrun.data.store import Store

GUIDE = (ROOT / "docs/own-data.md").read_text("utf-8")
ROWS = re.findall(r"`([\w-]+)` \| `planetrun (import (\S+) .*?)` \|", GUIDE)
RUNS, EVEN = simulate(), simulate(20, 20, 20)
LENGTHS = np.array([14, 11, 17])
FILMED = ["images.top", "images.wrist"]


def npz(path, arrays):
    return save(path.parent, path.stem, arrays)


def d4rl(runs, **fields):
    log = join(runs, observations="before", actions="action", rewards="reward", **fields)
    return {"terminals": log["rewards"] < 0, "infos/qpos": log["observations"], **log}


def halfcheetah(path):
    runs = simulate(1000, 1000, 1000)
    write_hdf5(path, d4rl(runs))
    return {"runs": cut(runs)}


def buffer(runs):
    """Two envs, of which each plays two episodes. Those of 20 steps reach the time limit."""
    envs = []
    for own in (runs[:2], runs[2:]):
        env = join(own, observations="before", next_observations="after", actions="action")
        env |= join(own, rewards="reward", dones="last")
        envs.append(env | {"timeouts": np.concatenate([r.last & (r.step == 19) for r in own])})
    return {key: np.stack([env[key] for env in envs], 1).astype(np.float32) for key in envs[0]}


def write_minari(path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(path.resolve()))
    box, buffers = gym.spaces.Box(-99, 99, (3,)), []
    parts = gym.spaces.Tuple([box, gym.spaces.Discrete(2)])
    for n, run in enumerate(RUNS):
        rows = len(run.state)
        seen = {"arm": (run.state, np.arange(rows) % 2), "mission": ["lift"] * rows}
        steps = run.action, run.reward, run.last & (n == 0), run.last & (n > 0)
        buffers.append(minari.data_collector.EpisodeBuffer(n, n, None, seen, *map(list, steps)))
    space = gym.spaces.Dict(arm=parts, mission=gym.spaces.Text(9))
    minari.create_dataset_from_buffers("arm-v0", buffers, action_space=box, observation_space=space)


def write(path, monkeypatch):
    """Writes the guide's example of that name, and says what importing it must give."""
    match path.name:
        case "so101_v2" | "so101_v3":
            robot_logs.lerobot(path, RUNS, "v2.1" if "v2" in path.name else "v3.0")
            return {"runs": cut(RUNS), "others": FILMED}
        case "pusht.zarr":
            robot_logs.diffusion_policy(path, RUNS)
            return {"runs": cut(RUNS), "others": ["img"], "rewards": False}
        case "image.hdf5":
            robot_logs.robomimic(path, runs := simulate(*range(5, 17)))
            return {"runs": runs, "key": "eef"}
        case "dataset.hdf5":
            robot_logs.isaac_lab(path, RUNS)
            return {"runs": cut(RUNS), "key": "joints", "rewards": False}
        case "aloha":
            robot_logs.aloha(path, RUNS)
            return {"runs": cut(RUNS), "key": "qpos", "others": FILMED, "rewards": False}
        case "hopper-v2.hdf5":
            log = d4rl(RUNS, next_observations="after") | {"metadata/policy/weight": np.eye(9)}
            write_hdf5(path, log | {"terminals": np.arange(42) == 24})
            return {"runs": RUNS, "terminal": [1]}
        case "halfcheetah-v0.hdf5":
            return halfcheetah(path)
        case "antmaze.hdf5":
            write_hdf5(path, d4rl(EVEN, timeouts="last") | {"terminals": np.arange(60) % 20 > 15})
            return {"runs": cut(EVEN)}
        case "navigate-v0.npz":
            fields = {"observations": "before", "qpos": "before", "qvel": "action"}
            npz(path, join(EVEN, actions="action", terminals="last", **fields))
            return {"runs": cut(EVEN), "rewards": False}
        case "minari":
            write_minari(path, monkeypatch)
            return {"runs": RUNS, "key": "arm.0", "others": ["arm.1"], "terminal": [0]}
        case "expert.npz":
            npz(path, flat(RUNS, episode_starts="first") | {"episode_returns": np.ones(3)})
            return {"runs": standing_in(RUNS), "terminal": range(3)}
        case "buffer.npz":
            npz(path, buffer(runs := simulate(20, 7, 9, 18)))
            return {"runs": runs, "terminal": [1, 2, 3]}
        case "rollouts.npz":
            log = join(RUNS, obs="state", acts="action", rews="reward")
            log |= {"infos": np.array([{}] * 42), "indices": [14, 25], "terminal": [True] * 3}
            npz(path, log)
            return {"runs": RUNS}
        case "expert.h5":
            log = join(RUNS, observation="state") | {"ep_len": LENGTHS + 1}
            log["ep_offset"] = [0, 15, 27]
            log["action"] = np.vstack([[*r.action, [np.nan] * 3] for r in RUNS])
            log["reward"] = np.concatenate([[np.nan, *r.reward] for r in RUNS])
            write_hdf5(path, log)
            return {"runs": RUNS}
        case "batch.npz":
            fields = map(np.stack, zip(*EVEN, strict=True))
            npz(path, dict(zip(("obs", "actions", "rewards"), fields, strict=True)))
            return {"runs": EVEN}
        case "trials.h5":
            names = ("state", "torque", "reward")
            pairs = ((n, pair) for n, r in enumerate(RUNS) for pair in zip(names, r, strict=True))
            write_hdf5(path, {f"trial{n}/{key}": x for n, (key, x) in pairs})
            return {"runs": RUNS}
        case "bags":
            path.mkdir()
            for run, storage in zip(RUNS, streamed_logs.STORAGES, strict=True):
                streamed_logs.arm_bag(path / f"{len(list(path.iterdir()))}.bag", run, storage)
            return {"runs": RUNS, "rewards": False}
        case "bridge":
            streamed_logs.write_rlds(path / "0.1.0", [*map(streamed_logs.rlds_episode, RUNS)])
            return {"runs": RUNS}
        case "robot.csv":
            values = np.column_stack([numbers(RUNS), *flat(RUNS).values()])
            np.savetxt(path, values, delimiter=",", header="episode,q0,q1,q2,u0,u1,u2,reward")
            return {"runs": cut(RUNS), "key": "q"}
        case "robot.parquet":
            log = flat(RUNS) | {"episode": numbers(RUNS)}
            robot_logs.write_parquet(path, pa.table({key: x.tolist() for key, x in log.items()}))
            return {"runs": cut(RUNS)}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("name", "command", "source"), ROWS, ids=[row[2] for row in ROWS])
def test_the_guides_command(tmp_path, monkeypatch, name, command, source):
    monkeypatch.chdir(tmp_path)
    expected = write(Path(source), monkeypatch)
    summary = cli(*shlex.split(command)).stdout
    assert_runs(episodes("store"), **expected)
    for episode in episodes("store"):
        for key in episode.keys() & {"img", *FILMED}:
            assert_film(episode[key], channel=int("wrist" in key))
    named = cli(*shlex.split(command), "--format", name)
    assert named.stdout == summary and "Added 0 episodes" in named.stderr


def test_the_guide_has_a_command_for_every_format():
    assert {row[0] for row in ROWS} == set(NAMES) - {*world_models.TOOLS, "dreamerv3"}


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_lerobot_with_embedded_images(tmp_path, version):
    found, _ = load(robot_logs.lerobot(tmp_path / "a", RUNS, version, "image"))
    assert_runs(found, cut(RUNS), others=FILMED)
    for episode in found:
        assert_film(episode["images.wrist"], channel=1)


def test_lerobots_done_flag_is_terminal_only_on_the_users_word(tmp_path):
    runs = [run._replace(reward=np.float32(run.last)) for run in RUNS]
    path = robot_logs.lerobot(tmp_path / "a", runs, "v3.0", **{"next.done": "last"})
    found, _ = follow(path, ["--done-means terminal"])
    assert_runs(found, standing_in(runs), terminal=range(3), others=FILMED)


@pytest.mark.parametrize("fault", ["missing", "short", "pointer"])
def test_a_bad_video_costs_only_its_episode(tmp_path, fault):
    path = robot_logs.lerobot(tmp_path / "a", RUNS, "v2.1")
    video = path / "videos/0/observation.images.top/0.mp4"
    video.unlink()
    if fault == "short":
        video.write_bytes(video.with_name("1.mp4").read_bytes())
    elif fault == "pointer":
        video.write_text("version https://git-lfs.github.com/spec/v1\n")
    found, output = load(path)
    assert_runs(found, cut(RUNS[1:]), others=FILMED)
    assert str(video) in output and ("git lfs pull" in output) == (fault == "pointer")
    found, _ = load(path.rename(tmp_path / "b"), "--key", "=observation.images.top")
    assert_runs(found, cut(RUNS), others=FILMED[1:])


def test_lerobot_without_its_usual_names(tmp_path):
    path = robot_logs.lerobot(tmp_path / "a", RUNS, "v3.0", "image")
    info, data = path / "meta/info.json", path / "data/chunk-000/file-000.parquet"
    info.write_text(info.read_text().replace("observation.", ""))
    table = pq.read_table(data)
    names = [name.removeprefix("observation.") for name in table.column_names]
    pq.write_table(table.rename_columns(names), data)
    assert_runs(load(path)[0], cut(RUNS), others=FILMED)


def test_a_compression_that_h5py_lacks_is_named(tmp_path):
    with h5py.File(write_hdf5(tmp_path / "a.h5", {"action": RUNS[0].action}), "a") as file:
        packed = {"chunks": (15, 3), "compression": 40000, "allow_unknown_filter": True}
        file.create_dataset("obs", (15, 3), "f4", **packed).id.write_direct_chunk((0, 0), b"?")
    assert "pip install hdf5plugin" in stopped(tmp_path / "a.h5")


def libero(path, **attributes):
    """Each row has the observation after its action, and the simulator's state from before."""
    fields = {"obs/joint_states": "after", "robot_states": "after", "states": "before"}
    fields |= {"actions": "action", "rewards": "last", "dones": "last"}
    demos = (join([run], **fields).items() for run in RUNS)
    arrays = {f"data/demo_{n}/{key}": x for n, demo in enumerate(demos) for key, x in demo}
    return write_hdf5(path, arrays, **attributes)


def rate_of(source):
    return Store(out_of(source)).record().fps


def test_libero_is_read_as_it_records_and_a_replayed_copy_is_asked_about(tmp_path):
    env_args = json.dumps({"env_kwargs": {"control_freq": 20}})
    problem = json.dumps({"language_instruction": '"open the drawer"'})
    found, _ = load(libero(tmp_path / "a.hdf5", env_args=env_args, problem_info=problem))
    runs = [Run(run.after, run.action[1:], run.last[1:]) for run in RUNS]
    assert_runs(found, runs, "joint_states")
    assert {str(x["meta_task"]) for x in found} == {"open the drawer"}
    assert rate_of(tmp_path / "a.hdf5") == 20
    found, _ = follow(libero(tmp_path / "replayed.hdf5"), ["--alignment before"])
    assert_runs(found, runs, "joint_states")


@pytest.mark.parametrize("flags", [(), ("--done-means", "terminal")])
def test_isaac_labs_verdict_ends_each_episode(tmp_path, flags):
    with h5py.File(path := robot_logs.isaac_lab(tmp_path / "a.hdf5", RUNS), "a") as file:
        file["data"].attrs["env_args"] = json.dumps({"sim_args": {"dt": 0.01, "decimation": 5}})
        file["data/demo_0"].attrs["success"], file["data/demo_1"].attrs["success"] = True, False
    (won, lost, unjudged), _ = load(path, *flags)
    assert won["log_success"].tolist() == [0] * (len(won["action"]) - 1) + [1]
    assert not lost["log_success"].any() and "log_success" not in unjudged
    assert "success" not in won and rate_of(path) == 20


def test_lance_data_is_named_with_the_way_to_hdf5(tmp_path):
    (table := tmp_path / "sets/expert.lance/data").mkdir(parents=True)
    (table / "0.lance").write_bytes(b"LANC")
    for source in (tmp_path / "sets", table.parent):
        for flags in ((), ("--format", "stable-worldmodel")):
            message = stopped(source, *flags)
            assert f"{table.parent} is in the Lance format" in message
            assert "dest_format='hdf5'" in message
    robot_logs.isaac_lab(tmp_path / "sets/a.hdf5", RUNS)
    assert "Lance format" in load(tmp_path / "sets")[1]


def test_zarr_3(tmp_path):
    found, _ = load(robot_logs.diffusion_policy(tmp_path / "a.zarr", RUNS, 3))
    assert_runs(found, cut(RUNS), others=["img"], rewards=False)


def test_a_buffer_is_read_from_its_position(tmp_path):
    runs = simulate(20, 7, 9, 18)
    log = {key: np.roll(x, 4, 0) for key, x in buffer(runs).items()}
    found, _ = load(save(tmp_path, "a", log | {"pos": 4, "full": True}))
    assert_runs(found, runs, terminal=[1, 2, 3])


def test_a_buffer_that_never_marks_time_limits(tmp_path):
    log = buffer(runs := simulate(20, 7, 9, 18)) | {"handle_timeout_termination": False}
    path = save(tmp_path, "a", log | {"timeouts": 0 * log["timeouts"]})
    found, _ = follow(path, ["--done-means terminal"], "--episode-length", 20)
    assert_runs(found, runs, terminal=[1, 2, 3])


def test_imitations_arrow_files(tmp_path):
    rows = [dict(zip(("obs", "acts", "rews"), (x.tolist() for x in r), strict=True)) for r in RUNS]
    table = pa.Table.from_pylist([row | {"infos": ["{}"], "terminal": True} for row in rows])
    (path := tmp_path / "a").mkdir()
    (path / "dataset_info.json").write_text(json.dumps({"features": table.column_names}))
    with pa.ipc.new_stream(path / "data-00000-of-00001.arrow", table.schema) as file:
        file.write(table)
    assert_runs(follow(path, ["--done-means timeout"])[0], RUNS)


def test_a_pickle_is_never_loaded(tmp_path):
    (tmp_path / "buffer.pkl").touch()
    assert "could run any code" in stopped(tmp_path / "buffer.pkl")


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """Writes logs for the guide's reader, and gives a function that saves it with a change."""
    monkeypatch.chdir(tmp_path)
    Path("logs").mkdir()
    for n, run in enumerate(RUNS):
        steps = zip(run.before.tolist(), run.action.tolist(), strict=True)
        lines = (json.dumps({"joints": joints, "torque": torque}) for joints, torque in steps)
        Path(f"logs/{n}.jsonl").write_text("\n".join(lines))
    code = re.search(r"# json_lines.py\n(.*?)```", GUIDE, re.S)[1]
    yield lambda old="", new="": Path("json_lines.py").write_text(code.replace(old, new))
    sys.modules.pop("json_lines", None)


def test_the_guides_own_reader(reader):
    reader()
    cli(*re.search(r"`planetrun (import .* json_lines:\w+)`", GUIDE)[1].split())
    assert_runs(episodes("store"), cut(RUNS), "joints", rewards=False)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def claims", "def wants", "needs the method claims(path)"),
        ("step[key]", "step[0]", "KeyError: 0 (json_lines.py, line"),
        ('"after"', '"later"', "Choose from: before, after"),
        ('"after"', '"after", fps=0', "its rate is 0"),
        ("yield Log(", "yield dict(x=Log)  # ", "yielded a dict"),
    ],
)
def test_a_faulty_reader_is_explained(reader, old, new, cause):
    reader(old, new)
    assert cause in stopped(Path("logs"), "--format", "json_lines:JsonLines")


def test_ogbenchs_simulator_state_is_no_input_even_without_its_format(tmp_path):
    log = join(RUNS, observations="before", actions="action", terminals="last", qpos="before")
    found, _ = follow(save(tmp_path, "a", log), ["--alignment after", "--done-means timeout"])
    assert_runs(found, cut(RUNS), rewards=False)


def test_robomimics_states_count_without_observations(tmp_path):
    groups = [join([run], states="before", actions="action") for run in RUNS]
    found, _ = load(robot_logs.demos(tmp_path / "a.hdf5", groups))
    assert_runs(found, cut(RUNS), "states", rewards=False)


def test_imitations_parquet_files(tmp_path):
    rows = [{"obs": r.state.tolist(), "acts": r.action.tolist()} for r in RUNS]
    table = pa.Table.from_pylist([row | {"infos": ["{}"], "terminal": False} for row in rows])
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert_runs(load(path)[0], RUNS, rewards=False)


def test_videos_beside_a_zarr_are_said_to_be_unread(tmp_path):
    (tmp_path / "videos").mkdir()
    assert "are not read" in load(robot_logs.diffusion_policy(tmp_path / "a.zarr", RUNS))[1]


@pytest.mark.parametrize(
    "log",
    [
        flat(RUNS) | {"ep_len": LENGTHS, "ep_offset": [0, 14, 24]},
        join(RUNS, obs="state", acts="action") | {"indices": [14, 25], "terminal": [1, 1]},
    ],
    ids=["stable-worldmodel", "imitation"],
)
def test_lists_of_episodes_that_disagree_are_refused(tmp_path, log):
    assert "disagree about its episodes" in stopped(save(tmp_path, "a", log))


def test_a_corrected_reader_replaces_what_it_read_before(reader):
    for change in (('"after"', '"before"'), ()):
        reader(*change)
        sys.modules.pop("json_lines", None)
        found, output = load(Path("logs"), "--format", "json_lines:JsonLines")
    assert_runs(found, cut(RUNS), "joints", rewards=False)
    assert "in place of 3" in output
