"""Recognises what release 485cbcc, which kept no record, wrote in a folder.

Each function lists those files, going by the contents of one that only planetrun would write. It
raises, or lists nothing, for any other folder.
"""

import csv
import json
import re
from pathlib import Path


def of_visualize(out: Path) -> list[Path]:
    summary = json.loads((out / "summary.json").read_bytes())
    if not {"open_loop", "random_mean_return", "step"} <= set(summary):
        return []
    count, names = len(summary["returns"]), ["summary.json", "error-frame.png"]
    names += [f"rewards/episode-{number:03d}.npz" for number in range(count)]
    names += ["error-reward.png"] if count else []
    for number in range(min(count, 10) or 10):  # Without rewards, it left no count.
        if (out / (prediction := f"prediction-{number:03d}.gif")).exists():
            names += [prediction, f"episode-{number:03d}.gif", f"reward-{number:03d}.png"]
    return [*(out / name for name in names), *_page_and_events(out)]


def of_compare(out: Path) -> list[Path]:
    with (out / "summary.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    if not rows or not {"env", "label", "iqm_low", "cpu_minutes"} <= rows[0].keys():
        return []
    names = ["summary.csv", "curves.csv", "table.md"]
    for number, env in enumerate(dict.fromkeys(row["env"].removeprefix("'") for row in rows)):
        plain = re.sub(r"[^\w.=-]+", "_", env)[:100]
        names.append(f"curves-{number}-{plain}.png")
    return [*(out / name for name in names), *_page_and_events(out)]


def of_export(out: Path) -> list[Path]:
    if not {"format_version", "inputs", "state"} <= set(
        json.loads((out / "planetrun.json").read_bytes())
    ):
        return []
    names = ["planetrun.json", "saved_model.pb", "fingerprint.pb", "variables/variables.index"]
    return [out / name for name in (*names, "variables/variables.data-00000-of-00001")]


def of_sweep(out: Path) -> list[Path]:
    found = []
    for settings in out.glob("settings/*_seed*.toml"):
        name, log = settings.stem, out / "logs" / f"{settings.stem}.log"
        if (
            log.exists()
            and settings.read_bytes().find(b"seed = " + name.rpartition("_seed")[2].encode()) >= 0
        ):
            found += [settings, log, out / "results" / f"{name}.json", out / name / "config.toml"]
    return found


def _page_and_events(out: Path) -> list[Path]:
    page, events = out / "report.html", list(out.glob("tensorboard/events.out.*"))
    ours = page.is_file() and "· planetrun</title>".encode() in page.read_bytes()
    # It left one event file. Among several, there is no telling which.
    return [page] * ours + events * (len(events) == 1)
