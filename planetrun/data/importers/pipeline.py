"""Takes each log of the sources through the steps, as far as the staging folder."""

import collections
import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from planetrun import remote
from planetrun.data import catalog, npz
from planetrun.data import episode as episode_file
from planetrun.data.episode import BadEpisode
from planetrun.data.importers import frames, names
from planetrun.data.importers.check import consistency
from planetrun.data.importers.check.digests import fingerprint
from planetrun.data.importers.check.origins import Origin
from planetrun.data.importers.check.rates import Rate
from planetrun.data.importers.check.staged import Staged
from planetrun.data.importers.cut import action_kinds, boundaries, resampling
from planetrun.data.importers.cut.episodes import Episodes, Found
from planetrun.data.importers.cut.timing import Timing, timings
from planetrun.data.importers.options import Options
from planetrun.data.importers.read import batches
from planetrun.data.importers.read.containers.opened import Damaged
from planetrun.data.importers.read.sources import Source
from planetrun.data.importers.reader import Log
from planetrun.data.importers.roles import assignment
from planetrun.data.importers.roles.columns import Columns
from planetrun.data.importers.roles.table import Table
from planetrun.data.importers.summary import Summary
from planetrun.data.importers.write.staging import Staging
from planetrun.data.store import Record, Store
from planetrun.errors import PlanetrunError
from planetrun.progress import Progress
from planetrun.specs import Episode


def origin_of(source: Source, options: Options) -> Origin:
    """What all episodes of a source have in common."""
    path = remote.url(source.path) or source.path.resolve()
    version, reading = fingerprint(path, source.version), fingerprint(options.reading)
    return Origin(fingerprint(path), version, reading=reading)


class _Cut(NamedTuple):
    """An episode that has been found in a log, but not yet read."""

    where: str
    span: boundaries.Span
    reader: Episodes
    timing: Timing
    resampled: bool
    origin: Origin
    share: float  # Of its source.
    table: Table
    alignment: str
    notes: list[str]


class Converter:
    """Holds every log to the rate and the columns of `record`, or else of the first."""

    def __init__(self, options: Options, sizes: frames.Sizes, record: Record, out: Path) -> None:
        self._options, self._sizes = options, sizes
        self._counters: dict[str, bool] = {}
        self._names: set[str] = set()
        self.columns = Columns(options, record.names, str(out))
        self.rate = Rate(options, record.fps, str(out))
        self.summary = Summary()
        self.rejected: list[BadEpisode] = []

    def survey(self, found: Sequence[Source]) -> tuple[str, ...]:
        """Reads the first vectors that must be resampled, and says what the actions are."""
        sample, rows, first = list[tuple[Episode, float]](), 0, None
        for cut in (cut for source in found for cut in self._readable(source) if cut.resampled):
            with contextlib.suppress(BadEpisode):
                if episode := cut.reader.read(cut.where, cut.span, blind=True).episode:
                    info = episode_file.describe(Path(cut.where), episode)
                    if info.columns == (first := first or info).columns:
                        sample.append((episode, cut.timing.fps or 1))
                        rows += info.rows
            if rows >= action_kinds.ENOUGH_ROWS:
                break
        return action_kinds.infer_kinds(sample, str(first.path)) if first else ()

    def _readable(self, source: Source) -> Iterator[_Cut]:
        with contextlib.suppress(BadEpisode):
            yield from self._cuts(source, alone=False)

    def convert(
        self,
        found: Sequence[Source],
        kinds: tuple[str, ...],
        stage: Staging,
        progress: Progress,
        notes: list[str],
    ) -> Iterator[tuple[Source, list[Staged]]]:
        """Yields the episodes of each source that has any. `kinds` is as --resample."""
        total, done, count = sum(source.size + 1 for source in found), 0, 0
        for source in found:
            staged, share = list[Staged](), 0.0
            try:
                for cut in self._cuts(source, alone=len(found) == 1):
                    with self._rejecting():
                        if episode := self._stage(cut, kinds, stage, notes):
                            staged.append(episode)
                            count += 1
                    share = min(1, share + cut.share)
                    percent = int(100 * (done + share * source.size) / total)
                    progress.move_to(percent, f"{count} episodes")
            except BadEpisode as error:
                self.rejected.append(error)
                if isinstance(error, Damaged):
                    staged.clear()
            done += source.size + 1
            if staged:
                progress.move_to(100 * done // total)
                yield source, self._alike(staged)
        self._check_keys()

    def _cuts(self, source: Source, alone: bool) -> Iterator[_Cut]:
        origin = origin_of(source, self._options)
        for number, whole in enumerate(source.reader.read(source.path)):
            if isinstance(whole, BadEpisode):
                self.rejected.append(whole)
                continue
            rows = max((x.shape[0] for x in whole.arrays.values() if x.shape), default=0)
            origin = origin._replace(log=fingerprint(origin.version, number, rows))
            with self._rejecting():
                logs = batches.split(_as_stored(whole, source.path), self._options)
                for part, log in enumerate(logs):
                    self._names |= log.arrays.keys()
                    if alone and log.ends is not None:  # Its other logs will have the same names.
                        self._check_keys()
                    with self._rejecting():
                        yield from self._cut(log, origin._replace(place=f"{number} {part}"))

    def _cut(self, log: Log, origin: Origin) -> Iterator[_Cut]:
        options = self._options
        self.summary.contents = self.summary.contents or log.contents
        table = assignment.assign(log, options, self._counters)
        plan = boundaries.whole_log(table) if log.verbatim else boundaries.plan(table, log, options)
        conversion = self.columns.conversion(table)
        reader = Episodes(log, table, plan.alignment, options, self._sizes, conversion)
        text = [f"Left out '{k}', which is text." for k, x in table.left_out.items() if x == "text"]
        notes = [*text, *log.notes, *table.notes, *plan.notes, *reader.notes]
        timed = timings(log, table, [span.seen for span in plan.spans], options)
        for span, timing in zip(plan.spans, timed, strict=True):
            several = len(plan.spans) > 1
            where = f"{log.where} (from row {span.acted.start})" if several else log.where
            # A single row has no rate, and gives no episode.
            resampled = len(span.seen) + span.final + span.terminal > 1 and self.rate.admit(
                where, timing
            )
            own = origin._replace(place=fingerprint(origin.source, origin.place, span.acted.start))
            share = log.share / len(plan.spans)
            yield _Cut(
                where, span, reader, timing, resampled, own, share, table, plan.alignment, notes
            )

    def _stage(
        self, cut: _Cut, kinds: tuple[str, ...], stage: Staging, notes: list[str]
    ) -> Staged | None:
        key = fingerprint(cut.origin, cut.where, cut.span, cut.reader.form, kinds)
        convert = functools.partial(self._read, cut, kinds)
        if staged := stage.add(key, cut.where, cut.origin, convert, notes):
            self.summary.add(cut.table, cut.alignment)
            if cut.resampled:
                self.summary.resampled(cut.timing.fps or 0, kinds)
            notes[:] = dict.fromkeys([*notes, *cut.notes])
        return staged

    def _read(self, cut: _Cut, kinds: tuple[str, ...]) -> Found:
        episode, action, notes = cut.reader.read(cut.where, cut.span)
        if not (episode and cut.resampled and (fps := self._options.fps)):
            return Found(episode, action, notes)
        action_kinds.check_kinds(cut.where, episode["action"], kinds)
        if (ratio := resampling.ratio_of(cut.timing, fps)) % 1:
            notes.append(
                f"--fps {fps:g} does not divide {cut.timing.fps:g}, so a step spans "
                f"{math.floor(ratio)} or {math.ceil(ratio)} rows. One that does gives even steps."
            )
        episode = resampling.resample(episode, cut.timing, fps, kinds)
        return Found(episode, None if "sum" in kinds else action, notes)

    @contextlib.contextmanager
    def _rejecting(self) -> Iterator[None]:
        """Leaves out what cannot be used, and goes on."""
        try:
            yield
        except BadEpisode as error:
            if isinstance(error, Damaged):
                raise
            self.rejected.append(error.with_traceback(None))

    def _alike(self, staged: list[Staged]) -> list[Staged]:
        """Leaves out the few episodes of one file that differ from its others."""
        kinds = [repr(sorted(episode.info.columns.items())) for episode in staged]
        ((usual, count),) = collections.Counter(kinds).most_common(1)
        first = staged[kinds.index(usual)].info
        for episode in (x for x, kind in zip(staged, kinds, strict=True) if kind != usual):
            if count <= len(staged) / 2:
                consistency.check_matches([episode.info], first)
            reason = catalog.column_difference(episode.info.columns, first.columns, "the others")
            self.rejected.append(BadEpisode(episode.info.path, str(reason)))
        kept = zip(staged, kinds, strict=True)
        shared = first.columns  # One description for all, which keeps a large import small.
        return [
            x._replace(info=x.info._replace(columns=shared)) for x, kind in kept if kind == usual
        ]

    def _check_keys(self) -> None:
        if self._names and (unknown := self._options.unknown(self._names)):
            raise PlanetrunError(
                f"--key names '{unknown[0]}', but the keys are {sorted(self._names)}."
            )


def _as_stored(log: Log, path: Path) -> Log:
    """Adds what one of planetrun's own episodes, and the record of its store, say."""
    if path.suffix != ".npz" or path.is_dir():
        return log
    record, task = Store(path.parent).record(), log.task
    if names.TASK in log.arrays and not log.arrays[names.TASK].shape:
        with npz.open_npz(path, ignored=log.arrays.keys() - {names.TASK}) as archive:
            task = episode_file.text(archive[names.TASK]) if archive.headers else task
    return log._replace(fps=log.fps or record.fps, names={**record.names, **log.names}, task=task)
