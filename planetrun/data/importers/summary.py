"""What an import found, as the lines that it prints."""

from collections.abc import Mapping, Sequence

import numpy as np

from planetrun.data import outcomes
from planetrun.data.episode import Header
from planetrun.data.importers import names
from planetrun.data.importers.check.staged import Staged
from planetrun.data.importers.roles.table import Table

_ALIGNMENTS = {
    "before": "a row's action and reward led to its observation",
    "after": "a row's action and reward follow its observation",
    "action-after": "a row's reward led to its observation, and its action follows it",
}
_FLAGS = {
    names.TERMINAL: "ends episodes",
    names.TIMEOUT: "ends episodes at a time limit",
    names.DONE: "ends episodes",
    names.FIRST: "starts episodes",
}


class Summary:
    def __init__(self) -> None:
        self._roles: dict[str, tuple[str, str]] = {}  # By their name: the role, and our key.
        self._alignments: dict[str, None] = {}
        self._rates: set[float] = set()  # That were resampled.
        self._kinds: tuple[str, ...] = ()
        self.contents: Sequence[str] = ()  # Of the first log that lists any.

    def resampled(self, fps: float, kinds: tuple[str, ...]) -> None:
        self._rates.add(fps)
        self._kinds = kinds[:1] if len(set(kinds)) == 1 else kinds

    def add(self, table: Table, alignment: str) -> None:
        """Takes note of a log that gave episodes."""
        self._alignments[alignment] = None
        roles = {}
        for key, field in table.observations.items():
            roles[field.theirs] = "image" if table.is_image(key) else "vector", key
        for key, field in table.next_observations.items():
            roles[field.theirs] = f"the next '{key}'", ""
        roles |= {field.theirs: (key, key) for key, field in table.steps.items()}
        roles |= {field.theirs: (_FLAGS[key], "") for key, field in table.flags.items()}
        for field in (*table.identifiers.values(), *filter(None, [table.lengths])):
            roles[field.theirs] = "tells episodes apart", ""
        roles |= {
            x.theirs: (f"kept as '{k}', not a model input", "") for k, x in table.records.items()
        }
        roles |= {key: (f"left out: {why}", "") for key, why in sorted(table.left_out.items())}
        self._roles |= {key: role for key, role in roles.items() if key not in self._roles}

    def lines(self, episodes: Sequence[Staged], fps: float | None) -> list[str]:
        lengths = [staged.info.rows - 1 for staged in episodes]
        returns = [staged.info.score for staged in episodes if staged.info.score is not None]
        terminal = sum(staged.info.terminal for staged in episodes)
        facts = {
            "episodes": f"{len(episodes):,}, of which {terminal:,} end in a terminal state",
            "steps": f"{sum(lengths):,}",
            "lengths": _spread(lengths),
            "returns": _spread(returns) if returns else "none, since there are no rewards",
            **outcomes.describe(outcomes.count([staged.info for staged in episodes])),
            "rate": self._rate(fps),
            "alignment": "; ".join(_ALIGNMENTS[name] for name in self._alignments),
        }
        columns = episodes[0].info.columns
        roles = [(_short(k), _role(*role, columns)) for k, role in self._roles.items()]
        width = min(40, max(len(name) for name, _ in roles))
        return [
            *self.contents,
            *(f"{name:<10} {fact}" for name, fact in facts.items()),
            "arrays",
            *(f"  {name:<{width}}  {role}" for name, role in roles),
        ]

    def _rate(self, fps: float | None) -> str:
        if fps is None:
            return "unknown; --source-fps N states it"
        if not self._rates:
            return f"{fps:g} fps"
        rates = " and ".join(f"{rate:g}" for rate in sorted(self._rates))
        return f"{fps:g} fps, resampled from {rates} with --resample {','.join(self._kinds)}"


def _spread(values: Sequence[float]) -> str:
    if len(values) <= 6:
        return ", ".join(f"{value:.6g}" for value in values)
    return f"mean {np.mean(values):.5g}, from {min(values):.6g} to {max(values):.6g}"


def _short(theirs: str) -> str:
    parts = theirs.split(",")
    text = theirs if len(parts) <= 4 else f"{parts[0]},{parts[1]},...,{parts[-1]}"
    return text if text.isprintable() else repr(text)


def _role(role: str, key: str, columns: Mapping[str, Header]) -> str:
    if key not in columns or role == "reward":
        return role
    shape, dtype = columns[key]
    if role == "action":
        return f"action: {'discrete' if dtype.kind == 'i' else 'continuous'} {list(shape) or [1]}"
    return f"observation '{key}': {role} {list(shape)}"
