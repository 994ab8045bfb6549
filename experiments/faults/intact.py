"""What must hold of a store and a run after any kill."""

import collections
import hashlib
import json
import sys
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {message}")


def unchanged(folder: Path, pattern: str, known: dict[str, str]) -> None:
    """Checks that the files in `known` still have those digests, and adds the new ones."""
    now = {p.name: hashlib.sha256(p.read_bytes()).hexdigest() for p in folder.glob(pattern)}
    require(known.items() <= now.items(), f"a file in {folder} was lost or changed")
    known.update(now)


def check_store(store: Path, known: dict[str, str]) -> int:
    """Checks that earlier episodes are unchanged and new ones whole. Returns the env steps."""
    unchanged(store, "*.npz", known)
    found = [dict(np.load(store / name)) for name in known]
    for episode in found:
        require(len(episode["state"]) == episode["meta_env_steps"] + 1, "a partial episode")
    require(len({int(e["meta_seed"]) for e in found}) == len(found), "a seed was played twice")
    return sum(int(episode["meta_env_steps"]) for episode in found)


def newest_checkpoint(run: Path) -> int:
    return max((int(p.stem[5:]) for p in run.glob("checkpoints/ckpt-*.index")), default=-1)


def check_logs(run: Path, env_steps: int) -> int:
    rows = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    steps = [row["step"] for row in rows]
    require(steps == sorted(set(steps)), "metrics.jsonl shows a step twice")
    require(set(range(2, steps[-1], 2)) <= set(steps), "metrics.jsonl lacks a step")
    require(rows[-1]["env_steps"] == env_steps, "episodes were not counted exactly once")
    points = collections.Counter(
        (value.tag, event.step)
        for path in run.rglob("events.out.*")
        for event in LegacyEventFileLoader(str(path)).Load()
        for value in event.summary.value
        if value.HasField("simple_value")
    )
    require(max(points.values()) == 1, f"TensorBoard shows {points.most_common(1)} twice")
    logged = {step for tag, step in points if tag == "loss/total"}
    require(logged == {row["step"] for row in rows if "loss/total" in row}, "TensorBoard differs")
    return steps[-1]
