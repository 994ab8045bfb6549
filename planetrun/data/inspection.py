"""`planetrun inspect`: what a directory of episodes holds, and what in it will hurt learning."""

import collections
import textwrap
from pathlib import Path
from typing import Any

import numpy as np

from planetrun import folders
from planetrun.data import catalog, outcomes
from planetrun.data import episode as episode_file
from planetrun.data.episode import BadEpisode, EpisodeInfo
from planetrun.data.findings.finding import Finding
from planetrun.data.findings.judge import Judge
from planetrun.data.store import Record, Store
from planetrun.errors import PlanetrunError
from planetrun.summaries import gifs, videos, views

_SHEET_ROWS, _SHEET_COLUMNS = 5, 10


def inspect(
    directory: Path,
    max_mb: float,
    episode: int = 0,
    gif: Path | None = None,
    sheet: Path | None = None,
) -> dict[str, Any]:
    """Reads every file whole. Returns what `--json` prints, and draws one episode if asked."""
    store = Store(directory)
    store.require_episodes()
    if gif:
        videos.encode_for(gif, np.zeros((1, 4, 4, 3), np.uint8))  # Refuses before the long read.
    if sheet and sheet.suffix.lower() not in (".png", ""):
        raise PlanetrunError(f"{sheet} must end in .png.")
    record, infos, unreadable, size = store.record(), [], [], 0
    judges: dict[frozenset[Any], Judge] = {}
    names = store.fetch()
    for name in names:
        path = store.path / name
        size += path.stat().st_size if path.exists() else 0
        try:
            info, arrays = episode_file.read_small(path, max_mb)
        except BadEpisode as error:
            unreadable.append({"file": name, "reason": error.reason})
            continue
        infos.append(info)
        if (layout := frozenset(info.columns.items())) not in judges:
            judges[layout] = _judge(record, info)
        judges[layout].add(name, arrays)
    layouts = collections.Counter(frozenset(info.columns.items()) for info in infos)
    usual = dict(sorted(layouts.most_common(1)[0][0])) if infos else {}
    findings = judges[frozenset(usual.items())].findings() if infos else []
    if rounded := episode_file.mostly_rounded(infos):
        findings.insert(0, Finding("rounded_columns", rounded.key, rounded.describe(), grave=True))
    mismatched = [
        {"file": info.path.name, "reason": reason}
        for info in infos
        if (reason := catalog.column_difference(info.columns, usual, "most files"))
    ]
    if gif or sheet:
        _draw(infos, episode, max_mb, gif, sheet)
    repeat = record.env.action_repeat if record.env else record.action_repeat
    return {
        "episodes": len(infos),
        "steps": sum(info.rows - 1 for info in infos),
        "env_steps": sum(info.env_steps or (info.rows - 1) * (repeat or 1) for info in infos),
        "returns": [info.score for info in infos if info.score is not None],
        "lengths": [info.rows - 1 for info in infos],
        "keys": {key: {"shape": list(h.shape), "dtype": h.dtype.name} for key, h in usual.items()},
        "bytes": size,
        "env": record.env and record.env.name,
        "action_repeat": repeat,
        "render": record.env and record.env.render,
        "fps": record.fps,
        "names": {key: list(names) for key, names in record.names.items()},
        **outcomes.count(infos),
        "excluded": sorted(set(store.names()) - set(names)),
        "unreadable": unreadable,
        "mismatched": mismatched,
        "findings": [finding._asdict() for finding in findings],
    }


def _judge(record: Record, info: EpisodeInfo) -> Judge:
    """A judge for the files that have the same columns as this one."""
    # Bounds that would only be inferred are not judged, so any range of actions will do.
    zeros = np.zeros_like(info.action_low)
    spec = catalog.spec_of([info._replace(action_low=zeros, action_high=zeros)])
    known = record.spec
    if known is None or catalog.columns_of(known)["action"] != info.columns["action"]:
        return Judge(spec, bounded=False, collected=False)
    if catalog.columns_of(known) != info.columns:
        known = spec.model_copy(update={"action": known.action})
    return Judge(known, bounded=True, collected=record.env is not None)


def describe(result: dict[str, Any]) -> str:
    """What `inspect` returned, for people."""
    lengths, returns = result["lengths"] or [0], result["returns"]
    facts = {
        "episodes": f"{result['episodes']:,}, of {min(lengths):,} to {max(lengths):,} steps",
        "steps": f"{result['steps']:,} ({result['env_steps']:,} simulator steps)",
        "size on disk": f"{result['bytes'] / 2**20:,.2f} MB",
    }
    if result["env"]:
        facts["env"] = "{env}, action repeat {action_repeat}, {render} rendering".format(**result)
    if returns:
        quartiles = zip(
            ("min", "25%", "median", "75%", "max"),
            np.percentile(returns, range(0, 101, 25)),
            strict=True,
        )
        facts["returns"] = f"mean {np.mean(returns):.5g}; " + ", ".join(
            f"{k} {x:.5g}" for k, x in quartiles
        )
    facts |= outcomes.describe(result)
    if result["excluded"]:
        facts["excluded"] = f"{len(result['excluded']):,} more, by exclude.txt"
    if result["fps"]:
        facts["rate"] = f"{result['fps']:g} fps"
    lines = [f"{name:<14}{value}" for name, value in facts.items()]
    lines += [
        "keys",
        *(
            f"  {k:<20} {v['dtype']:<8} {v['shape']} {result['names'].get(k, '')}".rstrip()
            for k, v in result["keys"].items()
        ),
    ]
    for kind in ("unreadable", "mismatched"):
        if result[kind]:
            lines += [f"{kind} files", *("  {file}: {reason}".format(**f) for f in result[kind])]
    lines.append("findings" if result["findings"] else f"{'findings':<14}none")
    for finding in result["findings"]:
        text = ("Grave: " if finding["grave"] else "") + finding["message"]
        lines += textwrap.wrap(
            text, 100, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
        )
    return "\n".join(lines)


def _draw(
    infos: list[EpisodeInfo], number: int, max_mb: float, gif: Path | None, sheet: Path | None
) -> None:
    if number >= len(infos):
        raise PlanetrunError(
            f"There is no --episode {number}: {len(infos)} are readable, counted from 0."
        )
    info = infos[number]
    spec = catalog.spec_of([info]).shrunk(None)
    sizes = {key: spec.observations[key].shape[:2] for key in spec.keys("image")}
    video = views.view(spec, episode_file.read(info.path, max_mb, sizes=sizes))
    if gif:
        _write(gif, videos.encode_for(gif, video), "--gif")
    if sheet:
        count = min(len(video), _SHEET_ROWS * _SHEET_COLUMNS)
        frames = video[np.linspace(0, len(video) - 1, count).astype(int)]
        padding = ((0, -count % min(count, _SHEET_COLUMNS)), (1, 1), (1, 1), (0, 0))
        frames = np.pad(frames, padding, constant_values=255)
        rows = frames.reshape(-1, min(count, _SHEET_COLUMNS), *frames.shape[1:])
        _write(sheet, gifs.encode_png(np.vstack([np.hstack(list(row)) for row in rows])), "--sheet")


def _write(path: Path, contents: bytes, flag: str) -> None:
    def same(folder: Path) -> list[Path]:
        return [path] if path.read_bytes() == contents else []

    output = folders.Output(path.parent, f"inspect {path.name}", same, flag)
    with output.replacing([path.name]) as stage:
        (stage / path.name).write_bytes(contents)
