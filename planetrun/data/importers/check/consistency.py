"""Checks that the episodes of a store agree in their shapes, discrete actions and units."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from planetrun.data import agreement, catalog, numerics
from planetrun.data.episode import EpisodeInfo
from planetrun.data.importers.check.held import Held
from planetrun.data.importers.check.staged import Staged
from planetrun.errors import PlanetrunError


def check_matches(infos: Iterable[EpisodeInfo], first: EpisodeInfo) -> None:
    for info in infos:
        if reason := catalog.column_difference(info.columns, first.columns, str(first.path)):
            kinds = {x.columns["action"].dtype.kind for x in (info, first)}
            advice = "make them alike with --key, or import these into another --out"
            if len(kinds) > 1:
                advice = "pass --actions continuous or discrete, or import into another --out"
            raise PlanetrunError(
                f"{info.path}: {reason} A store's episodes must match, so {advice}."
            )


def check_choices(infos: Sequence[EpisodeInfo], told: bool) -> None:
    """Asks about whole-number actions that may be quantities. `told` is --actions discrete."""
    if infos[0].columns["action"].dtype.kind != "i":
        return
    low = np.min([info.action_low for info in infos], axis=0)
    high = np.max([info.action_high for info in infos], axis=0)
    found = f"{infos[-1].path}: its actions are whole numbers from {low.min()} to {high.max()}"
    try:
        catalog.spec_of(infos)
    except PlanetrunError:
        raise PlanetrunError(
            f"{found}, which are too many to be discrete choices. Pass --actions continuous."
        ) from None
    if not (told or numerics.are_choices(low, high)):
        raise PlanetrunError(
            f"{found}. If they are quantities, such as angles or speeds, pass --actions "
            "continuous. If they number choices, pass --actions discrete."
        )


def check_units(new: Mapping[str, Sequence[Staged]], held: Sequence[Held], out: Path) -> None:
    """Compares each source that has new episodes with the others, and with the store."""
    found = {name: agreement.pooled(x.spreads for x in staged) for name, staged in new.items()}
    if found and held:
        found = {str(out): agreement.pooled(x.spreads for x in held)} | found
    if mismatch := agreement.unit_mismatch(found):
        raise _refusal(mismatch, mismatch.small == str(out), "Import the sources one at a time")
    for staged in new.values():  # A data set may have been merged from several.
        logs: dict[str, list[Staged]] = {}
        for episode in staged:
            logs.setdefault(episode.origin.log, []).append(episode)
        found = {str(x[0].info.path): agreement.pooled(e.spreads for e in x) for x in logs.values()}
        if mismatch := agreement.unit_mismatch(found):
            raise _refusal(mismatch, False, "Save the two kinds apart, import them one at a time")


def _refusal(mismatch: agreement.Mismatch, shrink: bool, how: str) -> PlanetrunError:
    """With `shrink`, the advice converts the source with the larger numbers."""
    measured = np.median([x for row in mismatch.factors.values() for x in row if x != 1])
    factor = agreement.nearest_unit(float(measured))
    text = f"{1 / factor if shrink else factor:.6g}"
    flags = []
    for key, row in mismatch.factors.items():
        each = [text if x != 1 else "1" for x in row] if (row == 1).any() else [text]
        flags.append("--scale " + shlex.quote(f"{key}={','.join(each)}"))
    return PlanetrunError(
        f"{mismatch.describe()} {how}, and convert {mismatch.large if shrink else mismatch.small} "
        f"with {' '.join(flags)}, after checking those factors against your robot's units. If the "
        "units are the same, pass --same-units."
    )
