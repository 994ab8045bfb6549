"""`planetrun import`: converts every source, and adds to the store only if all could be read."""

import contextlib
import importlib.metadata
import inspect
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from absl import logging

from planetrun.data import catalog
from planetrun.data.importers import frames, pipeline
from planetrun.data.importers.check import consistency, digests, duplicates
from planetrun.data.importers.check.held import Held, Holdings
from planetrun.data.importers.check.staged import Staged
from planetrun.data.importers.options import Options
from planetrun.data.importers.read import sources
from planetrun.data.importers.read.formats import rosbag
from planetrun.data.importers.write import staging
from planetrun.data.importers.write.staging import Staging
from planetrun.data.store import Record, Store
from planetrun.errors import PlanetrunError
from planetrun.progress import Progress

_MOST_NAMED = 20  # Of the episodes that are left out.
_BySource = dict[str, list[Staged]]


class Outcome(NamedTuple):
    added: int
    present: int
    replaced: int
    rejected: int
    summary: list[str]


def import_episodes(
    paths: Sequence[Path], out: Path, options: Options, dry_run: bool = False
) -> Outcome:
    store, notes = Store(out), list[str]()
    found = sources.find(paths, out, options, notes)
    bags = {x.path: x.reader for x in found if isinstance(x.reader, rosbag.Bags)}
    if bags and not rosbag.is_told(options):
        return _ask_for_topics(bags, dry_run)
    if env := store.record().env:
        raise PlanetrunError(
            f"{out} holds episodes collected in {env.name}. Import into another --out; train "
            "accepts several --data directories."
        )
    holdings = Holdings(store, options.max_episode_mb)
    held = holdings.look()
    kept = _kept(held, found, options)
    # If every episode is being read anew, nothing of the old reading binds the new one.
    record = store.record() if kept or not held else Record()
    sizes = frames.Sizes(options.image_size, kept[0].info.columns if kept else {})
    kinds = options.resample
    if options.fps and not kinds:
        again = sources.find(paths, out, options, [])  # A reader reads its files once.
        others = [x for x in again if x.path not in bags]  # A bag is read at that rate.
        kinds = pipeline.Converter(options, sizes, record, out).survey(others)
    converter, by_source = pipeline.Converter(options, sizes, record, out), _BySource()
    with Staging(store, _command(paths, options), [x.identity for x in held], dry_run) as stage:
        first = kept[0].info if kept else None
        with Progress("import", 100, "percent") as progress:
            for source, new in converter.convert(found, kinds, stage, progress, notes):
                first = first or new[0].info
                consistency.check_matches([new[0].info], first)
                by_source[str(source.path)] = new
        staged = [episode for episodes in by_source.values() for episode in episodes]
        _report(converter, staged, paths, notes)
        if stage.resumed:
            logging.info("Went on from %d episodes of an interrupted import.", stage.resumed)
        changes = _settle(by_source, held, options, out)
        if not dry_run:
            with stage.turn():
                held = holdings.look()  # Another import may have finished meanwhile.
                changes = _settle(by_source, held, options, out)
                anew = bool(held) and not _kept(held, found, options)
                stage.commit(changes, _record(staged, held, changes, converter), anew)
    for folder in sorted(set(out.glob(f"{staging.PREFIX}*")) - {stage.folder}):
        logging.warning("Another import left %s. Repeat that one, or delete the folder.", folder)
    added, replaced = len(changes.new), len(changes.reread) + len(changes.outgrown)
    summary = converter.summary.lines(staged, converter.rate.fps)
    return Outcome(added, len(staged) - added, replaced, len(converter.rejected), summary)


def _ask_for_topics(bags: dict[Path, rosbag.Bags], dry_run: bool) -> Outcome:
    """A dry run lists the topics of every bag. Any other stops, with those of the first."""
    if not dry_run:
        raise next(reader.question(path) for path, reader in bags.items())
    lines = [line for path, reader in bags.items() for line in reader.listing(path)]
    return Outcome(0, 0, 0, 0, [*lines, rosbag.ADVICE])


def _kept(held: Sequence[Held], found: Sequence[sources.Source], options: Options) -> list[Held]:
    """The episodes that this import does not read anew."""
    origins = [pipeline.origin_of(source, options) for source in found]
    versions = {origin.version for origin in origins}
    return [x for x in held if not duplicates.is_reread(x, versions, origins[0].reading)]


def _staying(held: Sequence[Held], changes: duplicates.Changes) -> list[Held]:
    gone = {*changes.reread, *changes.outgrown}
    return [episode for episode in held if episode not in gone]


def _settle(
    by_source: _BySource, held: Sequence[Held], options: Options, out: Path
) -> duplicates.Changes:
    """Says how the store is to change, and checks what it would then hold."""
    staged = [episode for episodes in by_source.values() for episode in episodes]
    changes = duplicates.changes(staged, held, out)
    staying, infos = _staying(held, changes), [episode.info for episode in staged]
    consistency.check_matches(infos, staying[0].info if staying else infos[0])
    alike = [episode for episode in staying if episode.info.columns == infos[0].columns]
    files = {episode.file for _, episode in changes.new}
    if any(episode.action is None for episode in staged):
        consistency.check_choices(
            [x.info for x in alike] + infos, told=options.actions == "discrete"
        )
    if not options.same_units:
        adding = {k: found for k, found in by_source.items() if any(x.file in files for x in found)}
        consistency.check_units(adding, alike, out)
    return changes


def _record(
    staged: list[Staged],
    held: Sequence[Held],
    changes: duplicates.Changes,
    converter: pipeline.Converter,
) -> Record:
    actions, spec = {episode.action for episode in staged}, None
    if len(actions) == 1 and (action := actions.pop()):
        infos = [x.info for x in staged] + [x.info for x in _staying(held, changes)]
        spec = catalog.spec_of(infos).model_copy(update={"action": action})
    names = converter.columns.recorded(staged[0].info.columns)
    return Record(spec=spec, fps=converter.rate.fps, names=names)


def _command(paths: Sequence[Path], options: Options) -> str:
    """What must be the same for an import to go on from an earlier one."""
    code = ""
    if module := sys.modules.get((options.format or "").rpartition(":")[0]):
        with contextlib.suppress(OSError, TypeError):
            code = Path(inspect.getfile(module)).read_bytes().hex()
    version = importlib.metadata.version("planetrun")
    return digests.fingerprint([path.resolve() for path in paths], options, code, version)


def _report(
    converter: pipeline.Converter, staged: list[Staged], paths: Sequence[Path], notes: list[str]
) -> None:
    rejected = converter.rejected
    faults = list(dict.fromkeys(map(str, rejected)))
    for note in dict.fromkeys([*notes, *converter.rate.notes]):
        logging.warning("%s", note)
    if not staged and len(faults) == 1:
        raise rejected[0]
    for fault in faults[:_MOST_NAMED]:
        logging.warning("Leaving out %s", fault)
    if len(faults) > _MOST_NAMED:
        logging.warning("Leaving out %d more.", len(faults) - _MOST_NAMED)
    if not staged:
        cause = f" The first fault: {rejected[0]}" if rejected else ""
        raise PlanetrunError(
            f"Found no finished, usable episode in {', '.join(map(str, paths))}.{cause}"
        )
