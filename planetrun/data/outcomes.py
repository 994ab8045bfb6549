"""The tasks of some episodes, and how many succeed, as `import` and `inspect` report them."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

from planetrun.data.episode import EpisodeInfo

_MOST_TASKS = 8  # That a line names.


def count(infos: Sequence[EpisodeInfo]) -> dict[str, Any]:
    """The episodes of each task, those that succeed, and those that say whether they do."""
    marked = [info.success for info in infos if info.success is not None]
    return {
        "tasks": dict(collections.Counter(info.task for info in infos if info.task).most_common()),
        "successes": sum(marked) if marked else None,
        "success_known": len(marked),
    }


def describe(counts: Mapping[str, Any]) -> dict[str, str]:
    """A line for each fact that `count` found, by its heading."""
    lines = {}
    if counts["success_known"]:
        lines["success"] = "{successes:,} of {success_known:,} episodes succeed".format(**counts)
    if tasks := [f"{task!r} ({episodes:,})" for task, episodes in counts["tasks"].items()]:
        more = f", and {len(tasks) - _MOST_TASKS:,} more" if len(tasks) > _MOST_TASKS else ""
        lines["tasks"] = ", ".join(tasks[:_MOST_TASKS]) + more
    return lines
