"""CSV and Parquet tables, as people save them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import robot_logs
from logged import assert_runs, cut, film, flat, follow, join, load, numbers, simulate, stopped
from support import save

RUNS = simulate()
FLAGS = ("--key", "action=u0,u1,u2", "--alignment", "after")


def columns(runs=RUNS, **more):
    log = flat(runs)
    table = {
        f"{name}{i}": log[key][:, i]
        for name, key in (("q", "obs"), ("u", "actions"))
        for i in range(3)
    }
    return {"episode": numbers(runs), **more, **table, "reward": log["rewards"]}


def text(table, order=slice(None)):
    rows = zip(*(np.asarray(x)[order] for x in table.values()), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in (table, *rows))


def write(tmp_path, content, name="log.csv"):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def check(path, *flags, runs=RUNS):
    found, output = load(path, *(flags or FLAGS))
    assert_runs(found, cut(runs), "q")
    return output


CLEAN = text(columns())
HEADER, _, BODY = CLEAN.partition("\n")
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": '"'
    + CLEAN.replace(",", '","').replace(".", ",").replace("\n", '"\n"')[:-1],
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "savetxt": "# " + CLEAN.replace(",", " "),
    "excel": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace("\n", "\r\n"),
    "title": "Arm log, 3 March\nOperator,2,,,,,,\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\n1,", "\n\n,,,,,,,\n1,") + "\n \n",
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "trailing delimiter in rows": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "an empty column": text(columns(note=[""] * 42)),
    "header repeated": CLEAN.replace("\n2,", f"\n{HEADER}\n2,", 1),
    "capitals and units": "Episode,q0 (rad),q1 (rad),q2 (rad),U0,U1,u2 (N),Reward\n" + BODY,
    "pandas index": text({"": np.arange(42)} | columns()),
    "named episodes": text(columns() | {"episode": [f"take {2 - n}" for n in numbers(RUNS)]}),
    "dates": text(columns(time=np.datetime64("2024-03-01T12:00:00") + np.arange(42))),
    "a remark": text(columns(note=["ok"] * 41 + ["3 retries"])),
    "a comment": CLEAN.replace("\n2,", "\n# Third take, 2 pm\n2,", 1),
    "a time is missing": text({"time": [*np.arange(41) / 10, "#N/A"]} | columns()),
    "unicode minus": CLEAN.replace("-", "\u2212"),
    "columns out of order": text(dict(reversed(columns().items()))),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_imports_the_same_however_it_was_saved(tmp_path, form):
    check(write(tmp_path, SAVED[form]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BODY, "no row of column names"),
        (f"{HEADER}\n-,m,m,m,N,N,N,-\n{BODY}", "lines 1 and 2 could both be its header"),
        (CLEAN[:-30], "line 43 has"),
        (CLEAN.replace("q2", "q1"), "two of its columns are named 'q1'"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (text(columns(mass=["1.5"] * 41 + ["ERR"])), "'mass' holds 'err' in row 41"),
        (text(columns(mass=["1 200"] * 42)), "'mass' holds '1 200' in row 0"),
        (text(columns(mass=['"1,200"'] * 42)), "may group thousands"),
        (text(columns() | {"episode": ["1"] + [""] * 41}), "'episode' is empty in row 1"),
        (text(columns() | {"u1": ["left"] * 42}), "'u1' holds text"),
        (CLEAN.replace("q2", ""), "column 4 has values, but no name"),
        (text(columns(v=["[1]"] * 41 + ["[1 2]"])), "the lists in 'v' differ in length"),
    ],
    ids=range(12),
)
def test_an_unclear_table_names_the_cause(tmp_path, content, cause):
    assert cause in stopped(write(tmp_path, content), *FLAGS)


def test_a_bad_column_can_be_dropped(tmp_path):
    path = write(tmp_path, text(columns(mass=["1 200"] * 42)))
    assert_runs(follow(path, ["--key '=mass'"], *FLAGS)[0], cut(RUNS), "q")


def test_a_table_asks_for_its_action(tmp_path):
    message = stopped(write(tmp_path, CLEAN))
    assert "--key action=NAME,NAME" in message and "--alignment" in message and "'u0'" in message


@pytest.mark.parametrize("keys", [["action=u"], ["action=u*"], ["action=u0", "action=u1,u2"]])
def test_ways_to_name_several_columns(tmp_path, keys):
    check(write(tmp_path, CLEAN), *(f"--key={key}" for key in keys), "--alignment", "after")


def test_numbered_columns_are_in_the_order_of_their_numbers(tmp_path):
    table = {
        f"{k}_{i}": np.full(3, i / 16)
        for k in ("obs", "action")
        for i in sorted(range(12), key=str)
    }
    (found,), _ = load(write(tmp_path, text(table)), "--alignment", "after")
    assert (16 * found["state"][1]).tolist() == (16 * found["action"][1]).tolist() == [*range(12)]


def test_lists_in_cells_and_next_columns(tmp_path):
    log = flat(RUNS, next_obs="after", truncated="last")
    table = {key: [f'"{row.tolist()}"' for row in x] for key, x in log.items()}
    assert_runs(load(write(tmp_path, text(table)))[0], RUNS)
    table = {f"{k}{i}": log[k][:, i] for k in ("obs", "next_obs", "actions") for i in range(3)}
    assert_runs(load(write(tmp_path, text(table), "b.csv"))[0], RUNS, rewards=False)


STEP = join(RUNS, step="step")["step"]
SHUFFLED = np.random.default_rng(0).permutation(42)
IN_TURN = np.lexsort((numbers(RUNS), STEP))


@pytest.mark.parametrize("clock", [{"step": STEP}, {"time": STEP / 10}, {"t": np.arange(42) / 10}])
@pytest.mark.parametrize("order", [SHUFFLED, IN_TURN, np.lexsort((-STEP, numbers(RUNS)))])
def test_rows_out_of_sequence_are_sorted(tmp_path, clock, order):
    assert "were sorted by" in check(write(tmp_path, text(columns(**clock), order)))


def test_envs_that_take_turns(tmp_path):
    runs = simulate(12, 9, 7, 14)
    table = columns(runs, **join(runs, truncated="last"))
    table["env_id"] = table.pop("episode") // 2
    check(write(tmp_path, text(table, np.arange(42).reshape(2, 21).T.ravel())), runs=runs)


@pytest.mark.parametrize("clock", [{}, {"step": STEP}, {"time": np.arange(42) / 10}])
def test_episode_numbers_that_start_again(tmp_path, clock):
    check(write(tmp_path, text(columns(**clock) | {"episode": numbers(RUNS) % 2})))


def test_shuffled_rows_need_a_count_of_steps(tmp_path):
    path = write(tmp_path, text(columns(k=STEP), SHUFFLED))
    assert "--key log_step=NAME" in stopped(path, *FLAGS)
    check(path, *FLAGS, "--key", "log_step=k")


def test_interleaved_rows_need_their_episodes_named(tmp_path):
    table = columns(step=STEP)
    table["arm"] = table.pop("episode")
    path = write(tmp_path, text(table, IN_TURN))
    assert "--key episode=NAME" in stopped(path, *FLAGS)
    check(path, *FLAGS, "--key", "episode=arm")


def test_missing_rows_split_an_episode(tmp_path):
    found, output = load(write(tmp_path, text(columns(step=STEP), np.arange(42) != 6)), *FLAGS)
    assert [len(x["q"]) for x in found] == [6, 7, 11, 17] and "'step' skips" in output


def test_a_temperature_does_not_sort_the_rows(tmp_path):
    found, _ = load(write(tmp_path, text(columns(T=20 + SHUFFLED / 10))), *FLAGS)
    assert_runs(found, cut(RUNS), "q", others=["T"])


def test_parquet_with_lists_and_structs_in_several_files(tmp_path):
    log = flat(RUNS, step="step") | {"episode_id": numbers(RUNS)}
    table = {key: x.tolist() for key, x in log.items()}
    table["obs"] = [{"joints": row, "task": "push"} for row in table["obs"]]
    (tmp_path / "log").mkdir()
    for part in range(11):
        pq.write_table(
            pa.table(table)[4 * part : 4 * part + 4], tmp_path / f"log/part-{part}.parquet"
        )
    found, output = load(tmp_path / "log", "--alignment", "after")
    assert_runs(found, cut(RUNS), "joints")
    assert "Left out 'obs/task', which is text" in output and "sorted" not in output


def test_numbered_tables_are_read_in_the_order_of_their_numbers(tmp_path):
    for number, run in zip((2, 9, 10), RUNS, strict=True):
        write(tmp_path, text(columns([run])), f"log/run{number}.csv")
    check(tmp_path / "log")


def test_tables_beside_other_data_are_named_and_not_read(tmp_path):
    write(tmp_path, CLEAN, "log/robot.csv")
    save(tmp_path / "log", "a", flat(RUNS[:1]) | {"obs": RUNS[0].state})
    found, output = load(tmp_path / "log")
    assert len(found) == 1 and "robot.csv" in output and "--format table" in output
    check((tmp_path / "log").rename(tmp_path / "again"), *FLAGS, "--format", "table")


def test_an_episodes_frames_may_be_spread_over_several_files(tmp_path):
    (tmp_path / "log").mkdir()
    files = [bytes(robot_logs.encoded(frame, "PNG")) for frame in film(9)]
    table = pa.table({"obs": files, "action": np.arange(9) / 8, "episode": [0] * 9})
    for part in range(3):
        pq.write_table(table[3 * part : 3 * part + 3], tmp_path / f"log/part-{part}.parquet")
    (found,), _ = load(tmp_path / "log", "--alignment", "before")
    np.testing.assert_array_equal(found["image"], film(9))
